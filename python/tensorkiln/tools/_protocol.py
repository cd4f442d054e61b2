"""The messages of the Open Inference protocol over HTTP, with Triton's binary tensors."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import __version__
from .._arrays import DTYPE_CODES, numpy_dtype
from .._engine import Engine, Port
from .._errors import ArgumentError
from .._merging import Arrays
from .._predictor import exactly_as

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
VERSION = "1"
# Each with its method. A model's come after /v2/models/NAME, and perhaps /versions/VERSION.
SERVER_ROUTES = {
    "/v2": "GET",
    "/v2/health/live": "GET",
    "/v2/health/ready": "GET",
    "/v2/repository/index": "POST",
}
MODEL_ROUTES = {"": "GET", "/ready": "GET", "/config": "GET", "/infer": "POST"}

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
# Triton gives these a meaning, so that a client would be misled if they were passed over.
_UNSUPPORTED = ("classification", "shared_memory_region", "sequence_id", "priority", "timeout")


@dataclass(frozen=True)
class Inference:
    id: str
    inputs: Arrays
    is_binary: dict[str, bool]
    """For each output that is wanted."""


def datatype(port: Port) -> str:
    return port.dtype.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP")


def describe_server(route: str, models: Iterable[str]) -> Any:
    """The reply on one of SERVER_ROUTES."""
    if route == "/v2":
        extensions = ["binary_tensor_data", "model_configuration"]
        return {"name": "kiln", "version": __version__, "extensions": extensions}
    if route == "/v2/repository/index":
        return [{"name": name, "version": VERSION, "state": "READY"} for name in models]
    return {route.rpartition("/")[2]: True}


def describe_model(route: str, name: str, engine: Engine) -> dict[str, Any]:
    """The reply on one of MODEL_ROUTES other than /infer."""
    if route == "/ready":
        return {"name": name, "ready": True}
    return (_model_config if route else _model_metadata)(name, engine)


def _model_metadata(name: str, engine: Engine) -> dict[str, Any]:
    def tensors(ports: tuple[Port, ...]) -> list[dict[str, Any]]:
        return [{"name": p.name, "datatype": datatype(p), "shape": _sizes(p)} for p in ports]

    ports = {"inputs": tensors(engine.inputs), "outputs": tensors(engine.outputs)}
    return {"name": name, "versions": [VERSION], "platform": "kiln", **ports}


def _model_config(name: str, engine: Engine) -> dict[str, Any]:
    """In Triton's terms, a largest batch of 0 says that `dims` are whole shapes."""

    def tensors(ports: tuple[Port, ...]) -> list[dict[str, Any]]:
        return [
            {"name": p.name, "data_type": f"TYPE_{datatype(p)}", "dims": _sizes(p)} for p in ports
        ]

    ports = {"input": tensors(engine.inputs), "output": tensors(engine.outputs)}
    return {"name": name, "platform": "kiln", "backend": "kiln", "max_batch_size": 0, **ports}


def parse_request(engine: Engine, body: bytes, json_length: str | None) -> Inference:
    """Raises ArgumentError with the cause. Binary tensors borrow from `body`."""
    end = len(body)
    if json_length is not None:
        if not json_length.isdecimal() or len(json_length) > 18 or int(json_length) > end:
            raise ArgumentError(f"{JSON_LENGTH_HEADER} is not a length within the {end} bytes sent")
        end = int(json_length)
    try:
        request = json.loads(body[:end])
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"the request is not JSON: {error}") from None

    inputs: Arrays = {}
    rest = memoryview(body)[end:]
    for entry in _field(request, "inputs", list, "the request"):
        port = _find(engine.inputs, entry, "input")
        if port.name in inputs:
            raise ArgumentError(f"input '{port.name}' is given twice")
        inputs[port.name], rest = _parse_tensor(port, entry, rest)
    if missing := [port for port in engine.inputs if port.name not in inputs]:
        raise ArgumentError("; ".join(f"input {port} is missing" for port in missing))
    if len(rest):
        raise ArgumentError(f"the last {len(rest)} bytes belong to no input's binary_data_size")
    identifier = _field(request, "id", str, "the request", "")
    return Inference(identifier, inputs, _parse_outputs(engine, request))


def format_response(
    name: str, engine: Engine, request: Inference, outputs: Arrays
) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    ports = {port.name: port for port in engine.outputs}
    entries, tensors = [], []
    for output, is_binary in request.is_binary.items():
        array = outputs[output]
        entry = {"name": output, "datatype": datatype(ports[output]), "shape": array.shape}
        if is_binary:
            tensors.append(array.tobytes())
            entries.append({**entry, "parameters": {"binary_data_size": array.nbytes}})
        else:
            entries.append({**entry, "data": array.ravel().tolist()})
    reply = {"model_name": name, "model_version": VERSION, "id": request.id, "outputs": entries}
    text = json.dumps(reply, separators=(",", ":")).encode()
    if not tensors:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH_HEADER: str(len(text))}
    return b"".join([text, *tensors]), headers


def _parse_tensor(port: Port, entry: Any, rest: memoryview) -> tuple[NDArray[Any], memoryview]:
    what = f"input '{port.name}'"
    if (given := _field(entry, "datatype", str, what)) != datatype(port):
        raise ArgumentError(f"{what} is {datatype(port)}, not {given}")
    shape = _field(entry, "shape", list, what)
    if len(shape) != len(port.shape) or not all(
        type(size) is int and size >= 0 and fixed in (None, size)
        for size, fixed in zip(shape, port.shape)
    ):
        raise ArgumentError(f"{what} has the shape {shape}, and the model takes {_sizes(port)}")

    size = _parameters(entry, what).get("binary_data_size")
    if size is None:
        array = exactly_as(port, _field(entry, "data", list, what))
    else:
        dtype = numpy_dtype(DTYPE_CODES[port.dtype])
        needed = math.prod(shape) * dtype.itemsize
        if size != needed or needed > len(rest):
            raise ArgumentError(
                f"{what} needs {needed} bytes for the shape {shape}; its binary_data_size is "
                f"{size!r}, and {len(rest)} bytes are left"
            )
        raw, rest = np.frombuffer(rest[:needed], np.uint8), rest[needed:]
        array = raw != 0 if dtype.kind == "b" else raw.view(dtype)
    try:
        return array.reshape(shape), rest
    except ValueError:
        raise ArgumentError(f"{what}: {array.size} values do not make the shape {shape}") from None


def _parse_outputs(engine: Engine, request: Any) -> dict[str, bool]:
    where = "the request"
    default = _field(_parameters(request, where), "binary_data_output", bool, where, False)
    wanted = {}
    for entry in _field(request, "outputs", list, where, []):
        name = _find(engine.outputs, entry, "output").name
        what = f"output '{name}'"
        wanted[name] = _field(_parameters(entry, what), "binary_data", bool, what, default)
    return wanted or {port.name: default for port in engine.outputs}


def _find(ports: tuple[Port, ...], entry: Any, role: str) -> Port:
    name = _field(entry, "name", str, f"each {role}")
    for port in ports:
        if port.name == name:
            return port
    names = ", ".join(f"'{port.name}'" for port in ports)
    raise ArgumentError(f"the model has no {role} '{name}'; it has {names}")


def _parameters(owner: Any, what: str) -> Any:
    parameters = _field(owner, "parameters", dict, what, {})
    for key in _UNSUPPORTED:
        if parameters.get(key):
            raise ArgumentError(f"{what}: the parameter '{key}' is not supported; leave it out")
    return parameters


def _field(owner: Any, key: str, kind: type, what: str, default: Any = None) -> Any:
    if not isinstance(owner, dict):
        raise ArgumentError(f"{what} must be an object")
    value = default if owner.get(key) is None else owner[key]
    if not isinstance(value, kind):
        raise ArgumentError(f"{what} needs '{key}' to be {_JSON_NAMES[kind]}")
    return value


def _sizes(port: Port) -> list[int]:
    return [-1 if size is None else size for size in port.shape]
