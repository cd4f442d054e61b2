"""kiln verify."""

import json
import shlex

import numpy as np
import onnx
import pytest

import tensorkiln
from small_models import convnet, repeated_product, save
from support import make_model, node, random


def weight_with(number, shape, value):
    weight = random(*shape, seed=number) / 5
    weight[1, :, 1, 1] = value
    return weight


@pytest.fixture
def verify_against(kiln, device, tmp_path):
    """Verifies an engine that was built from `planted` against `model`."""

    def run(model, planted, *flags):
        engine = tmp_path / "planted.engine"
        kiln("build", save(planted, tmp_path / "planted.onnx"), "-o", engine, "--device", device)
        path = save(model, tmp_path / "model.onnx")
        return json.loads(kiln("verify", path, engine, "--json", *flags, status=1).stdout)["layer"]

    return run


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_sound_model_agrees(kiln, device, tmp_path, precision):
    path = tmp_path / "net.onnx"
    onnx.save(convnet(), path, save_as_external_data=True, size_threshold=256)
    flags = ["--precision", precision, "--device", device, "--shape", "image=2x3x12x12"]
    assert "The outputs agree with ONNX Runtime's" in kiln("verify", path, *flags).stdout


@pytest.mark.parametrize(("number", "shape"), [(1, (8, 3, 3, 3)), (2, (16, 8, 3, 3))])
def test_a_wrong_weight_is_found_in_its_fused_layer(verify_against, number, shape):
    layer = verify_against(convnet(), convnet(**{f"w{number}": weight_with(number, shape, 1)}))
    assert layer["title"] == "Conv 3x3 + relu"
    assert f"/block{number}/Conv" in layer["sources"]
    assert layer["finding"].startswith("is off by")


def test_an_int8_engine_is_judged_by_its_float_results(kiln, device, tmp_path):
    path, engine = save(convnet(), tmp_path / "net.onnx"), tmp_path / "net.engine"
    samples = {"image": np.random.default_rng(0).random((16, 3, 12, 12), "f")}
    tensorkiln.build(path, "int8", device, calibration=samples).save(engine)
    assert "agree with ONNX Runtime's, at 0.1" in kiln("verify", path, engine).stdout
    other = save(convnet(head=random(8 * 6 * 6, 5, seed=7)), tmp_path / "other.onnx")
    layer = json.loads(kiln("verify", other, engine, "--json", status=1).stdout)["layer"]
    assert layer["title"].startswith("MatMul")


def test_the_layer_that_overflows_is_found(verify_against):
    layer = verify_against(convnet(), convnet(w2=np.full((16, 8, 3, 3), 3e38, "f")))
    assert "/block2/Conv" in layer["sources"]
    assert layer["finding"].startswith("overflows")


def test_an_overflow_in_the_model_itself_is_pointed_out(kiln, device, tmp_path):
    nodes = [node("MatMul", "x w", "large"), node("Exp", "large", "e"), node("MatMul", "e w", "y")]
    model = make_model(nodes, {"x": [2, 8]}, "y", {"w": np.full((8, 8), 100, "f")})
    text = kiln("verify", save(model, tmp_path / "m.onnx"), "--device", device).stdout
    assert "overflows, as the model does in ONNX Runtime" in text
    assert "Exp_e" in text


def test_the_reproducer_is_that_layer_alone(kiln, verify_against, tmp_path):
    planted = convnet(w2=weight_with(2, (16, 8, 3, 3), 1))
    layer = verify_against(convnet(), planted, "--reproducer", tmp_path / "the fault")
    small = onnx.load(tmp_path / "the fault" / "layer.onnx")
    assert [each.name for each in small.graph.node] == ["/block2/Conv", "/block2/Relu"]
    assert np.load(tmp_path / "the fault" / "expected.npy").shape == (1, 16, 12, 12)
    assert "agree" in kiln(*shlex.split(layer["reproducer"])[1:]).stdout


def test_given_inputs_and_constants(kiln, device, tmp_path):
    np.save(tmp_path / "x.npy", random(2, 2))
    path = save(repeated_product(), tmp_path / "loop.onnx")
    kiln("verify", path, "--const", "count=3", "--input", tmp_path / "x.npy", "--device", device)


def test_large_integers_must_be_equal(kiln, device, tmp_path):
    def adding(offset):
        model = make_model([node("Add", "x k", "y")], {"x": np.int64([0])}, "y", {"k": [offset]})
        return save(model, tmp_path / f"{offset}.onnx")

    kiln("build", adding(2**60), "-o", tmp_path / "engine", "--device", device)
    kiln("verify", adding(2**60), tmp_path / "engine")
    text = kiln("verify", adding(2**60 + 1), tmp_path / "engine", status=1).stdout
    assert "1 of 1 values differ" in text


def test_mistakes(kiln, tmp_path):
    path = save(convnet(), tmp_path / "net.onnx")
    assert "did you mean --tolerance?" in kiln("verify", path, "--tolerence=1", status=2).stderr
    assert "not an engine" in kiln("verify", path, path, status=2).stderr
    assert "'image'" in kiln("verify", path, "--shape", "img=1", status=2).stderr
    assert "Traceback" not in kiln("verify", "missing.onnx", status=1).stderr
    assert "give it to `kiln build`" in kiln("verify", path, "--calibration=x", status=2).stderr
    tensorkiln.build(path, device="cpu", preprocess="unit").save(tmp_path / "camera")
    assert "without --preprocess" in kiln("verify", path, tmp_path / "camera", status=2).stderr
