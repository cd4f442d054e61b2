"""Loading KilnEngineOp into TensorFlow."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

import tensorflow as tf

from ... import _native
from ..._errors import UnsupportedError

OP, OPENER = "KilnEngineOp", "KilnOpenEngine"


def _can_load() -> bool:
    return not tf.__version__.startswith("1.")


def load() -> None:
    if not _can_load():
        return
    library = _native.library_path.with_name("libkiln_tensorflow.so")
    if not library.is_file():
        raise ImportError(f"{library} is missing: run `make` in the checkout, or install the wheel")
    tf.load_library(str(library))


def require(model: str | None, outputs: Iterable[str], precision: str) -> None:
    """Under TensorFlow 1, fails with the command that does the same job."""
    if _can_load():
        return
    words = ["kiln", "build", model or "frozen_graph.pb", "-o", "model.engine"]
    words += ["--precision", precision, *(["--calibration", "samples"] * (precision == "int8"))]
    for name in outputs:
        words += ["--output", name]
    raise UnsupportedError(
        f"TensorFlow {tf.__version__} cannot load {OP}. Convert under TensorFlow 2, or build an "
        f"engine that runs without TensorFlow: {shlex.join(words)}"
    )
