"""An index that comes from data is checked on every device, and fails only its own run."""

import numpy as np
import pytest

import tensorkiln
from support import assert_close, make_model, node, random, reference

X = random(5, 40)
IMAGES, BOXES = random(5, 2, 6, 6), np.float32([[0, 0, 3, 3], [1, 1, 4, 5]])
# Each gives nodes, the shape of the indices `i`, and the other inputs. Every indexed axis has 5.
CASES = {
    "Gather": ([node("Gather", "x i", "y")], [2], {"x": X}),
    "Gather from weights": ([node("Gather", "w i", "y")], [2], {}),
    "Gather, fused": ([node("Gather", "w i", "g"), node("Tanh", "g", "y")], [2], {}),
    "Gather from packed weights": (
        [node("Gather", "w i", "g"), node("Gemm", "g w", "y", transB=1)],
        [2],
        {},
    ),
    "Gather of elements": ([node("Gather", "x i", "y", axis=1)], [2], {"x": X.T.copy()}),
    "GatherElements": ([node("GatherElements", "x i", "y")], [2, 1], {"x": X[:, :1].copy()}),
    "GatherND": ([node("GatherND", "x i", "y")], [2, 1], {"x": X}),
    "ScatterElements": (
        [node("ScatterElements", "x i u", "y", reduction="add")],
        [2],
        {"x": random(5), "u": random(2)},
    ),
    "ScatterND": ([node("ScatterND", "x i u", "y")], [2, 1], {"x": X, "u": random(2, 40)}),
    "RoiAlign": ([node("RoiAlign", "x boxes i", "y")], [2], {"x": IMAGES, "boxes": BOXES}),
    "NegativeLogLikelihoodLoss": (
        [node("NegativeLogLikelihoodLoss", "x i", "y")],
        [2],
        {"x": random(2, 5)},
    ),
    "SequenceAt": (
        [node("SplitToSequence", "x", "rows"), node("SequenceAt", "rows i", "y")],
        [],
        {"x": X},
    ),
}


def indices(shape, last):
    return np.int64([1, last] if shape else last).reshape(shape)


@pytest.mark.parametrize("name", CASES)
def test_an_index_out_of_range_is_an_error(name, device):
    nodes, shape, others = CASES[name]
    good = others | {"i": indices(shape, 4)}
    model = make_model(nodes, good, "y", {"w": X})
    engine, want = tensorkiln.build(model, device=device), reference(model, good)["y"]
    for bad in (5, -6, 2**32 + 1, 2**63 - 1, -(2**63)):
        with pytest.raises(tensorkiln.ArgumentError, match=f" {bad} is out(side| of range)"):
            engine.run(others | {"i": indices(shape, bad)})
        assert_close(engine.run(good)["y"], want)
