"""From a model's outputs to what it found in a picture."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._engine import Port
from .._errors import UnsupportedError
from ._pictures import Placement

Array = NDArray[Any]
Outputs = Mapping[str, Array]

YOLO_OVERLAP = 0.45
MOST_DETECTIONS = 300
_TF_OUTPUTS = {"detection_boxes", "detection_scores", "detection_classes"}


@dataclass(frozen=True)
class Finding:
    index: int
    score: float
    """A probability, or for a class of pixels its share of the picture."""
    box: Array | None = None
    """Left, top, right and bottom in the picture's pixels."""
    mask: Array | None = None


@dataclass(frozen=True)
class Limits:
    top: int
    threshold: float


Head = Callable[[Outputs, Placement, Limits], list[Finding]]


def choose_head(outputs: Sequence[Port]) -> Head:
    if {_bare(port.name) for port in outputs} >= _TF_OUTPUTS:
        return tensorflow_detections
    first = outputs[0]
    sizes = [size for size in first.shape[1:] if size != 1]
    is_float = "float" in first.dtype
    if is_float and (len(sizes) == 1 or len(first.shape) == 1):
        return classes
    if is_float and len(first.shape) == 3:
        return yolo_detections
    if len(first.shape) in (3, 4):
        return pixel_classes
    raise UnsupportedError(
        f"the outputs ({', '.join(map(str, outputs))}) are not those of a classifier, a segmenter, "
        "a TensorFlow detector or a YOLO: `kiln run` saves them as they are"
    )


def classes(outputs: Outputs, _placement: Placement, limits: Limits) -> list[Finding]:
    scores = _first(outputs).ravel().astype(np.float64)
    if scores.min() < 0 or abs(scores.sum() - 1) > 0.01:
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    return [Finding(int(i), scores[i]) for i in np.argsort(-scores, kind="stable")[: limits.top]]


def tensorflow_detections(outputs: Outputs, placement: Placement, limits: Limits) -> list[Finding]:
    named = {_bare(name): value[0] for name, value in outputs.items()}
    corners = named["detection_boxes"][:, [1, 0, 3, 2]] * np.tile(placement.input_size, 2)
    boxes, masks = placement.boxes_in_picture(corners), named.get("detection_masks")
    scores = named["detection_scores"][: int(named.get("num_detections", len(boxes)))]
    return [
        Finding(
            int(named["detection_classes"][i]),
            float(scores[i]),
            boxes[i],
            None if masks is None else _fill_box(masks[i], boxes[i], placement),
        )
        for i in np.flatnonzero(scores >= limits.threshold)
    ]


def yolo_detections(outputs: Outputs, placement: Placement, limits: Limits) -> list[Finding]:
    """YOLOv5 and v7 give a row for each candidate, v8 and v11 a column, v10 final rows."""
    rows = _first(outputs)[0].astype(np.float32)
    prototypes = next((value[0] for value in outputs.values() if value.ndim == 4), None)
    has_columns = rows.shape[0] < rows.shape[1]
    rows = rows.T if has_columns else rows
    width = rows.shape[1] - (0 if prototypes is None else len(prototypes))
    if width < (5 if has_columns else 6):
        raise UnsupportedError(f"an output of shape {_first(outputs).shape} is no YOLO head")
    if not has_columns and width == 6 and len(rows) <= MOST_DETECTIONS:
        corners, scores, indices = rows[:, :4], rows[:, 4], rows[:, 5]
        kept = list(np.flatnonzero(scores >= limits.threshold))
    else:
        by_class = rows[:, 4:width] if has_columns else rows[:, 5:width] * rows[:, 4:5]
        scores, indices = by_class.max(1), by_class.argmax(1)
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        kept = _suppress_overlaps(corners, scores, indices, limits.threshold)
    boxes = placement.boxes_in_picture(corners)
    return [
        Finding(
            int(indices[i]),
            float(scores[i]),
            boxes[i],
            None if prototypes is None else _mix(rows[i, width:], prototypes, boxes[i], placement),
        )
        for i in kept
    ]


def pixel_classes(outputs: Outputs, placement: Placement, _limits: Limits) -> list[Finding]:
    """Class 0 is the background."""
    values = _first(outputs)[0]
    if values.ndim == 3:
        values = np.moveaxis(values, _class_axis(values.shape, placement), 0)
    if values.dtype.kind != "f":
        indices = values.reshape(values.shape[-2:])
    elif len(values) > 1:
        indices = values.argmax(0)
    else:
        are_probabilities = values.min() >= 0 and values.max() <= 1
        indices = values[0] > (0.5 if are_probabilities else 0)
    labelled = Image.fromarray(indices.astype(np.int32))
    shown = placement.map_in_picture(labelled, Image.Resampling.NEAREST)
    masks = {int(index): shown == index for index in np.unique(shown) if index}
    findings = [Finding(index, mask.mean(), mask=mask) for index, mask in masks.items()]
    return sorted(findings, key=lambda finding: -finding.score)


def _first(outputs: Outputs) -> Array:
    return next(iter(outputs.values()))


def _bare(name: str) -> str:
    return re.sub(r":0$", "", name)


def _class_axis(shape: tuple[int, ...], placement: Placement) -> int:
    """The other two axes have the input's proportions."""
    aspect = placement.input_size[0] / placement.input_size[1]
    return 0 if abs(shape[2] / shape[1] - aspect) <= abs(shape[1] / shape[0] - aspect) else 2


def _suppress_overlaps(boxes: Array, scores: Array, indices: Array, threshold: float) -> list[Any]:
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    rest = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= threshold)]
    kept: list[Any] = []
    while rest.size and len(kept) < MOST_DETECTIONS:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        low = np.maximum(boxes[best, :2], boxes[rest, :2])
        shared = (np.minimum(boxes[best, 2:], boxes[rest, 2:]) - low).clip(0).prod(1)
        overlaps = shared > YOLO_OVERLAP * (areas[best] + areas[rest] - shared)
        rest = rest[~(overlaps & (indices[rest] == indices[best]))]
    return kept


def _fill_box(probabilities: Array, box: Array, placement: Placement) -> Array:
    """Stretches a mask that covers only its box."""
    left, top, right, bottom = box.round().astype(int)
    mask = np.zeros(placement.picture_size[::-1], bool)
    if right > left and bottom > top:
        small = Image.fromarray(probabilities.astype(np.float32))
        stretched = small.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
        mask[top:bottom, left:right] = np.asarray(stretched) > 0.5
    return mask


def _mix(weights: Array, prototypes: Array, box: Array, placement: Placement) -> Array:
    logits = Image.fromarray(np.tensordot(weights, prototypes.astype(np.float32), 1))
    inside = _fill_box(np.ones((1, 1)), box, placement)
    return np.asarray(inside & (placement.map_in_picture(logits, Image.Resampling.BILINEAR) > 0))
