"""Keras's applications and layers, as SavedModels and through tf2onnx."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from ..onnx_peer import Feed

SEQUENCES = ((2, 12, 8), (1, 7, 8), (3, 20, 8))
PICTURES = ((2, 64, 96, 3), (1, 97, 75, 3))
VOLUMES = ((2, 4, 8, 6, 3), (1, 5, 7, 9, 3))


@dataclass
class Subject:
    function: Any
    feeds: list[Feed]

    def run(self, feed: Feed) -> Feed:
        return {name: y.numpy() for name, y in self.function(tf.constant(feed["x"])).items()}

    def export(self, folder: Path, exporter: str) -> None:
        if exporter == "tf2onnx":
            import tf2onnx

            signature, path = self.function.input_signature, str(folder / "model.onnx")
            tf2onnx.convert.from_function(self.function, signature, output_path=path)
            return
        traced, module = self.function.get_concrete_function(), tf.Module()
        module.weights = list(traced.variables)
        tf.saved_model.save(module, str(folder / "saved_model"), traced)


def enliven(net: Any, sample: np.ndarray) -> None:
    """Zero biases and unit scales would hide faults. One batch sets the norms' statistics."""
    rng = np.random.default_rng(0)
    for weight in net.trainable_weights:
        if np.std(weight.numpy()) == 0:
            weight.assign_add(rng.normal(0, 0.1, weight.shape))
    for layer in net.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum, layer.epsilon = 0.0, 0.01
    net(sample, training=True)


def subject(shapes: tuple[tuple[int, ...], ...], function: Callable[[Any], Any]) -> Subject:
    """An axis is left open if its size differs between the shapes."""
    keras.utils.set_random_seed(0)
    declared = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    x = keras.Input(batch_shape=declared)
    results = {f"y{i}": y for i, y in enumerate(keras.tree.flatten(function(x)))}
    net, rng = keras.Model(x, results), np.random.default_rng(1)
    feeds = [{"x": rng.standard_normal(shape, np.float32)} for shape in shapes]
    enliven(net, feeds[0]["x"])
    signature = [tf.TensorSpec(declared, name="x")]
    return Subject(tf.function(lambda x: net(x, training=False), signature), feeds)


def application(name: str, x: Any) -> Any:
    make = getattr(keras.applications, name)
    return make(include_top=False, weights=None, input_tensor=x).output


def masked(x: Any) -> Any:
    return layers.Masking()(x * ops.cast(x[..., :1] > -0.5, "float32"))


def recurrent(x: Any) -> Any:
    return [
        layers.Bidirectional(layers.LSTM(6, return_sequences=True, return_state=True))(x),
        layers.GRU(6, reset_after=False, go_backwards=True)(x),
        layers.SimpleRNN(6, "relu")(x),
        layers.RNN([layers.GRUCell(5), layers.LSTMCell(4)])(x),
    ]


def attention(x: Any) -> Any:
    return [
        layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
        layers.MultiHeadAttention(2, 4)(x, masked(x)),
        layers.GroupQueryAttention(4, 4, 2)(x, x),
        layers.Attention(use_scale=True)([x, x]),
        layers.AdditiveAttention()([x, x]),
    ]


def words(x: Any) -> Any:
    y = layers.Embedding(8, 6, mask_zero=True)(ops.argmax(x, -1))
    return layers.GlobalAveragePooling1D()(y), layers.GRU(4)(y)


def each(*makers: Callable[[], Any]) -> Callable[[Any], Any]:
    return lambda x: [make()(x) for make in makers]


INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5")
ACTIVATIONS = "celu elu gelu glu hard_sigmoid hard_silu log_softmax mish selu silu softsign"
ON_SEQUENCES: dict[str, Callable[[Any], Any]] = {
    "recurrent": recurrent,
    "masked_recurrent": lambda x: recurrent(masked(x)),
    "attention": attention,
    "words": words,
    "activations": lambda x: [layers.Activation(name)(x) for name in ACTIVATIONS.split()],
    "norms": each(
        layers.LayerNormalization,
        layers.RMSNormalization,
        layers.UnitNormalization,
        partial(layers.GroupNormalization, 2),
    ),
    "signals": each(
        partial(layers.Conv1D, 4, 3, padding="causal", dilation_rate=2),
        partial(layers.Conv1DTranspose, 4, 3, 2, "same"),
        partial(layers.SeparableConv1D, 4, 3, 2, depth_multiplier=2),
        partial(layers.AveragePooling1D, 3, 2, "same"),
        layers.UpSampling1D,
        layers.Cropping1D,
    ),
    "order": lambda x: [ops.sort(x), ops.top_k(x, 3), ops.cumsum(x, 1), ops.roll(x, 2, 1)],
    "statistics": lambda x: [ops.std(x, 1), ops.logsumexp(x, 1), ops.median(x, 2), ops.tril(x)],
    "gathers": lambda x: [ops.take_along_axis(x, ops.argsort(x), 2), ops.repeat(x, 2, 1)],
}
ON_PICTURES: dict[str, Callable[[Any], Any]] = {
    "windows": each(
        partial(layers.Conv2D, 6, 3, padding="same", dilation_rate=2, groups=3),
        partial(layers.DepthwiseConv2D, 3, padding="same", dilation_rate=3, depth_multiplier=2),
        partial(layers.Conv2DTranspose, 4, 3, 2, "same"),
        layers.UpSampling2D,
    ),
    "crops": each(
        partial(layers.CenterCrop, 32, 40),
        partial(layers.Resizing, 20, 20, crop_to_aspect_ratio=True),
        partial(layers.Resizing, 20, 20, pad_to_aspect_ratio=True),
        partial(layers.RandomRotation, 0.1),
    ),
    "patches": lambda x: ops.image.extract_patches(x, 4, 3),
    "antialias": each(partial(layers.Resizing, 20, 30, antialias=True)),
    **{f"resize_{way}": each(partial(layers.Resizing, 40, 130, way)) for way in INTERPOLATIONS},
}
ON_VOLUMES: dict[str, Callable[[Any], Any]] = {
    "volumes": each(
        partial(layers.Conv3D, 4, 3, 2, "same"),
        partial(layers.Conv3DTranspose, 2, 3, 2),
        partial(layers.MaxPooling3D, 2, padding="same"),
    ),
    "frames": lambda x: layers.TimeDistributed(layers.Conv2D(4, 3))(x),
}
APPLICATIONS = "ConvNeXtTiny EfficientNetV2B0 MobileNetV3Small NASNetMobile ResNet50V2 Xception"
GROUPS = (
    (SEQUENCES, ON_SEQUENCES),
    (PICTURES, ON_PICTURES),
    (VOLUMES, ON_VOLUMES),
    (((2, 4, 6, 6, 3), (1, 2, 6, 6, 3)), {"conv_lstm": each(partial(layers.ConvLSTM2D, 4, 3))}),
    (
        ((4, 96, 96, 3), (1, 96, 96, 3)),
        {name.lower(): partial(application, name) for name in APPLICATIONS.split()},
    ),
)
SUBJECTS = {
    f"keras_{name}": partial(subject, shapes, function)
    for shapes, functions in GROUPS
    for name, function in functions.items()
}
