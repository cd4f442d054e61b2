"""A torch module with inputs at several shapes, and its export."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

Inputs = dict[str, Tensor]
EXPORTERS = {"script": 17, "script14": 14, "dynamo": None, "dynamo23": 23}  # With their opsets.

torch.manual_seed(0)


class Keywords(nn.Module):
    """Calls a function by keyword, and gives every tensor of its result."""

    def __init__(self, call: Callable[..., object], names: Sequence[str]) -> None:
        super().__init__()
        self.call, self.names = call, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors_in(self.call(**dict(zip(self.names, tensors, strict=True)))))


def tensors_in(result: object) -> list[Tensor]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [result] if isinstance(result, Tensor) else []


@torch.no_grad()
def enliven(module: nn.Module) -> nn.Module:
    """Zero biases and unit scales would hide faults."""
    for parameter in module.parameters():
        if parameter.numel() > 1 and parameter.std() == 0:
            parameter += 0.1 * torch.randn_like(parameter)
    for layer in module.modules():
        if getattr(layer, "running_var", None) is not None and (layer.running_var == 1).all():
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 1.5)
    return module.eval()


@dataclass
class Subject:
    """An axis is left open if its size differs between the feeds. The first one is traced."""

    call: Callable[..., object]
    feeds: Sequence[Inputs]

    def open_axes(self) -> dict[str, dict[int, str]]:
        axes: dict[str, dict[int, str]] = {}
        for name in self.feeds[0]:
            histories = enumerate(zip(*(feed[name].shape for feed in self.feeds), strict=True))
            axes[name] = {
                axis: "size_" + "_".join(map(str, sizes))
                for axis, sizes in histories
                if len(set(sizes)) > 1
            }
        return axes

    def export(self, folder: Path, exporter: str) -> None:
        axes, is_dynamo = self.open_axes(), exporter.startswith("dynamo")
        automatic = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes.values())
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            torch.onnx.export(
                enliven(Keywords(self.call, list(axes))),
                tuple(self.feeds[0].values()),
                folder / "model.onnx",
                input_names=list(axes),
                dynamo=is_dynamo,
                opset_version=EXPORTERS[exporter],
                dynamic_axes=None if is_dynamo else axes,
                dynamic_shapes=(automatic,) if is_dynamo else None,
                verbose=False,
            )
