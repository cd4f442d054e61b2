"""From a picture file to a model's input."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from .._engine import Port
from .._errors import ArgumentError, FileError

Triple = tuple[float, float, float]
Size = tuple[int, int]  # Width and height.
LETTERBOX_GREY = (114, 114, 114)


@dataclass(frozen=True)
class Preset:
    """The model sees (pixel - mean) / deviation, where pixels run from 0 to 255."""

    about: str
    fit: Literal["crop", "stretch", "letterbox"]
    mean: Triple = (0, 0, 0)
    deviation: Triple = (1, 1, 1)
    crop_share: float = 1
    is_bgr: bool = False


PRESETS = {
    "imagenet": Preset(
        "torchvision, timm: centre crop, ImageNet's mean and deviation",
        "crop",
        (123.675, 116.28, 103.53),
        (58.395, 57.12, 57.375),
        crop_share=0.875,
    ),
    "inception": Preset(
        "Inception, MobileNet from TensorFlow: centre crop, -1 to 1",
        "crop",
        (127.5, 127.5, 127.5),
        (127.5, 127.5, 127.5),
        crop_share=0.875,
    ),
    "caffe": Preset(
        "Keras's ResNet-50 and VGG: centre crop, BGR less the mean",
        "crop",
        (103.939, 116.779, 123.68),
        crop_share=0.875,
        is_bgr=True,
    ),
    "segmentation": Preset(
        "torchvision's segmenters: the whole picture, ImageNet's mean and deviation",
        "stretch",
        (123.675, 116.28, 103.53),
        (58.395, 57.12, 57.375),
    ),
    "yolo": Preset("letterbox, 0 to 1", "letterbox", deviation=(255, 255, 255)),
    "unit": Preset("the whole picture, 0 to 1", "stretch", deviation=(255, 255, 255)),
    "raw": Preset(
        "TensorFlow detectors, Keras's EfficientNet: the whole picture, 0 to 255", "stretch"
    ),
}


def open_picture(path: str) -> Image.Image:
    """The picture as a viewer shows it: upright, in sRGB, and over white where it is clear."""
    try:
        with Image.open(path) as stored:
            return _to_rgb(ImageOps.exif_transpose(stored) or stored)
    except UnidentifiedImageError:
        raise FileError(f"'{path}' is not a picture that Pillow reads: try JPEG or PNG") from None
    except (OSError, ValueError, Image.DecompressionBombError, ImageCms.PyCMSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read '{path}': {reason}") from None


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white.
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    profile = picture.info.get("icc_profile")
    if profile and picture.mode == "CMYK":
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, source, target, outputMode="RGB") or picture
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


@dataclass(frozen=True)
class Layout:
    """How a model's input holds a picture."""

    port: Port
    channels: int
    channels_first: bool
    size: tuple[int | None, int | None]

    @staticmethod
    def of(port: Port) -> Layout:
        if len(port.shape) in (3, 4) and port.shape[:-3] in ((), (1,), (None,)):
            first, middle, last = port.shape[-3:]
            if last in (1, 3):
                return Layout(port, last or 0, False, (middle, first))
            if first in (1, 3):
                return Layout(port, first or 0, True, (last, middle))
        raise ArgumentError(f"the input {port} is not one picture with 1 or 3 channels")


@dataclass(frozen=True)
class Placement:
    """Where the picture lies in the model's input: input position = position * scale + offset."""

    picture_size: Size
    input_size: Size
    scale: tuple[float, float]
    offset: tuple[float, float]

    def boxes_in_picture(self, boxes: NDArray[Any]) -> NDArray[Any]:
        """Rows of left, top, right and bottom, from the input's pixels to the picture's."""
        moved = (boxes - np.tile(self.offset, 2)) / np.tile(self.scale, 2)
        return np.asarray(moved.clip(0, np.tile(self.picture_size, 2)))

    def map_in_picture(self, values: Image.Image, resample: Image.Resampling) -> NDArray[Any]:
        """A map that covers the input, at any resolution, resampled to the picture."""
        x, y = np.divide(values.size, self.input_size)
        affine = (
            self.scale[0] * x,
            0,
            self.offset[0] * x,
            0,
            self.scale[1] * y,
            self.offset[1] * y,
        )
        return np.asarray(
            values.transform(self.picture_size, Image.Transform.AFFINE, affine, resample)
        )


def _place(picture_size: Size, input_size: Size, preset: Preset) -> Placement:
    ratios = np.divide(input_size, picture_size)
    if preset.fit == "crop":
        ratios[:] = ratios.max() / preset.crop_share
    elif preset.fit == "letterbox":
        ratios[:] = ratios.min()
    resized = np.maximum(np.round(ratios * picture_size), 1)
    scale, offset = resized / picture_size, np.round((input_size - resized) / 2)
    return Placement(picture_size, input_size, (scale[0], scale[1]), (offset[0], offset[1]))


def prepare(
    picture: Image.Image, layout: Layout, size: Size, preset: Preset
) -> tuple[NDArray[Any], Placement]:
    placement = _place(picture.size, size, preset)
    width, height = np.round(np.multiply(picture.size, placement.scale)).astype(int)
    canvas = Image.new("RGB", size, LETTERBOX_GREY)
    left, top = map(int, placement.offset)
    canvas.paste(picture.resize((width, height), Image.Resampling.BILINEAR), (left, top))

    mean, deviation = np.array([preset.mean, preset.deviation], np.float32)
    if layout.channels == 1:
        pixels = (np.asarray(canvas.convert("L"))[..., None] - mean.mean()) / deviation.mean()
    else:
        pixels = (np.asarray(canvas)[..., :: -1 if preset.is_bgr else 1] - mean) / deviation
    if layout.channels_first:
        pixels = pixels.transpose(2, 0, 1)
    batched = pixels[None] if len(layout.port.shape) == 4 else pixels
    return batched.astype(layout.port.dtype), placement
