"""Seeded Keras classifiers, exported channels-last by tf2onnx."""

from pathlib import Path
from typing import Any

import numpy as np

from .model import pictures

FAMILIES = {
    "keras_resnet50": "ResNet50",
    "keras_mobilenet_v2": "MobileNetV2",
    "keras_mobilenet_v3": "MobileNetV3Large",
    "keras_inception_v3": "InceptionV3",
    "keras_efficientnet_b0": "EfficientNetB0",
    "keras_densenet121": "DenseNet121",
}
SIDE = 224


def network(name: str, side: int) -> Any:
    import keras

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    make = getattr(keras.applications, FAMILIES[name])
    net = make(weights=None, input_shape=(side, side, 3), classifier_activation=None)
    for layer in net.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # One batch sets the statistics.
            layer.beta.assign(rng.normal(0.4, 0.2, layer.beta.shape))
            if layer.scale:
                layer.gamma.assign(rng.uniform(0.4, 0.8, layer.gamma.shape))
    net(pictures(rng, (4, 3, side, side)).transpose(0, 2, 3, 1), training=True)
    return net


def export(name: str, path: Path) -> None:
    write_onnx(network(name, SIDE), path)


def write_onnx(net: Any, path: Path) -> None:
    import tensorflow as tf
    import tf2onnx

    signature = [tf.TensorSpec(net.input_shape, tf.float32, name="input")]
    function = tf.function(lambda x: {"logits": net(x, training=False)})
    model, _ = tf2onnx.convert.from_function(function, signature, opset=15)
    partial = path.with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.replace(path)
