"""Trains digits.onnx, the demo's model. Needs torch, onnx and scikit-learn."""

from pathlib import Path

import torch
from torch import nn

import data

EPOCHS, BATCH = 25, 64


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = block(1, 16)
        self.residual = block(16, 16)
        self.head = nn.Sequential(
            nn.MaxPool2d(2), block(16, 32), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(128, 10)
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        features = self.stem(pixels / 16)
        return self.head(features + self.residual(features)).softmax(1)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pixels, labels = map(torch.from_numpy, data.load(held_out=False))
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.nll_loss(model(pixels[batch]).log(), labels[batch]).backward()
            optimizer.step()
        schedule.step()

    model.eval()
    pixels, labels = map(torch.from_numpy, data.load(held_out=True))
    print(f"held out: {int((model(pixels).argmax(1) == labels).sum())} of {len(labels)} right")
    torch.onnx.export(
        model,
        (pixels[:2],),
        Path(__file__).with_name("digits.onnx"),
        input_names=["pixels"],
        output_names=["probabilities"],
        dynamic_axes={"pixels": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
