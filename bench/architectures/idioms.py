"""Layers and turns of phrase that PyTorch models are written with, each on x[batch, 8, length]."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as f

from .subject import Subject

SHAPES = ((2, 8, 12), (1, 8, 7), (3, 8, 20))


class Idiom(nn.Module):
    def __init__(self, function: Callable[..., Any], layers: list[nn.Module]) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Any:
        return self.function(x, *self.layers)


def subject(function: Callable[..., Any], *makers: Callable[[], nn.Module]) -> Subject:
    module = Idiom(function, [make() for make in makers])
    return Subject(module, [{"x": torch.randn(shape)} for shape in SHAPES])


def picture(x: Tensor) -> Tensor:
    return x[..., None] * x[:, :, None, 1:]


def assign(x: Tensor) -> Tensor:
    y = x.clone()
    y[:, 1:3, ::2] = 1
    y[y > 1] = 0.5
    y[:, [0, 5]] += x[:, :2]
    y[..., -1] = x[..., 0]
    y[x < -1] = x[x < -1] * 2
    return y


def packed(x: Tensor, lstm: nn.Module) -> Any:
    lengths = x.shape[2] - torch.arange(x.shape[0])
    sequences = nn.utils.rnn.pack_padded_sequence(x.permute(2, 0, 1), lengths)
    y, state = lstm(sequences)
    return nn.utils.rnn.pad_packed_sequence(y)[0], state


def attend(x: Tensor, attention: nn.Module) -> Any:
    x = x.permute(2, 0, 1)
    padding = (x[..., 0] > 1).T & (torch.arange(x.shape[0]) > 0)
    return attention(x, x, x, key_padding_mask=padding)


def causal(x: Tensor) -> Tensor:
    q = x.transpose(1, 2).unflatten(2, (2, 4)).transpose(1, 2)
    return f.scaled_dot_product_attention(q, q.sin(), q.cos(), is_causal=True)


def durations(x: Tensor) -> Tensor:
    return x[0].repeat_interleave((x[0, 0].abs() * 2).long() + 1, dim=1)


def halve_until_small(x: Tensor) -> Tensor:
    steps = []
    for i in range(x.size(2)):
        if bool(x[:, :, i].sum() > 0):
            steps.append(x[:, :, i])
        else:
            steps.append(-x[:, :, i])
    y = torch.stack(steps)
    while bool(y.abs().max() > 0.5):
        y = y / 2
    return y


def spectrum(x: Tensor) -> Tensor:
    sound = x.flatten(1)
    return torch.stft(sound, 16, 4, window=torch.hann_window(16), return_complex=False)


def warp(x: Tensor) -> Any:
    grid = picture(x)[:, :2].permute(0, 2, 3, 1).tanh() * 1.2
    return [f.grid_sample(picture(x), grid, m, "reflection") for m in ("bilinear", "bicubic")]


def resize(x: Tensor) -> Any:
    y, modes = picture(x), ("nearest", "bilinear", "bicubic")
    return (
        [f.interpolate(y, scale_factor=s, mode=mode) for mode in modes for s in (2, 0.7, 1.3)],
        [f.interpolate(y, (5, 9), mode=mode, align_corners=True) for mode in modes[1:]],
        f.interpolate(x, scale_factor=3, mode="linear"),
        f.interpolate(y[:, None], scale_factor=2, mode="trilinear"),
    )


IDIOMS: dict[str, tuple[Callable[..., Any], ...]] = {
    "assign": (assign,),
    "causal": (causal,),
    "durations": (durations,),
    "resize": (resize,),
    "spectrum": (spectrum,),
    "warp": (warp,),
    "scripted": (lambda x: torch.jit.script(halve_until_small)(x),),
    "cond": (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),),
    "fourier": (lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2),),
    "packed_lstm": (packed, partial(nn.LSTM, 8, 6, 2, bidirectional=True)),
    "gru": (lambda x, gru: gru(x.mT), partial(nn.GRU, 8, 6, 2, batch_first=True)),
    "multi_head": (attend, partial(nn.MultiheadAttention, 8, 2)),
    "transformer": (
        lambda x, net: net(x.permute(2, 0, 1), x.permute(2, 0, 1)[1:]),
        partial(nn.Transformer, 8, 2, 1, 1, 16),
    ),
    "norms": (
        lambda x, *norms: [norm(picture(x)) for norm in norms] + [f.normalize(x, dim=1)],
        partial(nn.GroupNorm, 2, 8),
        partial(nn.InstanceNorm2d, 8, affine=True),
        partial(nn.LocalResponseNorm, 3),
    ),
    "vocoder": (
        lambda x, up, conv: conv(f.leaky_relu(up(f.pad(x, (2, 2), "reflect")))).tanh(),
        partial(nn.ConvTranspose1d, 8, 6, 8, 4, 2, groups=2),
        partial(nn.Conv1d, 6, 1, 3, dilation=3, padding=3, padding_mode="circular"),
    ),
    "volumes": (
        lambda x, conv, up: up(f.avg_pool3d(conv(picture(x)[:, None]), 2, ceil_mode=True)),
        partial(nn.Conv3d, 1, 4, 3, padding=1),
        partial(nn.ConvTranspose3d, 4, 2, 3, 2, 1, 1),
    ),
    "patches": (lambda x: (f.unfold(picture(x), 3, 2, 1, 2), f.pixel_shuffle(picture(x), 2)),),
    "order": (lambda x: (x.sort(-1), x.topk(3, 1), x.argmax(), x.cumsum(2), x.flip(1, 2)),),
    "picks": (
        lambda x: (x[x > 0], x.nonzero(), x[:, x[0, :, 0] > 0], (x * 2).long().unique(sorted=True)),
    ),
    "pieces": (lambda x: (x.chunk(3, 1), x.unbind(1), x.roll(2, 2), x.repeat(2, 1, 2), x.tril(1)),),
    "squeezes": (lambda x: x[:, :1].mean(2, keepdim=True).squeeze(1).squeeze(-1),),
    "statistics": (
        lambda x: (
            x.std(2),
            x.var(),
            x.logsumexp(1),
            x.norm(3, 2),
            torch.cdist(x, x + 1),
            x.prod(1),
        ),
    ),
    "integers": (lambda x: [((x * 9).long() // d, (x * 9).long() % d, x % d) for d in (4, -3)],),
    "scatters": (
        lambda x: (
            x.scatter_add(1, x.argsort(1)[:, :3] // 2, x[:, :3]),
            x.gather(2, x.argsort(2)),
            f.one_hot(x.argmax(1), 8),
            f.embedding(x.argmax(1), x[0]),
        ),
    ),
    "einsums": (
        lambda x: (torch.einsum("bcl,bdl->bcd", x, x), torch.einsum("...cl,...cm->lm", x, x)),
    ),
    "grids": (
        lambda x: (
            torch.stack(torch.meshgrid(*(torch.arange(n) for n in x.shape[1:]), indexing="ij")),
            x * torch.linspace(-1, 1, x.shape[2]) + torch.eye(x.shape[2])[:1],
        ),
    ),
    "activations": (
        lambda x: [g(x) for g in (f.mish, f.hardswish, f.selu, f.softplus, f.logsigmoid, f.celu)],
    ),
}
SUBJECTS = {name: partial(subject, *parts) for name, parts in IDIOMS.items()}
