"""Time a frozen Object Detection API graph in FP16, from pictures on the GPU to detections there.

The scores are checked against those of an FP32 engine on the CPU, which bench.detector compares
with TensorFlow.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import tensorkiln

from .detector import INPUT, OUTPUTS, seeded_pictures
from .gpu import BUFFERS, Run, engine_run, race, write_trace

TOLERANCE = 2e-2
CONVOLUTIONS = ("hopper_product", "tiled_product", "stem", "bottleneck", "depthwise")


def ms_outside_convolutions(run: Run) -> float:
    """Kernels overlap, so each counts for how much later it ends than all before it."""
    with tempfile.TemporaryDirectory() as folder:
        write_trace({"Kiln": run}, Path(folder) / "trace.json")
        events = json.loads((Path(folder) / "trace.json").read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    last_replay = max(kernel["args"]["correlation"] for kernel in kernels)
    kernels = [kernel for kernel in kernels if kernel["args"]["correlation"] == last_replay]
    microseconds, clock = 0.0, min(kernel["ts"] for kernel in kernels)
    for end, name in sorted((kernel["ts"] + kernel["dur"], kernel["name"]) for kernel in kernels):
        if not name.startswith(CONVOLUTIONS):
            microseconds += end - clock
        clock = end
    return microseconds / 1000


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_detector", description=__doc__)
    parser.add_argument("model", type=Path, help="frozen_inference_graph.pb")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    options = parser.parse_args()
    reference = tensorkiln.build(options.model, "fp32", "cpu", outputs=OUTPUTS)
    print("| Batch | ms | Pictures a second | Outside convolutions, ms | Error of the scores |")
    print("| --- | --- | --- | --- | --- |")
    errors = []
    for batch in options.batches:
        pictures = seeded_pictures(batch)
        shapes = {INPUT: pictures.shape}
        engine = tensorkiln.build(options.model, "fp16", "cuda", outputs=OUTPUTS, shapes=shapes)
        run = engine_run(engine, [[torch.from_numpy(pictures).cuda()] for _ in range(BUFFERS)])
        want = reference.run(pictures)[OUTPUTS[0]]
        errors.append(np.linalg.norm(run(0)[0].cpu().numpy() - want) / np.linalg.norm(want))
        (ms,) = race({"Kiln": run}).values()
        figures = f"{ms:.3f} | {1000 * batch / ms:.0f} | {ms_outside_convolutions(run):.3f}"
        print(f"| {batch} | {figures} | {errors[-1]:.1e} |", flush=True)
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
