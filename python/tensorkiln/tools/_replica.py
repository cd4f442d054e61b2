"""One process of `kiln serve`: the routes, over every engine."""

from __future__ import annotations

import re
import time
import zlib
from dataclasses import dataclass
from typing import Any

from ray.serve import metrics
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .._errors import DeviceError, EngineFileError, KilnError, OutOfMemoryError
from .._merging import Merger
from . import _bodies, _protocol
from ._batcher import Batcher
from ._ray import Workers, confine_replica_port

_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(.*)")
_SECONDS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30]
_ROWS = [1, 2, 4, 8, 16, 32, 64, 128, 256]
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32


@dataclass(frozen=True)
class Limits:
    batch_rows: int
    delay_seconds: float
    requests: int
    request_mib: int


class _HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Replica:
    def __init__(self, paths: dict[str, str], workers: Workers, limits: Limits) -> None:
        confine_replica_port()
        _bodies.stop_fetching_whole_bodies()
        workers.load_plugins()
        self._models = {name: Merger(workers.open(path)) for name, path in paths.items()}
        self._names = {model: name for name, model in self._models.items()}
        self._limits = limits
        self._batcher: Batcher | None = None
        self._admitted = 0
        tags = ("model",)
        self._requests = metrics.Counter("kiln_requests", "Inferences", (*tags, "status"))
        self._seconds = metrics.Histogram("kiln_request_seconds", "Latency", _SECONDS, tags)
        self._rows = metrics.Histogram("kiln_batch_rows", "Rows in a batch", _ROWS, tags)

    async def __call__(self, request: Request) -> Any:
        try:
            reply = await self._route(request)
        except _HttpError as error:
            headers = {"Retry-After": "1"} if error.status == 503 else None
            message = str(error).encode(errors="backslashreplace").decode()
            return JSONResponse({"error": message}, error.status, headers)
        return JSONResponse(reply) if isinstance(reply, (dict, list)) else reply

    async def _route(self, request: Request) -> Any:
        path = request.scope["path"].rstrip("/")
        match = _MODEL_ROUTE.fullmatch(path)
        name, version, route = match.groups() if match else (None, None, path)
        method = (_protocol.MODEL_ROUTES if name else _protocol.SERVER_ROUTES).get(route)
        if not method:
            raise _HttpError(404, f"no route {path}")
        if name and name not in self._models:
            raise _HttpError(404, f"no model '{name}'; there are {', '.join(self._models)}")
        if version not in (None, _protocol.VERSION):
            raise _HttpError(404, f"'{name}' has only the version {_protocol.VERSION}")
        if request.method != method:
            raise _HttpError(405, f"{path} takes {method}")
        if not name:
            return _protocol.describe_server(route, self._models)
        if route != "/infer":
            return _protocol.describe_model(route, name, self._models[name].engine)
        return await self._counted_infer(name, request)

    async def _counted_infer(self, name: str, request: Request) -> Any:
        start, status = time.monotonic(), 499  # The usual code for a caller that has left.
        try:
            response = await self._infer(name, request)
            status = 200
            self._seconds.observe(time.monotonic() - start, {"model": name})
            return response
        except _HttpError as error:
            status = error.status
            raise
        finally:
            self._requests.inc(tags={"model": name, "status": str(status)})

    async def _infer(self, name: str, request: Request) -> Any:
        limits, model = self._limits, self._models[name]
        if self._admitted >= limits.requests:
            raise _HttpError(503, f"the queue is full (--max-queue {limits.requests}): try later")
        # Not in __init__, which Ray may run outside the event loop.
        self._batcher = self._batcher or Batcher(
            limits.batch_rows, limits.delay_seconds, self._count_batch
        )
        self._admitted += 1
        try:
            body = await self._read_body(request)
            json_length = request.headers.get(_protocol.JSON_LENGTH_HEADER)
            inference = _protocol.parse_request(model.engine, body, json_length)
            outputs = await self._batcher.run(model, inference.inputs)
        except (DeviceError, EngineFileError, OutOfMemoryError) as error:
            raise _HttpError(500, str(error)) from None
        except KilnError as error:
            raise _HttpError(400, str(error)) from None
        finally:
            self._admitted -= 1
        body, headers = _protocol.format_response(name, model.engine, inference, outputs)
        return Response(body, headers=headers)

    async def _read_body(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("Content-Length", 0)))
        chunks, size = [], 0
        async for chunk in _bodies.chunks_of(request):
            size += len(chunk)
            self._check_size(size)
            chunks.append(chunk)
        body = b"".join(chunks)
        encoding = request.headers.get("Content-Encoding", "identity")
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            raise _HttpError(415, f"Content-Encoding may be gzip or deflate, not {encoding}")
        try:
            most = (self._limits.request_mib << 20) + 1
            body = zlib.decompressobj(_GZIP_OR_DEFLATE).decompress(body, most)
        except zlib.error as error:
            raise _HttpError(400, f"the body is not {encoding} data: {error}") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > (mib := self._limits.request_mib) << 20:
            raise _HttpError(413, f"the request is larger than {mib} MiB (--max-request-mib)")

    def _count_batch(self, model: Merger, rows: int) -> None:
        self._rows.observe(rows, {"model": self._names[model]})
