"""The public surface as lines of text, each a promise that later releases keep."""

import inspect
import re

import tensorkiln
import tensorkiln.onnx_backend
from support import kiln
from tensorkiln._native import ffi, lib

# The caller says how large these are, or gets them one at a time.
OPTION_STRUCTS = ("kiln_build_options", "kiln_engine_options", "kiln_run_options")
GROWING_STRUCTS = (*OPTION_STRUCTS, "kiln_plugin", "kiln_plugin_call", "kiln_port")


def c_lines():
    for name in dir(lib):
        value = getattr(lib, name)
        yield f"{name} = {value}" if name.isupper() else f"{name}: {ffi.typeof(value).cname}"
    for name in ffi.list_types()[1]:
        fields = ffi.typeof(name).fields or ()
        yield from (f"{name}.{key} at {field.offset}: {field.type.cname}" for key, field in fields)
        if fields and name not in GROWING_STRUCTS:
            yield f"{name} has {ffi.sizeof(name)} bytes"


def parameter_lines(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "*" if parameter.kind is parameter.KEYWORD_ONLY else position
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({place}: {parameter.name}{default})"


def python_lines(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from parameter_lines(name, thing)
    elif inspect.isclass(thing):
        if issubclass(thing, BaseException):
            yield from (f"{name} is a {base.__name__}" for base in thing.__bases__)
        # Only build() and load() make these two.
        special = ["__call__"] + ["__init__"] * (thing not in (tensorkiln.Engine, tensorkiln.Port))
        members = dict.fromkeys(vars(thing).get("__annotations__", ())) | dict(vars(thing))
        for key, member in members.items():
            if not key.startswith("_") or key in special:
                yield from python_lines(f"{name}.{key}", member)


def command_lines():
    for command in re.findall(r"^  ([a-z][a-z-]+)  ", kiln("--help").stdout, re.MULTILINE):
        entries = re.findall(r"^  (-.*?)(?:  |$)", kiln(command, "--help").stdout, re.MULTILINE)
        flags = re.findall(r"(?:^|, )(--?[a-zA-Z][\w-]*)", "\n".join(entries), re.MULTILINE)
        assert flags, command
        yield from (f"kiln {command} {flag}" for flag in flags)


def surface():
    lines = [*c_lines(), *command_lines()]
    for module in (tensorkiln, tensorkiln.onnx_backend):
        for name in module.__all__:
            lines += python_lines(f"{module.__name__}.{name}", getattr(module, name))
    return sorted(set(lines))
