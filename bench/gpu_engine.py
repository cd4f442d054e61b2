"""Time an FP16 GPU engine's build and first result, and check its batch range and repeatability.

python -m bench.gpu_engine resnet50.onnx --batches 1 8 32 128
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import torch

import tensorkiln

from .gpu import BUFFERS, engine_run, race
from .preprocess import median_times

REPLAYS, HOST_SECONDS = 10_000, 0.25

# A process that has nothing of CUDA but the driver and a context.
FIRST_RESULT = """
import ctypes, sys, time, numpy, tensorkiln
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
picture = numpy.ones(tuple(map(int, sys.argv[2:])), numpy.float32)
start = time.perf_counter()
engine = tensorkiln.load(sys.argv[1], "cuda")
engine.run(picture)
print(1000 * (time.perf_counter() - start))
assert "nvrtc" not in open("/proc/self/maps").read()
"""


def build(model: Path, batch: int | tuple[int, int]) -> tensorkiln.Engine:
    (port,) = onnx.load(model, load_external_data=False).graph.input
    sample = [dim.dim_value for dim in port.type.tensor_type.shape.dim[1:]]
    return tensorkiln.build(model, "fp16", "cuda", shapes={port.name: [batch, *sample]})


def timed_build(model: Path, batch: tuple[int, int], path: Path) -> float:
    start = time.perf_counter()
    build(model, batch).save(path)
    return time.perf_counter() - start


def sample_shape(engine: tensorkiln.Engine) -> list[int]:
    return [size or 1 for size in engine.inputs[0].shape[1:]]


def first_result_ms(path: Path, sample: list[int]) -> float:
    command = [sys.executable, "-c", FIRST_RESULT, str(path), "1", *map(str, sample)]
    return float(subprocess.check_output(command))


def differing_replays(engine: tensorkiln.Engine, batch: int) -> int:
    x = torch.randn(batch, *sample_shape(engine), device="cuda")
    first, outputs = engine.run(x), engine.run(x)
    count = torch.zeros((), dtype=torch.int64, device="cuda")
    for _ in range(REPLAYS):
        for name, output in engine.run(x, out=outputs).items():
            count += (output.view(torch.int32) != first[name].view(torch.int32)).any()
    return int(count)


def compare_with_fixed(ranged: tensorkiln.Engine, model: Path, batch: int) -> None:
    feeds = [[torch.randn(batch, *sample_shape(ranged), device="cuda")] for _ in range(BUFFERS)]
    engines = {"range": ranged, "fixed": build(model, batch)}
    times = race({name: engine_run(engine, feeds) for name, engine in engines.items()})
    figures = f"{times['range']:.3f} ms / {times['fixed']:.3f} ms"
    print(f"| Batch {batch}: the range's engine / a fixed one | {figures} |", flush=True)


def time_host_inputs(engine: tensorkiln.Engine, batch: int) -> None:
    """From pictures in host memory to results there, by the host's clock."""
    pageable = [torch.randn(batch, *sample_shape(engine)) for _ in range(BUFFERS)]
    ordinary = itertools.cycle([x.numpy() for x in pageable])
    pinned = itertools.cycle([x.pin_memory().numpy() for x in pageable])

    def copied_by_driver() -> object:
        return [y.cpu() for y in engine.run(torch.from_numpy(next(ordinary)).cuda()).values()]

    ways: dict[str, Callable[[], object]] = {
        "ordinary memory": lambda: engine.run(next(ordinary)),
        "pinned memory": lambda: engine.run(next(pinned)),
        "ordinary memory, copied by PyTorch": copied_by_driver,
    }
    for way, ms in median_times(ways, HOST_SECONDS).items():
        print(f"| Batch {batch} from {way} | {ms:.3f} ms |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_engine", description=__doc__)
    parser.add_argument("model", type=Path, help="one float32 input, open in its batch alone")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 32, 128])
    options = parser.parse_args()
    span = min(options.batches), max(options.batches)
    torch.zeros(1, device="cuda")
    print("| Measure | Figure |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KILN_CACHE_DIR"] = folder
        cold, warm = Path(folder) / "cold.engine", Path(folder) / "warm.engine"
        print(f"| Build, empty cache | {timed_build(options.model, span, cold):.1f} s |")
        print(f"| Build, with the cache | {timed_build(options.model, span, warm):.1f} s |")
        print(f"| The two files are equal | {cold.read_bytes() == warm.read_bytes()} |")
        engine = tensorkiln.load(cold, "cuda")
        print(f"| Of {REPLAYS} replays, those that differ | {differing_replays(engine, span[0])} |")
        first = first_result_ms(cold, sample_shape(engine))
        print(f"| From a context to the first result | {first:.0f} ms |", flush=True)
        for batch in options.batches:
            time_host_inputs(engine, batch)
            compare_with_fixed(engine, options.model, batch)


if __name__ == "__main__":
    main()
