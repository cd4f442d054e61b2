"""Convert graphs with tensorkiln.compat.tftrt, and measure them in TensorFlow beside the originals.

    python -m bench.tftrt [--detector frozen_inference_graph.pb]

Without --detector it measures the VQA network, whole and cut by operators that Kiln lacks.
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import tf_peer, vqa
from .cpu import TOLERANCES, print_header, print_row, relative_error, time_in_turns
from .cpu_peers import Feed

DETECTIONS = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]


class Original:
    def __init__(
        self, path: Path, outputs: Sequence[str], options: argparse.Namespace, grappler: bool
    ) -> None:
        self.graph_def, self.size = tf_peer.parse_graph(path.read_bytes()), path.stat().st_size
        self.outputs, self.rounds = outputs, options.rounds
        self.open = partial(
            tf_peer.open_session, outputs=outputs, threads=options.threads, grappler=grappler
        )
        self.run = self.open(self.graph_def)

    def compare(self, label: str, feed: Feed, **settings: Any) -> tuple[Any, bool]:
        """Prints a row. Returns the converted graph, and whether its float outputs are right."""
        from tensorkiln.compat import tftrt

        start = time.perf_counter()
        converted = tftrt.create_inference_graph(self.graph_def, self.outputs, **settings)
        seconds = time.perf_counter() - start
        runs = {"original": self.run, "converted": self.open(converted)}
        results = zip(runs["converted"](feed), self.run(feed))
        error = max(
            relative_error([got], [want]) for got, want in results if want.dtype.kind == "f"
        )
        times = time_in_turns(runs, feed, self.rounds, 0.7)
        print_row(
            label,
            sum(node.op == "KilnEngineOp" for node in converted.node),
            f"{seconds:.1f}",
            f"{converted.ByteSize() / self.size:.3f}",
            *(f"{ms:.1f}" for ms in times.values()),
            f"{times['original'] / times['converted']:.2f}",
            f"{error:.1e}",
        )
        return converted, error <= TOLERANCES[settings.get("precision_mode", "fp32").lower()]


def measure_vqa(options: argparse.Namespace) -> bool:
    is_right = True
    for cuts in options.cuts:
        design = vqa.Design(cuts=cuts)
        original = Original(design.file(options.models), vqa.OUTPUTS, options, grappler=False)
        for size in options.segment_size:
            is_right &= original.compare(
                f"VQA, {cuts} cuts, minimum_segment_size={size}",
                design.feed(options.batch),
                max_batch_size=64,
                max_workspace_size_bytes=1 << 25,
                precision_mode="FP16",
                minimum_segment_size=size,
            )[1]
    return is_right


def load(path: Path, feed: Feed, threads: int) -> tuple[float, float]:
    """Seconds until the session is open, and until its first result. Imports do not count."""
    import tensorkiln.compat.tftrt  # noqa: F401

    start = time.perf_counter()
    run = tf_peer.open_session(tf_peer.parse_graph(path.read_bytes()), DETECTIONS, threads)
    opened = time.perf_counter()
    run(feed)
    return opened - start, time.perf_counter() - start


def measure_detector(options: argparse.Namespace) -> bool:
    feed = {
        "image_tensor:0": np.random.default_rng(0).integers(
            0, 256, (options.batch, 480, 640, 3), np.uint8
        )
    }
    original = Original(options.detector, DETECTIONS, options, grappler=True)
    converted, is_right = original.compare("Detector", feed, minimum_segment_size=2)
    print_header("Protobuf, graph", "Parse and import (s)", "With the first run (s)")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(converted.SerializeToString())
        for protobuf in ("upb", "python"):
            os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = protobuf
            for label, path in (("original", options.detector), ("converted", Path(file.name))):
                loads = [
                    tf_peer.in_new_process(load, path, feed, options.threads)
                    for _ in range(options.rounds)
                ]
                print_row(
                    f"{protobuf}, {label}", *(f"{statistics.median(s):.2f}" for s in zip(*loads))
                )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--detector", type=Path, help="a frozen graph from the Object Detection API")
    add("--cuts", type=int, nargs="+", default=[0, 60])
    add("--segment-size", type=int, nargs="+", default=[2, 10, 50])
    add("--batch", type=int, default=1)
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    add("--models", type=Path, default=Path("build/models"), help="where generated models are kept")
    options = parser.parse_args()
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(options.threads)
    logging.getLogger("tensorkiln").setLevel(logging.ERROR)
    titles = (
        "Engine nodes",
        "Conversion (s)",
        "Size",
        "Original (ms)",
        "Converted (ms)",
        "Speed",
        "Error",
    )
    print_header("Graph", *titles)
    return 0 if (measure_detector if options.detector else measure_vqa)(options) else 1


if __name__ == "__main__":
    sys.exit(main())
