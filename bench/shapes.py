"""Measure what new input shapes cost on BERT, in time and in memory."""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import numpy as np

import tensorkiln

from .cpu import model_files
from .cpu_peers import memory_mb

MOST_TOKENS, SHAPES, TIMED_SHAPES = 190, 1000, 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="for the export")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shapes", type=int, default=SHAPES)
    options = parser.parse_args()
    engine = tensorkiln.build(model_files("bert", 1, options.models)[0], device=options.device)

    def run(shape: tuple[int, int]) -> float:
        feed = {port.name: np.ones(shape, np.int64) for port in engine.inputs}
        start = time.perf_counter()
        engine.run(feed)
        return 1e3 * (time.perf_counter() - start)

    sizes = range(1, MOST_TOKENS + 1)
    shapes = sorted(itertools.product(sizes, sizes), key=np.prod)[: options.shapes]
    # Tensors take as much memory as the largest shape needs.
    run((1, MOST_TOKENS))
    run((MOST_TOKENS, 1))
    before = memory_mb("VmRSS")
    # The smallest come first, where a run's own noise hides the least.
    extra = statistics.median(run(shape) - run(shape) for shape in shapes[:TIMED_SHAPES])
    print(f"A shape's first run takes {extra:.2f} ms more than its second.")
    for count, shape in enumerate(shapes[TIMED_SHAPES:], TIMED_SHAPES + 1):
        run(shape)
        if count % 250 == 0:
            print(
                f"After {count} shapes, memory has grown by {memory_mb('VmRSS') - before:.1f} MB."
            )


if __name__ == "__main__":
    main()
