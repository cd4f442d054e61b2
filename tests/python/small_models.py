"""Models for the tests of the command and the package."""

import numpy as np
import onnx
from onnx import helper

from support import ROOT, make_graph, make_model, node, random

DIGITS = ROOT / "examples" / "digits" / "digits.onnx"


def save(model, path):
    onnx.save(model, path)
    return path


def convnet(batch="batch", **replaced_weights):
    """Three blocks of Conv and Relu, and a head: image[batch,3,12,12] gives logits[batch,5]."""
    nodes, weights, tensor, channels = [], {}, "image", 3
    for number, width in enumerate((8, 16, 8), 1):
        w, b, scope = f"w{number}", f"b{number}", f"/block{number}"
        weights |= {w: random(width, channels, 3, 3, seed=number) / 5, b: random(width, seed=9)}
        nodes += [
            node("Conv", [tensor, w, b], f"c{number}", name=f"{scope}/Conv", pads=[1] * 4),
            node("Relu", f"c{number}", f"r{number}", name=f"{scope}/Relu"),
        ]
        tensor, channels = f"r{number}", width
    weights |= {"shape": np.array([0, -1]), "head": random(8 * 6 * 6, 5) / 10}
    nodes += [
        node("MaxPool", tensor, "pooled", name="/head/Pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Reshape", "pooled shape", "flat", name="/head/Reshape"),
        node("MatMul", "flat head", "logits", name="/head/MatMul"),
    ]
    return make_model(nodes, {"image": [batch, 3, 12, 12]}, "logits", weights | replaced_weights)


def copier(dtype, shape):
    """y = concat(x, x), for any element type."""
    return make_model([node("Concat", "x x", "y", axis=0)], {"x": (dtype, shape)}, "y")


def sum_and_difference(names=("sum", "difference")):
    nodes = [node("Add", "a b", [names[0]]), node("Sub", "a b", [names[1]])]
    return make_model(nodes, {"a": ["n", 3], "b": ["n", 3]}, list(names))


def repeated_product():
    """Multiplies x[2,2] by a matrix, `count` times."""
    body = make_graph(
        [node("MatMul", "carried turn", "turned"), node("Identity", "go", "go_on")],
        {"i": (np.int64, []), "go": (np.bool_, []), "carried": [2, 2]},
        {"go_on": (np.bool_, []), "turned": [2, 2]},
    )
    loop = helper.make_node("Loop", ["count", "", "x"], ["y"], "loop", body=body)
    turn = np.array([[0, 1], [-1, 0]], np.float32)
    return make_model([loop], {"count": (np.int64, []), "x": [2, 2]}, "y", {"turn": turn})


def unsupported():
    nodes = [
        node("Relu", "x", "r"),
        node("Frobnicate", "r", "f", name="first", domain="com.example"),
        node("Frobnicate", "f", "y", name="second", domain="com.example"),
    ]
    model = make_model(nodes, {"x": ["n", 4]}, {"y": ["n", 4]})
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    return model
