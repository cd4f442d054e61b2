"""BERT-base and GPT-2."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .model import Input, Model
from .seeding import check_outputs_vary

GPT2_LAYERS = 12
GPT2_SIZES = {"past": 4, "sequence": 8, "total": 12}


def tokens(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.integers(0, 30000, shape)


def ones(_: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.ones(shape, np.int64)


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


TOKENS = (
    Input("input_ids", ("batch", "sequence"), tokens),
    Input("attention_mask", ("batch", "sequence"), ones),
)
CACHE = [f"{layer}.{part}" for layer in range(GPT2_LAYERS) for part in ("key", "value")]
TOKENS_WITH_PAST = (
    TOKENS[0],
    Input("attention_mask", ("batch", "total"), ones),
    *(Input(f"past.{name}", ("batch", 12, "past", 64), normal) for name in CACHE),
)


class Outputs(nn.Module):
    """A Transformers model with positional inputs and a tuple of outputs."""

    def __init__(self, net: nn.Module, inputs: list[str], outputs: list[str], **fixed: Any) -> None:
        super().__init__()
        self.net, self.inputs, self.outputs, self.fixed = net, inputs, outputs, fixed
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.net(**dict(zip(self.inputs, tensors, strict=True)), **self.fixed)
        return tuple(result[name] for name in self.outputs)


def wrapped(net: nn.Module, inputs: tuple[Input, ...], outputs: list[str], **fixed: Any) -> Model:
    return Model(Outputs(net, [spec.name for spec in inputs], outputs, **fixed), inputs, outputs)


class WithPast(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, ids: Tensor, mask: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        import transformers

        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.net(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def with_past(net: nn.Module) -> Model:
    outputs = ["logits", *(f"present.{name}" for name in CACHE)]
    return Model(WithPast(net).eval(), TOKENS_WITH_PAST, outputs, GPT2_SIZES)


@torch.no_grad()
def randomise_biases(net: nn.Module) -> None:
    for name, parameter in net.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.02)
        elif parameter.ndim == 1:
            parameter.uniform_(0.8, 1.2)


def bert() -> Model:
    import transformers

    net = transformers.BertModel(transformers.BertConfig())
    randomise_biases(net)
    model = wrapped(net, TOKENS, ["last_hidden_state", "pooler_output"])
    check_outputs_vary(model)
    return model


def gpt2(past: bool = False) -> Model:
    import transformers

    net = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    randomise_biases(net)
    model = wrapped(net, TOKENS, ["logits"], use_cache=False)
    check_outputs_vary(model)
    return with_past(net) if past else model
