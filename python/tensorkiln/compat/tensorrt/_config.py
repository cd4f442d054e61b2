"""The builder's settings."""

from __future__ import annotations

from collections.abc import Sequence

from ..._errors import ArgumentError
from ._calibration import IInt8Calibrator
from ._enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    TilingOptimizationLevel,
)
from ._logger import ILogger, Inert, Reporter, logs_failure
from ._values import Dims, IHostMemory, Scoped

Sizes = Sequence[int]


class IOptimizationProfile(Reporter):
    """Sizes to tune for. Other sizes run too."""

    def __init__(self, logger: ILogger) -> None:
        super().__init__(logger)
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Sizes, opt: Sizes, max: Sizes) -> None:
        shapes = [Dims(min), Dims(opt), Dims(max)]
        if not len(min) == len(opt) == len(max) or not all(
            0 <= least <= best <= most for least, best, most in zip(*shapes)
        ):
            raise RuntimeError(
                f"the shapes of '{input}' need equal ranks and 0 <= min <= opt <= max: {shapes}"
            )
        self._shapes[input] = shapes

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Sizes, opt: Sizes, max: Sizes) -> None:
        self._values[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape_input(self, input: str) -> list[Dims]:
        return self._values.get(input, [])


class ITimingCache(Scoped):
    """Holds nothing, since Kiln keeps the timings of GPU kernels on disk by itself."""

    def serialize(self) -> IHostMemory:
        return IHostMemory(b"Kiln keeps its timings in its own cache folder.\n")

    def combine(self, input_cache: ITimingCache, ignore_mismatch: bool) -> bool:
        return True

    def reset(self) -> bool:
        return True


class IBuilderConfig(Reporter):
    flags = 1 << BuilderFlag.TF32
    max_workspace_size = 0
    builder_optimization_level = 3
    int8_calibrator: IInt8Calibrator | None = None
    default_device_type = DeviceType.GPU
    profiling_verbosity = ProfilingVerbosity.DETAILED  # Kiln's engines always keep the details.
    avg_timing_iterations, min_timing_iterations = Inert(1), Inert(1)
    DLA_core, max_aux_streams, max_num_tactics = Inert(-1), Inert(-1), Inert(-1)
    hardware_compatibility_level = Inert(HardwareCompatibilityLevel.NONE)
    engine_capability = Inert(EngineCapability.STANDARD)
    tiling_optimization_level = Inert(TilingOptimizationLevel.NONE)
    progress_monitor, algorithm_selector, profile_stream = Inert(None), Inert(None), Inert(0)

    def __init__(self, logger: ILogger) -> None:
        super().__init__(logger)
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache = ITimingCache()

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags >> flag & 1)

    @logs_failure(-1)
    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        if not isinstance(profile, IOptimizationProfile):
            raise ArgumentError("a profile comes from builder.create_optimization_profile()")
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        if pool == MemoryPoolType.WORKSPACE:
            self.max_workspace_size = pool_size
        else:
            self._no_effect(str(pool))

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self.max_workspace_size if pool == MemoryPoolType.WORKSPACE else 0

    def create_timing_cache(self, serialized_timing_cache: bytes) -> ITimingCache:
        return ITimingCache()

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._warn("a timing cache has no effect: Kiln keeps its timings on disk by itself")
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache:
        return self._timing_cache

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._no_effect("set_tactic_sources()")
        return True

    def get_tactic_sources(self) -> int:
        return 0

    def set_preview_feature(self, feature: PreviewFeature, enable: bool) -> None:
        self._no_effect(str(feature))

    def get_preview_feature(self, feature: PreviewFeature) -> bool:
        return False

    def set_quantization_flag(self, flag: QuantizationFlag) -> None:
        self._no_effect(str(flag))

    def can_run_on_DLA(self, layer: object) -> bool:
        return False
