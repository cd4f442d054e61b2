"""kiln predict."""

import json
import os

import numpy as np
import onnx
import pytest
from PIL import Image

from small_models import save
from support import make_model, node
from tensorkiln import FileError
from tensorkiln.tools._labels import read_labels

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


@pytest.fixture
def predict(kiln, tmp_path):
    def run(model, pictures, *flags):
        for name, picture in pictures.items():
            picture.save(tmp_path / name, exif=picture.getexif())
        done = kiln(
            "predict", save(model, tmp_path / "m.onnx"), *pictures, "--json", *flags, cwd=tmp_path
        )
        return [json.loads(line)["found"] for line in done.stdout.splitlines()]

    return run


def colour_of_top_half():
    """Logits: the mean of each channel over the upper half of a 16x16 picture."""
    weights = {"start": [0], "end": [8], "rows": [2], "plane": [2, 3]}
    nodes = [
        node("Slice", "x start end rows", "top"),
        node("ReduceMean", "top plane", "y", keepdims=0),
    ]
    return make_model(nodes, {"x": [1, 3, 16, 16]}, "y", weights)


def constant_outputs(picture_type, **outputs):
    """Gives these arrays whatever the picture."""
    nodes = [node("Cast", "x", "f", to=1), node("ReduceMin", "f", "m", keepdims=0)]
    nodes += [node("Sub", "m m", "zero")]
    nodes += [node("Add", [f"{name}_value", "zero"], name) for name in outputs]
    weights = {f"{name}_value": np.float32(value) for name, value in outputs.items()}
    return make_model(nodes, {"x": picture_type}, list(outputs), weights)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def scores_by_class(found):
    return [each["score"] for each in sorted(found, key=lambda each: each["class"])]


def test_pictures_as_people_have_them(predict):
    upright = Image.new("RGB", (64, 48), BLUE)
    upright.paste(RED, (0, 0, 64, 28))
    sideways = upright.rotate(90, expand=True)
    sideways.getexif()[0x0112] = 6
    pictures = {
        "plain.png": (upright, RED),
        "rotated.jpg": (sideways, RED),
        "cmyk.jpg": (upright.convert("CMYK"), RED),
        "palette.gif": (upright.convert("P"), RED),
        "clear.png": (Image.new("RGBA", (9, 9), (0, 0, 255, 0)), WHITE),
        "grey.png": (Image.new("L", (9, 9), 51), (51,) * 3),
        "deep.png": (Image.fromarray(np.full((9, 9), 51 * 257, np.uint16)), (51,) * 3),
    }
    results = predict(colour_of_top_half(), {n: p for n, (p, _) in pictures.items()})
    for found, (name, (_, colour)) in zip(results, pictures.items()):
        normalised = (np.array(colour) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        assert scores_by_class(found) == pytest.approx(softmax(normalised), abs=5e-3), name


def test_presets_and_labels(predict, tmp_path):
    (tmp_path / "names.txt").write_text("first\nsecond\nthird\n")
    flags = ["--preprocess", "caffe", "--labels", "names.txt", "--top", "1"]
    [found] = predict(colour_of_top_half(), {"red.png": Image.new("RGB", (5, 5), RED)}, *flags)
    assert [each["label"] for each in found] == ["third"]


def test_a_label_that_the_terminal_cannot_show(kiln, tmp_path):
    (tmp_path / "names.txt").write_text("café\nb\nc\n", "utf-8")
    Image.new("RGB", (5, 5), RED).save(tmp_path / "red.png")
    words = [save(colour_of_top_half(), tmp_path / "m.onnx"), "red.png", "--labels", "names.txt"]
    done = kiln("predict", *words, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert r"caf\xe9" in done.stdout


def test_a_tensorflow_detectors_boxes_are_drawn(predict, tmp_path):
    model = constant_outputs(
        (np.uint8, [1, "h", "w", 3]),
        detection_boxes=[[[0.25, 0.5, 0.75, 0.9], [0, 0, 1, 1], [0, 0, 1, 1]]],
        detection_scores=[[0.9, 0.1, 0.8]],
        detection_classes=[[2, 1, 1]],
        num_detections=[2],
    )
    (tmp_path / "names").write_text("person\nbicycle\ncar\n")
    flags = ["--save", "drawn", "--labels", "names"]
    [found] = predict(model, {"a.png": Image.new("RGB", (200, 100), WHITE)}, *flags)
    assert [(each["label"], each["box"]) for each in found] == [("bicycle", [100, 25, 180, 75])]
    drawing = Image.open(tmp_path / "drawn" / "a.found.png")
    assert drawing.getpixel((100, 50)) != WHITE == drawing.getpixel((140, 50))


@pytest.mark.parametrize("version", [5, 8, 10])
def test_yolo_heads_undo_the_letterbox(predict, version):
    rows = np.zeros((400, 6))
    rows[:3] = [[32, 32, 16, 8, 0, 0.9], [33, 32, 16, 8, 0, 0.8], [33, 32, 16, 8, 0.7, 0]]
    head = {
        5: np.insert(rows, 4, 1, axis=1),
        8: rows.T,
        10: np.array([[24, 28, 40, 36, 0.9, 1], [25, 28, 41, 36, 0.7, 0]] + [[0] * 6] * 8),
    }[version]
    model = constant_outputs([1, 3, 64, 64], head=head[None])
    onnx.helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}"})
    [found] = predict(model, {"wide.png": Image.new("RGB", (128, 64))})
    boxes = [(each["label"], each["box"]) for each in found]
    assert boxes == [("dog", [48, 24, 80, 40]), ("cat", [50, 24, 82, 40])]


def test_a_yolos_masks_stay_in_their_boxes(predict, tmp_path):
    head, prototypes = np.zeros((1, 6, 50)), np.ones((1, 1, 16, 16))
    head[0, :, 0], prototypes[..., :8] = [32, 40, 48, 32, 0.9, 1], -1
    model = constant_outputs([1, 3, 64, 64], head=head, prototypes=prototypes)
    predict(model, {"a.png": Image.new("RGB", (128, 128), WHITE)})
    drawing = Image.open(tmp_path / "a.found.png")
    assert drawing.getpixel((90, 80)) != WHITE
    assert drawing.getpixel((40, 80)) == drawing.getpixel((90, 122)) == WHITE


def test_a_segmenter(predict):
    picture = Image.new("RGB", (80, 40), RED)
    picture.paste(GREEN, (60, 0, 80, 40))
    model = make_model([node("Relu", "x", "y")], {"x": [1, 3, 32, 32]}, "y")
    [found] = predict(model, {"a.png": picture})
    assert [(each["class"], each["score"]) for each in found] == [(1, 0.25)]


def test_a_bad_picture_does_not_stop_the_others(kiln, tmp_path):
    Image.effect_noise((99, 99), 50).save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:900])
    save(colour_of_top_half(), tmp_path / "m.onnx")
    done = kiln(
        "predict", "m.onnx", "cut.jpg", "m.onnx", "no.png", "good.jpg", status=1, cwd=tmp_path
    )
    assert done.stderr.count("error:") == 3
    assert done.stdout.startswith("good.jpg\n")
    assert "notice: taking --preprocess imagenet" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "tench\nglühwürmchen, a beetle\n",
        "\ufefftench \r\nglühwürmchen, a beetle\r\n\r\n",
        "n01440764 tench\nn01443537 glühwürmchen, a beetle",
        "0: tench\n1: glühwürmchen, a beetle",
        '["tench", "glühwürmchen, a beetle"]',
        '{"id2label": {"0": "tench", "1": "glühwürmchen, a beetle"}}',
        '{"0": ["n01", "tench"], "1": ["n02", "glühwürmchen, a beetle"]}',
        "{0: 'tench',\n 1: 'glühwürmchen, a beetle'}",
        "item {\n id: 0\n name: 'tench'\n}\nitem { name: \"/m/1\" id: 1 "
        'display_name: "glühwürmchen, a beetle" }',
    ],
)
def test_label_files(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels") == {0: "tench", 1: "glühwürmchen, a beetle"}


@pytest.mark.parametrize(
    "content", [b"", "tench".encode("utf-16"), b'{"a": 1', b"item { name: 'x' }"]
)
def test_files_that_hold_no_labels(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(FileError, match="labels'"):
        read_labels(tmp_path / "labels")


def test_a_json_file_is_never_taken_for_lines(tmp_path):
    (tmp_path / "labels.json").write_text('// exported\n["tench"]')
    with pytest.raises(FileError, match="line 1"):
        read_labels(str(tmp_path / "labels.json"))


@pytest.mark.parametrize(("classes", "names", "label"), [(1001, 1000, "n6"), (1000, 1001, "n8")])
def test_a_background_class_shifts_names_in_any_order(predict, tmp_path, classes, names, label):
    listed = {str(index): f"n{index}" for index in range(names)}
    (tmp_path / "config.json").write_text(json.dumps({"id2label": listed}, sort_keys=True))
    model = constant_outputs([1, 3, 8, 8], y=np.eye(1, classes, 7))
    ((best, *_),) = predict(model, {"a.png": Image.new("RGB", (8, 8))}, "--labels=config.json")
    assert (best["class"], best["label"]) == (7, label)


@pytest.mark.parametrize("head", [np.eye(1, 3, 1), np.eye(7, 50)[None, :, 5:6].repeat(50, 2)])
def test_names_that_are_numbered_from_one(predict, tmp_path, head):
    (tmp_path / "names").write_text("1 ant\n2 bee\n3 cat\n")
    model = constant_outputs([1, 3, 8, 8], y=head)
    ((best, *_),) = predict(model, {"a.png": Image.new("RGB", (8, 8))}, "--labels=names")
    assert (best["class"], best["label"]) == (1, "bee")
