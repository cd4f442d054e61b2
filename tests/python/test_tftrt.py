"""Converting GraphDefs: the segments, what stays in TensorFlow, and the options."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tensorkiln
from support import assert_close, random
from tf_detector import Detector, pictures
from tf_support import graph_mode, raw, session, tf, trace, v1

trt = pytest.importorskip("tensorkiln.compat.tftrt")
foreign = tf.math.special.dawsn  # An operator that Kiln lacks.
X, WEIGHTS = random(3, 64), random(64, 64, seed=1) / 8


def layer(x):
    return tf.tanh(x @ WEIGHTS) + 0.5


def run(graph_def, names, arrays):
    with tf.Graph().as_default() as graph:
        fetches = tf.import_graph_def(
            graph_def, return_elements=[f"{name}:0" for name in names], name=""
        )
    with v1.Session(graph=graph) as peer:
        return peer.run(fetches, {f"x{i}:0": array for i, array in enumerate(arrays)})


def count(graph_def, op):
    return sum(node.op == op for node in graph_def.node)


def convert(function, *arrays, functional=False, tolerance=1e-4, **options):
    """Converts `function` of placeholders with an open batch, and checks the result."""
    graph, names = trace(function, arrays, 1, functional)
    converted = trt.create_inference_graph(
        graph.as_graph_def(), names, **{"minimum_segment_size": 1} | options
    )
    for got, want in zip(run(converted, names, arrays), run(graph.as_graph_def(), names, arrays)):
        assert_close(got, want, tolerance)
    return converted


def test_segments_share_their_weights_and_take_any_batch():
    big = random(256, 256) / 16

    def network(x):
        for _ in range(12):
            x = foreign(tf.tanh(x @ big))
        return x

    converted = convert(
        network, random(5, 256), max_batch_size=2, precision_mode="fp16", tolerance=1e-2
    )
    assert (count(converted, "KilnEngineOp"), count(converted, "MatMul")) == (12, 0)
    assert converted.ByteSize() < 0.6 * big.nbytes


def test_a_weight_stays_while_tensorflow_needs_it():
    def network(x):
        weights = tf.constant(WEIGHTS, name="weights")
        return tf.tanh(x @ weights) @ tf.linalg.inv(weights + tf.eye(64) * 4)

    assert "weights" in [node.name for node in convert(network, X).node]


def test_a_path_around_an_unsupported_node_makes_no_cycle(caplog):
    def network(x):
        top = layer(x)
        return layer(top) + layer(foreign(top, name="odd"))

    assert count(convert(network, X), "KilnEngineOp") == 2
    assert "odd/Dawsn (Dawsn): Kiln has no Dawsn" in caplog.text


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_with_control_edges(seed):
    rng = np.random.default_rng(seed)

    def network(x):
        made = [x]
        for _ in range(40):
            a, b, before = (made[i] for i in rng.integers(max(len(made) - 8, 0), len(made), 3))
            with tf.control_dependencies([before] * (rng.random() < 0.2)):
                made.append(foreign(a) if rng.random() < 0.25 else tf.tanh(a + b * 0.5 + 0.1))
        return made[20], made[-2], made[-1]

    converted = convert(network, X, minimum_segment_size=1 + 4 * (seed % 3))
    assert count(converted, "KilnEngineOp") > 0


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("inner", [layer, foreign])
def test_loops_and_branches_go_whole_or_not_at_all(inner, functional):
    def network(x):
        def step(row):
            return tf.cond(row[0] > 0.5, lambda: inner(row[None])[0], lambda: row * 2)

        rows = tf.ensure_shape(tf.map_fn(step, layer(foreign(x))), [None, 64])
        return layer(tf.cond(tf.reduce_sum(x) > 0, lambda: rows - 1, lambda: -rows))

    converted = convert(network, X, functional=functional)
    has_loop = any(node.op in ("Enter", "While", "StatelessWhile") for node in converted.node)
    assert has_loop == (inner is foreign)
    assert bool(converted.library.function) == (functional and has_loop)
    assert count(converted, "MatMul") == 0


def test_a_call_is_cut_inside():
    converted = convert(
        tf.function(lambda x: layer(foreign(layer(x))), autograph=False), X, functional=True
    )
    assert count(converted, "KilnEngineOp") == 2


def test_a_detector_becomes_one_node():
    with graph_mode() as graph, session(graph) as peer:
        results = Detector(threshold=0.5).detect(v1.placeholder(tf.uint8, [1, None, None, 3], "x0"))
        names = [tf.identity(result, name).op.name for name, result in results.items()]
        peer.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(peer, graph.as_graph_def(), names)
    converted = trt.create_inference_graph(frozen, names)
    assert {node.op for node in converted.node} == {
        "Placeholder",
        "Const",
        "KilnEngineOp",
        "KilnOpenEngine",
        "Identity",
    }
    for got, want in zip(*(run(g, names, [pictures(1, 50, 70)]) for g in (converted, frozen))):
        assert_close(got, want)


def test_what_only_a_build_refuses_stays_behind(caplog):
    def network(x, axes):
        return layer(tf.reshape(tf.cumsum(layer(x), axes[0], name="sums"), [-1, 64]))

    converted = convert(network, X, np.int32([1]))
    assert (count(converted, "Cumsum"), count(converted, "MatMul")) == (1, 0)
    assert "sums (Cumsum): Kiln refuses it: its input 1" in caplog.text


def test_strings_stay_behind(caplog):
    def network(x):
        text = tf.reshape(tf.strings.as_string(layer(x), precision=7), [-1, 64])
        return layer(tf.strings.to_number(text))

    assert count(convert(network, X), "MatMul") == 0
    assert "(Reshape): it gives a tensor of type string" in caplog.text


def test_an_input_of_unknown_rank_takes_any_rank(caplog):
    with graph_mode() as graph:
        x, scale = (
            v1.placeholder(tf.float32, [None, 64], "x0"),
            v1.placeholder(tf.float32, name="x1"),
        )
        tf.identity(layer(layer(x) * scale), "y")
    converted = trt.create_inference_graph(graph.as_graph_def(), ["y"])
    assert count(converted, "MatMul") == 0
    assert "the rank of its input is unknown" in caplog.text
    for scale in (2.0, X):
        assert_close(*(run(g, ["y"], [X, scale])[0] for g in (converted, graph.as_graph_def())))


def test_outputs_keep_their_names_and_shapes():
    with graph_mode() as graph:
        hidden = tf.identity(layer(v1.placeholder(tf.float32, [None, 64], "x0")), "hidden")
        top = raw.TopKV2(input=layer(hidden), k=2, name="top")
        v1.placeholder(tf.float32, name="unused")
    converted = trt.create_inference_graph(graph.as_graph_def(), [top.indices, "hidden:0"])
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(converted, name="")
    with session(imported) as peer, session(graph) as original:
        assert imported.get_tensor_by_name("top:1").shape.as_list() == [None, 2]
        job = ["top:0", "top:1", "hidden:0"], {"x0:0": X, "unused:0": 1}
        for got, want in zip(peer.run(*job), original.run(*job)):
            assert_close(got, want)


def test_size_and_deny_lists_are_honoured(monkeypatch):
    def network(x):
        return tf.exp(layer(layer(foreign(layer(x)))), "last")

    assert [
        count(convert(network, X, minimum_segment_size=n), "KilnEngineOp") for n in (5, 6, 12)
    ] == [2, 1, 0]
    graph, names = trace(network, [X])
    converter = trt.TrtGraphConverter(input_graph_def=graph.as_graph_def(), nodes_denylist=["last"])
    converted, lines = converter.convert(), []
    assert_close(*(run(g, names, [X])[0] for g in (converted, graph.as_graph_def())))
    converter.summary(print_fn=lines.append)
    assert "In TensorFlow: last (Exp): the deny list names it" in lines
    assert "Engine nodes: 2" in lines
    monkeypatch.setenv("TF_TRT_MAX_ALLOWED_ENGINES", "1")
    assert count(convert(network, X), "Tanh") == 1
    monkeypatch.setenv("TF_TRT_OP_DENYLIST", "Exp, Tanh")
    assert count(convert(network, X), "Tanh") == 3


def test_an_engine_past_the_limit_goes_into_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(trt._conversion, "LARGEST_GRAPH", WEIGHTS.nbytes)
    with pytest.warns(tensorkiln.KilnWarning, match="too large for a GraphDef"):
        converted = convert(layer, X, engine_dir=tmp_path)
    assert converted.ByteSize() < 1000
    (engine,) = tmp_path.iterdir()
    engine.unlink()
    with pytest.raises(tf.errors.NotFoundError, match=engine.name):
        run(converted, ["y0"], [X + 1])


def test_mistakes_are_named():
    graph_def = trace(layer, [X])[0].as_graph_def()
    with pytest.raises(ValueError, match="no node 'logits'; it ends in 'y0'"):
        trt.create_inference_graph(graph_def, ["logits"])
    with pytest.raises(ValueError, match="precision_mode must be"):
        trt.create_inference_graph(graph_def, ["y0"], precision_mode="half")
    with pytest.raises(ValueError, match="exactly one"):
        trt.TrtGraphConverter()
    with pytest.raises(ValueError, match="no calibration graph"):
        trt.calib_graph_to_infer_graph(graph_def)
    with pytest.warns(tensorkiln.KilnWarning, match="is_dynamic_op has no effect"):
        converted = trt.create_inference_graph(graph_def, ["y0"], is_dynamic_op=True)
    with pytest.raises(tensorkiln.ModelError, match="converted for Kiln already"):
        tensorkiln.build(converted)


def test_tensorflow_1_is_given_the_command(tmp_path):
    (tmp_path / "tensorflow.py").write_text(
        "import types\n__version__ = '1.15.5'\ncompat = types.SimpleNamespace(as_str=str)\n"
    )
    script = (
        "import types\nfrom tensorkiln.compat import tftrt\n"
        "graph_def = types.SimpleNamespace(node=[])\n"
        "tftrt.create_inference_graph(graph_def, ['a b'], precision_mode='FP16')"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert (
        "kiln build frozen_graph.pb -o model.engine --precision fp16 --output 'a b'" in done.stderr
    )
