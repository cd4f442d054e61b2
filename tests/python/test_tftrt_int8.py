"""Calibrating through each of TF-TRT's three interfaces."""

import numpy as np
import pytest

from support import assert_close, random
from tf_support import graph_mode, session, tf, v1

trt = pytest.importorskip("tensorkiln.compat.tftrt")
SAMPLES = [random(64, 256, seed=seed) for seed in range(4)]
WEIGHTS = [random(256, 256, seed=seed) / 16 for seed in (5, 6)]
WEIGHT_BYTES = sum(weights.nbytes for weights in WEIGHTS)


def network(x):
    """Two segments, since Kiln lacks Dawson's integral."""
    return tf.tanh(tf.math.special.dawsn(tf.nn.relu(x @ WEIGHTS[0])) @ WEIGHTS[1], "y")


def frozen():
    with graph_mode() as graph:
        network(v1.placeholder(tf.float32, [None, 256], "x"))
    return graph.as_graph_def()


def run(graph_def, samples):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    with session(graph) as peer:
        return np.concatenate([peer.run("y:0", {"x:0": x}) for x in samples])


def check(results, size):
    assert_close(results, network(SAMPLES[0]).numpy(), 5e-2)
    assert size < 0.35 * WEIGHT_BYTES


def test_a_calibration_graph_records_its_runs():
    recording = trt.create_inference_graph(frozen(), ["y"], precision_mode="INT8")
    with pytest.raises(ValueError, match="has not run on any sample"):
        trt.calib_graph_to_infer_graph(recording)
    assert_close(run(recording, SAMPLES), network(np.concatenate(SAMPLES)).numpy())
    converted = trt.calib_graph_to_infer_graph(recording)
    check(run(converted, SAMPLES[:1]), converted.ByteSize())


@pytest.mark.parametrize("how", ["feed_dict_fn", "input_map_fn"])
def test_the_converter_calibrates(how):
    converter = trt.TrtGraphConverter(input_graph_def=frozen(), precision_mode="INT8")
    converter.convert()
    wrap = np.asarray if how == "feed_dict_fn" else tf.constant
    converted = converter.calibrate(
        ["y:0"], 2, **{how: lambda: {"x:0": wrap(np.concatenate(SAMPLES))}}
    )
    check(run(converted, SAMPLES[:1]), converted.ByteSize())


def converter_of_saved_model(folder):
    serve = tf.function(
        lambda x: {"y": network(x)}, input_signature=[tf.TensorSpec([None, 256])], autograph=False
    )
    tf.saved_model.save(tf.Module(), folder, serve)
    return trt.TrtGraphConverterV2(folder, precision_mode="INT8")


def test_a_saved_model_calibrates(tmp_path):
    converter = converter_of_saved_model(tmp_path / "a")
    with pytest.raises(ValueError, match="needs calibration_input_fn"):
        converter.convert()
    function = converter.convert(lambda: ([tf.constant(x)] for x in SAMPLES))
    converter.save(tmp_path / "b")
    (engine,) = (tmp_path / "b" / "assets").iterdir()
    check(function(tf.constant(SAMPLES[0]))["y"].numpy(), engine.stat().st_size)


def test_without_calibration_the_graph_gives_the_ranges():
    options = {"precision_mode": "INT8", "use_calibration": False}
    with pytest.raises(ValueError, match="INT8 needs use_calibration=True, or FakeQuant"):
        trt.create_inference_graph(frozen(), ["y"], **options)
    with graph_mode() as graph:
        quantize = tf.quantization.fake_quant_with_min_max_args
        x = quantize(v1.placeholder(tf.float32, [None, 256], "x"), -5, 5)
        tf.tanh(x @ quantize(WEIGHTS[0], -0.3, 0.3, narrow_range=True), "y")
    converted = trt.create_inference_graph(graph.as_graph_def(), ["y"], **options)
    assert_close(run(converted, SAMPLES), run(graph.as_graph_def(), SAMPLES), 2e-2)
    assert converted.ByteSize() < 0.35 * WEIGHTS[0].nbytes


def test_the_inputs_of_build_do_not_calibrate_again(tmp_path):
    converter = converter_of_saved_model(tmp_path / "a")
    converter.convert(lambda: ([x] for x in SAMPLES))
    converter.build(lambda: [[100 * SAMPLES[0]]])
    converter.save(tmp_path / "b")
    (engine,) = (tmp_path / "b" / "assets").iterdir()
    model = tf.saved_model.load(tmp_path / "b")
    results = model.signatures["serving_default"](tf.constant(SAMPLES[0]))
    check(results["y"].numpy(), engine.stat().st_size)
