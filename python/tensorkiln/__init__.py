"""Kiln turns a trained model into one engine file and runs it, on a CPU or an NVIDIA GPU.

engine = tensorkiln.build("resnet50.onnx", precision="fp16")
engine.save("resnet50.engine")
scores = tensorkiln.load("resnet50.engine").run({"input": pictures})["logits"]
"""

from . import _native
from ._build import build, inspect
from ._engine import Engine, Port, load, load_plugin
from ._errors import (
    ArgumentError,
    CancelledError,
    DeviceError,
    EngineFileError,
    FileError,
    KilnError,
    KilnWarning,
    LimitError,
    ModelError,
    OutOfMemoryError,
    TimeLimitError,
    UnsupportedError,
)
from ._predictor import Predictor

__version__: str = _native.text(_native.lib.kiln_version())

__all__ = [
    "ArgumentError",
    "CancelledError",
    "DeviceError",
    "Engine",
    "EngineFileError",
    "FileError",
    "KilnError",
    "KilnWarning",
    "LimitError",
    "ModelError",
    "OutOfMemoryError",
    "Port",
    "Predictor",
    "TimeLimitError",
    "UnsupportedError",
    "build",
    "inspect",
    "load",
    "load_plugin",
]
