"""kiln calibrate."""

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorkiln
from precision_models import layer_types, residual_network
from support import assert_close, compile_example_plugin, make_model, node, random, reference


@pytest.fixture
def model(tmp_path):
    net, output = residual_network()
    onnx.save(net.model(output), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture
def pictures(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "pictures"
    for index, ending in enumerate(["png", "JPG", "bmp"] * 3):
        path = folder / f"class {index % 2}" / f"{index}.{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (12, 12 + index, 3), np.uint8)).save(path)
    (folder / "broken.png").write_text("no picture")
    (folder / "labels.txt").write_text("cat")
    return folder


def test_the_cache_and_the_saved_samples_give_the_same_ranges(kiln, model, pictures, tmp_path):
    cache, saved = tmp_path / "net.cache", tmp_path / "samples"
    done = kiln("calibrate", model, pictures, "-o", cache, "--preprocess=unit", "--save", saved)
    assert "from 9 of 10 pictures" in done.stdout and "broken.png" in done.stderr
    engine = tensorkiln.build(model, "int8", "cpu", calibration=saved)
    assert engine.calibration_cache == cache.read_bytes()
    sample = np.load(saved / "000000.npy")
    assert sample.shape == (1, 3, 12, 12) and 0.5 < sample.max() <= 1
    ((name, want),) = reference(model, {"x": sample}).items()
    assert_close(engine.run(sample)[name], want, 0.03)


@pytest.mark.filterwarnings("error")
def test_the_cache_serves_an_engine_that_preprocesses(kiln, model, pictures, tmp_path):
    cache = tmp_path / "net.cache"
    kiln("calibrate", model, pictures, "-o", cache, "--preprocess=imagenet", "--count=4")
    engine = tensorkiln.build(model, "int8", "cpu", calibration_cache=cache, preprocess="imagenet")
    assert set(layer_types(engine).values()) == {"int8"}


def test_mistakes_leave_the_files_alone(kiln, model, pictures, tmp_path):
    before, cache = model.read_bytes(), tmp_path / "net.cache"
    assert "the model itself" in kiln("calibrate", model, pictures, "-o", model, status=2).stderr
    assert "no folder" in kiln("calibrate", model, tmp_path / "no", "-o", cache, status=1).stderr
    assert (
        "nope"
        in kiln("calibrate", model, pictures, "-o", cache, "--output=nope", status=None).stderr
    )
    assert model.read_bytes() == before and not cache.exists()


def test_the_tools_take_a_plugin(kiln, pictures, tmp_path):
    nodes = [
        node("ScaledSquare", "x", "a", domain="com.example", scale=0.5),
        node("Conv", "a w", "b"),
        node("Flatten", "b", "y"),
    ]
    path = tmp_path / "net.onnx"
    onnx.save(make_model(nodes, {"x": [1, 3, 8, 8]}, "y", {"w": random(4, 3, 8, 8)}), path)
    plugin = "--plugin", compile_example_plugin(tmp_path)
    kiln("calibrate", path, pictures, "-o", tmp_path / "cache", *plugin)
    assert "\na: " in (tmp_path / "cache").read_text()
    assert "class 3" in kiln("predict", path, next(pictures.rglob("0.png")), *plugin).stdout
    assert not kiln("report", path, "-o", tmp_path / "page", *plugin).stderr.count("notice")
