"""Kiln and its peers on the CPU, behind one interface, with precision and threads pinned.

As a program it measures one cold start, and needs a fresh process for that.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

Feed = Mapping[str, np.ndarray]
Run = Callable[[Feed], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Setup:
    model: str
    engine: str
    threads: int
    precision: str = "fp32"
    quantised: str | None = None  # What the peers run in place of the model.
    kernels: str | None = None


def open_kiln(setup: Setup) -> Run:
    import tensorkiln

    engine = tensorkiln.load(setup.engine, "cpu", setup.threads, kernels=setup.kernels)
    return lambda feed: list(engine.run(feed).values())


def open_onnxruntime(setup: Setup) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    options.log_severity_level = 3
    model = setup.quantised or setup.model
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def open_openvino(setup: Setup, shapes: Mapping[str, Sequence[int]]) -> Run:
    """OpenVINO is told the input shapes, since it is faster with static ones."""
    import openvino

    core = openvino.Core()
    model = core.read_model(setup.quantised or setup.model)
    model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if setup.precision == "bf16" else "f32",
        "INFERENCE_NUM_THREADS": setup.threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(dict(feed), share_inputs=True).to_tuple()


def quantise(model: Path, samples: Sequence[Feed], destination: str) -> None:
    """Unsigned activations and signed weights, which is the fastest form for both peers."""
    from onnxruntime import quantization

    remaining = iter(samples)
    quantization.quant_pre_process(model, destination, skip_symbolic_shape=True)
    quantization.quantize_static(
        destination,
        destination,
        SimpleNamespace(get_next=lambda: next(remaining, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


MODULES = {"Kiln": "tensorkiln", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}


def open_runtime(name: str, setup: Setup, feed: Feed) -> Run:
    if name == "OpenVINO":
        return open_openvino(setup, {key: array.shape for key, array in feed.items()})
    return open_kiln(setup) if name == "Kiln" else open_onnxruntime(setup)


def memory_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def cold_start(name: str, setup: Setup, feed: Feed) -> dict[str, float]:
    """Leaves out importing the runtime, in time and in memory."""
    importlib.import_module(MODULES[name])
    before = memory_mb("VmRSS")
    start = time.perf_counter()
    run = open_runtime(name, setup, feed)
    opened = time.perf_counter()
    run(feed)
    done = time.perf_counter()
    return {
        "open_ms": 1e3 * (opened - start),
        "first_result_ms": 1e3 * (done - opened),
        "peak_mb": memory_mb("VmHWM") - before,
    }


if __name__ == "__main__":
    runtime, setup_json, feed_path = sys.argv[1:]
    figures = cold_start(runtime, Setup(**json.loads(setup_json)), dict(np.load(feed_path)))
    print(json.dumps(figures))
