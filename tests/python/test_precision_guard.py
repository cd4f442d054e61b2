"""The accuracy guard, --layer-precision and BF16."""

import itertools

import numpy as np
import pytest

import tensorkiln
from nets import Net, weight_bytes
from precision_models import layer_types, residual_network, samples
from support import assert_close, compare, random, reference


def chain(odd_weights):
    """Twelve layers named layer0 and so on. `odd_weights` may change each one's weights."""
    net, x = Net(x=["n", 32]), "x"
    for index in range(12):
        weights = odd_weights(index, np.linalg.qr(random(32, 32, seed=index))[0])
        x = net.LeakyRelu(
            net.MatMul(x, weights.astype(np.float32), name=f"layer{index}"), alpha=0.9
        )
    return net, x


def relative_error(engine, model, all_feeds):
    """One sample at a time, as the guard runs them: a batch may get other kernels."""
    got = np.array([list(engine.run(feeds).values()) for feeds in all_feeds]).ravel()
    batch = {"x": np.concatenate([feeds["x"] for feeds in all_feeds])}
    (want,) = reference(model, batch).values()
    return np.linalg.norm(got - want.ravel()) / np.linalg.norm(want)


def test_the_reported_error_is_the_real_one(device):
    net, output = residual_network()
    model = net.model(output)
    engine = tensorkiln.build(model, "bf16", device, calibration=samples(net))
    wanted = relative_error(engine, model, samples(net))
    assert engine.accuracy == {output: pytest.approx(wanted, rel=0.02)}
    assert 1e-4 < wanted < 2e-2 and "error against FP32 on 16 samples" in engine.summary()


def test_an_overflow_between_ordinary_layers_is_found_and_repaired(gpu):
    """No weight is out of range and no operator is a known hazard: only data shows it."""
    net, output = chain(lambda index, w: w * {5: 300, 6: 300, 7: 1 / 300, 8: 1 / 300}.get(index, 1))
    model = net.model(output)
    with pytest.warns(tensorkiln.KilnWarning, match="overflows or is NaN"):
        broken = tensorkiln.build(model, "fp16", gpu, calibration=samples(net))
    assert not np.isfinite(broken.run(net.feeds())[output]).all()
    engine = tensorkiln.build(model, "fp16", gpu, calibration=samples(net), tolerance=0.01)
    assert engine.raised_layers == {"layer6": "fp32", "layer7": "fp32"}
    assert_close(engine.run(net.feeds())[output], reference(model, net.feeds())[output], 0.01)


def with_outlier(index, weights):
    """Layer 4 has one huge weight in each column, which meets an input that is always 0."""
    if index == 3:
        weights[:, 0] = 0
    if index == 4:
        weights[0] = 600
    return weights


def test_the_one_harmful_layer_leaves_int8(device):
    net, output = chain(with_outlier)
    model, options = net.model(output), {"calibration": samples(net, 64)}
    assert tensorkiln.build(model, "int8", device, **options).accuracy[output] > 0.1
    engine = tensorkiln.build(model, "int8", device, tolerance=0.06, **options)
    assert engine.raised_layers == {"layer4": "fp32" if device == "cpu" else "fp16"}
    assert relative_error(engine, model, options["calibration"]) <= 0.06
    again = tensorkiln.build(
        model, "int8", device, layer_precisions=engine.raised_layers, **options
    )
    assert layer_types(again) == layer_types(engine)


def test_a_tighter_tolerance_raises_more_layers():
    net, output = residual_network()
    model, counts = net.model(output), []
    for tolerance in (0.1, 0.004, 1e-5):
        engine = tensorkiln.build(
            model, "int8", "cpu", calibration=samples(net), tolerance=tolerance
        )
        assert relative_error(engine, model, samples(net)) <= tolerance
        counts.append(len(engine.raised_layers))
    assert 0 == counts[0] < counts[1] < counts[2]


def test_a_tolerance_that_cannot_be_met_is_an_error():
    net, output = residual_network()
    options = {"calibration": samples(net), "layer_precisions": {"head": "int8"}}
    with pytest.raises(tensorkiln.LimitError, match="cannot be met"):
        tensorkiln.build(net.model(output), "int8", "cpu", tolerance=1e-5, **options)


def test_a_build_that_only_measures_stops_asking_for_samples():
    net, output = residual_network()
    endless = itertools.cycle(samples(net, 2))
    assert (
        "on 64 samples"
        in tensorkiln.build(net.model(output), "fp16", "cpu", calibration=endless).summary()
    )


def test_later_layer_precisions_win(device):
    net, output = chain(lambda _, weights: weights)
    rules = {"layer1*": "fp32", "layer?0": "int8", "layer3": "bf16"}
    engine = tensorkiln.build(
        net.model(output), "fp16", device, calibration=samples(net), layer_precisions=rules
    )
    types = layer_types(engine)
    assert [types[f"layer{index}"] for index in (1, 10, 11)] == ["float32", "int8", "float32"]
    if device != "cpu":
        assert (types["layer2"], types["layer3"]) == ("float16", "bfloat16")
    assert relative_error(engine, net.model(output), samples(net)) < 0.03


def test_a_pattern_that_matches_nothing_is_an_error():
    net, output = residual_network()
    with pytest.raises(tensorkiln.ArgumentError, match="haed.*head"):
        tensorkiln.build(net.model(output), "fp16", "cpu", layer_precisions={"haed": "fp32"})


def test_bf16_halves_the_weights_and_keeps_the_range_of_fp32(device):
    net, output = chain(lambda index, w: w * {5: 1e6, 7: 1e-6}.get(index, 1))
    engine = compare(
        net.model(output), net.feeds(), device=device, precision="bf16", tolerance=0.03
    )
    assert weight_bytes(engine) < 0.52 * 12 * 32 * 32 * 4
