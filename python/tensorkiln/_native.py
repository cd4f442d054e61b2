"""libkiln, bound from its own headers, with its errors and notices turned into Python's."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cffi

from . import _errors

_PACKAGE = Path(__file__).resolve().parent
_HEADERS = (
    "error",
    "tensor",
    "engine",
    "builder",
    "context",
    "describe",
    "plugin",
    "network",
    "refit",
    "kiln",
)
_NOT_DECLARATIONS = re.compile(
    r"^#ifdef __cplusplus.*?^#endif|^#[^\n]*|\bKILN_(API|MUST_USE)\b", re.MULTILINE | re.DOTALL
)


def _open_library() -> tuple[Any, Any, Path]:
    """A wheel holds include/ and lib/. A checkout has include/ at its root, and build/lib/."""
    is_wheel = (_PACKAGE / "include").is_dir()
    root = _PACKAGE if is_wheel else _PACKAGE.parent.parent
    default = root / ("lib" if is_wheel else "build/lib") / "libkiln.so"
    library = Path(os.environ.get("KILN_LIBRARY") or default)
    if not library.is_file():
        raise ImportError(f"{library} is missing: run `make` in the checkout, or install the wheel")
    headers = (root / "include" / "kiln" / f"{name}.h" for name in _HEADERS)
    binding = cffi.FFI()
    binding.cdef(_NOT_DECLARATIONS.sub("", "".join(h.read_text("utf-8") for h in headers)))
    # Engines that are collected while the interpreter shuts down still call the library.
    return binding, binding.dlopen(str(library), binding.RTLD_NODELETE), library


ffi, lib, library_path = _open_library()

_ERROR_TYPES: dict[int, type[_errors.KilnError]] = {
    lib.KILN_INVALID_ARGUMENT: _errors.ArgumentError,
    lib.KILN_INVALID_MODEL: _errors.ModelError,
    lib.KILN_UNSUPPORTED: _errors.UnsupportedError,
    lib.KILN_INVALID_ENGINE: _errors.EngineFileError,
    lib.KILN_IO_ERROR: _errors.FileError,
    lib.KILN_OUT_OF_MEMORY: _errors.OutOfMemoryError,
    lib.KILN_DEVICE_ERROR: _errors.DeviceError,
    lib.KILN_LIMIT_EXCEEDED: _errors.LimitError,
    lib.KILN_CANCELLED: _errors.TimeLimitError,
}

_logger = logging.getLogger("tensorkiln")
# By thread. They wait until the call has returned, since a warning may be set to raise.
_notices: dict[int, list[str]] = {}


def text(string: Any) -> str:
    """Decodes a name so that c_string() gives the same bytes back."""
    return bytes(ffi.string(string)).decode("utf-8", "surrogateescape")


def message(string: Any) -> str:
    return bytes(ffi.string(string)).decode("utf-8", "replace")


def c_string(value: str, what: str) -> Any:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise _errors.ArgumentError(f"{what} {value!r} has a NUL character")
    return ffi.from_buffer(value.encode("utf-8", "surrogateescape") + b"\0")


def c_path(path: str | os.PathLike[str]) -> Any:
    return c_string(os.fsencode(path).decode("utf-8", "surrogateescape"), "the path")


def _log(_user: Any, level: int, line: Any) -> None:
    if level == lib.KILN_LOG_NOTICE:
        _notices.setdefault(threading.get_ident(), []).append(message(line))
    else:
        _logger.log(logging.INFO if level == lib.KILN_LOG_INFO else logging.DEBUG, message(line))


_log_callback = ffi.callback("kiln_log_fn", _log)


def warn(notice: str) -> None:
    """Issues a KilnWarning that points at the nearest caller outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        level, frame = level + 1, frame.f_back
    warnings.warn(notice, _errors.KilnWarning, stacklevel=level)


def check(error: Any, report: Callable[[str], None] = warn) -> None:
    """Takes a call's result: issues the call's notices, then raises its error if it has one."""
    failure = None
    if error:
        kind = _ERROR_TYPES.get(lib.kiln_error_status(error), _errors.KilnError)
        failure = kind(message(lib.kiln_error_message(error)))
        lib.kiln_error_free(error)
    if _notices:
        for notice in _notices.pop(threading.get_ident(), ()):
            report(notice)
    if failure:
        raise failure


def description(describe: Any, *arguments: Any) -> str:
    """Calls one of the functions of describe.h."""
    out = ffi.new("char **")
    try:
        check(describe(*arguments, out))
        return message(out[0])
    finally:
        lib.kiln_description_free(out[0])


def new_argument(function: Any, index: int) -> Any:
    """What a parameter points to. Parsing its type's name would take longer than opening does."""
    return ffi.new(ffi.typeof(function).args[index])


class Options:
    """A kiln_build_options or kiln_engine_options, and the memory that its fields point to."""

    def __init__(self, function: Any) -> None:
        """`function` is kiln_build or kiln_engine_open."""
        self.struct = new_argument(function, 1)
        self.struct.struct_size = ffi.sizeof(self.struct[0])
        self.struct.log = _log_callback
        self._owned: list[Any] = []

    def set_text(self, **fields: str | None) -> None:
        for field, value in fields.items():
            if value is not None:
                self._owned.append(c_string(value, field))
                setattr(self.struct, field, self._owned[-1])

    def set_texts(self, **fields: str | Iterable[str] | None) -> None:
        for field, values in fields.items():
            listed = [values] if isinstance(values, str) else values or ()
            strings = [c_string(value, f"each of {field}") for value in listed]
            array = ffi.new("char *[]", strings)
            self._owned += [strings, array]
            setattr(self.struct, field, (array, len(strings)))

    def set_count(self, field: str, value: int | None) -> None:
        if value is None:
            return
        try:
            setattr(self.struct, field, value)
        except TypeError:
            raise TypeError(f"{field} must be an int, not {value!r}") from None
        except OverflowError:
            raise _errors.ArgumentError(f"{field}={value} is out of range") from None
