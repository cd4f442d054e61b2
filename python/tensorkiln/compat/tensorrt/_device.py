"""The device that bindings live on: the script's current GPU, or with no GPU, the host."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import DeviceError
from ._enums import DataType
from ._values import Shape, nptype


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count = ctypes.c_int()
    is_usable = not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count))
    return driver if is_usable and count.value else None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DeviceError(f"{name} failed with CUDA error {status}; is the address on the GPU?")


def has_gpu() -> bool:
    return _driver() is not None


def current() -> str:
    """Never "auto": a script that has a GPU passes addresses that the CPU cannot read."""
    if not has_gpu():
        return "cpu"
    context, ordinal = ctypes.c_void_p(), ctypes.c_int()
    _call("cuCtxGetCurrent", ctypes.byref(context))
    if context:
        _call("cuCtxGetDevice", ctypes.byref(ordinal))
    return f"cuda:{ordinal.value}"


def copy(to: int, source: int, size: int, stream: int = 0, *, kind: str = "DtoD") -> None:
    """Complete on return, unless both sides are on the GPU."""
    if size and not has_gpu():
        ctypes.memmove(to, source, size)
    elif size:
        pointer = ctypes.c_void_p
        operands = pointer(to), pointer(source), ctypes.c_size_t(size), pointer(stream)
        _call(f"cuMemcpy{kind}Async_v2", *operands)
        if kind != "DtoD":
            _call("cuStreamSynchronize", pointer(stream))


def download(address: int, dtype: DataType, shape: Shape, stream: int = 0) -> NDArray[Any]:
    array = np.empty(shape, nptype(dtype))
    copy(array.ctypes.data, address, array.nbytes, stream, kind="DtoH")
    return array
