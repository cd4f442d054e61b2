"""Borrowing the memory of any array that speaks DLPack."""

from __future__ import annotations

import ctypes
from typing import Any

from ._arrays import CUDA, HOST, Borrowed, dtype_code
from ._errors import ArgumentError
from ._native import ffi

ffi.cdef("""
typedef struct {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;
""")

_CUDA_DEVICE = 2
_MEMORIES = {1: HOST, _CUDA_DEVICE: CUDA, 3: HOST, 13: CUDA}  # 3 is pinned and 13 managed memory.
_TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL_TYPE = 6
_LEGACY_DEFAULT_STREAM = 1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def memory_of(array: Any, what: str) -> int:
    device_type = int(array.__dlpack_device__()[0])
    if device_type not in _MEMORIES:
        raise ArgumentError(f"{what} is in neither host nor CUDA memory: copy it to one of them")
    return _MEMORIES[device_type]


def check_gpu(ordinal: int, engine_device: str, what: str) -> None:
    if f"cuda:{ordinal}" != engine_device:
        raise ArgumentError(
            f"{what} is on cuda:{ordinal}, but the engine runs on {engine_device}: "
            f"move it, or open the engine with device='cuda:{ordinal}'"
        )


def borrow(array: Any, stream: int, engine_device: str, what: str) -> Borrowed:
    """The array's library orders its pending writes before later work on `stream`.

    The capsule stays unconsumed, so it releases the array when it is collected.
    """
    memory = memory_of(array, what)
    if memory == CUDA:
        capsule = array.__dlpack__(stream=stream or _LEGACY_DEFAULT_STREAM)
    else:
        capsule = array.__dlpack__()
    tensor = ffi.cast("dlpack_tensor *", _capsule_pointer(capsule, b"dltensor"))
    if tensor.device_type == _CUDA_DEVICE:
        check_gpu(tensor.device_id, engine_device, what)
    shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
    if tensor.strides and not _is_row_major(shape, tensor.strides):
        raise ArgumentError(f"{what} is not contiguous: pass a contiguous, row-major copy")
    dtype = dtype_code(_type_name(tensor), what)
    return Borrowed(tensor.data + tensor.byte_offset, shape, dtype, memory, capsule)


def _type_name(tensor: Any) -> str:
    family = _TYPE_FAMILIES.get(tensor.type_code, f"DLPack code {tensor.type_code}, bits ")
    name = "bool" if tensor.type_code == _BOOL_TYPE else f"{family}{tensor.bits}"
    return name if tensor.lanes == 1 else f"{name}x{tensor.lanes}"


def _is_row_major(shape: tuple[int, ...], strides: Any) -> bool:
    expected = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] != 1 and strides[axis] != expected:
            return 0 in shape
        expected *= shape[axis]
    return True
