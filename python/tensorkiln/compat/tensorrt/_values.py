"""Shapes, element types, weights and blocks of bytes."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ... import _arrays
from ..._errors import UnsupportedError
from ..._native import ffi, lib
from ._enums import DataType

_Self = TypeVar("_Self")
Shape = tuple[int, ...]

_KILN_CODES = {
    DataType.FLOAT: lib.KILN_F32,
    DataType.HALF: lib.KILN_F16,
    DataType.BF16: lib.KILN_BF16,
    DataType.INT8: lib.KILN_I8,
    DataType.UINT8: lib.KILN_U8,
    DataType.INT32: lib.KILN_I32,
    DataType.INT64: lib.KILN_I64,
    DataType.BOOL: lib.KILN_BOOL,
}
_DATA_TYPES = {code: dtype for dtype, code in _KILN_CODES.items()}
FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BF16)


def kiln_code(dtype: DataType) -> int:
    if dtype not in _KILN_CODES:
        raise UnsupportedError(f"Kiln has no {DataType(dtype).name} tensors; use INT8 or HALF")
    return int(_KILN_CODES[dtype])


def data_type(code: int) -> DataType:
    if code not in _DATA_TYPES:
        raise UnsupportedError(
            f"TensorRT's interface has no name for {_arrays.DTYPE_NAMES[code]}; "
            "use tensorkiln.build() and tensorkiln.load() for this model"
        )
    return _DATA_TYPES[code]


def nptype(trt_type: DataType) -> Any:
    """NumPy's type for a DataType."""
    return _arrays.numpy_dtype(kiln_code(trt_type)).type


def volume(iterable: Iterable[int]) -> int:
    """The product of a shape's sizes."""
    return math.prod(iterable)


def array_at(address: int, dtype: DataType, shape: Shape) -> NDArray[Any]:
    """The host memory at `address`, not copied."""
    memory = ffi.buffer(ffi.cast("char *", address), int(volume(shape) * dtype.itemsize))
    return np.ndarray(shape, nptype(dtype), memory)


class Scoped:
    """Works in `with`, which as in TensorRT 10 does nothing: objects end when they are dropped."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        pass


class _Closing(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        made = super().__call__(*arguments, **keywords)
        made._is_closed = cls.__module__.startswith(__name__.rpartition(".")[0])
        return made


class Closed(metaclass=_Closing):
    """Once made, refuses a setting that it does not know. A script's own subclass takes any."""

    _is_closed = False

    def __setattr__(self, name: str, value: Any) -> None:
        is_known = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        if self._is_closed and not is_known:
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        super().__setattr__(name, value)


class Dims(list[int]):
    """A shape, with -1 for an open size. It equals any sequence of the same sizes."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        super().__init__(map(operator.index, shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (tuple, list)) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return repr(tuple(self))


class _FixedDims(Dims):
    _rank = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or (0,) * self._rank)
        if len(self) != self._rank:
            raise TypeError(f"{type(self).__name__} takes {self._rank} sizes, not {self}")


class Dims2(_FixedDims):
    _rank = 2


class Dims3(_FixedDims):
    _rank = 3


class Dims4(_FixedDims):
    _rank = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    """Output axis i is input axis self[i]."""


class Weights:
    """Weights(array), Weights(dtype) for none, or Weights(dtype, host address, count).

    The memory is borrowed, and is read when the network is built.
    """

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0) -> None:
        if isinstance(a, DataType):
            a = array_at(ptr, a, (count,)) if count else np.empty(0, nptype(a))
        given = a._given if isinstance(a, Weights) else np.asarray(() if a is None else a)
        self._given: NDArray[Any] = given  # Kept, so that no other array gets its address.
        array = a.numpy() if isinstance(a, Weights) else given
        narrowed = np.float32 if array.dtype == np.float64 else None
        self._array: NDArray[Any] = np.ascontiguousarray(array, narrowed).reshape(-1)
        self.dtype = data_type(_arrays.dtype_code(self._array.dtype.name, "an array of weights"))
        self.size = self._array.size
        self.nbytes = self._array.nbytes

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __len__(self) -> int:
        return self.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)


def identity_of(weights: Weights) -> Hashable:
    """Equal for weights that are made from the same memory, for as long as one of them lives."""
    given = weights._given
    layout = given.size if given.flags.c_contiguous else (given.shape, given.strides)
    return given.ctypes.data, given.dtype, layout


class IHostMemory(bytearray, Scoped):
    """A serialized engine or cache."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"

    __str__ = __repr__
