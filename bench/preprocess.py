"""Time a 1080p frame in host memory to a classifier's result, and print a Markdown table.

    python -m bench.preprocess resnet50.onnx --device cuda --precision fp16

`--preprocess imagenet` is timed beside the usual way, where the same steps run in Pillow or OpenCV
before a plain engine. The ways take turns, and each result is checked against Pillow's.
"""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable

import numpy as np
from PIL import Image

import tensorkiln

WIDTH, HEIGHT = 1920, 1080
RESIZED, SIDE = (455, 256), 224
LEFT, TOP = 116, 16
MEAN, STD = np.float32([0.485, 0.456, 0.406]) * 255, np.float32([0.229, 0.224, 0.225]) * 255
ROUNDS = 5


def make_frame() -> np.ndarray:
    """Smooth blotches, which every resize filter agrees on."""
    coarse = np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))


def normalised(resized: np.ndarray) -> np.ndarray:
    crop = resized[TOP : TOP + SIDE, LEFT : LEFT + SIDE]
    return ((crop - MEAN) / STD).transpose(2, 0, 1)[None]


def with_pillow(frame: np.ndarray) -> np.ndarray:
    return normalised(np.asarray(Image.fromarray(frame).resize(RESIZED, Image.Resampling.BILINEAR)))


def with_opencv(frame: np.ndarray) -> np.ndarray:
    import cv2

    return normalised(cv2.resize(frame, RESIZED))


def median_times(ways: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, run in ways.items():
            run()
            end = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < end:
                run()
                samples[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(times) for name, times in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a classifier that takes [N, 3, 224, 224]")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seconds", type=float, default=2, help="for each way")
    options = parser.parse_args()

    def build(recipe: str | None) -> tensorkiln.Engine:
        return tensorkiln.build(options.model, options.precision, options.device, preprocess=recipe)

    frame, recipe = make_frame(), f"imagenet,frame={WIDTH}x{HEIGHT}"
    plain, smooth, sharp = build(None), build(recipe), build(f"{recipe},antialias=false")
    ready = np.ascontiguousarray(with_pillow(frame))
    ways = {
        "The model alone, from a prepared input": lambda: plain.run(ready),
        "`--preprocess imagenet`": lambda: smooth.run(frame[None]),
        "Pillow and NumPy, then the model": lambda: plain.run(with_pillow(frame)),
        "`--preprocess imagenet,antialias=false`": lambda: sharp.run(frame[None]),
    }
    if importlib.util.find_spec("cv2"):
        ways["OpenCV and NumPy, then the model"] = lambda: plain.run(with_opencv(frame))

    name = plain.outputs[0].name
    want = plain.run(ready)[name]
    print("| Way | ms | Departure from Pillow's result |\n| --- | --- | --- |")
    for way, ms in median_times(ways, options.seconds).items():
        error = np.linalg.norm(ways[way]()[name] - want) / np.linalg.norm(want)
        print(f"| {way} | {ms:.2f} | {error:.1e} |")


if __name__ == "__main__":
    main()
