"""The models by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch

from . import keras, published, text, vision, yolo
from .model import Input, Model, make_feed


@dataclass
class Entry:
    make: Callable[[], Model]
    inputs: Sequence[Input]
    sizes: Mapping[str, int] = field(default_factory=dict)


def classifier(name: str, make: Callable[[str], Model] = vision.classifier) -> Entry:
    return Entry(partial(make, name), vision.classifier_inputs(name))


ENTRIES = {
    "resnet18_trained": classifier("resnet18", vision.trained_classifier),
    "resnet50_trained": classifier("resnet50", vision.trained_classifier),
    "mobilenet_v3": classifier("mobilenet_v3_large"),
    "resnext": classifier("resnext50_32x4d"),
    "unet": Entry(vision.unet, vision.OPEN_IMAGE),
    "unet_3d": Entry(vision.unet_3d, vision.VOLUME),
    "deeplabv3": Entry(vision.deeplabv3, vision.OPEN_IMAGE),
    "mask_rcnn": Entry(vision.mask_rcnn, vision.ONE_IMAGE),
    "yolov8s": Entry(yolo.yolov8s, yolo.inputs(), yolo.SIZES),
    "yolov8s_fixed": Entry(partial(yolo.yolov8s, fixed=True), yolo.inputs(fixed=True)),
    "yolov8s_seg": Entry(partial(yolo.yolov8s, segments=True), yolo.inputs(), yolo.SIZES),
    "yolov8s_nms": Entry(
        partial(yolo.yolov8s, suppresses=True), yolo.inputs(batched=False), yolo.SIZES
    ),
    "bert": Entry(text.bert, text.TOKENS),
    "gpt2": Entry(text.gpt2, text.TOKENS),
    "gpt2_past": Entry(partial(text.gpt2, past=True), text.TOKENS_WITH_PAST, text.GPT2_SIZES),
    "bert_trained": Entry(published.bert, text.TOKENS),
    "minilm_trained": Entry(published.minilm, text.TOKENS),
    "gpt2_trained": Entry(published.gpt2, text.TOKENS_WITH_PAST, text.GPT2_SIZES),
    "vit_trained": Entry(published.vit, published.PIXELS),
    "detr_trained": Entry(published.detr, published.OPEN_PIXELS),
    "whisper_encoder_trained": Entry(published.whisper_encoder, published.SPECTROGRAM),
    "whisper_decoder_trained": Entry(published.whisper_decoder, published.TRANSCRIPT),
}
NAMES = tuple(ENTRIES)


def entry(name: str) -> Entry:
    return ENTRIES.get(name) or classifier(name)


def load(name: str) -> Model:
    """One of NAMES, or a seeded torchvision classifier. The same weights on every call."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return entry(name).make()


def feed(name: str, seed: int = 0, **sizes: int) -> dict[str, np.ndarray]:
    """Inputs for a model, without making it."""
    found = entry(name)
    return make_feed(found.inputs, seed, {**found.sizes, **sizes})


def export(name: str, folder: Path | str, dynamo: bool = False) -> Path:
    """Returns folder/NAME.onnx, exporting it unless it is there."""
    path = Path(folder) / f"{name}{'_dynamo' if dynamo else ''}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if name in keras.FAMILIES:
        keras.export(name, path)
    else:
        load(name).export(path, dynamo)
    return path
