"""Classifiers from timm, and torchvision's detectors, segmenters, video and flow networks."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import timm
import torch
import torchvision

from ..models.model import pictures
from ..models.seeding import randomise, require_variation, take_statistics
from .subject import Subject, tensors_in

OPEN = (
    "convnext_atto convnextv2_atto edgenext_xx_small efficientvit_b0 eca_resnet33ts fastvit_t8 "
    "focalnet_tiny_srf ghostnet_050 hrnet_w18_small mixnet_s mobilenetv4_conv_small_050 "
    "nf_regnet_b0 poolformerv2_s12 pvt_v2_b0 regnety_002 repvgg_a0 resnest14d rexnet_100 "
    "skresnet18 tf_efficientnet_lite0 xcit_nano_12_p16_224"
)
FIXED = (
    "coatnet_nano_rw_224 efficientformerv2_s0 eva02_tiny_patch14_224 levit_128s maxvit_pico_rw_256 "
    "mobilevit_xxs mobilevitv2_050 swinv2_cr_tiny_224 tiny_vit_5m_224"
)


def seeded(net: torch.nn.Module, shapes: Sequence[tuple[int, ...]]) -> Subject:
    """A network of one input, with the statistics of pictures like those that it will get."""
    rng = np.random.default_rng(0)
    keyword = next(iter(inspect.signature(net.forward).parameters))
    randomise(net)
    batch = torch.from_numpy(pictures(rng, (8, *shapes[0][1:])))
    take_statistics(net, batch)
    with torch.no_grad():
        require_variation(*(tensors_in(net(batch[i : i + 1]))[0] for i in (0, 1)))
    return Subject(net, [{keyword: torch.from_numpy(pictures(rng, shape))} for shape in shapes])


def classifier(name: str, is_open: bool) -> Subject:
    net = timm.create_model(name, num_classes=10)
    side = net.default_cfg["input_size"][1]
    sizes = (
        [(2, 64, 96), (1, 96, 64), (3, 64, 64)] if is_open else [(n, side, side) for n in (2, 1)]
    )
    return seeded(net, [(n, 3, height, width) for n, height, width in sizes])


def torchvision_net(name: str, *shapes: tuple[int, ...], **options: Any) -> Subject:
    return seeded(torchvision.models.get_model(name, **options), shapes)


def detector(name: str, **options: Any) -> Subject:
    net = torchvision.models.get_model(name, weights_backbone=None, num_classes=4, **options)
    return seeded(net, [(1, 3, 96, side) for side in (128, 96)])


def flow() -> Subject:
    net = torchvision.models.optical_flow.raft_small()
    net.forward = partial(net.forward, num_flow_updates=2)
    return Subject(net, [{f"image{i}": torch.randn(1, 3, 128, 128) for i in (1, 2)}])


PICTURES = ((2, 3, 64, 96), (1, 3, 97, 65))
SMALL = {"min_size": 96, "max_size": 128}
SUBJECTS: dict[str, Callable[[], Subject]] = {
    **{name: partial(classifier, name, True) for name in OPEN.split()},
    **{name: partial(classifier, name, False) for name in FIXED.split()},
    "shufflenet": partial(torchvision_net, "shufflenet_v2_x0_5", *PICTURES),
    "squeezenet": partial(torchvision_net, "squeezenet1_1", *PICTURES),
    "lraspp": partial(
        torchvision_net, "lraspp_mobilenet_v3_large", *PICTURES, weights_backbone=None
    ),
    "s3d": partial(torchvision_net, "s3d", (1, 3, 16, 224, 224)),
    "raft": flow,
    "faster_rcnn": partial(detector, "fasterrcnn_mobilenet_v3_large_320_fpn", **SMALL),
    "ssdlite": partial(detector, "ssdlite320_mobilenet_v3_large"),
}
