"""The public surface as lines of text, each a promise that later releases keep."""

import inspect
import json
import re
import tempfile

import numpy as np

import tensorkiln
import tensorkiln.onnx_backend
from support import ROOT, kiln
from tensorkiln._native import ffi, lib
from tensorkiln.tools import _protocol

MODEL = ROOT / "examples" / "digits" / "digits.onnx"
# The caller says how large these are, or gets them one at a time.
OPTION_STRUCTS = ("kiln_build_options", "kiln_engine_options", "kiln_run_options")
GROWING_STRUCTS = (*OPTION_STRUCTS, "kiln_plugin", "kiln_plugin_call", "kiln_port")
GROWING_CONSTANTS = {"KILN_PLUGIN_INTERFACE"}
# JSON objects whose keys are data.
MAPS = ("attributes", "facts", "metadata", "operators", "shapes", "source_operators")


def c_lines():
    for name in set(dir(lib)) - GROWING_CONSTANTS:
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


def member_lines(name, value):
    for item in value if isinstance(value, list) else ():
        yield from member_lines(f"{name}[]", item)
    for key, member in value.items() if isinstance(value, dict) else ():
        yield f"{name}.{key}"
        if key not in MAPS:
            yield from member_lines(f"{name}.{key}", member)


def json_lines():
    with tempfile.NamedTemporaryFile() as file:
        engine = tensorkiln.build(MODEL, device="cpu")
        engine.save(file.name)
        sweep = f"--sweep={engine.inputs[0].name}=1..2", "--latency-budget=1"
        commands = {
            "inspect MODEL": ["inspect", MODEL],
            "inspect ENGINE": ["inspect", file.name],
            "bench": ["bench", file.name, "--runs=1", "--profile", *sweep],
            "diff": ["diff", MODEL, MODEL],
            "verify": ["verify", MODEL, file.name],
        }
        for name, words in commands.items():
            result = json.loads(kiln(*words, "--json").stdout)
            yield from member_lines(f"kiln {name} --json: ", result)


def http_lines():
    engine = tensorkiln.build(MODEL, device="cpu")
    for route, method in _protocol.SERVER_ROUTES.items():
        yield f"{method} {route}"
        yield from member_lines(f"{method} {route}: ", _protocol.describe_server(route, ["M"]))
    outputs = {port.name: np.zeros(1) for port in engine.outputs}
    request = _protocol.Inference("", {}, dict.fromkeys(outputs, False))
    inferred = json.loads(_protocol.format_response("M", engine, request, outputs)[0])
    for route, method in _protocol.MODEL_ROUTES.items():
        name = f"{method} /v2/models/M[/versions/{_protocol.VERSION}]{route}"
        reply = inferred if route == "/infer" else _protocol.describe_model(route, "M", engine)
        yield name
        yield from member_lines(f"{name}: ", reply)


def surface():
    lines = [*c_lines(), *command_lines(), *json_lines(), *http_lines()]
    for module in (tensorkiln, tensorkiln.onnx_backend):
        for name in module.__all__:
            lines += python_lines(f"{module.__name__}.{name}", getattr(module, name))
    return sorted(set(lines))
