"""How a request's body gets from Ray Serve's proxy to a replica.

Left alone, a replica fetches each piece from the proxy, with a remote call and a trip through the
object store. The proxy of a private Ray sends what arrives promptly along with the request.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

_KEY = "kiln.body"
# Beyond these a request goes ahead of its body, so that the queue's and the size's limits apply.
_MOST_SECONDS, _MOST_BYTES = 0.1, 8 << 20


@dataclass
class _Start:
    """The part of a body that travels with its request."""

    chunks: list[bytes] = field(default_factory=list)
    is_whole: bool = False

    async def gather(self, receive: Receive) -> None:
        size = 0
        while not self.is_whole and size < _MOST_BYTES:
            message = await receive()
            if message["type"] != "http.request":
                return
            self.chunks.append(message["body"])
            self.is_whole = not message["more_body"]
            size += len(message["body"])


def _gathering(app: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            start = scope[_KEY] = _Start()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(start.gather(receive), _MOST_SECONDS)
        await app(scope, receive, send)

    return handle


def proxy_middlewares() -> list[Middleware]:
    """Ray calls this in the proxy's process."""
    return [Middleware(_gathering)]


async def chunks_of(request: Request) -> AsyncIterator[bytes]:
    start = request.scope.get(_KEY, _Start())
    while start.chunks:
        yield start.chunks.pop(0)
    if not start.is_whole:
        async for chunk in request.stream():
            yield chunk


def stop_fetching_whole_bodies() -> None:
    """Ray would still call the proxy back once for each request that this replica gets.

    That call could only tell of a caller who has left, for whom the proxy cancels the request.
    """
    from ray.serve._private.common import StreamingHTTPRequest

    fetcher = StreamingHTTPRequest.receive_asgi_messages.fget

    def fetcher_if_needed(request: Any) -> Any:
        is_whole = request.asgi_scope.get(_KEY, _Start()).is_whole
        return (lambda _: asyncio.Future()) if is_whole else fetcher(request)

    StreamingHTTPRequest.receive_asgi_messages = property(fetcher_if_needed)
