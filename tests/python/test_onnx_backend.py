"""ONNX's standard backend interface."""

import numpy as np
import pytest

import tensorkiln
from support import make_model, node, random
from tensorkiln import onnx_backend

X, Y = random(2, 3), random(2, 3, seed=1)


def two_results():
    nodes = [node("Sub", "x y", "less"), node("Mul", "x w", "scaled/0")]
    model = make_model(nodes, {"x": X, "y": Y, "w": []}, "less scaled/0", {"w": np.float32(2)})
    model.graph.output.append(model.graph.output[0])
    return model


@pytest.mark.parametrize("inputs", [[X, Y], (X, Y), {"y": Y, "x": X}])
def test_outputs_answer_to_positions_and_names(inputs, device):
    outputs = onnx_backend.prepare(two_results(), device.upper()).run(inputs)
    np.testing.assert_array_equal(outputs, [X - Y, 2 * X, X - Y])
    np.testing.assert_array_equal(outputs["scaled/0"], 2 * X)


def test_build_options_pass_through():
    (result,) = onnx_backend.prepare(two_results(), outputs=["scaled/0"]).run(X)
    np.testing.assert_array_equal(result, 2 * X)
    with pytest.raises(TypeError, match="precison"):
        onnx_backend.prepare(two_results(), precison="fp16")
    with pytest.raises(tensorkiln.ArgumentError, match="1 inputs were given for 2: x, y"):
        onnx_backend.run_model(two_results(), [X])


def test_one_node_with_an_absent_input_and_an_old_opset():
    (result,) = onnx_backend.run_node(node("Clip", ["x", "", "most"], "y"), [X, np.float32(0)])
    np.testing.assert_array_equal(result, np.minimum(X, 0))
    (result,) = onnx_backend.run_node(node("Softmax", "x", "y", axis=0), [X], opset_version=11)
    np.testing.assert_allclose(result, np.exp(X) / np.exp(X).sum(), rtol=1e-5)


def test_what_is_supported(device):
    assert onnx_backend.supports_device(device.upper())
    assert not onnx_backend.supports_device("CUDA:99")
    assert not onnx_backend.supports_device("TPU")
    assert onnx_backend.is_compatible(two_results())
    assert not onnx_backend.is_compatible(make_model([node("Unheard", "x", "y")], {"x": X}, "y"))
