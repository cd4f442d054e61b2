"""The YOLOv8s architecture, for detection and for instance segmentation."""

from collections.abc import Sequence

import torch
import torchvision
from torch import Tensor, nn

from .model import Input, Model
from .seeding import check_outputs_vary, randomise, take_statistics

CLASSES, BINS, MASKS = 80, 16, 32
WIDTHS, STRIDES = (128, 256, 512), (8, 16, 32)
SIZES = {"height": 640, "width": 640}


def inputs(fixed: bool = False, batched: bool = True) -> tuple[Input]:
    open_shape = ("batch" if batched else 1, 3, "height", "width")
    return (Input("images", (1, 3, 640, 640) if fixed else open_shape),)


def conv(channels: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return torchvision.ops.Conv2dNormActivation(
        channels, outputs, kernel, stride, activation_layer=nn.SiLU
    )


class SplitStage(nn.Module):
    """Half of the channels go through a chain of blocks; every link's result is kept."""

    def __init__(self, channels: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.half_width, self.residual = half, residual
        self.enter, self.leave = (
            conv(channels, outputs),
            conv((2 + depth) * half, outputs),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).split([self.half_width] * 2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class PoolPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter, self.leave = (
            conv(channels, channels // 2),
            conv(2 * channels, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


def halving(channels: int, depth: int) -> nn.Module:
    return nn.Sequential(
        conv(channels // 2, channels, 3, 2), SplitStage(channels, channels, depth, True)
    )


def doubled(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=2.0)


class Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(3, 32, 3, 2), halving(64, 1), halving(128, 2))
        self.middle = halving(256, 2)
        self.coarse = nn.Sequential(halving(512, 1), PoolPyramid(512))
        joins = ((768, 256), (384, 128), (384, 256), (768, 512))
        self.join = nn.ModuleList(SplitStage(*widths, 1, False) for widths in joins)
        self.shrink = nn.ModuleList(conv(width, width, 3, 2) for width in WIDTHS[:2])

    def forward(self, x: Tensor) -> list[Tensor]:
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.join[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.join[1](torch.cat([doubled(middle), fine], 1))
        middle = self.join[2](torch.cat([self.shrink[0](fine), middle], 1))
        return [
            fine,
            middle,
            self.join[3](torch.cat([self.shrink[1](middle), coarse], 1)),
        ]


class Head(nn.Module):
    """Gives [batch, outputs, cells of all levels]."""

    def __init__(self, hidden: int, outputs: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(
                conv(w, hidden, 3),
                conv(hidden, hidden, 3),
                nn.Conv2d(hidden, outputs, 1),
            )
            for w in WIDTHS
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat([f(x).flatten(2) for f, x in zip(self.levels, maps, strict=True)], 2)


def cell_centres(level: Tensor, stride: int) -> Tensor:
    """Rows x, y and stride."""
    rows, columns = (torch.arange(n, device=level.device).to(level.dtype) for n in level.shape[2:])
    y, x = torch.meshgrid(rows + 0.5, columns + 0.5, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)]).flatten(1)


class Detector(nn.Module):
    def __init__(self, segments: bool) -> None:
        super().__init__()
        self.features, self.sides, self.classes = (
            Features(),
            Head(64, 4 * BINS),
            Head(128, CLASSES),
        )
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)
        self.coefficients = Head(MASKS, MASKS) if segments else None
        if segments:
            self.prototypes = nn.Sequential(
                conv(128, 128, 3),
                nn.ConvTranspose2d(128, 128, 2, 2),
                conv(128, 128, 3),
                conv(128, MASKS),
            )

    def boxes(self, maps: Sequence[Tensor]) -> Tensor:
        bins = self.sides(maps).unflatten(1, (4, BINS)).transpose(1, 2).softmax(1)
        before, after = self.expectation(bins).flatten(1, 2).split([2, 2], 1)
        cells = torch.cat(list(map(cell_centres, maps, STRIDES)), 1)
        low, high = cells[:2] - before, cells[:2] + after
        return torch.cat([(low + high) / 2, high - low], 1) * cells[2:]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = self.features(x)
        rows = [self.boxes(maps), self.classes(maps).sigmoid()]
        if self.coefficients is None:
            return (torch.cat(rows, 1),)
        return torch.cat([*rows, self.coefficients(maps)], 1), self.prototypes(maps[0])


class WithSuppression(nn.Module):
    """Gives one picture's detections as rows of corners, score and class."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        cells = self.detector(x)[0][0].T
        scores, classes = cells[:, 4:].max(1)
        centre, size = cells[:, :2], cells[:, 2:4]
        rows = torch.cat(
            [centre - size / 2, centre + size / 2, scores[:, None], classes[:, None]], 1
        )
        rows = rows[scores > 0.25]
        apart = rows[:, :4] + rows[:, 5:] * 4096
        return rows[torchvision.ops.nms(apart, rows[:, 4], 0.45)[:100]]


@torch.no_grad()
def yolov8s(fixed: bool = False, segments: bool = False, suppresses: bool = False) -> Model:
    detector = Detector(segments)
    randomise(detector)
    detector.expectation.weight.copy_(torch.arange(BINS).view(1, BINS, 1, 1))
    for level in detector.classes.levels:
        level[-1].bias -= 4.0  # Most cells hold no object.
    model = Model(detector, inputs(), ["output0", "output1"][: 1 + segments], SIZES)
    take_statistics(detector, *model.tensors(batch=4, height=256, width=256))
    check_outputs_vary(model)
    model.inputs = inputs(fixed, batched=not suppresses)
    if suppresses:
        model.module = WithSuppression(detector).eval()
    return model
