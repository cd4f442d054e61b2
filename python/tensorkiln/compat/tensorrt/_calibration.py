"""INT8 calibrators, and how their batches and caches reach a build."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import ArgumentError
from ..._native import lib
from . import _device
from ._enums import CalibrationAlgoType, DataType
from ._values import Shape, nptype


class IInt8Calibrator:
    """A subclass defines get_batch_size(), get_batch(names) and the two methods of the cache."""

    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> CalibrationAlgoType:
        return self._algorithm

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> Sequence[int] | None:
        """The addresses of the next batch's inputs, or None at the end."""
        return None

    def read_calibration_cache(self) -> bytes | None:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION

    def get_quantile(self) -> float:
        return 0.99999


def choose_method(calibrator: IInt8Calibrator, options: Any) -> None:
    """Sets the method in a kiln_build_options."""
    algorithm = calibrator.get_algorithm()
    if algorithm == CalibrationAlgoType.MINMAX_CALIBRATION:
        options.calibration_method = lib.KILN_CALIBRATE_MINMAX
    elif isinstance(calibrator, IInt8LegacyCalibrator):
        options.percentile = 100 * calibrator.get_quantile()
    else:
        options.calibration_method = lib.KILN_CALIBRATE_ENTROPY


def samples(
    calibrator: IInt8Calibrator,
    inputs: Mapping[str, tuple[DataType, Shape]],
    is_implicit: bool,
    predates_int64: bool,
) -> Iterator[dict[str, NDArray[Any]]]:
    """Copies of the calibrator's batches. An implicit batch is given one sample at a time."""
    batch = (calibrator.get_batch_size(),) if is_implicit else ()

    def download(address: int, dtype: DataType, shape: Shape) -> NDArray[Any]:
        bound = DataType.INT32 if predates_int64 and dtype == DataType.INT64 else dtype
        return _device.download(address, bound, shape).astype(nptype(dtype), copy=False)

    while addresses := calibrator.get_batch(list(inputs)):
        if len(addresses) != len(inputs) or not all(map(int, addresses)):
            raise ArgumentError(f"get_batch() must give an address for each of {list(inputs)}")
        arrays = {
            name: download(int(address), dtype, (*batch, *shape))
            for (name, (dtype, shape)), address in zip(inputs.items(), addresses)
        }
        if not is_implicit:
            yield arrays
        for index in range(*batch or [0]):
            yield {name: array[index : index + 1] for name, array in arrays.items()}


def range_line(name: str, dynamic_range: tuple[float, float]) -> str:
    scale = np.float32(max(map(abs, dynamic_range)) / 127)
    return f"{name}: {int(scale.view(np.uint32)):08x}"


def tensor_of(line: str) -> str:
    """Beside a tensor's own line, Kiln writes NAME#low and so on: see docs/precision.md."""
    return re.sub(r"#(low|high|mean)\d*$", "", line.rpartition(":")[0])


def rename_tensors(lines: Sequence[str], names: Mapping[str, str]) -> list[str]:
    pairs = ((tensor_of(line), line) for line in lines)
    return [names.get(name, name) + line[len(name) :] for name, line in pairs]
