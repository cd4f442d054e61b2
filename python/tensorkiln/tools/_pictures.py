"""From a picture file to a model's input."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from .._build import build
from .._engine import Engine
from .._errors import ArgumentError, FileError

Size = tuple[int, int]  # Width and height.
Details = Mapping[str, Any]  # What inspect() gives.

_TF_TYPES = {"float32": "FLOAT", "float16": "HALF", "float64": "DOUBLE"}


def is_picture_name(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN


def open_picture(path: str | Path) -> Image.Image:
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


class Preparer:
    """Turns pictures into what a model's one input takes, as an engine's --preprocess does."""

    def __init__(self, details: Details, recipe: str | None, usual_side: int | None = None) -> None:
        """`recipe` is None for an engine that has its own. `usual_side` serves an open size."""
        port = only_input(details)
        self._steps = None if recipe is None else _steps_alone(port, recipe, usual_side)
        own = self._steps.inspect() if self._steps else details
        settings = own["facts"]["preprocess"].partition(",input=")[0]
        self._settings = dict(word.split("=") for word in settings.split(","))
        self._frame_shape = only_input(own)["shape"]

    def prepare(self, picture: Image.Image) -> NDArray[Any]:
        """A batch of one, unless the input has no batch axis."""
        if self._frame_shape[-1] == 1:
            frame = np.asarray(picture.convert("L"))[..., None]
        else:
            frame = np.asarray(picture)[..., :: -1 if self._settings["frame_order"] == "bgr" else 1]
        frames = frame[None] if len(self._frame_shape) == 4 else frame
        return np.asarray(self._steps.run(frames)["prepared"]) if self._steps else frames

    def place(self, picture_size: Size) -> Placement:
        """Follows the rounding that docs/preprocessing.md gives."""
        if "size" not in self._settings:
            return Placement(picture_size, picture_size, (1, 1), (0, 0))
        width, height = (int(float(side)) for side in self._settings["size"].split("x"))
        sides, wanted = np.array(picture_size), np.array([width, height])
        resized, offset = wanted, np.zeros(2)
        if self._settings["fit"] == "crop":
            least = wanted / float(self._settings["crop"]) // 1
            resized = np.maximum(sides * least[::-1] // sides[::-1], least)
            offset = np.round((wanted - resized) / 2)
        elif self._settings["fit"] == "letterbox":
            resized = ((2 * sides * wanted[::-1] // sides[::-1] + 1) // 2).clip(1, wanted)
            offset = (wanted - resized) // 2
        scale = resized / sides
        return Placement(
            picture_size, (width, height), (scale[0], scale[1]), (offset[0], offset[1])
        )


def only_input(details: Details) -> Mapping[str, Any]:
    if len(details["inputs"]) != 1:
        names = ", ".join(port["name"] for port in details["inputs"])
        raise ArgumentError(f"the inputs are {names}: build with --const for all but one")
    return dict(details["inputs"][0])


def _steps_alone(port: Mapping[str, Any], recipe: str, usual_side: int | None) -> Engine:
    """An engine that prepares frames for `port`, and does nothing more."""
    shape = list(port["shape"])
    tuned = [size or (tuning and tuning[1]) for size, tuning in zip(shape, port["tuning"])]
    if len(shape) == 4:
        shape[0] = None
    name = re.sub(r"[^\w./-]", "_", port["name"], flags=re.ASCII)
    sizes = " ".join(f"dim {{ size: {size or -1} }}" for size in shape)
    dtype = _TF_TYPES.get(port["dtype"], port["dtype"].upper())
    graph = f"""
        node {{
            name: "{name}" op: "Placeholder"
            attr {{ key: "dtype" value {{ type: DT_{dtype} }} }}
            attr {{ key: "shape" value {{ shape {{ {sizes} }} }} }}
        }}
        node {{ name: "prepared" op: "Identity" input: "{name}" }}"""
    return build(
        graph.encode(),
        device="cpu",
        outputs="prepared",
        shapes={name: [size or usual_side for size in tuned]},
        threads=1,
        preprocess=recipe,
    )
