"""--preprocess, judged by Pillow's resize in floats and by ONNX Runtime's."""

import numpy as np
import pytest
from PIL import Image

import tensorkiln
from support import assert_close, make_model, node, operators, random, reference

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def frames(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def passing_on(kind):
    return make_model([node("Identity", "x", "y")], {"x": kind}, "y")


def smoothly_resized(batch, width, height):
    def resized(plane):
        return Image.fromarray(np.float32(plane)).resize((width, height), Image.Resampling.BILINEAR)

    return np.stack([np.dstack([resized(plane) for plane in f.transpose(2, 0, 1)]) for f in batch])


def plainly_resized(batch, width, height):
    sizes = {"sizes": np.int64([len(batch), height, width, 3])}
    resize = node("Resize", ["x", "", "", "sizes"], "y", mode="linear")
    return reference(
        make_model([resize], {"x": batch.shape}, "y", sizes), {"x": np.float32(batch)}
    )["y"]


def like_torchvision(batch):
    """Resize(32), CenterCrop(28), Normalize."""
    _, height, width, _ = batch.shape
    width, height = (int(32 * side / min(width, height)) for side in (width, height))
    left, top = round((width - 28) / 2), round((height - 28) / 2)
    crop = smoothly_resized(batch, width, height)[:, top : top + 28, left : left + 28]
    return ((crop / 255 - MEAN) / STD).transpose(0, 3, 1, 2)


def classifier(batch="n"):
    nodes = [node("Conv", "x w", "c", pads=[1] * 4, strides=[2, 2]), node("Relu", "c", "y")]
    return make_model(nodes, {"x": [batch, 3, 28, 28]}, "y", {"w": random(16, 3, 3, 3)})


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_one_engine_takes_frames_of_any_size(device, precision, tmp_path):
    model = classifier()
    tensorkiln.build(model, precision, device, preprocess="imagenet,frame=192x108").save(
        tmp_path / "e"
    )
    engine = tensorkiln.load(tmp_path / "e", device)
    assert str(engine.inputs[0]) == "x: uint8[?,?,?,3]"
    for shape in [(1, 108, 192), (3, 75, 50), (1, 32, 32), (2, 9, 14), (1, 1, 1), (1, 64, 71)]:
        batch = frames(*shape, 3)
        want = reference(model, {"x": like_torchvision(batch)})["y"]
        assert_close(engine.run(batch)["y"], want, 1e-4 if precision == "fp32" else 1e-2, shape)
    assert engine.run(frames(0, 20, 20, 3))["y"].shape == (0, 16, 14, 14)
    with pytest.raises(tensorkiln.KilnError, match="empty"):
        engine.run(frames(1, 0, 20, 3))


def test_the_frame_is_resized_as_bytes_and_never_transposed():
    engine = tensorkiln.build(classifier(), device="cpu", preprocess="imagenet")
    first = next(n for n in engine.inspect()["nodes"] if n["operator"] != "Dims")
    assert first["operator"] == "Resize"
    assert operators(engine)["Transpose"] == 1  # The output's.


@pytest.mark.parametrize(
    ("frame", "inner", "corner"),
    [((90, 160), (27, 48), (2, 0)), ((50, 21), (32, 13), (0, 17)), ((1, 500), (1, 48), (15, 0))],
)
def test_letterbox_from_bgr_frames(device, frame, inner, corner):
    recipe = "yolo,frame_order=bgr,size=48x32"
    engine = tensorkiln.build(passing_on([1, 3, "h", "w"]), device=device, preprocess=recipe)
    batch = frames(1, *frame, 3)
    want = np.full((1, 32, 48, 3), 114, np.float32)
    (top, left), (height, width) = corner, inner
    want[:, top : top + height, left : left + width] = plainly_resized(batch, width, height)
    assert_close(engine.run(batch)["y"], want[..., ::-1].transpose(0, 3, 1, 2) / 255)


def test_values_follow_the_models_order_of_channels(device):
    recipe = "model_order=bgr,mean=1:2:3,std=2"
    engine = tensorkiln.build(passing_on([10, 12, 3]), device=device, preprocess=recipe)
    batch = frames(1, 33, 47, 3)
    want = (smoothly_resized(batch, 12, 10)[0, ..., ::-1] - np.float32([1, 2, 3])) / 2
    assert_close(engine.run(batch[0])["y"], want)


def test_a_grey_model_takes_grey_frames(device):
    engine = tensorkiln.build(passing_on(["n", 1, 8, 8]), device=device, preprocess="unit")
    batch = frames(2, 30, 20, 1)
    assert_close(engine.run(batch)["y"], smoothly_resized(batch, 8, 8).reshape(2, 1, 8, 8) / 255)


def test_a_uint8_model(device):
    model, batch = passing_on((np.uint8, ["n", "h", "w", 3])), frames(2, 21, 30, 3)
    engine = tensorkiln.build(model, device=device, preprocess="raw,frame_order=bgr")
    assert_close(engine.run(batch)["y"], batch[..., ::-1])
    resized = tensorkiln.build(model, device=device, preprocess="size=7x5").run(batch)["y"]
    assert resized.dtype == np.uint8
    assert np.abs(resized - smoothly_resized(batch, 7, 5)).max() <= 0.501


def test_with_an_opened_batch():
    shapes, batch = {"x": "1..4x3x28x28"}, frames(3, 40, 60, 3)
    engine = tensorkiln.build(classifier(1), device="cpu", shapes=shapes, preprocess="imagenet")
    want = reference(classifier(), {"x": like_torchvision(batch)})["y"]
    assert_close(engine.run(batch)["y"], want)


def test_other_inputs_stay_as_they_are():
    inputs = {"a": ["n", 4, 4, 3], "gain": ["n", 1, 1, 1], "b": ["n", 4, 4, 3]}
    model = make_model([node("Sub", "a b", "d"), node("Mul", "d gain", "y")], inputs, "y")
    with pytest.raises(tensorkiln.ArgumentError, match="choose one, as in input=a"):
        tensorkiln.build(model, preprocess="unit")
    engine = tensorkiln.build(model, device="cpu", preprocess=["unit,input=b", "raw,input=a"])
    a, b, gain = frames(2, 9, 9, 3), frames(2, 5, 7, 3), random(2, 1, 1, 1)
    want = (smoothly_resized(a, 4, 4) - smoothly_resized(b, 4, 4) / 255) * gain
    assert_close(engine.run({"a": a, "b": b, "gain": gain})["y"], want)


@pytest.mark.parametrize(
    ("kind", "recipe", "message"),
    [
        ([1, 3, 8, 8], "imagnet", "did you mean 'imagenet'"),
        (
            [1, 3, 8, 8],
            "yolo,fit=pad,sise=3",
            "did you mean 'size'.*\n.*stretch, crop or letterbox",
        ),
        ([1, 3, 8, 8], "mean=1:2", "three joined by ':'"),
        ([1, 3, 8, 8], "unit,std=0", "positive"),
        ([1, 3, 8, 8], "mean=0.5,std=0.25", "add range=1"),
        ([1, 3, 8, 8], "unit,yolo", "second preset"),
        ([1, 3, 8, 8], "unit,fill=0", "needs fit=letterbox"),
        ([1, 3, 8, 8], "size=9", "takes no other size"),
        ([1, 3, 8, 8], "input=z", "the input is 'x'"),
        ([1, 3, "h", "w"], "imagenet", "size=224x224"),
        ([1, 10], "unit", "no float or uint8 picture"),
        ((np.uint8, [1, 8, 8, 3]), "unit", "use 'raw'"),
    ],
)
def test_mistakes(kind, recipe, message):
    with pytest.raises(tensorkiln.ArgumentError, match=message):
        tensorkiln.build(passing_on(kind), device="cpu", preprocess=recipe)


def test_the_command(kiln, tmp_path):
    model, engine = tmp_path / "m.onnx", tmp_path / "m.engine"
    model.write_bytes(classifier().SerializeToString())
    built = kiln("build", model, "-o", engine, "--preprocess", "imagenet,frame=192x108").stdout
    assert "tuned for ?x108x192x3" in built
    assert "fit=crop,crop=0.875" in built
    assert "give it to `kiln build`" in kiln("bench", engine, "--preprocess=raw", status=2).stderr
