"""Engines, with their tensors by name as in version 10 and their bindings as in 7 and 8."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ... import _native
from ..._arrays import shape_of
from ..._context import Ports
from ..._errors import ArgumentError
from ..._native import ffi, lib
from . import _device
from ._context import IExecutionContext
from ._enums import (
    DataType,
    EngineCapability,
    ExecutionContextAllocationStrategy,
    LayerInformationFormat,
    ProfilingVerbosity,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from ._logger import ILogger, Inert, Reporter, logs_failure
from ._values import Dims, IHostMemory, Scoped, Shape, data_type

# In an engine's metadata: what only this interface needs to know about it.
NOTES_KEY = "tensorkiln.compat.tensorrt"


class Runtime(Reporter):
    num_DLA_cores = 0
    DLA_core, max_threads, gpu_allocator = Inert(-1), Inert(1), Inert(None)
    engine_host_code_allowed, error_recorder = Inert(False), Inert(None)
    temporary_directory, tempfile_control_flags = Inert(None), Inert(None)

    @logs_failure(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine | None:
        options, out = _native.Options(lib.kiln_engine_open), ffi.new("kiln_engine **")
        options.set_text(device=_device.current())
        with ffi.from_buffer(serialized_engine) as data:
            self._check(lib.kiln_engine_open_memory(data, len(data), options.struct, out))
        return ICudaEngine(ffi.gc(out[0], lib.kiln_engine_release), self.logger)


class ICudaEngine(Reporter):
    """Inputs come first. Each profile after the first repeats all bindings."""

    profiling_verbosity = ProfilingVerbosity.DETAILED
    engine_capability = EngineCapability.STANDARD
    num_aux_streams = streamable_weights_size = 0
    weight_streaming_budget, weight_streaming_budget_v2 = Inert(0), Inert(0)
    error_recorder = Inert(None)

    def __init__(self, handle: Any, logger: ILogger) -> None:
        super().__init__(logger)
        self._ports = ports = Ports(handle)  # A refit replaces it.
        self._input_count = len(ports.inputs)
        self._names = [_native.text(port.name) for port in ports.inputs] + ports.output_names
        self._codes = [port.dtype for port in ports.inputs + ports.outputs]
        self._shapes = [shape_of(port) for port in ports.inputs + ports.outputs]
        self._told_types: dict[int, DataType] = {}
        self._description = json.loads(
            _native.description(lib.kiln_engine_describe, handle, lib.KILN_DESCRIBE_JSON)
        )
        self._notes = json.loads(self._description["metadata"].get(NOTES_KEY, "{}"))
        self._value_profiles: list[dict[str, list[list[int]]]] = self._notes.get("shape_inputs", [])
        self._shape_inputs = {self._names.index(x) for p in self._value_profiles for x in p}
        self.name = self._notes.get("name", "Unnamed Network 0")
        batch = self._notes.get("max_batch_size")
        if not batch and self._description["format"] == "UFF" and ports.inputs:
            batch = max(self._profile(0, 0)[2][0], 1)
        self.has_implicit_batch_dimension, self.max_batch_size = bool(batch), batch or 1
        self.num_io_tensors = len(self._names)
        self.num_optimization_profiles = int(lib.kiln_engine_profile_count(handle))
        self.num_bindings = self.num_io_tensors * self.num_optimization_profiles
        self.num_layers = len(self._description["nodes"])
        self.refittable = bool(lib.kiln_engine_is_refittable(handle))
        self.device_memory_size = int(self._description["live_tensor_bytes"] or 0)
        self.device_memory_size_v2 = self.device_memory_size

    def serialize(self) -> IHostMemory:
        engine, size = self._ports.engine, ffi.new("size_t *")
        self._check(lib.kiln_engine_serialize(engine, ffi.NULL, 0, size))
        memory = IHostMemory(size[0])
        with ffi.from_buffer(memory) as data:
            self._check(lib.kiln_engine_serialize(engine, data, len(data), size))
        return memory

    @logs_failure(None)
    def create_execution_context(
        self, strategy: ExecutionContextAllocationStrategy | None = None
    ) -> IExecutionContext | None:
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self)

    def __len__(self) -> int:
        return self.num_bindings

    def __iter__(self) -> Iterator[str]:
        return map(self.get_binding_name, range(self.num_bindings))

    def __getitem__(self, key: int | str) -> Any:
        return self.get_binding_index(key) if isinstance(key, str) else list(self)[key]

    def get_tensor_name(self, index: int) -> str:
        return self._names[index]

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if self.get_binding_index(name) < 0:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name: int | str) -> Dims:
        return Dims(self._declared_shapes[self._find(name)][self.has_implicit_batch_dimension :])

    def get_tensor_dtype(self, name: str) -> DataType:
        return self._binding_type(self._find(name), False)

    def get_tensor_format(self, name: int | str, profile_index: int = 0) -> TensorFormat:
        self._find(name)
        return TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: int | str, profile_index: int = 0) -> str:
        return f"Row major linear {data_type(self._codes[self._find(name)]).name}"

    def get_tensor_vectorized_dim(self, name: int | str, profile_index: int = 0) -> int:
        self._find(name)
        return -1

    def get_tensor_components_per_element(self, name: int | str, profile_index: int = 0) -> int:
        self._find(name)
        return 1

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return int(self.get_tensor_dtype(name).itemsize)

    def get_tensor_location(self, name: int | str) -> TensorLocation:
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    def is_shape_inference_io(self, name: int | str) -> bool:
        return self._find(name) in self._shape_inputs

    def get_tensor_profile_shape(self, name: int | str, profile_index: int) -> list[Dims]:
        shapes = self._profile(profile_index, self._find(name))
        return [Dims(shape[self.has_implicit_batch_dimension :]) for shape in shapes]

    def get_tensor_profile_values(self, profile_index: int, name: int | str) -> list[list[int]]:
        return self._value_profiles[profile_index][self._names[self._find(name)]]

    def get_binding_name(self, index: int) -> str:
        profile, name = index // self.num_io_tensors, self._names[self._find(index)]
        return f"{name} [profile {profile}]" if profile else name

    def get_binding_index(self, name: str) -> int:
        try:
            index = self._find(name)
        except ArgumentError:
            return -1
        later = re.search(r" \[profile (\d+)]$", name)
        return index + (int(later[1]) * self.num_io_tensors if later else 0)

    def binding_is_input(self, binding: int | str) -> bool:
        return self._find(binding) < self._input_count

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self._binding_type(self._find(binding), True)

    def get_binding_bytes_per_component(self, binding: int | str) -> int:
        return int(self.get_binding_dtype(binding).itemsize)

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    def is_execution_binding(self, binding: int | str) -> bool:
        return not self.is_shape_binding(binding)

    get_binding_shape = get_tensor_shape
    get_binding_format = get_tensor_format
    get_binding_format_desc = get_tensor_format_desc
    get_binding_vectorized_dim = get_tensor_vectorized_dim
    get_binding_components_per_element = get_tensor_components_per_element
    get_location = get_tensor_location
    get_profile_shape_input = get_tensor_profile_values
    is_shape_binding = is_shape_inference_io

    def _find(self, key: int | str) -> int:
        """The place among the tensors of a name or a binding."""
        if not isinstance(key, str):
            if not 0 <= key < self.num_bindings:
                raise ArgumentError(f"there is no binding {key}, only 0 to {self.num_bindings - 1}")
            return int(key) % self.num_io_tensors
        for name in (key, re.sub(r" \[profile \d+]$", "", key), key.removesuffix(":0")):
            if name in self._names:
                return self._names.index(name)
        raise ArgumentError(f"there is no tensor named '{key}'; the engine has {self._names}")

    def _binding_type(self, index: int, asks_as_version_8: bool) -> DataType:
        """Before version 9 an int64 tensor was an int32 binding. A binding keeps the type that the
        script was first told or first used, whichever style of call follows."""
        dtype = data_type(self._codes[index])
        if dtype == DataType.INT64 and index not in self._told_types:
            if asks_as_version_8 or self._notes.get("predates_int64"):
                self._warn(
                    f"'{self._names[index]}' is int64, and is bound as int32 as in version 8"
                )
                dtype = DataType.INT32
            self._told_types[index] = dtype
        return self._told_types.get(index, dtype)

    def _profile(self, profile: int, index: int) -> list[Shape]:
        shapes = [ffi.new("int64_t[]", len(self._shapes[index])) for _ in range(3)]
        if not lib.kiln_engine_profile(self._ports.engine, profile, index, *shapes):
            raise ArgumentError(f"profile {profile} has no input '{self._names[index]}'")
        return [tuple(shape) for shape in shapes]

    @cached_property
    def _declared_inputs(self) -> list[Shape]:
        """Scripts take a size on which all profiles agree to be fixed, and never set it."""
        profiles = range(self.num_optimization_profiles)
        return [
            tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes))
            for index in range(self._input_count)
            for shapes in [[shape for p in profiles for shape in self._profile(p, index)]]
        ]

    @cached_property
    def _declared_shapes(self) -> list[Shape]:
        inputs, outputs = self._declared_inputs, self._shapes[self._input_count :]
        is_fixed = not self._shape_inputs and all(-1 not in shape for shape in inputs)
        if is_fixed and any(-1 in shape for shape in outputs):
            outputs = IExecutionContext(self)._output_shapes()
        return inputs + outputs


class EngineInspector(Scoped):
    execution_context = None

    def __init__(self, engine: ICudaEngine) -> None:
        self.engine = engine

    def get_layer_information(self, layer_index: int, format: LayerInformationFormat) -> str:
        layer = self._layer(self.engine._description["nodes"][layer_index])
        if format == LayerInformationFormat.JSON:
            return json.dumps(layer, indent=2)
        return ", ".join(f"{key}: {value}" for key, value in layer.items())

    def get_engine_information(self, format: LayerInformationFormat) -> str:
        if format == LayerInformationFormat.JSON:
            layers = [self._layer(node) for node in self.engine._description["nodes"]]
            return json.dumps({"Layers": layers, "Bindings": list(self.engine)}, indent=2)
        lines = [self.get_layer_information(i, format) for i in range(self.engine.num_layers)]
        return "\n".join(["Layers:", *lines, "", "Bindings:", *self.engine])

    @staticmethod
    def _layer(node: dict[str, Any]) -> dict[str, Any]:
        return {
            "Name": " + ".join(node["sources"]) or node["title"],
            "LayerType": node["operator"],
            "ParameterType": node["title"],
        }
