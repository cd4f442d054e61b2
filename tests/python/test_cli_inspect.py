"""kiln inspect."""

import json
import shlex

import onnx

from small_models import convnet, repeated_product, save, unsupported
from support import make_model, node, random


def test_a_model(kiln, tmp_path):
    model = convnet()
    onnx.helper.set_model_props(model, {"author": 'A "quoted"\nname'})
    path = save(model, tmp_path / "net.onnx")
    found = json.loads(kiln("inspect", path, "--json", "--shape", "image=2x3x12x12").stdout)
    assert found["kind"] == "model"
    assert [(port["name"], port["shape"]) for port in found["inputs"] + found["outputs"]] == [
        ("image", [None, 3, 12, 12]),
        ("logits", [None, 5]),
    ]
    counts = {"Conv": 3, "Relu": 3, "MatMul": 1, "MaxPool": 1, "Reshape": 1}
    assert found["source_operators"] == counts
    assert found["metadata"]["author"] == 'A "quoted"\nname'
    products = sum(entry["flop"] for entry in found["nodes"] if entry["operator"] == "Conv")
    assert products == 2 * 2 * 12 * 12 * 9 * (3 * 8 + 8 * 16 + 16 * 8)
    assert (found["weights"][0]["bytes"], found["weights"][0]["node"]) == (5760, "/head/MatMul")
    assert [entry["name"] for entry in found["source_nodes"]][:2] == ["image", "/block1/Conv"]


def test_the_suggested_line_builds_whatever_the_names(kiln, tmp_path):
    name = "it's $(odd) *"
    model = make_model([node("Relu", [name], "y")], {name: ["n", "m", 3]}, "y")
    save(model, tmp_path / "my model.onnx")
    line = kiln("inspect", "my model.onnx", cwd=tmp_path).stdout.split("Build with")[1]
    kiln(*shlex.split(line)[1:], cwd=tmp_path)
    assert f"{name}  float32[n,m,3]" in kiln("inspect", tmp_path / "my model.engine").stdout


def test_a_fixed_batch_gets_advice(kiln, tmp_path):
    text = kiln("inspect", save(convnet(batch=1), tmp_path / "net.onnx")).stdout
    assert "For any batch, add --shape image=1..1..8x3x12x12\n" in text


def test_duplicated_weights(kiln, tmp_path):
    nodes = [node("MatMul", "x first", "h"), node("MatMul", "h second", "y")]
    model = make_model(
        nodes, {"x": [1, 32]}, "y", dict.fromkeys(["first", "second"], random(32, 32))
    )
    text = kiln("inspect", save(model, tmp_path / "twice.onnx")).stdout
    assert "Weights     4.0 KiB in 1 tensor" in text
    assert "2 uses, stored once" in text


def test_a_model_that_cannot_be_built_is_still_described(kiln, tmp_path):
    path = save(unsupported(), tmp_path / "custom.onnx")
    text = kiln("inspect", path).stdout
    for part in ("Inputs      x  float32[?,4]", "Outputs     y", "Problem", "Frobnicate"):
        assert part in text
    listed = json.loads(kiln("inspect", path, "--json").stdout)["unsupported"]
    assert [(entry["operator"], entry["count"]) for entry in listed] == [
        ("com.example.Frobnicate", 2)
    ]
    assert listed[0]["node"] in ("first", "second")


def test_an_engine(kiln, device, tmp_path):
    engine = tmp_path / "net.engine"
    flags = ["--precision", "fp16", "--device", device, "--shape", "image=1..8x3x12x12"]
    kiln("build", save(convnet(), tmp_path / "net.onnx"), "-o", engine, *flags)
    found = json.loads(kiln("inspect", engine, "--json").stdout)
    assert (found["kind"], found["precision"]) == ("engine", "fp16")
    assert found["file_bytes"] == engine.stat().st_size
    assert found["inputs"][0]["tuning"][0] == [1, 8, 8]
    convolutions = [entry for entry in found["nodes"] if entry["operator"] == "Conv"]
    assert {entry["device"] for entry in convolutions} == {device.split(":")[0]}
    assert {"/block2/Conv", "/block2/Relu"} <= set(convolutions[1]["sources"])
    assert "Conv 3x3 + relu" in kiln("inspect", engine).stdout
    assert kiln("inspect", engine, "--graph").stdout.count("= Conv(") == 3


def test_nodes_inside_a_loop_name_it(kiln, device, tmp_path):
    model = save(repeated_product(), tmp_path / "loop.onnx")
    kiln("build", model, "-o", tmp_path / "loop.engine", "--device", device)
    nodes = json.loads(kiln("inspect", tmp_path / "loop.engine", "--json").stdout)["nodes"]
    product = next(entry for entry in nodes if entry["operator"] == "MatMul")
    loop = nodes[product["inside"]]
    assert (loop["operator"], loop["device"]) == ("Loop", "cpu")


def test_damaged_files_are_errors(kiln, tmp_path):
    model = save(convnet(), tmp_path / "net.onnx")
    kiln("build", model, "-o", tmp_path / "net.engine")
    for path in (model, tmp_path / "net.engine"):
        path.write_bytes(path.read_bytes()[:3000])
        assert path.name in kiln("inspect", path, status=1).stderr
