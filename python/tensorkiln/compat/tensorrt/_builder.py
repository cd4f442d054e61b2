"""From a network and its settings to an engine."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._arrays import Arguments
from ..._errors import ArgumentError, KilnError, UnsupportedError
from ..._native import ffi, lib
from ..._samples import SampleFeeder
from . import _calibration, _device
from ._config import IBuilderConfig, IOptimizationProfile
from ._engine import NOTES_KEY, ICudaEngine
from ._enums import BuilderFlag, DataType, DeviceType, LayerType
from ._layer import ITensor
from ._logger import ILogger, Inert, Reporter, logs_failure
from ._lowering import Lowering
from ._network import INetworkDefinition
from ._values import Dims, IHostMemory

_F = BuilderFlag
_REFIT_FLAGS = _F.REFIT, _F.REFIT_IDENTICAL, _F.STRIP_PLAN
# Kiln always keeps a layer's precision, and TF32 and a fallback to the GPU are only permissions.
_HONOURED_FLAGS = {
    *(_F.FP16, _F.BF16, _F.INT8, _F.TF32, _F.GPU_FALLBACK, _F.REFIT, _F.REFIT_IDENTICAL),
    *(_F.STRICT_TYPES, _F.OBEY_PRECISION_CONSTRAINTS, _F.PREFER_PRECISION_CONSTRAINTS),
}
_EFFORTS = "NONE", "LOW", "LOW", "DEFAULT", "HIGH", "HIGH"
_PRECISIONS = {
    DataType.FLOAT: "fp32",
    DataType.HALF: "fp16",
    DataType.BF16: "bf16",
    DataType.INT8: "int8",
}


def _flag(flag: BuilderFlag) -> property:
    def store(builder: Builder, is_on: bool) -> None:
        (builder._config.set_flag if is_on else builder._config.clear_flag)(flag)

    return property(lambda builder: builder._config.get_flag(flag), store)


def _setting(name: str) -> property:
    return property(
        lambda builder: getattr(builder._config, name),
        lambda builder, value: setattr(builder._config, name, value),
    )


class Builder(Reporter):
    num_DLA_cores = max_DLA_batch_size = 0
    platform_has_fast_fp16 = platform_has_fast_int8 = True
    platform_has_tf32 = False
    max_threads, gpu_allocator, error_recorder = Inert(1), Inert(None), Inert(None)

    # Version 7's settings, for build_cuda_engine().
    fp16_mode, int8_mode, refittable = _flag(_F.FP16), _flag(_F.INT8), _flag(_F.REFIT)
    strict_type_constraints, debug_sync = _flag(_F.STRICT_TYPES), _flag(_F.DEBUG)
    max_workspace_size = _setting("max_workspace_size")
    int8_calibrator = _setting("int8_calibrator")
    min_find_iterations = _setting("min_timing_iterations")
    average_find_iterations = _setting("avg_timing_iterations")

    def __init__(self, logger: ILogger) -> None:
        super().__init__(logger)
        self._config = IBuilderConfig(logger)
        self._max_batch_size: int | None = None

    @property
    def max_batch_size(self) -> int:
        return self._max_batch_size or 1

    @max_batch_size.setter
    def max_batch_size(self, size: int) -> None:
        self._max_batch_size = size

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self.logger)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile(self.logger)

    @logs_failure(False)
    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        """Takes as long as a build."""
        _Build(network, config).run()
        return True

    @logs_failure(None)
    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        return _Build(network, self._config, predates_int64=True).run()

    @logs_failure(None)
    def build_engine(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        return _Build(network, config, predates_int64=True).run()

    @logs_failure(None)
    def build_engine_with_config(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        return _Build(network, config).run()

    @logs_failure(None)
    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        return _Build(network, config).run().serialize()


class _Build:
    def __init__(
        self, network: INetworkDefinition, config: IBuilderConfig, predates_int64: bool = False
    ) -> None:
        self.network, self.config, self.builder = network, config, network.builder
        own = self.builder._config
        if (
            own.flags & ~config.flags & ~(1 << _F.TF32)
            or own.max_workspace_size not in (0, config.max_workspace_size)
            or own.int8_calibrator not in (None, config.int8_calibrator)
        ):
            self.builder._warn(
                "the builder's own settings have no effect here; set them on the config"
            )
        if config.default_device_type == DeviceType.DLA:
            if not config.get_flag(_F.GPU_FALLBACK):
                raise UnsupportedError("Kiln does not use a DLA; set BuilderFlag.GPU_FALLBACK")
            config._no_effect(str(DeviceType.DLA))
        for flag in BuilderFlag:
            if config.get_flag(flag) and flag not in _HONOURED_FLAGS:
                config._no_effect(str(flag))
        self.lowering = Lowering(network, is_final=True)
        self.options = _native.Options(lib.kiln_build)
        self.memory = Arguments()
        self.predates_int64 = predates_int64
        self.rules: dict[str, str] = {}  # By layer, its precision.

    def run(self) -> ICudaEngine:
        config, struct, graph = self.config, self.options.struct, self.lowering.graph
        self.options.set_text(device=_device.current())
        self.options.set_count("workspace", int(config.max_workspace_size))
        if config.builder_optimization_level not in range(len(_EFFORTS)):
            raise ArgumentError("builder_optimization_level must be 0 to 5")
        struct.effort = getattr(lib, f"KILN_EFFORT_{_EFFORTS[config.builder_optimization_level]}")
        struct.refittable = any(map(config.get_flag, _REFIT_FLAGS))
        self._set_profiles()
        self._set_precision()
        graph.add_metadata(NOTES_KEY, json.dumps(self._notes()))
        handle = self._build_int8() if config.get_flag(_F.INT8) else self._build()
        return ICudaEngine(handle, self.builder.logger)

    def _build(self, feeder: SampleFeeder | None = None) -> Any:
        struct, out = self.options.struct, ffi.new("kiln_engine **")
        struct.next_sample = feeder.callback if feeder else ffi.NULL
        self.options.set_texts(layer_precisions=map("=".join, self.rules.items()))
        try:
            self.builder._check(lib.kiln_network_build(self.lowering.graph.handle, struct, out))
        except KilnError as error:
            if feeder and feeder.failure:
                raise feeder.failure from None
            # Scripts also set the precision of layers that simplify away.
            gone = set(re.findall(r"no layer named '(.*?)'[ ;]", str(error))) & set(self.rules)
            if not gone:
                raise
            self.rules = {name: rule for name, rule in self.rules.items() if name not in gone}
            return self._build(feeder)
        return ffi.gc(out[0], lib.kiln_engine_release)

    def _notes(self) -> dict[str, Any]:
        return {
            "name": self.network.name,
            "max_batch_size": self.builder.max_batch_size if self.lowering.is_implicit else 0,
            "predates_int64": self.predates_int64,
            "shape_inputs": [profile._values for profile in self.config._profiles],
            "weights": self.lowering.graph.roles if self.options.struct.refittable else [],
        }

    def _set_profiles(self) -> None:
        profiles = [self._specs(profile) for profile in self.config._profiles] or [[]]
        most = self.builder.max_batch_size
        if self.lowering.is_implicit:
            if self.config._profiles:
                self.builder._warn("a profile has no effect with an implicit batch")
            batch = f"1..{most}..{most}"
            inputs = self.network._inputs
            profiles = [[f"{x.name}={'x'.join([batch, *map(str, x.shape)])}" for x in inputs]]
        elif most > 1:
            self.builder._warn("max_batch_size has no effect with an explicit batch; use a profile")
        self.options.set_texts(shapes=profiles[0])
        later = ffi.new("kiln_strings[]", [self.memory.texts(specs) for specs in profiles[1:]])
        self.options.struct.more_profiles = self.memory.keep(later)
        self.options.struct.more_profile_count = len(later)

    def _specs(self, profile: IOptimizationProfile) -> list[str]:
        inputs = {x.name: x.shape for x in self.network._inputs}
        for name in (*profile._shapes, *profile._values):
            if name not in inputs:
                known = ", ".join(f"'{name}' {shape}" for name, shape in inputs.items())
                raise ArgumentError(f"a profile names '{name}', but the inputs are {known}")
        return [
            f"{name}={'x'.join('..'.join(map(str, sizes)) for sizes in zip(*shapes))}"
            for name, shapes in profile._shapes.items()
        ]

    def _set_precision(self) -> None:
        flags = [flag for flag in (_F.INT8, _F.FP16, _F.BF16) if self.config.get_flag(flag)]
        if flags:
            self.options.struct.precision = getattr(lib, f"KILN_PRECISION_{flags[0].name}")
        for layer in self.network._layers:
            output_type = layer._output_types.get(0)
            is_cast = layer.type == LayerType.IDENTITY and output_type != DataType.INT8
            dtype = layer.precision or (None if is_cast else output_type)
            if dtype not in _PRECISIONS or (dtype == DataType.FLOAT and not flags):
                continue
            if dtype == DataType.FLOAT or BuilderFlag[_PRECISIONS[dtype].upper()] in flags:
                self.rules[layer.name] = _PRECISIONS[dtype]
            else:
                self.builder._warn(f"a layer's precision {dtype} has no effect without its flag")

    def _build_int8(self) -> Any:
        """Ranges come from the tensors, else from the calibrator's cache, else from its batches."""
        layers, calibrator = self.network._layers, self.config.int8_calibrator
        tensors = [*self.network._inputs, *(x for layer in layers for x in layer._outputs)]
        values = {x: self.lowering.value_of(x) for x in tensors}
        given = {value: x.dynamic_range for x, value in values.items() if x.dynamic_range}
        cache = bytes((calibrator and calibrator.read_calibration_cache()) or b"")
        if calibrator and not cache:
            handle, cache = self._calibrate(calibrator, values)
            if not given:
                return handle
        lines = cache.decode("utf-8", "surrogateescape").splitlines()
        lines = _calibration.rename_tensors(lines, {x.name: value for x, value in values.items()})
        lines = [line for line in lines if _calibration.tensor_of(line) not in given]
        if lines or given:
            ranges = [_calibration.range_line(*item) for item in given.items()]
            text = "\n".join([*(lines or ["TRT-0-MinMaxCalibration"]), *ranges, ""])
            self.options.set_text(calibration_cache=text)
        return self._build()

    def _calibrate(
        self, calibrator: _calibration.IInt8Calibrator, values: dict[ITensor, str]
    ) -> tuple[Any, bytes]:
        struct = self.options.struct
        inputs = {x.name: (x.dtype, self._sample_shape(x)) for x in self.network._inputs}
        _calibration.choose_method(calibrator, struct)
        batches = _calibration.samples(
            calibrator, inputs, self.lowering.is_implicit, self.predates_int64
        )
        handle = self._build(SampleFeeder(batches))
        struct.calibration_method = struct.percentile = 0
        text = lib.kiln_engine_calibration_cache(handle)
        if not text:
            return handle, b""
        names = {value: x.name for x, value in reversed(values.items())}
        lines = _calibration.rename_tensors(_native.text(text).splitlines(), names)
        cache = "\n".join([*lines, ""]).encode("utf-8", "surrogateescape")
        calibrator.write_calibration_cache(memoryview(cache))
        return handle, cache

    def _sample_shape(self, tensor: ITensor) -> tuple[int, ...]:
        profiles = self.config._calibration_profile, *self.config._profiles
        shapes: Sequence[Dims] = [
            *(p._shapes[tensor.name][1] for p in profiles if p and tensor.name in p._shapes),
            tensor.shape,
        ]
        if -1 in shapes[0]:
            raise ArgumentError(f"calibrating needs a profile with the shape of '{tensor.name}'")
        return tuple(shapes[0])
