"""Classify pictures, or draw what a detector or a segmenter finds in them.

Examples:
  kiln predict resnet50.engine cat.jpg --labels imagenet.txt
  kiln predict ssd.engine street.jpg --labels label_map.pbtxt --save drawn
"""

from __future__ import annotations

import argparse
import colorsys
import io
import json
import math
import re
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from .._build import build
from .._engine import Engine, load, load_plugin
from .._errors import FileError
from . import _heads
from ._command import FAILURE, Parser, is_engine, positive, say, share, visible, write_whole
from ._heads import Finding, Head, Limits
from ._labels import labels_in_metadata, read_labels
from ._pictures import Preparer, open_picture
from ._recipes import add_recipe_flag, choose_recipe

_BACKGROUND = re.compile(r"background|unlabell?ed|^(n/a|none|bg|\W*)$", re.IGNORECASE)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("predict", __doc__, takes_engines=True)
    add = parser.add_argument
    add("engine", metavar="ENGINE", help="an engine, or a model to build in memory")
    add("pictures", metavar="PICTURE", nargs="+")
    add_recipe_flag(parser)
    add("--labels", metavar="FILE", help="class names: text lines, JSON or a label map")
    add("--top", type=positive, metavar="N", help="how many classes to print (default: 5)")
    add("--threshold", type=share, metavar="P", help="the least score of a box (default: 0.4)")
    add("--save", type=Path, metavar="DIR", help="where NAME.found.png goes (default: here)")
    add("--json", action="store_true", help="print one JSON object for each picture")
    add("--device", default="auto", metavar="auto|cpu|cuda[:N]")
    add("--threads", type=positive, metavar="N")
    parser.add_plugin_flag()
    return parser.parse(arguments)


class Predictor:
    def __init__(self, engine: Engine, options: argparse.Namespace) -> None:
        details = engine.inspect()
        self.engine = engine
        self.head = _heads.choose_head(engine.outputs)
        self.preparer = Preparer(details, *choose_recipe(details, options.preprocess))
        threshold = 0.4 if options.threshold is None else options.threshold
        self.limits = Limits(options.top or 5, threshold)
        metadata = details["metadata"]
        self.labels = (
            read_labels(options.labels) if options.labels else labels_in_metadata(metadata)
        )
        self._fit_labels(options.labels)
        self._mention_idle_flags(options)

    def find(self, picture: Image.Image) -> list[Finding]:
        outputs = self.engine.run(self.preparer.prepare(picture))
        return self.head(outputs, self.preparer.place(picture.size), self.limits)

    def label(self, finding: Finding) -> str:
        return self.labels.get(finding.index, f"class {finding.index}")

    def _fit_labels(self, path: str | None) -> None:
        """TensorFlow's models put a background class first, which most lists lack."""
        first = self.labels.get(0, "background")
        if self.head is _heads.tensorflow_detections and not _BACKGROUND.search(first):
            say(f"notice: this detector counts its classes from 1, so '{first}' is class 1")
            self._shift_labels(1)
        is_from_one = bool(self.labels) and sorted(self.labels) == [*range(1, len(self.labels) + 1)]
        if is_from_one and self.head is _heads.yolo_detections:
            self._count_from_zero()
        shape = self.engine.outputs[0].shape
        count = math.prod(size or 0 for size in shape[1:] or shape)
        if is_from_one and self.head is _heads.classes and count == len(self.labels):
            self._count_from_zero()
        if self.head is not _heads.classes or not self.labels or count in (0, len(self.labels)):
            return
        if (count, len(self.labels)) == (1001, 1000):
            self._shift_labels(1 - min(self.labels))
            self.labels[0] = "background"
        elif (count, len(self.labels)) == (1000, 1001):
            self._shift_labels(-1 - min(self.labels))
        elif path:
            raise FileError(
                f"'{path}' has {len(self.labels)} names for the model's {count} classes"
            )

    def _count_from_zero(self) -> None:
        say(f"notice: this model counts its classes from 0, so '{self.labels[1]}' is class 0")
        self._shift_labels(-1)

    def _shift_labels(self, step: int) -> None:
        self.labels = {index + step: name for index, name in self.labels.items()}

    def _mention_idle_flags(self, options: argparse.Namespace) -> None:
        idle: dict[Head, tuple[str, ...]] = {
            _heads.classes: ("threshold", "save"),
            _heads.pixel_classes: ("threshold", "top"),
        }
        for flag in idle.get(self.head, ("top",)):
            if getattr(options, flag) is not None:
                say(f"notice: --{flag} has no effect on this kind of model")


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.382 % 1, 0.85, 0.8))


def _draw(picture: Image.Image, findings: list[Finding], predictor: Predictor) -> bytes:
    font = ImageFont.load_default(max(11, min(picture.size) // 36))
    pen = ImageDraw.Draw(picture)
    for finding in findings:
        if finding.mask is not None:
            half = Image.fromarray(finding.mask.astype("uint8") * 128)
            picture.paste(_colour(finding.index), mask=half)
    for finding in reversed(findings):
        if finding.box is None:
            continue
        xs, ys = sorted(finding.box[::2]), sorted(finding.box[1::2])
        colour, caption = _colour(finding.index), f"{predictor.label(finding)}: {finding.score:.0%}"
        line_width = max(2, min(picture.size) // 250)
        pen.rectangle((xs[0], ys[0], xs[1], ys[1]), outline=colour, width=line_width)
        _, _, width, height = pen.textbbox((2, 2), caption, font)
        left, top = max(0, min(xs[0], picture.width - width)), max(0, ys[0] - height)
        pen.rectangle((left, top, left + width + 2, top + height), fill=colour)
        pen.text((left + 2, top), caption, "white", font)
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return encoded.getvalue()


def _drawing_path(picture: str, folder: Path, taken: set[Path]) -> Path:
    path, number = folder / f"{Path(picture).stem}.found.png", 1
    while path in taken:
        number += 1
        path = folder / f"{Path(picture).stem}-{number}.found.png"
    taken.add(path)
    return path


def _print_findings(result: dict[str, Any]) -> None:
    drawn = f" -> {result['drawing']}" if result["drawing"] else ""
    print(visible(f"{result['picture']}{drawn}"))
    for found in result["found"]:
        place = " at left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}" if found["box"] else ""
        print(
            visible(f"  {found['score']:6.1%}  {found['label']}")
            + place.format(*found["box"] or ())
        )
    if not result["found"]:
        print("  nothing found")


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    for plugin in options.plugin:
        load_plugin(plugin)
    opener: Any = load if is_engine(options.engine) else build
    engine = opener(options.engine, device=options.device, threads=options.threads)
    predictor = Predictor(engine, options)
    status, drawings = 0, set[Path]()
    for path in options.pictures:
        try:
            picture = open_picture(path)
        except FileError as error:
            say(f"error: {error}")
            status = FAILURE
            continue
        findings, drawing = predictor.find(picture), None
        if predictor.head is not _heads.classes:
            drawing = _drawing_path(path, options.save or Path(), drawings)
            drawing.parent.mkdir(parents=True, exist_ok=True)
            write_whole(drawing, _draw(picture, findings, predictor))
        found = [
            {
                "class": finding.index,
                "label": predictor.label(finding),
                "score": float(finding.score),
                "box": None if finding.box is None else [round(float(x), 1) for x in finding.box],
            }
            for finding in findings
        ]
        result = {"picture": path, "drawing": drawing and str(drawing), "found": found}
        if options.json:
            print(json.dumps(result))
        else:
            _print_findings(result)
    return status
