"""Fourier transforms, judged by NumPy's."""

import numpy as np
import pytest

import tensorkiln
from support import assert_close, make_model, node, random


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(y, dtype):
    return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1).astype(dtype)


@pytest.mark.parametrize("length", [None, 6, 15])
@pytest.mark.parametrize(
    ("transform", "parts", "attributes"),
    [
        (np.fft.fft, 1, {}),
        (np.fft.fft, 2, {}),
        (np.fft.ifft, 2, {"inverse": 1}),
        (np.fft.rfft, 1, {"onesided": 1}),
        (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
    ],
)
def test_dft_of_any_number_of_samples(device, transform, parts, attributes, length):
    weights = {"length": np.int64(length)} if length else {}
    nodes = [node("DFT", ["x", *weights], "y", **attributes)]
    model = make_model(nodes, {"x": [3, "samples", parts]}, "y", weights, opset=20)
    engine = tensorkiln.build(model, device=device)
    for samples in (2, 9, 400):
        x = random(3, samples, parts)
        want = as_parts(transform(as_complex(x.astype(np.float64)), length), np.float32)
        assert_close(engine.run({"x": x})["y"], want, 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("size", [16, 1024])
def test_stft_with_a_window(device, size, dtype, tolerance):
    x, window, hop = random(2, 3000, 1, dtype=dtype), np.hanning(size).astype(dtype), 160
    weights = {"hop": np.int64(hop), "window": window}
    model = make_model([node("STFT", "x hop window", "y")], {"x": x}, "y", weights)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], size, 1)[:, ::hop]
    want = as_parts(np.fft.rfft(frames.astype(np.float64) * window), dtype)
    assert_close(tensorkiln.build(model, device=device).run({"x": x})["y"], want, tolerance)
