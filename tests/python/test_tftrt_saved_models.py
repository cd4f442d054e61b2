"""Converting SavedModels, and loading the results in a new process."""

import gc
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support import assert_close, random
from tf_support import graph_mode, session, tf, v1

trt = pytest.importorskip("tensorkiln.compat.tftrt")
foreign = tf.math.special.dawsn  # An operator that Kiln lacks.
X, WORDS = random(3, 128), np.array([b"b", b"none", b"a"])
WEIGHTS = random(128, 128, seed=1) / 11


def word_table(folder):
    (folder / "words.txt").write_text("a\nb\n")
    index = tf.lookup.TextFileIndex
    source = tf.lookup.TextFileInitializer(
        str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticHashTable(source, 2)


def network(x, words, weights, table):
    """A lookup and one loop stay in TensorFlow. Another loop does not."""
    x = tf.tanh(x @ weights) + tf.gather(weights, table.lookup(words))
    x = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, foreign(y)), [0, x])[1]
    x = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ weights)), [0, x])[1]
    return {"scores": x, "best": tf.argmax(x, 1)}


def save_with_tensorflow_2(folder):
    model = tf.Module()
    model.weights, model.table = tf.Variable(WEIGHTS), word_table(folder)
    serve = tf.function(
        lambda x, words: network(x, words, model.weights, model.table), autograph=False
    )
    specs = tf.TensorSpec([None, 128], name="x"), tf.TensorSpec([None], tf.string, "words")
    tf.saved_model.save(model, folder / "original", serve.get_concrete_function(*specs))
    return {name: value.numpy() for name, value in serve(X, WORDS).items()}


def save_with_tensorflow_1(folder):
    with graph_mode() as graph, session(graph) as peer:
        inputs = {
            "x": v1.placeholder(tf.float32, [None, 128]),
            "words": v1.placeholder(tf.string, [None]),
        }
        outputs = network(
            **inputs, weights=v1.Variable(WEIGHTS, use_resource=False), table=word_table(folder)
        )
        initialise = v1.tables_initializer()
        peer.run([v1.global_variables_initializer(), initialise])
        v1.saved_model.simple_save(peer, str(folder / "original"), inputs, outputs, initialise)
        return peer.run(outputs, {inputs["x"]: X, inputs["words"]: WORDS})


def check(function, expected):
    got = function(x=tf.constant(X), words=tf.constant(WORDS))
    assert set(got) == set(expected)
    for name in got:
        assert_close(got[name].numpy(), expected[name])


@pytest.mark.parametrize("save", [save_with_tensorflow_1, save_with_tensorflow_2])
@pytest.mark.parametrize("make", [trt.TrtGraphConverter, trt.TrtGraphConverterV2])
def test_a_converted_model_stands_alone(tmp_path, save, make):
    expected, lines = save(tmp_path), []
    converter = make(tmp_path / "original")
    converted = converter.convert()
    if make is trt.TrtGraphConverterV2:
        check(converted, expected)
        converter.build(lambda: [{"x": X, "words": WORDS}, (WORDS[:1], X[:1])])
    converter.summary(print_fn=lines.append)
    operators = "".join(line for line in lines if "operators:" in line)
    assert "GatherV2" in operators and ("While" in operators or "LoopCond" in operators)
    converter.save(tmp_path / "converted")
    del converter, converted
    gc.collect()
    shutil.rmtree(tmp_path / "original")
    (tmp_path / "words.txt").unlink()
    moved = (tmp_path / "converted").rename(tmp_path / "moved")
    model = tf.saved_model.load(moved)
    check(model.signatures["serving_default"], expected)
    assert (
        sum(file.stat().st_size for file in moved.rglob("*") if file.is_file())
        < 1.6 * WEIGHTS.nbytes
    )


def test_saving_again_replaces_the_model_and_its_engine(tmp_path):
    expected, folder = save_with_tensorflow_2(tmp_path), tmp_path / "converted"
    shutil.copytree(tmp_path / "original", folder)
    for mode in ("FP16", "FP32"):
        params = trt.ConversionParams()._replace(
            precision_mode=mode, max_batch_size=8, is_dynamic_op=True
        )
        converter = trt.Converter(tmp_path / "original", conversion_params=params)
        converter.convert()
        converter.save(folder)
    assert len(list(folder.rglob("*.engine"))) == 1 and not list(folder.glob("draft*"))
    model = tf.saved_model.load(folder)
    check(model.signatures["serving_default"], expected)


def test_a_variable_that_is_written_stays_one(tmp_path):
    model = tf.Module()
    model.weights, model.calls = tf.Variable(WEIGHTS), tf.Variable(0.0)
    serve = tf.function(
        lambda x: {"y": tf.tanh(x @ model.weights) * model.calls.assign_add(1)}, autograph=False
    )
    tf.saved_model.save(
        model, tmp_path / "a", {"count": serve.get_concrete_function(tf.TensorSpec([None, 128]))}
    )
    with pytest.raises(ValueError, match="may be: 'count'"):
        trt.TrtGraphConverterV2(tmp_path / "a").convert()
    params = trt.DEFAULT_TRT_CONVERSION_PARAMS._replace(precision_mode=trt.TrtPrecisionMode.FP16)
    converter = trt.TrtGraphConverterV2(tmp_path / "a", None, "count", conversion_params=params)
    assert_close(converter.convert()(tf.constant(X))["y"].numpy(), np.tanh(X @ WEIGHTS), 1e-2)
    converter.save(tmp_path / "b")
    loaded = tf.saved_model.load(tmp_path / "b")
    for calls in (1, 2):
        assert_close(
            loaded.signatures["count"](x=tf.constant(X))["y"].numpy(),
            calls * np.tanh(X @ WEIGHTS),
            1e-2,
        )


LOADER = """
import numpy as np, tensorflow as tf
import tensorkiln.compat.tftrt

given = np.load("given.npz")
model = tf.saved_model.load("converted")
inputs = {name: tf.constant(array) for name, array in given.items()}
np.save("a", model.signatures["serving_default"](**inputs)["scores"])
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    graph_def = tf.compat.v1.GraphDef.FromString(open("converted.pb", "rb").read())
    x, y = tf.import_graph_def(graph_def, return_elements=["x:0", "y:0"])
    np.save("b", session.run(y, {x: given["x"]}))
"""


def test_a_new_process_needs_only_the_import(tmp_path):
    expected = save_with_tensorflow_2(tmp_path)
    converter = trt.TrtGraphConverterV2(tmp_path / "original")
    converter.convert()
    converter.save(tmp_path / "converted")
    del converter
    gc.collect()  # Its temporary files go with it.
    with graph_mode() as graph:
        tf.tanh(v1.placeholder(tf.float32, [None, 128], "x") @ WEIGHTS, "y")
    converted = trt.create_inference_graph(graph.as_graph_def(), ["y"])
    (tmp_path / "converted.pb").write_bytes(converted.SerializeToString())
    np.savez(tmp_path / "given.npz", x=X, words=WORDS)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    subprocess.run([sys.executable, "-c", LOADER], cwd=tmp_path, env=environment, check=True)
    assert_close(np.load(tmp_path / "a.npy"), expected["scores"])
    assert_close(np.load(tmp_path / "b.npy"), np.tanh(X @ WEIGHTS))
