"""PyTorch's tensors, read directly: DLPack would cost more than a small model's launch.

Kiln never imports PyTorch. A tensor can only exist where the caller already has.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from . import _native
from ._arrays import CUDA, DTYPE_NAMES, HOST, Borrowed, dtype_code, shape_of
from ._dlpack import check_gpu
from ._errors import ArgumentError
from ._native import ffi, lib

_DTYPE_CODES: dict[Any, int] = {}


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def borrow_input(tensor: Any, wanted: int | None, engine_device: str, what: str) -> Borrowed:
    torch = sys.modules["torch"]
    if tensor.dtype is torch.float64 and wanted in (lib.KILN_F32, lib.KILN_F16, lib.KILN_BF16):
        assert wanted is not None
        _native.warn(f"{what} is float64, and was converted to {DTYPE_NAMES[wanted]}")
        tensor = tensor.to(getattr(torch, DTYPE_NAMES[wanted]))
    return borrow(tensor.resolve_neg().contiguous(), engine_device, what)


def borrow(tensor: Any, engine_device: str, what: str) -> Borrowed:
    if tensor.is_cuda:
        check_gpu(tensor.get_device(), engine_device, what)
    elif not tensor.is_cpu:
        raise ArgumentError(f"{what} is on {tensor.device}: move it to the CPU or a CUDA device")
    if not tensor.is_contiguous():
        raise ArgumentError(f"{what} must be contiguous")
    dtype = _DTYPE_CODES.get(tensor.dtype)
    if dtype is None:
        name = str(tensor.dtype).removeprefix("torch.")
        dtype = _DTYPE_CODES[tensor.dtype] = dtype_code(name, what)
    data = ffi.cast("void *", tensor.data_ptr())
    return Borrowed(data, tuple(tensor.shape), dtype, CUDA if tensor.is_cuda else HOST, tensor)


def empty_like_output(output: Any, neighbour: Any) -> Any:
    """A tensor for the kiln_tensor `output`, on the device of `neighbour`."""
    dtype = getattr(sys.modules["torch"], DTYPE_NAMES[output.dtype])
    return neighbour.new_empty(shape_of(output), dtype=dtype)


def copy_output(output: Any, neighbour: Any) -> Any:
    """A copy of the host kiln_tensor `output`, on the device of `neighbour`."""
    tensor = empty_like_output(output, neighbour)
    if tensor.numel():
        source = np.frombuffer(ffi.buffer(output.data, tensor.nbytes), np.uint8)
        tensor.copy_(sys.modules["torch"].from_numpy(source).view(tensor.dtype).view(tensor.shape))
    return tensor


def current_stream(tensor: Any) -> int:
    return int(sys.modules["torch"].cuda.current_stream(tensor.get_device()).cuda_stream)


def hand_over(tensors: list[Any], stream: int) -> None:
    """Makes `stream` wait for the current one, and keeps the tensors' memory until it is done."""
    cuda, ordinal = sys.modules["torch"].cuda, tensors[0].get_device()
    other = cuda.ExternalStream(stream, ordinal) if stream else cuda.default_stream(ordinal)
    other.wait_stream(cuda.current_stream(ordinal))
    for tensor in tensors:
        tensor.record_stream(other)
