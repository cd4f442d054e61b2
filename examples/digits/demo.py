"""Builds an engine from digits.onnx, reads handwriting with it, and times it: `make demo`."""

import os
import subprocess
import sys

import numpy as np
from numpy.typing import NDArray

import data
import tensorkiln

SHADES = " .:-=+*#%@"
SHOWN = 5
LEAST_ACCURACY = 0.97


def kiln(*words: str) -> None:
    print("\n$ kiln", *words, flush=True)
    subprocess.run([os.environ.get("KILN_COMMAND", "kiln"), *words], check=True)


def draw(pictures: NDArray[np.float32], captions: list[str]) -> None:
    for row in range(8):
        shades = (pictures[:, 0, row] * (len(SHADES) - 1) / 16).astype(int)
        print("  ".join("".join(SHADES[shade] * 2 for shade in line) for line in shades))
    print("  ".join(caption.center(16) for caption in captions))


def main(engine_path: str) -> None:
    model_path = os.path.relpath(os.path.join(os.path.dirname(__file__), "digits.onnx"))
    kiln("build", model_path, "-o", engine_path)

    print(f'\n>>> tensorkiln.load("{engine_path}").run({{"pixels": pixels}})')
    pixels, labels = data.load(held_out=True)
    probabilities = tensorkiln.load(engine_path).run({"pixels": pixels})["probabilities"]
    shown = np.arange(SHOWN) * len(labels) // SHOWN + 1
    draw(pixels[shown], [f"{row.argmax()} ({row.max():.1%})" for row in probabilities[shown]])
    right = int((probabilities.argmax(1) == labels).sum())
    print(f"\nRead {right} of {len(labels)} held-out digits correctly, in one batch.")

    kiln("bench", engine_path)
    if right < LEAST_ACCURACY * len(labels):
        sys.exit("That is fewer right answers than the model gives: something is wrong.")


if __name__ == "__main__":
    main(sys.argv[1])
