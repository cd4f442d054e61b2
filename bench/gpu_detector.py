"""Time a frozen Object Detection API graph in FP16, from pictures on the GPU to detections there.

The scores are checked against those of an FP32 engine on the CPU, which bench.detector compares
with TensorFlow.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

import tensorkiln

from .detector import INPUT, OUTPUTS, seeded_pictures
from .gpu import BUFFERS, engine_run, race

TOLERANCE = 2e-2


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_detector", description=__doc__)
    parser.add_argument("model", type=Path, help="frozen_inference_graph.pb")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    options = parser.parse_args()
    reference = tensorkiln.build(options.model, "fp32", "cpu", outputs=OUTPUTS)
    print("| Batch | ms | Pictures a second | Error of the scores |\n| --- | --- | --- | --- |")
    errors = []
    for batch in options.batches:
        pictures = seeded_pictures(batch)
        shapes = {INPUT: pictures.shape}
        engine = tensorkiln.build(options.model, "fp16", "cuda", outputs=OUTPUTS, shapes=shapes)
        run = engine_run(engine, [[torch.from_numpy(pictures).cuda()] for _ in range(BUFFERS)])
        want = reference.run(pictures)[OUTPUTS[0]]
        errors.append(np.linalg.norm(run(0)[0].cpu().numpy() - want) / np.linalg.norm(want))
        (ms,) = race({"Kiln": run}).values()
        print(f"| {batch} | {ms:.3f} | {1000 * batch / ms:.0f} | {errors[-1]:.1e} |", flush=True)
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
