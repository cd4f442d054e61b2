"""Callers' arrays as libkiln sees them, and NumPy's side of that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import ArgumentError, UnsupportedError
from ._native import ffi, lib

HOST: int = lib.KILN_MEMORY_HOST
CUDA: int = lib.KILN_MEMORY_CUDA
DTYPE_NAMES: dict[int, str] = {
    code: _native.text(lib.kiln_dtype_name(code))
    for code in ffi.typeof("kiln_dtype").elements
    if lib.kiln_dtype_size(code)
}
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}

_NUMPY_DTYPES = {code: np.dtype(name) for name, code in DTYPE_CODES.items() if name != "bfloat16"}
_NUMPY_CODES = {dtype: code for code, dtype in _NUMPY_DTYPES.items()}
_NARROWER_FLOATS = (lib.KILN_F32, lib.KILN_F16, lib.KILN_BF16)
_OTHER_INTEGERS = {code for code, dtype in _NUMPY_DTYPES.items() if dtype.kind in "iu"} - {
    lib.KILN_I64
}


class Borrowed(NamedTuple):
    """A dense array, valid for as long as `owner` lives."""

    data: Any
    shape: tuple[int, ...]
    dtype: int
    memory: int
    owner: Any


class Arguments:
    """Makes the arguments of a call, and keeps alive the memory that they point to."""

    def __init__(self) -> None:
        self._owned: list[Any] = []

    def keep(self, value: Any) -> Any:
        self._owned.append(value)
        return value

    def text(self, value: str) -> Any:
        return self.keep(_native.c_string(value, "a name"))

    def texts(self, values: Sequence[str]) -> tuple[Any, int]:
        return self.keep(ffi.new("char *[]", [self.text(v) for v in values])), len(values)

    def sizes(self, shape: Sequence[int]) -> tuple[Any, int]:
        return self.keep(ffi.new("int64_t[]", list(shape))), len(shape)

    def array(self, name: str, array: Any) -> tuple[Any, ...]:
        """The fields of a kiln_tensor."""
        dense = self.keep(borrow_input(array, None, f"'{name}'"))
        return self.text(name), dense.data, *self.sizes(dense.shape), dense.dtype


def shape_of(tensor: Any) -> tuple[int, ...]:
    """The shape of a kiln_tensor or a kiln_port."""
    return tuple(ffi.unpack(tensor.shape, tensor.rank)) if tensor.rank else ()


def dtype_code(name: str, what: str) -> int:
    if name not in DTYPE_CODES:
        raise ArgumentError(f"{what} has the type {name}; Kiln takes {', '.join(DTYPE_CODES)}")
    return DTYPE_CODES[name]


def numpy_dtype(code: int) -> np.dtype[Any]:
    if code not in _NUMPY_DTYPES:
        try:
            import ml_dtypes
        except ImportError:
            raise UnsupportedError("NumPy needs `pip install ml_dtypes` for bfloat16") from None
        _NUMPY_DTYPES[code] = np.dtype(ml_dtypes.bfloat16)
    return _NUMPY_DTYPES[code]


def borrow_input(value: Any, wanted: int | None, what: str) -> Borrowed:
    """Makes a dense copy if need be. `wanted` is the input's type, if its name is known."""
    array = value if type(value) is np.ndarray else _as_array(value, wanted, what)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    code = _NUMPY_CODES.get(array.dtype) or dtype_code(array.dtype.name, what)
    if code == lib.KILN_F64 and wanted in _NARROWER_FLOATS:
        assert wanted is not None
        _native.warn(f"{what} is float64, and was converted to {DTYPE_NAMES[wanted]}")
        array, code = array.astype(numpy_dtype(wanted), order="C"), wanted
    elif code == lib.KILN_I64 and wanted in _OTHER_INTEGERS:
        assert wanted is not None
        array, code = _narrow(array, wanted, what), wanted
    if not _is_dense(array):
        array = array.copy(order="C")
    return _borrow(array, code)


def borrow_output(array: NDArray[Any], what: str) -> Borrowed:
    if not (_is_dense(array) and array.flags.writeable and array.dtype.isnative):
        raise ArgumentError(f"{what} must be writable, contiguous and in native byte order")
    return _borrow(array, dtype_code(array.dtype.name, what))


def empty_like_output(tensor: Any) -> NDArray[Any]:
    return np.empty(shape_of(tensor), numpy_dtype(tensor.dtype))


def copy_to_numpy(tensor: Any) -> NDArray[Any]:
    """A copy of a kiln_tensor in host memory."""
    array = empty_like_output(tensor)
    if array.size:
        ffi.memmove(_borrow(array, tensor.dtype).data, tensor.data, array.nbytes)
    return array


def _as_array(value: Any, wanted: int | None, what: str) -> NDArray[Any]:
    """Python's numbers and lists have no type of their own, so they take the input's."""
    try:
        array = np.asarray(value)
        if wanted is None or hasattr(value, "dtype") or array.dtype.kind not in "biuf":
            return array
        is_lossy = array.size and array.dtype.kind == "f" and numpy_dtype(wanted).kind in "biu"
        return array if is_lossy else np.asarray(value, numpy_dtype(wanted))
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"{what}: {error}") from None


def _narrow(array: NDArray[Any], wanted: int, what: str) -> NDArray[Any]:
    narrowed = array.astype(_NUMPY_DTYPES[wanted], order="C")
    if (lost := array[narrowed != array]).size:
        raise ArgumentError(f"{what} is {narrowed.dtype}, which cannot hold the value {lost[0]}")
    _native.warn(f"{what} is int64, and was converted to {narrowed.dtype}")
    return narrowed


def _is_dense(array: NDArray[Any]) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def _borrow(array: NDArray[Any], code: int) -> Borrowed:
    # NumPy exports no buffer of a type that another package defines.
    exported = array.view(np.uint16) if code == lib.KILN_BF16 else array
    return Borrowed(ffi.from_buffer(exported), array.shape, code, HOST, array)
