"""A replica's queue, which gathers requests into batches."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from .._merging import Arrays, Merger, row_count


@dataclass(eq=False)
class _Waiting:
    model: Merger
    inputs: Arrays
    kind: Hashable | None
    deadline: float
    answer: asyncio.Future[Arrays]


class Batcher:
    """Runs one batch at a time, that of the oldest request. For one event loop."""

    def __init__(
        self, max_rows: int, max_delay: float, on_batch: Callable[[Merger, int], None]
    ) -> None:
        self._max_rows, self._max_delay, self._on_batch = max_rows, max_delay, on_batch
        self._queue: list[_Waiting] = []
        self._arrival = asyncio.Event()
        # One thread, because each would have its own context and workers in every engine.
        self._runner = ThreadPoolExecutor(1)
        self._task = asyncio.create_task(self._work())

    async def run(self, model: Merger, inputs: Arrays) -> Arrays:
        answer = asyncio.get_running_loop().create_future()
        deadline = time.monotonic() + self._max_delay
        request = _Waiting(model, inputs, model.kind(inputs), deadline, answer)
        self._queue.append(request)
        self._arrival.set()
        try:
            outputs: Arrays = await answer
            return outputs
        finally:
            if request in self._queue:  # Its caller has left.
                self._queue.remove(request)

    async def _work(self) -> None:
        while True:
            batch, wait = self._next_batch()
            if wait is not None and wait <= 0:
                self._queue = [request for request in self._queue if request not in batch]
                await self._run_batch(batch)
                continue
            self._arrival.clear()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._arrival.wait(), wait)

    def _next_batch(self) -> tuple[list[_Waiting], float | None]:
        """Also gives the seconds for which it may still wait to grow."""
        if not self._queue:
            return [], None
        first, *others = self._queue
        if first.kind is None:
            return [first], 0
        batch, rows = [first], row_count(first.inputs)
        for other in others:
            if other.model is first.model and other.kind == first.kind:
                rows += row_count(other.inputs)
                if rows > self._max_rows:
                    break
                batch.append(other)
        return batch, 0 if rows >= self._max_rows else first.deadline - time.monotonic()

    async def _run_batch(self, batch: list[_Waiting]) -> None:
        model, inputs = batch[0].model, [request.inputs for request in batch]
        results: list[Arrays | Exception]
        try:
            self._on_batch(model, sum(map(row_count, inputs)))
            results = [*await asyncio.wrap_future(self._runner.submit(model.run, inputs))]
        except Exception as error:  # The queue must outlive any one batch.
            results = [error] * len(batch)
        for request, result in zip(batch, results):
            if request.answer.done():
                continue
            if isinstance(result, Exception):
                request.answer.set_exception(result)
            else:
                request.answer.set_result(result)
