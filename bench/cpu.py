"""Time Kiln beside ONNX Runtime and OpenVINO on the CPU, and print the tables as Markdown.

The runtimes take turns in one process, on the same inputs, at the same precision and thread count.
Each output is checked against ONNX Runtime's FP32 one. Cold starts get a process each.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import tensorkiln

from . import cpu_peers
from .cpu_peers import Feed, Run, Setup

SUITE = (
    "resnet50_trained",
    "mobilenet_v2",
    "inception_v3",
    "vgg16",
    "bert",
    "vit_b_16",
    "yolov8s",
    "unet",
)
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2, "int8": 0.15}
CALIBRATION_SAMPLES = 16
# The threads of the runtime that ran last keep spinning for a while.
PAUSE_SECONDS = 0.15


def model_files(name: str, batch: int, folder: Path) -> tuple[Path, Path]:
    """The model and its inputs, which are made unless the folder has them."""
    model, feed = folder / f"{name}.onnx", folder / f"{name}.batch{batch}.npz"
    if not (model.exists() and feed.exists()):
        from . import models  # It imports torch, which takes seconds.

        models.export(name, folder)
        np.savez(feed, **models.feed(name, batch=batch))
    return model, feed


def calibration_samples(name: str) -> list[Feed]:
    from . import models

    return [models.feed(name, seed) for seed in range(1, CALIBRATION_SAMPLES + 1)]


def relative_error(got: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    errors = [
        np.linalg.norm(a.astype(np.float64) - b) / np.linalg.norm(b.astype(np.float64))
        for a, b in zip(got, expected, strict=True)
    ]
    return float(np.max(errors))


def time_in_turns(
    runs: Mapping[str, Run], feed: Feed, rounds: int, seconds: float
) -> dict[str, float]:
    """Each runtime's median, in milliseconds."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                run(feed)
                samples[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def variants_of(setup: Setup, options: argparse.Namespace) -> dict[str, Setup]:
    variants = {
        f"Kiln, {family}": replace(setup, kernels=family) for family in options.also_kernels
    }
    if options.also_fp32:
        variants["Kiln, FP32"] = replace(setup, engine=f"{setup.engine}.fp32")
    if options.scaling:
        variants["Kiln, 1 thread"] = replace(setup, threads=1)
    return variants


def compare_speed(label: str, setup: Setup, feed: Feed, options: argparse.Namespace) -> bool:
    """Prints one row. False if Kiln's outputs are wrong."""
    peers, variants = options.peers, variants_of(setup, options)
    runs = {name: cpu_peers.open_runtime(name, setup, feed) for name in ("Kiln", *peers)}
    runs |= {name: cpu_peers.open_kiln(variant) for name, variant in variants.items()}
    expected = cpu_peers.open_onnxruntime(replace(setup, quantised=None))(feed)
    errors = {name: relative_error(run(feed), expected) for name, run in runs.items()}
    for peer in peers:
        if not errors[peer] <= TOLERANCES[setup.precision]:
            print(f"{label}: {peer}'s error is {errors[peer]:.1e}", file=sys.stderr)
    times = time_in_turns(runs, feed, options.rounds, options.seconds)
    ratio = min(times[peer] for peer in peers) / times["Kiln"]
    error = float(np.max([errors[name] for name in ("Kiln", *variants)]))
    print_row(
        label,
        *(f"{ms:.2f}" for ms in times.values()),
        f"{ratio:.2f}",
        f"{error:.1e}",
    )
    return error <= TOLERANCES[setup.precision]


def compare_cold_starts(label: str, setup: Setup, feed: Path, options: argparse.Namespace) -> None:
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in ("Kiln", *options.peers)}
    for _ in range(options.rounds):
        for name, found in samples.items():
            command = [sys.executable, cpu_peers.__file__, name, json.dumps(asdict(setup)), feed]
            found.append(json.loads(subprocess.check_output(command)))
    for name, found in samples.items():
        print_row(
            f"{label}, {name}",
            *(f"{statistics.median(f[key] for f in found):.1f}" for key in found[0]),
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=SUITE, metavar="MODEL", help="from bench.models")
    add("--batch", type=int, nargs="+", default=[1, 16])
    add("--threads", type=int, default=2)
    add(
        "--precision",
        choices=TOLERANCES,
        default="fp32",
        help="ONNX Runtime runs FP32 for fp16 and bf16, and OpenVINO for fp16; for int8 both run "
        "ONNX Runtime's static quantisation",
    )
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add(
        "--also-kernels",
        nargs="+",
        default=[],
        metavar="FAMILY",
        help="also time these of Kiln's, such as avx2",
    )
    add("--also-fp32", action="store_true", help="also time Kiln in FP32")
    add("--scaling", action="store_true", help="also time Kiln on one thread")
    add(
        "--cold",
        nargs="*",
        default=SUITE[:1],
        metavar="MODEL",
        help="measure these ones' cold starts",
    )
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.5, help="of each runtime's turn in a round")
    add("--models", type=Path, default=Path("build/models"), help="where exported models are kept")
    options = parser.parse_args()
    options.peers = [PEERS[peer] for peer in options.peers]
    return options


def main() -> int:
    options = parse_options()
    is_right = True
    with tempfile.TemporaryDirectory() as folder:

        def prepare(name: str, batch: int) -> tuple[Setup, Path]:
            model, feed = model_files(name, batch, options.models)
            engine = Path(folder) / f"{name}.engine"
            quantised = str(engine.with_suffix(".onnx")) if options.precision == "int8" else None
            if not engine.exists():
                samples = calibration_samples(name) if quantised else None
                tensorkiln.build(model, options.precision, "cpu", calibration=samples).save(engine)
                if options.also_fp32:
                    tensorkiln.build(model, device="cpu").save(f"{engine}.fp32")
                if quantised and samples:
                    cpu_peers.quantise(model, samples, quantised)
            precision = options.precision
            return Setup(str(model), str(engine), options.threads, precision, quantised), feed

        runtimes = ("Kiln", *options.peers, *variants_of(Setup("", "", 1), options))
        print_header(
            "Model, batch",
            *(f"{name} (ms)" for name in runtimes),
            "Kiln's speed",
            "Kiln's error",
        )
        for name in options.names:
            for batch in options.batch:
                setup, feed = prepare(name, batch)
                is_right &= compare_speed(f"{name}, {batch}", setup, dict(np.load(feed)), options)
        if options.cold:
            print_header("Cold start", "Open (ms)", "First result (ms)", "Peak memory (MB)")
        for name in options.cold:
            compare_cold_starts(name, *prepare(name, 1), options)
    if not is_right:
        print(f"Kiln's error is above {TOLERANCES[options.precision]}", file=sys.stderr)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
