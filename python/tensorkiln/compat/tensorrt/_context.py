"""Execution contexts, in the style of bindings and in that of names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ... import _arrays, _native
from ..._arrays import CUDA, HOST, Arguments, shape_of
from ..._errors import ArgumentError
from ..._native import ffi, lib
from . import _device
from ._enums import DataType
from ._logger import Inert, Reporter, logs_failure
from ._values import Dims, Shape, array_at, data_type, nptype, volume

if TYPE_CHECKING:
    from ._engine import ICudaEngine

_NO_LIMIT = int(ffi.cast("size_t", -1))
_ALIGNMENT = 256


class IProfiler:
    """Subclass it and define report_layer_time()."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError("a subclass of IProfiler must define report_layer_time()")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IOutputAllocator:
    """Subclass it, and define notify_shape() and one of the other two."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise NotImplementedError("a subclass of IOutputAllocator must define reallocate_output()")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IExecutionContext(Reporter):
    """Addresses are the GPU's if there is one, and else the host's."""

    name = ""
    device_memory, debug_sync, nvtx_verbosity = Inert(None), Inert(False), Inert(None)
    persistent_cache_limit, temporary_allocator = Inert(0), Inert(None)
    enqueue_emits_profile, error_recorder = Inert(True), Inert(None)

    def __init__(self, engine: ICudaEngine) -> None:
        super().__init__(engine.logger)
        self.engine = engine
        self._profile = 0
        self._bound_for: object = None
        self._memory = CUDA if _device.has_gpu() else HOST
        self._shapes = list(engine._declared_inputs)
        self._addresses = [0] * engine.num_io_tensors
        self._shape_values: dict[int, tuple[int, ...]] = {}
        self._allocators: dict[int, IOutputAllocator] = {}
        self._profiler: IProfiler | None = None
        self._is_version_8 = False  # Whether the script has used a call that is gone in 10.
        self._start()

    @property
    def profiler(self) -> IProfiler | None:
        return self._profiler

    @profiler.setter
    def profiler(self, profiler: IProfiler | None) -> None:
        self._profiler = profiler
        self._start()

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, index: int) -> None:
        if not 0 <= index < self.engine.num_optimization_profiles:
            raise ArgumentError(f"the engine has no profile {index}")
        self._profile = index

    @logs_failure(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = profile_index
        return True

    @logs_failure(False)
    def set_input_shape(self, name: int | str, shape: Sequence[int]) -> bool:
        index, sizes = self._find_input(name), tuple(Dims(shape))
        fixed = self.engine._shapes[index]
        if len(sizes) != len(fixed) or any(n < 0 or f not in (n, -1) for n, f in zip(sizes, fixed)):
            raise ArgumentError(f"'{self.engine._names[index]}' is {fixed}, and cannot be {sizes}")
        self._shapes[index] = sizes
        return True

    def set_binding_shape(self, binding: int, shape: Sequence[int]) -> bool:
        self._is_version_8 = True
        return self.set_input_shape(binding, shape)

    @logs_failure(False)
    def set_shape_input(self, binding: int, shape: Sequence[int]) -> bool:
        self._shape_values[self._find_input(binding)] = tuple(Dims(shape))
        return True

    @logs_failure(Dims())
    def get_tensor_shape(self, name: int | str) -> Dims:
        """-1 where inputs are unset, or a size depends on data and there has been no run."""
        engine, index = self.engine, self.engine._find(name)
        if engine.has_implicit_batch_dimension or (index >= len(self._shapes) and self._unset()):
            return engine.get_tensor_shape(name)
        if index < len(self._shapes):
            return Dims(self._shapes[index])
        inferred = self._output_shapes()
        return Dims((self._produced or inferred)[index - len(self._shapes)])

    get_binding_shape = get_tensor_shape

    def get_tensor_strides(self, name: int | str) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(volume(shape[axis + 1 :]) for axis in range(len(shape)))

    get_strides = get_tensor_strides

    @logs_failure(-1)
    def get_max_output_size(self, name: str) -> int:
        index = self.engine._find(name) - len(self._shapes)
        self._output_shapes()
        if index < 0 or self._limits[index] == _NO_LIMIT:
            raise ArgumentError(f"'{name}' is no output of bounded size; set_output_allocator()")
        return self._limits[index]

    def infer_shapes(self) -> list[str]:
        """The inputs whose shapes or values are still to be set."""
        unset = self._unset()
        if not unset:
            self._output_shapes()
        return unset

    @property
    def all_binding_shapes_specified(self) -> bool:
        return all(
            -1 not in shape[self.engine.has_implicit_batch_dimension :] for shape in self._shapes
        )

    @property
    def all_shape_inputs_specified(self) -> bool:
        return all(self._values_of(index) is not None for index in self.engine._shape_inputs)

    @logs_failure(False)
    def set_tensor_address(self, name: str, memory: int | None) -> bool:
        self._addresses[self.engine._find(name)] = int(memory or 0)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses[self.engine._find(name)]

    @logs_failure(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        index = self.engine._find(name)
        if index < len(self._shapes):
            raise ArgumentError(f"'{name}' is an input")
        self._allocators.pop(index, None)
        if output_allocator is not None:
            self._allocators[index] = output_allocator
        self._bound_for = None
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine._find(name))

    def update_device_memory_size_for_shapes(self) -> int:
        return self.engine.device_memory_size

    def set_device_memory(self, memory: int, size: int) -> None:
        self.device_memory = memory

    @logs_failure(False)
    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        self._set_batch(batch_size)
        return self._run(self._take(bindings), 0, waits=True)

    @logs_failure(False)
    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: int = 0
    ) -> bool:
        self._set_batch(batch_size)
        return self._run(self._take(bindings), stream_handle)

    @logs_failure(False)
    def execute_v2(self, bindings: Sequence[int]) -> bool:
        return self._run(self._take(bindings), 0, waits=True)

    @logs_failure(False)
    def execute_async_v2(self, bindings: Sequence[int], stream_handle: int) -> bool:
        self._is_version_8 = True
        return self._run(self._take(bindings), stream_handle)

    @logs_failure(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        return self._run(self._addresses, stream_handle)

    def _start(self) -> None:
        """Makes the kiln_context: at first, for another profiler, and after a refit."""
        self._ports, out = self.engine._ports, ffi.new("kiln_context **")
        self._check(lib.kiln_context_create(self._ports.engine, out))
        self._handle = ffi.gc(out[0], lib.kiln_context_destroy)
        self._inferred_for: object = None
        self._inferred: list[Shape] = []
        self._has_open_sizes = False  # Whether only a run tells some output's shape.
        self._produced: list[Shape] = []  # The last run's shapes, if some depend on data.
        self._limits: list[int] = []
        self._bound_for = None
        self._bound: tuple[Any, ...] = ()
        times: list[tuple[str, float]] = []
        self._times = times
        if self._profiler:
            self._on_layer = ffi.callback(
                "kiln_profiler_fn", lambda _user, name, s: times.append((_native.text(name), s))
            )
            lib.kiln_context_set_profiler(self._handle, self._on_layer, ffi.NULL)

    def _find_input(self, key: int | str) -> int:
        index = self.engine._find(key)
        if index >= len(self._shapes):
            raise ArgumentError(f"'{self.engine._names[index]}' is an output")
        return index

    def _binding_type(self, index: int) -> DataType:
        return self.engine._binding_type(index, self._is_version_8)

    def _set_batch(self, size: int) -> None:
        self._is_version_8 = True
        if self.engine.has_implicit_batch_dimension:
            self._shapes = [(size, *shape[1:]) for shape in self._shapes]
        elif size != 1 and not all(shape[:1] == (size,) for shape in self._shapes):
            raise ArgumentError(
                f"the engine's shapes hold its batch, so batch_size={size} does not fit; use "
                "set_binding_shape(), or set builder.max_batch_size for an implicit batch"
            )

    def _take(self, bindings: Sequence[int]) -> list[int]:
        count = self.engine.num_io_tensors
        if len(bindings) not in (count, self.engine.num_bindings):
            raise ArgumentError(f"{len(bindings)} bindings were given for {self.engine._names}")
        first = self.active_optimization_profile * count if len(bindings) > count else 0
        return [int(address or 0) for address in bindings[first : first + count]]

    def _values_of(self, index: int) -> tuple[int, ...] | None:
        if index in self._shape_values or not self._addresses[index]:
            return self._shape_values.get(index)
        values = array_at(self._addresses[index], self._binding_type(index), self._shapes[index])
        return tuple(values.ravel().tolist())

    def _unset(self) -> list[str]:
        return [
            self.engine._names[index]
            for index, shape in enumerate(self._shapes)
            if -1 in shape or (index in self.engine._shape_inputs and not self._values_of(index))
        ]

    def _host_inputs(self) -> dict[int, NDArray[Any]]:
        """The shape tensors."""
        arrays = {}
        for index in {*self.engine._shape_inputs, *self._shape_values}:
            values, shape = self._values_of(index) or (), self._shapes[index]
            if len(values) != volume(shape):
                raise ArgumentError(f"'{self.engine._names[index]}' needs {volume(shape)} values")
            dtype = nptype(data_type(self.engine._codes[index]))
            arrays[index] = np.array(values, dtype).reshape(shape)
        return arrays

    def _tensors(
        self, memory: Arguments, addresses: Sequence[int], on_host: dict[int, NDArray[Any]]
    ) -> Any:
        fields = []
        for index, shape in enumerate(self._shapes):
            address, side = addresses[index], self._memory
            if index in on_host:
                address, side = memory.keep(on_host[index]).ctypes.data, HOST
            data = ffi.cast("void *", address)
            fields.append((ffi.NULL, data, *memory.sizes(shape), self.engine._codes[index], side))
        return ffi.new("kiln_tensor[]", fields)

    def _results(self) -> list[Any]:
        return [lib.kiln_context_output(self._handle, i) for i in range(len(self._ports.outputs))]

    def _output_shapes(self) -> list[Shape]:
        key = (
            *self._shapes,
            *map(self._values_of, {*self.engine._shape_inputs, *self._shape_values}),
        )
        if key == self._inferred_for:
            return self._inferred
        if unset := self._unset():
            raise ArgumentError(f"the shapes or the values of {unset} are not set")
        memory, on_host = Arguments(), self._host_inputs()
        tensors = self._tensors(memory, self._addresses, on_host)
        self._check(lib.kiln_context_infer_shapes(self._handle, tensors, len(tensors)))
        self._limits = [
            lib.kiln_context_output_limit(self._handle, i) for i in range(len(self._ports.outputs))
        ]
        self._has_open_sizes = any(-1 in shape_of(result) for result in self._results())
        if on_host and self._has_open_sizes:
            self._run_on_zeroes(on_host)
        self._inferred = [shape_of(result) for result in self._results()]
        self._inferred_for, self._produced = key, []
        return self._inferred

    def _run_on_zeroes(self, on_host: dict[int, NDArray[Any]]) -> None:
        """Only a run reads the values of shape tensors."""
        memory, codes = Arguments(), self.engine._codes
        zeroes = {i: np.zeros(x, _arrays.numpy_dtype(codes[i])) for i, x in enumerate(self._shapes)}
        tensors = self._tensors(memory, self._addresses, {**zeroes, **on_host})
        self._check(lib.kiln_context_run(self._handle, ffi.NULL, tensors, len(tensors)))
        self._limits = [volume(shape_of(x)) * lib.kiln_dtype_size(x.dtype) for x in self._results()]
        self._times.clear()

    def _bind(self, addresses: list[int], narrowed: list[int], stream: int) -> tuple[Any, ...]:
        memory, on_host, first = Arguments(), self._host_inputs(), len(self._shapes)
        for index in narrowed:
            if index < first and index not in on_host and addresses[index]:
                values = _device.download(
                    addresses[index], DataType.INT32, self._shapes[index], stream
                )
                on_host[index] = values.astype(np.int64)
        buffers = ffi.new("kiln_output_buffer[]", len(self._limits))
        for index, limit in enumerate(self._limits, first):
            if index in self._allocators:
                continue
            if not addresses[index] and limit:
                raise ArgumentError(f"output '{self.engine._names[index]}' has no address")
            if index not in narrowed:
                buffers[index - first] = ffi.cast("void *", addresses[index]), limit, self._memory
        options = ffi.new("kiln_run_options *", (ffi.sizeof("kiln_run_options"), buffers))
        options.output_memory, options.stream = self._memory, ffi.cast("void *", stream)
        return options, self._tensors(memory, addresses, on_host), buffers, memory

    def _run(self, addresses: list[int], stream_handle: int, waits: bool = False) -> bool:
        if self._ports is not self.engine._ports:
            self._start()
        stream = int(stream_handle or 0) if self._memory == CUDA else 0
        self._output_shapes()
        narrowed = [
            index
            for index, code in enumerate(self.engine._codes)
            if code == lib.KILN_I64 and self._binding_type(index) == DataType.INT32
        ]
        key = self._inferred_for, stream, *addresses
        if narrowed or key != self._bound_for:
            self._bound, self._bound_for = self._bind(addresses, narrowed, stream), key
        options, tensors = self._bound[:2]
        self._check(lib.kiln_context_run(self._handle, options, tensors, len(tensors)))
        if narrowed or self._allocators or self._has_open_sizes:
            self._deliver(addresses, narrowed, stream)
        if waits and self._memory == CUDA:
            self._check(lib.kiln_context_wait(self._handle))
        while self._profiler and self._times:
            name, seconds = self._times.pop(0)
            self._profiler.report_layer_time(name, 1000 * seconds)
        return True

    def _deliver(self, addresses: list[int], narrowed: list[int], stream: int) -> None:
        """Hands over the outputs that the kiln_context kept."""
        results = self._results()
        self._produced = [shape_of(result) for result in results]
        for index, result in enumerate(results, len(self._shapes)):
            name, shape, to = self.engine._names[index], shape_of(result), addresses[index]
            source, kind = int(ffi.cast("uintptr_t", result.data)), "DtoD"
            size = volume(shape) * lib.kiln_dtype_size(result.dtype)
            if index in narrowed:
                values = _device.download(source, DataType.INT64, shape, stream).astype(np.int32)
                source, size, kind = values.ctypes.data, values.nbytes, "HtoD"
            if allocator := self._allocators.get(index):
                wish = name, to, max(size, 1), _ALIGNMENT, stream
                to = int(allocator.reallocate_output_async(*wish) or 0)
                if not to:
                    raise ArgumentError(f"the allocator gave no memory for '{name}'")
                allocator.notify_shape(name, Dims(shape))
            if allocator or index in narrowed:
                _device.copy(to, source, size, stream, kind=kind)
