"""Classifiers, segmenters and Mask R-CNN."""

from collections.abc import Iterable
from functools import partial

import torch
import torchvision
from torch import nn

from .model import Input, Model
from .seeding import check_outputs_vary, randomise, seeded, take_statistics

OPEN_IMAGE = (Input("input", ("batch", 3, "height", "width")),)
ONE_IMAGE = (Input("input", (3, "height", "width")),)
VOLUME = (Input("input", ("batch", 1, 64, 64, 64)),)


def classifier_inputs(name: str) -> tuple[Input]:
    side = 299 if name == "inception_v3" else 224
    return (Input("input", ("batch", 3, side, side)),)


def classifier(name: str) -> Model:
    has_extra_heads = name in ("inception_v3", "googlenet")
    options = {"aux_logits": False, "init_weights": False} if has_extra_heads else {}
    module = torchvision.models.get_model(name, **options)
    return seeded(Model(module, classifier_inputs(name), ["logits"]))


def trained_classifier(name: str) -> Model:
    import timm

    module = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    return Model(module, classifier_inputs(name), ["logits"])


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    block = torchvision.ops.Conv2dNormActivation
    return nn.Sequential(block(inputs, outputs), block(outputs, outputs))


class UNet(nn.Module):
    """`shrink` comes between the stages on the way down."""

    def __init__(
        self,
        shrink: nn.Module,
        down: Iterable[nn.Module],
        up: Iterable[nn.Module],
        merge: Iterable[nn.Module],
        head: nn.Module,
    ) -> None:
        super().__init__()
        self.shrink = shrink
        self.down, self.up, self.merge = map(nn.ModuleList, (down, up, merge))
        self.head = head

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for stage in self.down:
            skips.append(stage(self.shrink(skips[-1]) if skips else x))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def unet() -> Model:
    """Ronneberger et al., 2015, with padded convolutions and batch norms."""
    widths = (64, 128, 256, 512, 1024)
    rising = widths[-2::-1]
    net = UNet(
        shrink=nn.MaxPool2d(2),
        down=list(map(double_conv, (3, *widths), widths)),
        up=[nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in rising],
        merge=[double_conv(2 * w, w) for w in rising],
        head=nn.Conv2d(widths[0], 2, 1),
    )
    return seeded(Model(net, OPEN_IMAGE, ["logits"]))


def volume_block(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    block = partial(
        torchvision.ops.Conv3dNormActivation, norm_layer=partial(nn.InstanceNorm3d, affine=True)
    )
    return nn.Sequential(block(inputs, outputs, stride=stride), block(outputs, outputs))


def unet_3d() -> Model:
    """As for medical scans: instance norms, and strided convolutions in place of pools."""
    widths = (32, 64, 128, 256)
    rising = widths[-2::-1]
    net = UNet(
        shrink=nn.Identity(),
        down=list(map(volume_block, (1, *widths), widths, (1, 2, 2, 2))),
        up=[nn.ConvTranspose3d(2 * w, w, 2, stride=2) for w in rising],
        merge=[volume_block(2 * w, w, 1) for w in rising],
        head=nn.Conv3d(widths[0], 3, 1),
    )
    return seeded(Model(net, VOLUME, ["logits"]))


class DeepLab(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x)["out"]


def deeplabv3() -> Model:
    return seeded(Model(DeepLab(), OPEN_IMAGE, ["logits"]))


class MaskRcnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = torchvision.models.detection.maskrcnn_resnet50_fpn(
            weights_backbone=None,
            min_size=256,
            max_size=384,
            rpn_post_nms_top_n_test=100,
            box_detections_per_img=20,
            image_mean=[0.0] * 3,
            image_std=[1.0] * 3,
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.net([image])[0]
        return found["boxes"], found["labels"], found["scores"], found["masks"]


def mask_rcnn() -> Model:
    module = MaskRcnn()
    model = Model(module, ONE_IMAGE, ["boxes", "labels", "scores", "masks"])
    randomise(module)
    heads = module.net.rpn.head, module.net.roi_heads.box_predictor
    with torch.no_grad():  # Scores must not saturate and tie, nor boxes leave the picture.
        for layer in (heads[0].cls_logits, heads[0].bbox_pred, heads[1].bbox_pred):
            layer.weight *= 0.02
        heads[1].cls_score.weight *= 0.3
    batch = torch.stack([model.tensors(seed)[0] for seed in range(2)])
    take_statistics(module.net.backbone, batch)
    module.eval()
    check_outputs_vary(model)
    return model
