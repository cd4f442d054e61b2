"""Time Kiln's INT8 beside its FP16 on the GPU, in the way of bench.gpu."""

import argparse
import functools
from pathlib import Path

import torch

import tensorkiln

from . import models
from .gpu import BUFFERS, cases_of, engine_run, race


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_int8", description=__doc__)
    parser.add_argument("cases", nargs="+", type=cases_of, metavar="MODEL:BATCHES")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="for the exports")
    parser.add_argument("--effort", type=int, help="from 0 to 3")
    options = parser.parse_args()
    print("| Model | Batch | FP16 ms | INT8 ms | FP16 / INT8 | Samples a second | INT8's error |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for case in (case for group in options.cases for case in group):
        feed = models.feed(case.model, batch=case.batch)
        build = functools.partial(
            tensorkiln.build,
            models.export(case.model, options.models),
            device="cuda",
            shapes={name: array.shape for name, array in feed.items()},
            effort=options.effort,
        )
        int8 = build("int8", calibration=[models.feed(case.model, seed=1, batch=8)])
        feeds = [[torch.from_numpy(x).cuda() for x in feed.values()] for _ in range(BUFFERS)]
        runs = {"fp16": engine_run(build("fp16"), feeds), "int8": engine_run(int8, feeds)}
        want, got = (run(0)[0] for run in runs.values())
        error = float((got - want).norm() / want.norm())
        slow, fast = race(runs).values()
        figures = f"{slow:.3f} | {fast:.3f} | {slow / fast:.2f} | {1000 * case.batch / fast:.0f}"
        print(f"| {case.model} | {case.batch} | {figures} | {error:.1e} |", flush=True)


if __name__ == "__main__":
    main()
