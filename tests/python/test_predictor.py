"""Pickled engines, the Predictor, and the merging of rows."""

import pickle

import numpy as np
import pytest

import tensorkiln
from serving_support import assert_sums, save_engine, token_model
from support import make_model, node, random
from tensorkiln import ArgumentError, KilnWarning, Predictor


def predictor(nodes, inputs, outputs):
    return Predictor(tensorkiln.build(make_model(nodes, inputs, outputs), device="cpu"))


def test_a_pickled_engine_outlives_its_file(tmp_path):
    path, ids = save_engine(token_model(), tmp_path / "e"), np.array([[1, 2, 3]])
    data = pickle.dumps(tensorkiln.load(path, threads=1, kernels="scalar"))
    path.unlink()
    engine = pickle.loads(data)
    assert_sums(engine.run(ids)["sums"], ids)
    assert pickle.dumps(engine) == data


def test_rows_of_any_length_keep_their_other_columns(tmp_path):
    rows = [np.int32([1, 2]), np.int32([3]), np.int32([4, 5])]
    predict = Predictor(save_engine(token_model(), tmp_path / "e"))
    for _ in range(2):  # The first merged batch is answered from single runs.
        result = predict({"key": ["a", "b", "c"], "ids": np.array(rows, object)})
        assert list(result) == ["key", "sums"] and len(result["sums"]) == 3
        for got, ids in zip(result["sums"], rows):
            assert_sums(got, ids)
    with pytest.raises(ArgumentError, match="no column is named as the input 'ids'"):
        predict({"tokens": rows})


def test_rows_that_a_model_mixes_are_run_alone():
    predict = predictor([node("Softmax", "x", "y", axis=0)], {"x": ["time", 3]}, "y")
    with pytest.warns(KilnWarning, match="rows depend on each other"):
        first = predict({"x": random(4, 3)})
    for result in (first, predict({"x": random(4, 3)})):
        np.testing.assert_allclose(result["y"], np.ones((4, 3)), 1e-6)


@pytest.mark.filterwarnings("ignore:.*rows depend")
@pytest.mark.parametrize("batch", [1, "n"])
def test_an_output_without_a_batch_axis_stays_whole(batch):
    nodes = [node("NonZero", "x", "places"), node("Transpose", "places", "y")]
    result = predictor(nodes, {"x": [batch, 3]}, "y")({"x": np.float32([[0, 1, 0], [1, 0, 1]])})
    assert [row.tolist() for row in result["y"]] == [[[0, 1]], [[0, 0], [0, 2]]]


def test_a_fixed_batch_of_several_is_refused():
    with pytest.raises(ArgumentError, match="--shape"):
        predictor([node("Relu", "x", "y")], {"x": [8, 3]}, "y")
