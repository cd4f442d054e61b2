"""Graphs from quantisation-aware training."""

import pytest

from precision_models import layer_types
from support import random
from tf_support import compare, tf


def fake_quant(x, low, high, **options):
    return tf.quantization.fake_quant_with_min_max_args(x, low, high, **options)


def there_and_back(x, low, high, **options):
    return tf.quantization.quantize_and_dequantize_v2(
        x, low, high, signed_input=bool(low < 0), range_given=True, **options
    )


@pytest.mark.parametrize("quantise", [fake_quant, there_and_back])
def test_layers_between_simulated_quantisations_multiply_bytes(quantise, device):
    def weights(*shape):
        values = random(*shape) / 12
        return quantise(tf.constant(values), values.min(), values.max(), narrow_range=True)

    def network(x):
        x = tf.nn.conv2d(quantise(x, -3.0, 4.0), weights(3, 3, 16, 32), 1, "SAME") + random(32)
        x = quantise(tf.nn.relu6(x), 0.0, 6.0)
        x = tf.nn.conv2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), weights(1, 1, 32, 16), 1, "SAME")
        x = quantise(x, -5.0, 5.0)
        return tf.matmul(tf.reshape(x, [-1, 256]), weights(256, 10))

    engine = compare(network, [random(3, 8, 8, 16)], open_axes=1, device=device, tolerance=5e-3)
    assert set(layer_types(engine).values()) == {"int8"}
    assert "floor" not in engine.graph().split("= Conv", 1)[1]
