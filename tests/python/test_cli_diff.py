"""kiln diff."""

import json
import random as shuffling

import numpy as np
import onnx
import pytest

from small_models import convnet, repeated_product, save, sum_and_difference, unsupported
from support import make_model, node, random


@pytest.fixture
def diff(kiln, tmp_path):
    """Gives the text, and each change as (kind, subject, node, before, after)."""

    def run(a, b, status=1):
        paths = save(a, tmp_path / "a.onnx"), save(b, tmp_path / "b.onnx")
        changes = json.loads(kiln("diff", *paths, "--json", status=status).stdout)["changes"]
        listed = [
            (
                c["kind"],
                c["subject"],
                c.get("node_a", c.get("node_b")),
                c.get("before"),
                c.get("after"),
            )
            for c in changes
        ]
        return kiln("diff", *paths, status=status).stdout, listed

    return run


def renamed(model):
    """Every name becomes a number, in an order that has nothing to do with the graph's."""
    numbers = iter(shuffling.Random(0).sample(range(10**6), 10**5))
    names = {"": ""}

    def rename(name):
        return names.setdefault(name, f"n{next(numbers)}")

    def visit(graph):
        for named in (*graph.input, *graph.output, *graph.initializer, *graph.node):
            named.name = rename(named.name)
        for each in graph.node:
            each.input[:], each.output[:] = map(rename, each.input), map(rename, each.output)
            for attribute in each.attribute:
                visit(attribute.g)

    visit(model.graph)
    return model


def twins():
    """Equal branches, which nothing but their places tells apart."""
    nodes = [node("Relu", "x", f"r{i}") for i in range(3)]
    nodes += [node("Mul", f"r{i} w{i}", f"m{i}") for i in range(3)]
    nodes += [node("Concat", "m0 m1 m2", "y", axis=0)]
    return make_model(nodes, {"x": [4]}, "y", {f"w{i}": random(4, seed=i % 2) for i in range(3)})


@pytest.mark.parametrize(
    "make", [convnet, repeated_product, sum_and_difference, twins, unsupported]
)
def test_renaming_is_no_difference(diff, make):
    text, changes = diff(make(), renamed(make()), status=0)
    assert text.startswith("No differences")
    assert changes == []


def test_order_identities_and_dead_nodes_are_no_difference(diff):
    other = twins()
    nodes = list(other.graph.node)
    nodes[-1].input[0] = "same"
    reordered = [*nodes[2::-1], *nodes[3:6], node("Identity", "m0", "same"), nodes[6]]
    other.graph.ClearField("node")
    other.graph.node.extend([*reordered, node("Neg", "x", "unused")])
    assert diff(twins(), other, status=0)[1] == []


def test_weights_are_told_apart(diff):
    other = convnet(w2=random(16, 8, 3, 3, seed=2) / 5 + 0.25)
    text, changes = diff(convnet(), renamed(other))
    assert changes == [("weights", "Conv input 1", "/block2/Conv", None, None)]
    assert "by up to 0.25" in text
    assert "Only weights differ" in text


def test_a_weight_that_became_nan_is_infinitely_far(diff):
    weights = random(16, 8, 3, 3, seed=2) / 5
    weights[3, 2, 1, 0] = np.nan
    assert "by up to inf" in diff(convnet(), convnet(w2=weights))[0]


def test_settings_shapes_and_attributes(diff):
    other = convnet(batch=1, shape=np.array([1, 288]), head=random(288, 7))
    other.graph.node[2].attribute.append(onnx.helper.make_attribute("group", 1))
    other.graph.node[6].attribute[0].ints[:] = [3, 3]
    assert diff(convnet(), renamed(other))[1] == [
        ("changed", "Input type", "image", "float32[?,3,12,12]", "float32[1,3,12,12]"),
        ("stated", "Conv group", "/block2/Conv", "unstated", "1"),
        ("changed", "MaxPool kernel_shape", "/head/Pool", "[2,2]", "[3,3]"),
        ("changed", "Reshape target", "/head/Reshape", "[0,-1]", "[1,288]"),
        ("changed", "MatMul input 1", "/head/MatMul", "float32[288,5]", "float32[288,7]"),
    ]


def test_one_new_operator_unpairs_nothing_after_it(diff):
    other = convnet()
    other.graph.node[1].op_type = "Tanh"
    text, changes = diff(convnet(), other)
    assert [change[:2] for change in changes] == [("removed", "Relu"), ("added", "Tanh")]
    assert "/block1\n  removed   1 Relu" in text


def test_swapped_operands(diff):
    other = sum_and_difference()
    other.graph.node[1].input[:] = ["b", "a"]
    assert diff(sum_and_difference(), other)[1][0] == (
        "rewired",
        "Sub input 0",
        "Sub_difference",
        "a",
        "b",
    )


def test_a_change_inside_a_loop_and_of_opset(diff):
    other = repeated_product()
    other.graph.node[0].attribute[0].g.node[0].op_type = "Mul"
    other.opset_import[0].version = 13
    kinds = [change[:2] for change in diff(repeated_product(), other)[1]]
    assert kinds == [("changed", "Model"), ("removed", "MatMul"), ("added", "Mul")]


def test_a_long_chain(diff):
    def chain(odd_one):
        nodes = [
            node("Neg" if i == odd_one else "Relu", f"t{i}", f"t{i + 1}") for i in range(20000)
        ]
        return make_model(nodes, {"t0": [1]}, "t20000")

    assert len(diff(chain(None), renamed(chain(9000)))[1]) == 2


def test_trouble(kiln, tmp_path):
    model = save(convnet(), tmp_path / "a.onnx")
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:999])
    kiln("build", model, "-o", tmp_path / "a.engine")
    for name in ("missing.onnx", "cut.onnx", "a.engine"):
        assert name in kiln("diff", model, tmp_path / name, status=2).stderr
    assert "a file is missing" in kiln("diff", model, status=2).stderr
