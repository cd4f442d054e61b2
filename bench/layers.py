"""Time less common layers, one at a time, beside ONNX Runtime, on the CPU.

Tensors are in ONNX's layout, so Kiln's time includes transposing an image to channels-last and
back, which a whole model does only once.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorkiln

from . import cpu_peers
from .cpu import TOLERANCES, print_header, print_row, relative_error, time_in_turns

RANDOM = np.random.default_rng(0)


class Layer(NamedTuple):
    op: str
    inputs: list[np.ndarray]
    weights: list[np.ndarray]
    attributes: dict[str, Any]

    def feed(self) -> dict[str, np.ndarray]:
        return {f"x{i}": x for i, x in enumerate(self.inputs)}

    def save(self, path: Path) -> None:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed().items()
        ]
        weights = [numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(self.weights)]
        names = ["y", "places"] if self.op == "TopK" else ["y"]
        node = helper.make_node(
            self.op, [x.name for x in (*inputs, *weights)], names, **self.attributes
        )
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph([node], self.op, inputs, outputs, weights)
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def layer(op: str, inputs: list[np.ndarray], *weights: Any, **attributes: Any) -> Layer:
    return Layer(op, inputs, [np.asarray(w) for w in weights], attributes)


def noise(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def windowed(op: str, x: np.ndarray, *weights: np.ndarray, **each_axis: int) -> Layer:
    """`each_axis` has one number for each attribute but `group`, which every axis takes."""
    axes = x.ndim - 2
    lengths = {"pads": 2 * axes}
    attributes = {
        name: value if name == "group" else [value] * lengths.get(name, axes)
        for name, value in each_axis.items()
    }
    return layer(op, [x], *weights, **attributes)


def doubled(x: np.ndarray, mode: str) -> Layer:
    scales = np.array([1, 1] + [2] * (x.ndim - 2), np.float32)
    return layer("Resize", [x], np.empty(0, np.float32), scales, mode=mode)


def layers(n: int) -> dict[str, Layer]:
    image, volume, coarse = noise(n, 64, 80, 80), noise(n, 32, 24, 32, 32), noise(n, 64, 12, 16, 16)
    counts = (9 * image).astype(np.int64)

    def sampled(x: np.ndarray, *points: int) -> Layer:
        grid = RANDOM.uniform(-1, 1, (len(x), *points, 2)).astype(np.float32)
        return layer("GridSample", [x, grid])

    return {
        "Conv 3D": windowed("Conv", volume, noise(32, 32, 3, 3, 3), pads=1),
        "Conv 3D, depthwise": windowed("Conv", volume, noise(32, 1, 3, 3, 3), pads=1, group=32),
        "Conv, depth multiplier 2": windowed("Conv", image, noise(128, 1, 3, 3), pads=1, group=64),
        "Conv, groups of 2 to 1": windowed("Conv", image, noise(32, 2, 3, 3), pads=1, group=32),
        "Conv, groups of 24": windowed(
            "Conv", noise(n, 240, 28, 28), noise(240, 24, 3, 3), pads=1, group=10
        ),
        "Conv, dilated": windowed("Conv", image, noise(64, 64, 3, 3), pads=4, dilations=4),
        "Conv 1D, depthwise": windowed(
            "Conv", noise(n, 256, 500), noise(256, 1, 31), pads=15, group=256
        ),
        "ConvTranspose": windowed("ConvTranspose", image, noise(64, 64, 4, 4), strides=2, pads=1),
        "ConvTranspose, depthwise": windowed(
            "ConvTranspose", image, noise(64, 1, 4, 4), strides=2, pads=1, group=64
        ),
        "ConvTranspose 3D, 2 taps": windowed(
            "ConvTranspose", coarse, noise(64, 32, 2, 2, 2), strides=2
        ),
        "ConvTranspose 3D, 3 taps": windowed(
            "ConvTranspose", coarse, noise(64, 32, 3, 3, 3), strides=2, pads=1, output_padding=1
        ),
        "MaxPool 3D": windowed("MaxPool", volume, kernel_shape=3, pads=1),
        "AveragePool 3D": windowed("AveragePool", volume, kernel_shape=2, strides=2),
        "Resize, nearest": doubled(image, "nearest"),
        "Resize, linear": doubled(image, "linear"),
        "Resize 3D, linear": doubled(coarse, "linear"),
        "GridSample": sampled(image, 80, 80),
        "GridSample, one channel": sampled(noise(n * 1000, 1, 46, 62), 9, 9),
        "InstanceNormalization 3D": layer("InstanceNormalization", [volume], noise(32), noise(32)),
        "LRN": layer("LRN", [image], size=5),
        "Elu": layer("Elu", [image]),
        "Sin": layer("Sin", [image]),
        "ArgMax of channels": layer("ArgMax", [noise(n, 21, 256, 256)], axis=1),
        "ArgMax of rows": layer("ArgMax", [noise(n * 32, 50_000)], axis=1),
        "TopK": layer("TopK", [noise(n * 1024, 1024)], [20]),
        "CumSum": layer("CumSum", [noise(n * 64, 8000)], 1),
        "GatherElements": layer(
            "GatherElements",
            [noise(n * 12, 128, 512), RANDOM.integers(0, 512, (n * 12, 128, 128))],
            axis=2,
        ),
        "Trilu": layer("Trilu", [noise(n, 1024, 1024)]),
        "Add of int64": layer("Add", [counts, counts[:, ::-1].copy()]),
        "DFT": layer("DFT", [noise(n * 300, 512, 1)]),
        "MatMul of small matrices": layer(
            "MatMul", [noise(n * 20_000, 3, 3), noise(n * 20_000, 3, 1)]
        ),
        "MatMul of float64": layer(
            "MatMul", [noise(n * 128, 512).astype(float)], noise(512, 512).astype(float)
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("match", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    errors = []
    print_header("Layer", "Kiln (ms)", "ONNX Runtime (ms)", "Kiln's speed", "Kiln's error")
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Path(folder, "layer.onnx"), Path(folder, "layer.engine")
        for name, case in layers(options.batch).items():
            if not re.search(options.match, name):
                continue
            case.save(model)
            tensorkiln.build(model, device="cpu").save(engine)
            setup, feed = cpu_peers.Setup(str(model), str(engine), options.threads), case.feed()
            runs = {"Kiln": cpu_peers.open_kiln(setup), "peer": cpu_peers.open_onnxruntime(setup)}
            errors.append(relative_error(*(run(feed) for run in runs.values())))
            own, peer = time_in_turns(runs, feed, rounds=3, seconds=0.05).values()
            print_row(name, f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.2f}", f"{errors[-1]:.0e}")
    return int(not np.max(errors) <= TOLERANCES["fp32"])


if __name__ == "__main__":
    sys.exit(main())
