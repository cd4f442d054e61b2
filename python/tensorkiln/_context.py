"""One thread's runs of an engine."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _arrays, _dlpack, _native, _torch
from ._arrays import CUDA, DTYPE_NAMES, Borrowed, shape_of
from ._errors import ArgumentError, CancelledError
from ._native import ffi, lib

# Bytes. Copying so many takes longer than finding the shapes first and writing in place.
_LARGE_OUTPUT = 1 << 20
_RUN_OPTIONS_SIZE = ffi.sizeof("kiln_run_options")


class Ports:
    """An engine's handle, with what each run would otherwise look up in it."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine
        self.device = _native.text(lib.kiln_engine_device(engine))
        input_count = lib.kiln_engine_input_count(engine)
        output_count = lib.kiln_engine_output_count(engine)
        self.inputs = [lib.kiln_engine_input(engine, index) for index in range(input_count)]
        self.outputs = [lib.kiln_engine_output(engine, index) for index in range(output_count)]
        self.output_names = [_native.text(port.name) for port in self.outputs]
        self._known_inputs: dict[str, tuple[Any, int | None, str]] = {}
        self._output_indices = {name: index for index, name in enumerate(self.output_names)}

    def find_input(self, name: str) -> tuple[Any, int | None, str]:
        """The name in C, the input's type and its label. The run reports unknown names."""
        if name not in self._known_inputs:
            c_name, index = _native.c_string(name, "an input's name"), ffi.new("size_t *")
            error = lib.kiln_engine_find_input(self.engine, c_name, index)
            if error:
                lib.kiln_error_free(error)
                return c_name, None, f"input '{name}'"
            self._known_inputs[name] = c_name, self.inputs[index[0]].dtype, f"input '{name}'"
        return self._known_inputs[name]

    def find_output(self, name: str) -> int:
        if name not in self._output_indices:
            c_name, index = _native.c_string(name, "an output's name"), ffi.new("size_t *")
            _native.check(lib.kiln_engine_find_output(self.engine, c_name, index))
            self._output_indices[name] = index[0]
        return self._output_indices[name]


class _Call:
    """The arrays of one run, kept alive, and the stream that orders them."""

    def __init__(self, ports: Ports, stream: Any) -> None:
        self.ports = ports
        self.stream = None if stream is None else _stream_handle(stream)
        self.torch_gpu_tensors: list[Any] = []
        self.torch_stream = 0
        self.owners: list[Any] = []

    def take_inputs(self, inputs: Mapping[str, Any]) -> Any:
        fields = []
        for name, value in inputs.items():
            c_name, wanted, what = self.ports.find_input(name)
            if type(value) is np.ndarray:
                array = _arrays.borrow_input(value, wanted, what)
            elif _torch.is_tensor(value):
                array = self._note(_torch.borrow_input(value, wanted, self.ports.device, what))
            elif hasattr(value, "__dlpack__") and _needs_dlpack(value, what):
                array = self._borrow_dlpack(value, what)
            else:
                array = _arrays.borrow_input(value, wanted, what)
            shape = ffi.new("int64_t[]", array.shape)
            self.owners.append((c_name, shape, array))
            fields.append((c_name, array.data, shape, len(array.shape), array.dtype, array.memory))
        return ffi.new("kiln_tensor[]", fields)

    def take_output(self, value: Any, expected: Any, what: str) -> tuple[Any, int, int]:
        """The kiln_output_buffer of an array that must be as the kiln_tensor `expected` says."""
        if isinstance(value, np.ndarray):
            array = _arrays.borrow_output(value, what)
        elif _torch.is_tensor(value):
            array = self._note(_torch.borrow(value, self.ports.device, what))
        elif hasattr(value, "__dlpack__"):
            array = self._borrow_dlpack(value, what)
        else:
            raise TypeError(f"{what} must be an array, not {type(value).__name__}")
        shape = shape_of(expected)
        if -1 in shape:
            raise ArgumentError(f"{what}: only the run can tell its size, so leave it out")
        if array.shape != shape or array.dtype != expected.dtype:
            raise ArgumentError(
                f"{what} is {DTYPE_NAMES[array.dtype]}{list(array.shape)}, "
                f"but the output is {DTYPE_NAMES[expected.dtype]}{list(shape)}"
            )
        self.owners.append(array)
        return array.data, math.prod(shape) * lib.kiln_dtype_size(array.dtype), array.memory

    def start_stream(self) -> Any:
        if self.torch_gpu_tensors and self.stream != self.torch_stream:
            _torch.hand_over(self.torch_gpu_tensors, self.stream or 0)
        return ffi.cast("void *", self.stream) if self.stream else ffi.NULL

    def _note(self, torch_array: Borrowed) -> Borrowed:
        if torch_array.memory == CUDA:
            if not self.torch_gpu_tensors:
                self.torch_stream = _torch.current_stream(torch_array.owner)
                self.stream = self.torch_stream if self.stream is None else self.stream
            self.torch_gpu_tensors.append(torch_array.owner)
        return torch_array

    def _borrow_dlpack(self, value: Any, what: str) -> Borrowed:
        array = _dlpack.borrow(value, self.stream or 0, self.ports.device, what)
        if array.memory == CUDA:
            self.stream = self.stream or 0
        return array


class _Interruption:
    """Lets an event, or an exception from a signal handler, end a run's loops."""

    def __init__(self) -> None:
        self.event: threading.Event | None = None
        self.cause: BaseException | None = None
        this = weakref.proxy(self)
        self.callback = ffi.callback(
            "kiln_cancel_fn",
            lambda _user: this.check(),
            error=True,
            onerror=lambda _kind, cause, _traceback: setattr(this, "cause", cause),
        )

    def check(self) -> bool:
        if self.event and self.event.is_set():
            raise CancelledError("the run was cancelled")
        return False

    def conclude(self, error: Any) -> None:
        """Takes a run's result, and raises what interrupted it or else its error."""
        if self.cause is None:
            return _native.check(error)
        cause, self.cause = self.cause, None
        lib.kiln_error_free(error)
        raise cause


class Context:
    """A kiln_context. It belongs to the thread, and the process, that made it."""

    def __init__(self, ports: Ports) -> None:
        out = ffi.new("kiln_context **")
        error = lib.kiln_context_create(ports.engine, out)
        self._handle = ffi.gc(out[0], lib.kiln_context_destroy)
        _native.check(error)
        self._ports = ports
        self._enqueued_call: _Call | None = None
        self._interruption = _Interruption()
        self._had_large_output = False
        self.is_inherited = False
        _contexts.add(self)

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        stream: Any,
        time_limit: float | None,
        cancel: threading.Event | None,
        max_memory: int | None,
    ) -> dict[str, Any]:
        call = _Call(self._ports, stream)
        tensors = call.take_inputs(inputs)
        gpu_neighbour = call.torch_gpu_tensors[0] if call.torch_gpu_tensors else None
        results: list[Any] = [None] * len(self._ports.outputs)
        buffers = ffi.NULL
        if out or gpu_neighbour is not None or (self._had_large_output and stream is None):
            buffers = self._place_outputs(call, tensors, out or {}, gpu_neighbour, results)
        fields = (_RUN_OPTIONS_SIZE, buffers, call.start_stream(), _seconds(time_limit))
        options = ffi.new("kiln_run_options *", fields)
        options.is_cancelled, self._interruption.event = self._interruption.callback, cancel
        if max_memory is not None:
            if max_memory < 1:
                raise ArgumentError(f"max_memory must be a positive size, not {max_memory}")
            options.max_memory = max_memory
        error = lib.kiln_context_run(self._handle, options, tensors, len(tensors))
        self._interruption.conclude(error)
        self._enqueued_call = None if call.stream is None else call
        for index, result in enumerate(results):
            if result is not None:
                continue
            output = lib.kiln_context_output(self._handle, index)
            if gpu_neighbour is None:
                results[index] = _arrays.copy_to_numpy(output)
                self._had_large_output |= results[index].nbytes >= _LARGE_OUTPUT
            else:
                results[index] = _torch.copy_output(output, gpu_neighbour)
        return dict(zip(self._ports.output_names, results))

    def wait(self) -> None:
        _native.check(lib.kiln_context_wait(self._handle))
        self._enqueued_call = None

    def abandon(self) -> None:
        """A fork may have caught it in a run, or holding CUDA's state, so it is not even freed."""
        ffi.gc(self._handle, None)
        self.is_inherited = True

    def _place_outputs(
        self, call: _Call, inputs: Any, out: Mapping[str, Any], neighbour: Any, results: list[Any]
    ) -> Any:
        """Puts the caller's arrays into `results`, and new ones, beside `neighbour` if any."""
        if not isinstance(out, (dict, Mapping)):
            raise TypeError(f"out must be a dict keyed by output name, not {type(out).__name__}")
        for name, value in out.items():
            results[self._ports.find_output(name)] = value
        _native.check(lib.kiln_context_infer_shapes(self._handle, inputs, len(inputs)))
        buffers = ffi.new("kiln_output_buffer[]", len(results))
        for index, name in enumerate(self._ports.output_names):
            expected = lib.kiln_context_output(self._handle, index)
            if results[index] is None and -1 not in shape_of(expected):
                if neighbour is not None:
                    results[index] = _torch.empty_like_output(expected, neighbour)
                elif call.stream is None:
                    results[index] = _arrays.empty_like_output(expected)
            if results[index] is not None:
                buffers[index] = call.take_output(results[index], expected, f"out['{name}']")
        return buffers


_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


def _abandon_contexts() -> None:
    for context in list(_contexts):
        context.abandon()


os.register_at_fork(after_in_child=_abandon_contexts)


def _needs_dlpack(value: Any, what: str) -> bool:
    """Host arrays go through NumPy where they can, as it copes with any strides."""
    return not hasattr(value, "__array__") or _dlpack.memory_of(value, what) == CUDA


def _stream_handle(stream: Any) -> int:
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    raise TypeError(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")


def _seconds(time_limit: float | None) -> float:
    if time_limit is not None and not time_limit > 0:
        raise ArgumentError(f"time_limit must be a positive number of seconds, not {time_limit}")
    return time_limit or 0.0
