"""Time a frozen Object Detection API graph in Kiln and in TensorFlow, and print a Markdown table.

Both get the same picture and thread count, take turns, and must find the same scores. On a GPU
only Kiln is timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .cpu import print_header, print_row, relative_error, time_in_turns
from .cpu_peers import Run, Setup, open_kiln

KILN = os.environ.get("KILN_COMMAND", "build/bin/kiln")
INPUT = "image_tensor"
OUTPUTS = ("detection_scores", "detection_boxes", "detection_classes", "num_detections")


def open_tensorflow(model: Path, threads: int) -> Run:
    from tensorflow.compat import v1

    with v1.Graph().as_default() as graph:
        v1.import_graph_def(v1.GraphDef.FromString(model.read_bytes()), name="")
    config = v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )
    session = v1.Session(graph=graph, config=config)
    run = session.make_callable([f"{name}:0" for name in OUTPUTS], [f"{INPUT}:0"])
    return lambda feed: run(feed[INPUT])


def kiln(*words: object) -> tuple[float, str]:
    """The command's seconds, from the start of its process, and its output."""
    start = time.perf_counter()
    output = subprocess.check_output([KILN, *map(str, words), "--quiet"], text=True)
    return time.perf_counter() - start, output


def beside_tensorflow(engine: Path, picture: Path, options: argparse.Namespace) -> bool:
    import tensorflow.compat.v1  # noqa: F401 (so that its import is not timed)

    feed = {INPUT: np.load(picture)}
    command = ("run", engine, "--input", picture, "--threads", options.threads)
    first = statistics.median(kiln(*command)[0] for _ in range(5))
    start = time.perf_counter()
    peer = open_tensorflow(options.model, options.threads)
    expected = peer(feed)
    peer_first = time.perf_counter() - start
    print_row(
        "Start to first detections (ms)",
        *(f"{1e3 * seconds:.0f}" for seconds in (first, peer_first)),
        f"{peer_first / first:.0f}",
    )
    run = open_kiln(Setup(str(options.model), str(engine), options.threads))
    ours, theirs = time_in_turns({"Kiln": run, "TensorFlow": peer}, feed, 5, 1).values()
    print_row("Latency (ms)", f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}")
    error = relative_error(run(feed)[:1], expected[:1])
    print_row("Error of the scores", f"{error:.1e}", "", "")
    return error <= (1e-4 if options.precision == "fp32" else 2e-2)


def seeded_pictures(count: int) -> np.ndarray:
    blocks = np.random.default_rng(0).integers(0, 256, (count, 10, 10, 3), np.uint8)
    return blocks.repeat(30, 1).repeat(30, 2)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="frozen_inference_graph.pb")
    add("--picture", type=Path, help="uint8[1,H,W,3] as .npy. Default: 300x300 of seeded blocks")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--precision", choices=["fp32", "fp16"], default="fp32")
    add("--threads", type=int, default=2, help="on the CPU")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    on_cpu = options.device == "cpu"
    with tempfile.TemporaryDirectory() as folder:
        engine, picture = Path(folder, "engine"), options.picture or Path(folder, "picture.npy")
        if not options.picture:
            np.save(picture, seeded_pictures(1))
        flags = [f"--output={name}" for name in OUTPUTS]
        flags += [f"--shape={INPUT}=" + "x".join(map(str, np.load(picture).shape))]
        flags += ["--device", options.device, "--precision", options.precision]
        seconds, _ = kiln("build", options.model, "-o", engine, *flags)
        print_header(f"{options.device}, {options.precision}", "Kiln", "TensorFlow", "Kiln's lead")
        print_row("Build (s)", f"{seconds:.2f}", "", "")
        sizes = [path.stat().st_size / 1e6 for path in (engine, options.model)]
        print_row("File (MB)", *(f"{size:.1f}" for size in sizes), f"{sizes[1] / sizes[0]:.2f}")
        threads = ["--threads", options.threads] if on_cpu else []
        _, output = kiln("bench", engine, "--input", picture, "--profile", "--json", *threads)
        profile = json.loads(output)
        outside = sum(layer["ms"] for layer in profile["layers"] if layer["operator"] != "Conv")
        share = outside / sum(layer["ms"] for layer in profile["layers"])
        print_row("All but convolutions (ms)", f"{outside:.3f} ({share:.1%})", "", "")
        if on_cpu:
            return 0 if beside_tensorflow(engine, picture, options) else 1
        print_row("Latency (ms)", f"{profile['median_ms']:.3f}", "", "")
    return 0


if __name__ == "__main__":
    sys.exit(main())
