"""Choosing how a model's pictures are prepared, where the user has not said."""

from __future__ import annotations

from .._engine import Port
from .._errors import ArgumentError, UnsupportedError
from . import _heads
from ._command import Parser, say
from ._pictures import Details, only_input

_PRESETS: dict[_heads.Head, str] = {
    _heads.classes: "imagenet",
    _heads.yolo_detections: "yolo",
    _heads.pixel_classes: "segmentation",
    _heads.tensorflow_detections: "raw",
}
# For a model that leaves its size open and does no resizing of its own.
_USUAL_SIDES: dict[_heads.Head | None, int] = {
    _heads.classes: 224,
    _heads.yolo_detections: 640,
    _heads.pixel_classes: 512,
}


def add_recipe_flag(parser: Parser) -> None:
    parser.add_argument(
        "--preprocess",
        metavar="RECIPE",
        help="how the model wants its pictures: imagenet, inception, caffe, segmentation, yolo, "
        "unit or raw, and any KEY=VALUE that `kiln build --help` lists",
    )


def choose_recipe(details: Details, asked: str | None) -> tuple[str | None, int | None]:
    """The arguments of a Preparer that follow `details`."""
    port, head = only_input(details), _head_of(details)
    if "preprocess" in details["facts"]:
        if asked:
            raise ArgumentError("--preprocess: this engine has its own already; leave the flag out")
        return None, None
    if not asked and "float" in port["dtype"]:
        if not head:
            raise ArgumentError("say how this model wants its pictures: --preprocess imagenet")
        # TensorFlow's classifiers are the ones with their channels last.
        is_inception = head is _heads.classes and port["shape"][-1:] in ([1], [3])
        asked = "inception" if is_inception else _PRESETS[head]
        say(f"notice: taking --preprocess {asked}; --help lists the others")
    return asked or "raw", _USUAL_SIDES.get(head)


def _head_of(details: Details) -> _heads.Head | None:
    outputs = [
        Port(port["name"], port["dtype"], tuple(port["shape"])) for port in details["outputs"]
    ]
    try:
        return _heads.choose_head(outputs)
    except UnsupportedError:
        return None
