"""ONNX files as they are saved: with weights beside them, damaged, or beyond Kiln."""

import numpy as np
import onnx
import pytest
from onnx import helper

import tensorkiln
from support import assert_close, compare, make_graph, make_model, node, random

X, W, B = random(2, 40), random(40, 30, seed=1), random(30, seed=2)


def layer():
    nodes = [node("MatMul", "x w", "product"), node("Add", "product b", "y")]
    return make_model(nodes, {"x": ["n", 40]}, "y", {"w": W, "b": B})


def save_with_external_data(folder, **options):
    folder.mkdir(exist_ok=True)
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "data"} | options
    onnx.save(layer(), folder / "model.onnx", **options)
    return folder / "model.onnx"


def assert_runs(model):
    assert_close(tensorkiln.build(model, device="cpu").run(X)["y"], X @ W + B)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data(in_one_file, tmp_path):
    assert_runs(save_with_external_data(tmp_path / "my café", all_tensors_to_one_file=in_one_file))


def test_external_data_behind_links_as_in_a_download_cache(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots" / "revision" / "onnx"
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "data"):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / f"hash of {name}")
        (snapshot / name).symlink_to(f"../../../blobs/hash of {name}")
    assert_runs(snapshot / "model.onnx")


@pytest.mark.parametrize("way", ["absolute path", "link", "linked folder"])
def test_external_data_cannot_reach_a_neighbouring_folder(way, tmp_path):
    """The neighbour's name starts with that of the model's folder."""
    path = save_with_external_data(tmp_path / "model")
    (tmp_path / "model2").mkdir()
    outside = path.with_name("data").rename(tmp_path / "model2" / "data")
    path.with_name("data").symlink_to(outside)
    path.with_name("folder").symlink_to(outside.parent)
    location = {"absolute path": str(outside), "link": "data", "linked folder": "folder/data"}[way]
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(tensorkiln.ModelError, match="outside the model's folder"):
        tensorkiln.build(path, device="cpu")


def test_external_data_that_is_short_missing_or_elsewhere(tmp_path):
    path = save_with_external_data(tmp_path / "model")
    data = path.with_name("data")
    with pytest.raises(tensorkiln.ArgumentError, match="build from the model's path"):
        tensorkiln.build(path.read_bytes(), device="cpu")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(tensorkiln.ModelError, match="'data'.*cut short"):
        tensorkiln.build(path, device="cpu")
    data.rename(tmp_path / "a")
    with pytest.raises(tensorkiln.KilnError, match="must stay beside the model"):
        tensorkiln.build(path, device="cpu")
    path.write_bytes(path.read_bytes().replace(b"\x04data", b"\x04../a"))
    with pytest.raises(tensorkiln.ModelError, match="outside the model's folder"):
        tensorkiln.build(path, device="cpu")


def test_unsorted_nodes_and_weights_listed_as_inputs():
    model = layer()
    model.graph.node.reverse()
    model.graph.input.append(helper.make_tensor_value_info("b", 1, [30]))
    assert_runs(model)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64", "uint64"])
def test_weights_in_typed_fields(dtype, device):
    values = np.array([1, 7, 2 ** (8 * np.dtype(dtype).itemsize - 4) + 2], dtype)
    model = make_model([node("Max", "x w", "y")], {"x": values}, "y")
    element = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", element, [3], values.tolist()))
    compare(model, {"x": np.array([3, 3, 3], dtype)}, device=device, tolerance=1e-15)


def test_every_missing_operator_is_named_at_once():
    side = make_graph([node("Hidden", "x", "inner")], {}, "inner")
    nodes = [
        node("Unheard", "x", "a", domain="own"),
        node("StringNormalizer", "a", "b"),
        node("If", "b", "y", then_branch=side, else_branch=side),
    ]
    with pytest.raises(tensorkiln.UnsupportedError) as refusal:
        tensorkiln.build(make_model(nodes, {"x": [3]}, "y"), device="cpu")
    for name in ("Unheard_a", "StringNormalizer_b", "Hidden_inner"):
        assert name in str(refusal.value)


def test_a_file_that_is_cut_anywhere_is_refused():
    whole = layer().SerializeToString()
    for size in [*range(200), *range(200, len(whole) - 8, 97)]:
        with pytest.raises(tensorkiln.KilnError):
            tensorkiln.build(whole[:size], device="cpu")
