"""Measure a model's INT8 ranges on a folder of pictures, and write them as a calibration cache.

Example:
  kiln calibrate resnet50.onnx pictures -o resnet50.cache --preprocess imagenet
  kiln build resnet50.onnx -o resnet50.engine --precision int8 --calibration-cache resnet50.cache
"""

from __future__ import annotations

import argparse
import io
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._build import build, inspect
from .._engine import load_plugin
from .._errors import ArgumentError, FileError
from ._command import IMPORT_FLAGS, Parser, is_engine, positive, say, visible, write_whole
from ._pictures import Preparer, is_picture_name, open_picture
from ._recipes import add_recipe_flag, choose_recipe


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("calibrate", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("folder", type=Path, metavar="FOLDER", help="pictures, in subfolders too")
    add("-o", "--cache", type=Path, required=True, metavar="FILE", help="the file to write")
    add_recipe_flag(parser)
    add("--count", type=positive, default=500, metavar="N", help="the most pictures (default: 500)")
    add("--calibration-method", default="percentile", choices=("percentile", "minmax", "entropy"))
    add("--percentile", type=float, metavar="P", help="default: 99.999")
    add("--save", type=Path, metavar="DIR", help="keep the samples, for `kiln build --calibration`")
    add("--threads", type=positive, metavar="N")
    parser.add_build_flags(IMPORT_FLAGS)
    parser.add_plugin_flag()
    return parser.parse(arguments)


def _assignments(flag: str, words: list[str]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise ArgumentError(f"{flag}: write {IMPORT_FLAGS[flag]}, not '{word}'")
    return {name: value for name, _, value in (word.rpartition("=") for word in words)}


def _import_options(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "outputs": options.output,
        "shapes": _assignments("--shape", options.shape),
        "constants": _assignments("--const", options.const),
        "signature": options.signature[-1] if options.signature else None,
        "tags": options.tags or None,
    }


def _check_paths(options: argparse.Namespace) -> None:
    if is_engine(options.model):
        raise ArgumentError(f"'{options.model}' is an engine: give the model that it came from")
    if options.cache.is_dir() or not options.cache.parent.is_dir():
        raise FileError(f"-o: '{options.cache}' must be a file in a folder that exists")
    if options.cache.resolve() == Path(options.model).resolve():
        raise ArgumentError(f"-o: '{options.cache}' is the model itself; name another file")
    if options.save and any(options.save.glob("*.npy")):
        raise FileError(f"--save: '{options.save}' holds samples already; name another folder")


def _choose_pictures(folder: Path) -> list[Path]:
    """Shuffled, the same way each time, since data sets are often sorted by class."""
    paths = [p for p in sorted(folder.rglob("[!.]*")) if is_picture_name(p) and p.is_file()]
    if not paths:
        raise FileError(
            f"'{folder}' is no folder with pictures; .npy files go to `kiln build --calibration`"
        )
    random.Random(0).shuffle(paths)
    return paths


class Samples:
    def __init__(self, preparer: Preparer, options: argparse.Namespace) -> None:
        self.preparer, self.options, self.count = preparer, options, 0
        self.paths = _choose_pictures(options.folder)

    def __iter__(self) -> Iterator[Any]:
        for path in self.paths:
            if self.count == self.options.count:
                break
            try:
                sample = self.preparer.prepare(open_picture(path))
            except FileError as error:
                say(f"notice: left out: {error}")
                continue
            if self.options.save:
                self._save(sample)
            self.count += 1
            yield sample

    def _save(self, sample: Any) -> None:
        content = io.BytesIO()
        np.save(content, sample)
        self.options.save.mkdir(parents=True, exist_ok=True)
        write_whole(self.options.save / f"{self.count:06}.npy", content.getvalue())


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    _check_paths(options)
    for plugin in options.plugin:
        load_plugin(plugin)
    how = _import_options(options)
    details = inspect(options.model, **how)
    if details.get("problem"):
        raise FileError(f"{options.model}: {details['problem']}")
    samples = Samples(Preparer(details, *choose_recipe(details, options.preprocess)), options)
    engine = build(
        options.model,
        "int8",
        "cpu",
        calibration=samples,
        calibration_method=options.calibration_method,
        percentile=options.percentile,
        threads=options.threads,
        **how,
    )
    if engine.calibration_cache is None:
        raise ArgumentError("the model is quantised already, and needs no calibration")
    write_whole(options.cache, engine.calibration_cache)
    print(visible(f"Wrote {options.cache}, from {samples.count} of {len(samples.paths)} pictures"))
    for name, error in engine.accuracy.items():
        print(visible(f"{name}: INT8's error against FP32 is {error:.3g}"))
    return 0
