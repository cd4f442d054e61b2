"""The benchmark models, as torch modules and as ONNX files.

    model = bench.models.load("resnet50")
    model.module(*model.tensors(batch=8))
    path = bench.models.export("resnet50", folder)
    feed = bench.models.feed("resnet50", batch=8)

Seeded models need no network. Names that end in "_trained" download their weights.
"""

from .catalogue import NAMES, export, feed, load
from .model import Input, Model

__all__ = ["NAMES", "Input", "Model", "export", "feed", "load"]
