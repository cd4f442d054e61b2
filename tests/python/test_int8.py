"""Calibrated INT8, its cache, and models that come quantised."""

import struct

import numpy as np
import pytest

import tensorkiln
from nets import Net, weight_bytes
from precision_models import (
    NETWORKS,
    branching_network,
    encoder,
    layer_types,
    residual_network,
    samples,
)
from support import assert_close, compare, make_model, node, random, reference


def read_cache(text):
    heading, *lines = text.decode().splitlines()
    assert heading.startswith("TRT-")
    pairs = (line.rpartition(": ") for line in lines)
    return {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, _, bits in pairs}


def reach_of(values, **options):
    net = Net(x=["n", 8, 16, 16])
    model = net.model(net.conv("x", 8, 8))
    engine = tensorkiln.build(model, "int8", "cpu", calibration=values, **options)
    return read_cache(engine.calibration_cache)["x"] * 127


@pytest.mark.parametrize("make", NETWORKS)
def test_int8_is_close_to_onnx_runtime_on_unseen_inputs(make, device):
    net, output = make()
    model = net.model(output)
    engine = tensorkiln.build(model, "int8", device, calibration=samples(net, 32))
    assert "int8" in layer_types(engine).values()
    for feeds in (net.feeds(3), net.feeds(1)):
        assert_close(engine.run(feeds)[output], reference(model, feeds)[output], 0.04)
    assert 1e-3 < engine.accuracy[output] < 0.04


def test_activations_stay_bytes_from_layer_to_layer():
    net, output = residual_network()
    engine = tensorkiln.build(net.model(output), "int8", "cpu", calibration=samples(net))
    assert set(layer_types(engine).values()) == {"int8"}
    results = [line for line in engine.graph().splitlines() if "= Conv" in line or "= Pool" in line]
    assert [line for line in results[:-1] if "int8[" not in line.split("=")[0]] == []


def test_embeddings_are_stored_as_bytes_with_a_step_for_each_row(device):
    table = random(1000, 64) * np.geomspace(1e-2, 10, 1000, dtype=np.float32)[:, None]
    nodes = [node("Gather", "table ids", "rows"), node("MatMul", "rows w", "y")]
    weights = {"table": table, "w": random(64, 64)}
    model = make_model(nodes, {"ids": (np.int64, ["n", 4])}, "rows y", weights)
    ids = np.arange(1000).reshape(-1, 4)
    engine = tensorkiln.build(model, "int8", device, calibration=[ids])
    assert weight_bytes(engine) < 0.3 * table.nbytes + 8192
    for row in (0, 999):
        assert_close(engine.run(np.full((1, 4), row))["rows"][0, 0], table[row], 0.02)


def test_a_table_with_a_zero_point_stays_bytes(device):
    rng = np.random.default_rng(0)
    weights = {"table": rng.integers(0, 256, (300, 64), np.uint8), "scale": np.float32(0.02)}
    weights |= {"zero": np.uint8(90), "codes": rng.integers(-127, 128, (64, 8), np.int8)}
    nodes = [
        node("DequantizeLinear", "table scale zero", "real"),
        node("Gather", "real ids", "rows"),
        node("QuantizeLinear", "rows scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "x"),
        node("DequantizeLinear", "codes scale", "w"),
        node("MatMul", "x w", "y"),
    ]
    model = make_model(nodes, {"ids": (np.int64, ["n"])}, "y", weights)
    engine = compare(model, {"ids": np.arange(300)}, device=device)
    assert weight_bytes(engine) < 1.3 * weights["table"].nbytes


def test_the_three_methods():
    values = np.random.default_rng(0).laplace(size=(64, 8, 16, 16)).astype(np.float32)
    values[40, 0, 0, 0] = -40
    assert reach_of([values], calibration_method="minmax") == pytest.approx(40)
    wanted = np.percentile(np.abs(values), 99.9)
    assert reach_of([values], percentile=99.9) == pytest.approx(wanted, rel=0.01)
    assert wanted <= reach_of([values], calibration_method="entropy") < 20


def test_ranges_do_not_depend_on_the_order_or_batching_of_samples():
    values = random(12, 8, 16, 16) * np.arange(1, 13, dtype=np.float32).reshape(-1, 1, 1, 1)
    assert reach_of([values], percentile=99) == reach_of(iter(values[::-1]), percentile=99)


@pytest.mark.parametrize(
    "link", [lambda net: net.CumSum("x", 0), lambda net: net.Slice("x", [3], [99])]
)
def test_a_first_axis_whose_rows_depend_on_each_other_is_no_batch(link):
    net = Net(x=["time", 16])
    output = net.linear(link(net), 16, 16)
    feeds = {"x": np.abs(random(30, 16))}
    engine = tensorkiln.build(net.model(output), "int8", "cpu", calibration=[feeds])
    assert_close(engine.run(feeds)[output], reference(net.model(output), feeds)[output], 0.03)


def test_a_cache_gives_the_same_engine(tmp_path):
    net, output = encoder()
    first = tensorkiln.build(net.model(output), "int8", "cpu", calibration=samples(net))
    path = tmp_path / "edited on windows.cache"
    path.write_bytes(b"\xef\xbb\xbf" + first.calibration_cache.replace(b"\n", b" \r\n") + b"\r\n")
    second = tensorkiln.build(net.model(output), "int8", "cpu", calibration_cache=path)
    np.testing.assert_array_equal(first.run(net.feeds())[output], second.run(net.feeds())[output])


def test_a_cache_as_tensorrt_writes_it(device):
    """Its names may hold colons, and a tensor that it lacks stays in floats."""
    nodes = [node("MatMul", ["in: 0", "w"], "h", name="a"), node("Tanh", "h", "t")]
    nodes.append(node("MatMul", "t w", "y", name="b"))
    model = make_model(nodes, {"in: 0": ["n", 16]}, "y", {"w": random(16, 16) / 4})
    cache = b"TRT-8601-EntropyCalibration2\nin: 0: 3d010204\nunknown: 3c008912\n"
    with pytest.warns(
        tensorkiln.KilnWarning, match="1 of 2 tensors have no INT8 range, such as 't'"
    ):
        engine = tensorkiln.build(model, "int8", device, calibration_cache=cache)
    assert [dtype == "int8" for dtype in layer_types(engine).values()] == [True, False]
    feeds = {"in: 0": random(5, 16)}
    assert_close(engine.run(feeds)["y"], reference(model, feeds)["y"], 0.03)


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "INT8 needs to know the ranges"),
        ({"calibration": []}, "has no samples"),
        ({"calibration": [{"y": random(1, 6, 32)}]}, "sample 1: .*'y'"),
        ({"calibration": [random(1, 6, 32), random(1, 7, 32)]}, r"sample 2: .*\[1,7,32\]"),
        ({"calibration": [np.full((1, 6, 32), np.nan, np.float32)]}, "NaN or an infinity"),
        ({"calibration": [(random(1, 6, 32), 3)]}, "must be a dict"),
        ({"calibration_cache": b""}, "starts with 'TRT-'"),
        ({"calibration_cache": b"TRT-1-x\nx: 0.25\n"}, "line 2: expected"),
        ({"calibration_cache": b"TRT-1-x\nz: 3c008912\n"}, "another model's"),
        ({"percentile": 12}, "above 50"),
        ({"calibration_method": "mse"}, "'entropy'"),
    ],
)
def test_mistakes_are_named(options, message):
    net, output = encoder()
    with pytest.raises(tensorkiln.ArgumentError, match=message):
        tensorkiln.build(net.model(output), "int8", "cpu", **options)


def test_an_exception_from_the_samples_reaches_the_caller():
    net, output = encoder()
    broken = (random(1, 6, 32) * (1 // count) for count in (1, 0))
    with pytest.raises(ZeroDivisionError):
        tensorkiln.build(net.model(output), "int8", "cpu", calibration=broken)


STATIC_FORMS = {
    "qdq": {},
    "qdq_per_channel": {"per_channel": True, "activation_type": "QUInt8"},
    "qdq_symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
    "qlinear": {"quant_format": "QOperator", "activation_type": "QUInt8"},
    "qlinear_unsigned": {
        "quant_format": "QOperator",
        "activation_type": "QUInt8",
        "weight_type": "QUInt8",
    },
}


def quantise(net, output, form, folder):
    import onnx
    from onnxruntime import quantization

    source, path = folder / "float.onnx", folder / "quantised.onnx"
    model = net.model(output)
    del model.graph.output[:]
    inferred = onnx.shape_inference.infer_shapes(model)
    inferred.graph.output.extend(v for v in inferred.graph.value_info if v.name == output)
    onnx.save(inferred, source)
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
        return path

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(samples(net))

        def get_next(self):
            return next(self.remaining, None)

    names = {**quantization.QuantType.__members__, **quantization.QuantFormat.__members__}
    options = {k: names[v] if isinstance(v, str) else v for k, v in STATIC_FORMS[form].items()}
    quantization.quantize_static(source, path, Reader(), **options)
    return path


@pytest.mark.parametrize("form", [*STATIC_FORMS, "dynamic"])
@pytest.mark.parametrize("make", NETWORKS)
def test_onnx_runtimes_quantisations_run_on_bytes(make, form, device, tmp_path):
    net, output = make()
    path, feeds = quantise(net, output, form, tmp_path), net.feeds(4)
    engine = tensorkiln.build(path, device=device)
    has_unsigned_groups = make is branching_network and form in ("qlinear_unsigned", "dynamic")
    if device == "cpu" and not has_unsigned_groups:
        assert set(layer_types(engine).values()) == {"int8"}
    exact, theirs = (reference(model, feeds)[output] for model in (net.model(output), path))
    ours = engine.run(feeds)[output]
    assert np.linalg.norm(ours - exact) < 1.1 * np.linalg.norm(theirs - exact)
    assert np.linalg.norm(ours - theirs) < np.linalg.norm(theirs - exact)
