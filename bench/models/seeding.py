"""Random weights that behave like trained ones.

Default initialisation gives outputs near 0 or 1e12, which any runtime matches or none does.
"""

import torch
from torch import nn

from .model import Model

SMALL_SIZES = {"batch": 4, "sequence": 16, "height": 128, "width": 128}
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@torch.no_grad()
def randomise(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(
                layer.weight,
                nonlinearity="relu" if isinstance(layer, nn.Conv2d) else "linear",
            )
            if layer.bias is not None:
                layer.bias.normal_(0, 0.1)
        elif isinstance(layer, BATCH_NORMS):
            # With centred activations, each layer of a random network amplifies a rounding error.
            layer.weight.uniform_(0.4, 0.8)
            layer.bias.normal_(0.4, 0.2)
        elif isinstance(layer, nn.LayerNorm):
            layer.weight.uniform_(0.8, 1.2)
            if layer.bias is not None:
                layer.bias.normal_(0, 0.1)


@torch.no_grad()
def take_statistics(module: nn.Module, *batch: torch.Tensor) -> None:
    """Sets each batch norm's statistics to those that it meets on `batch`."""
    norms = [layer for layer in module.eval().modules() if isinstance(layer, BATCH_NORMS)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        module(*batch)
    module.eval()


def require_variation(first: torch.Tensor, second: torch.Tensor) -> None:
    """Of a model's outputs for two inputs."""
    if not (first.isfinite().all() and 1e-3 < first.abs().mean() < 1e4):
        raise ValueError(f"the seeded model's outputs are degenerate: {first}")
    if first.shape == second.shape and (first - second).norm() < 0.02 * first.norm():
        raise ValueError("the seeded model's outputs hardly depend on its inputs")


@torch.no_grad()
def check_outputs_vary(model: Model) -> None:
    results = (model.module(*model.tensors(seed, **SMALL_SIZES | {"batch": 1})) for seed in (1, 2))
    require_variation(*(r if isinstance(r, torch.Tensor) else r[0] for r in results))


def seeded(model: Model) -> Model:
    randomise(model.module)
    take_statistics(model.module, *model.tensors(**SMALL_SIZES))
    check_outputs_vary(model)
    return model
