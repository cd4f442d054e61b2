"""TensorFlow graphs through graphsurgeon, the converter and the UFF importer."""

import json
import re
import sys
from unittest import mock

import numpy as np
import pytest

import tensorkiln
import tensorkiln.compat.tensorrt as trt
from support import assert_close
from tensorkiln.tools import run
from tf_support import graph_mode, raw, session, tf, v1
from trt_support import Log, Memory, random

gs = pytest.importorskip("tensorkiln.compat.graphsurgeon")
uff = pytest.importorskip("tensorkiln.compat.uff")


def layers(x):
    y = tf.nn.bias_add(tf.nn.conv2d(x, random(3, 3, 3, 4), 2, "SAME"), random(4))
    y = raw.FusedBatchNormV3(
        x=y, scale=random(4), offset=random(4, seed=1), mean=random(4, seed=2),
        variance=abs(random(4)) + 1, epsilon=0.01, is_training=False,
    )[0]  # fmt: skip
    y = tf.nn.relu6(y)
    batch = tf.shape(y)[0]
    yield tf.nn.depthwise_conv2d(y, random(3, 3, 4, 2), [1, 1, 1, 1], "SAME")
    yield tf.nn.atrous_conv2d(y, random(2, 3, 4, 2), 3, "SAME")
    yield tf.nn.conv2d(y, random(2, 2, 4, 2), 1, [[0, 0], [1, 0], [0, 2], [0, 0]])
    for size, padding in (((9, 8), "SAME"), ((11, 10), "VALID")):
        shape = tf.stack([batch, *size, 2])
        yield tf.nn.conv2d_transpose(y, random(3, 3, 2, 4), shape, 2, padding)
    yield tf.nn.avg_pool2d(y, 2, 2, "SAME")
    yield tf.nn.max_pool2d(tf.pad(y - 9, [[0, 0], [1, 1], [0, 2], [0, 0]]), 3, 2, "VALID")
    yield tf.nn.lrn(y, 1, 2, 0.3, 0.75)
    flat = tf.reshape(y, [batch, -1])
    yield tf.nn.softmax(tf.matmul(flat, random(6, 80) / 9, transpose_b=True))
    yield tf.cast(tf.argmax(x, 2, tf.int32), tf.float32)
    yield tf.math.rsqrt(tf.square(x) + 1) ** 3 / tf.maximum(tf.nn.leaky_relu(x, 0.1), 0.5)
    yield tf.transpose(x, [0, 3, 1, 2])[:, 1, ::-2, 1:-1]
    yield tf.concat([x[:, -20::-1], x[:, -9::-1], x[:, -3:1:-2]], 1)
    yield tf.squeeze(tf.reduce_mean(tf.stack([x, tf.nn.selu(x)], 1), [2, 3], keepdims=True), [2])
    yield tf.concat(
        [tf.expand_dims(flat, 1), tf.gather(tf.expand_dims(flat, 1), [0, 0], axis=1)], 1
    )


def converted(make_outputs, shape=(None, 9, 8, 3)):
    """The UFF file, and a function that gives TensorFlow's outputs by name."""
    with graph_mode() as graph:
        x = v1.placeholder(tf.float32, shape, "x")
        outputs = {y.op.name: y for y in make_outputs(x)}
    model = uff.from_tensorflow(graph.as_graph_def(), list(outputs))
    return model, lambda value: session(graph).run(outputs, {x: value})


def test_operators_mean_what_they_do_in_tensorflow(device):
    model, expected = converted(layers)
    engine = tensorkiln.build(model, device=device)
    assert engine.inspect()["format"] == "UFF"
    for batch in (1, 3):
        x = random(batch, 9, 8, 3)
        got, want = engine.run(x), expected(x)
        assert list(got) == list(want)
        for name in want:
            assert_close(got[name], want[name], name=name)


def classifier(x):
    y = tf.nn.relu(tf.nn.conv2d(x / 2, random(3, 3, 3, 4), 2, "SAME"), name="features")
    yield tf.matmul(tf.reshape(y, [1, 80]), random(80, 5), name="scores")


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("adds_layer", [False, True])
def test_the_parser_takes_either_layout_and_any_batch(device, order, adds_layer):
    model, expected = converted(classifier, (1, 9, 8, 3))
    x = random(3, 9, 8, 3)
    want = np.concatenate([expected(sample[None])["scores"] for sample in x])
    x, log = x.transpose(0, 3, 1, 2) if order == "NCHW" else x, Log()
    with (
        trt.Builder(log) as builder,
        builder.create_network() as network,
        trt.UffParser() as parser,
    ):
        parser.register_input("x", x.shape[1:], trt.UffInputOrder[order])
        parser.register_output("MarkOutput_0")
        assert parser.parse_buffer(model, network)
        scores = network.get_output(0)
        assert scores.shape == (5,)
        if adds_layer:
            network.unmark_output(scores)
            network.mark_output(network.add_unary(scores, trt.UnaryOperation.NEG).get_output(0))
        builder.max_batch_size = 3
        engine = builder.build_cuda_engine(network)
    memory = [Memory(x), Memory(0 * want)]
    assert engine.create_execution_context().execute(3, memory)
    assert_close(memory[1].get(), -want if adds_layer else want)


def test_the_commands(kiln, tmp_path, device):
    model, expected = converted(classifier, (1, 9, 8, 3))
    (tmp_path / "m.uff").write_bytes(model)
    x = random(1, 9, 8, 3)
    x.transpose(0, 3, 1, 2).repeat(2, 0).tofile(tmp_path / "x.raw")
    flags = "--uff=m.uff --output=scores --batch=2 --duration=0 --warmUp=0 --loadInputs=x:x.raw"
    trtexec = "trtexec", *flags.split(), f"--device={device}", "--exportOutput=y.json"
    kiln(*trtexec, "--uffInput=x,3,9,8", cwd=tmp_path)
    [output] = json.loads((tmp_path / "y.json").read_text())
    assert_close(np.float32(output["values"][5:]), expected(x)["scores"][0])
    assert (
        "the input is 'x'" in kiln(*trtexec, "--uffInput=in,3,9,8", status=1, cwd=tmp_path).stderr
    )

    described = tensorkiln.inspect(tmp_path / "m.uff")
    assert described["source_operators"]["FullyConnected"] == 1
    (tmp_path / "other.uff").write_bytes(model.replace(b"relu", b"tanh"))
    assert "tanh" in kiln("diff", "m.uff", "other.uff", "--all", status=1, cwd=tmp_path).stdout
    engine = tensorkiln.build(model, outputs="features", shapes={"x": "?x3x9x8"}, device="cpu")
    assert engine.outputs[0].shape == (None, 5, 4, 4)


def test_a_dilated_transposed_convolution_is_refused():
    def network(x):
        return [tf.nn.conv2d_transpose(x, random(3, 3, 2, 3), [1, 9, 8, 2], 1, "SAME")]

    def dilated(converter, node, x):
        plain = converter._conv_transpose(node, x)
        return plain._replace(fields={**plain.fields, "dilation": [2, 2]})

    with mock.patch.dict(uff._convert._RULES, Conv2DBackpropInput=dilated):
        model, _ = converted(network)
    with pytest.raises(tensorkiln.ModelError, match="neither a dilation nor groups"):
        tensorkiln.build(model, device="cpu")


def test_damaged_and_unsupported_files():
    with pytest.warns(tensorkiln.KilnWarning, match="UFF has no Lgamma"):
        model, _ = converted(lambda x: [tf.math.lgamma(x)])
    with pytest.raises(tensorkiln.UnsupportedError, match="_Lgamma, in node 'Lgamma'"):
        tensorkiln.build(model, device="cpu")
    model, _ = converted(classifier, (1, 9, 8, 3))
    for length in range(5, len(model), 97):
        with pytest.raises(tensorkiln.ModelError, match="damaged or cut short"):
            tensorkiln.build(model[:length], device="cpu")


CONFIG = """
import graphsurgeon as gs
import tensorflow as tf

Input = gs.create_node("Input", op="Placeholder", dtype=tf.float32, shape=[1, 3, 8, 8])
anchors = gs.create_plugin_node("GridAnchor", op="GridAnchor_TRT", numLayers=2, minSize=0.3,
    maxSize=0.8, aspectRatios=[1.0, 2, 0.5], variance=[0.1, 0.1, 0.2, 0.2], featureMapShapes=[2, 1])
NMS = gs.create_plugin_node("NMS", op="NMS_TRT", numClasses=4, topK=9, keepTopK=9, confSigmoid=1,
    confidenceThreshold=1e-8, nmsThreshold=0.6, inputOrder=[0, 2, 1])
namespaces = {
    "image_tensor": Input, "Preprocessor": Input, "Anchors": anchors, "Postprocessor": NMS,
    "Anchors/Concatenate": gs.create_node("priors", op="ConcatV2", dtype=tf.float32, axis=2),
    "concat": gs.create_plugin_node("offsets", op="FlattenConcat_TRT"),
    "concat_1": gs.create_plugin_node("logits", op="FlattenConcat_TRT"),
}

def preprocess(graph):
    graph.collapse_namespaces(namespaces)
    graph.remove(graph.graph_outputs, remove_exclusive_dependencies=False)
"""


FOR_VERSION_4 = {
    r', op="\w+_TRT"': "",
    "create_plugin_node": "create_node",
    "Size=": "Scale=",
    "variance=": "layerVariances=",
    "topK=9, keepTopK=9": "maxDetectionsPerClass=9, maxTotalDetections=9",
    "confSigmoid=1": "scoreConverter='SIGMOID'",
    "confidenceThreshold": "scoreThreshold",
    "nmsThreshold": "iouThreshold",
}


@pytest.mark.parametrize("changes", [{}, FOR_VERSION_4])
def test_an_ssd_config_on_another_export(kiln, tmp_path, device, capsys, changes):
    """The join of the anchors has another name, and the NMS gets its inputs in another order."""
    with graph_mode() as graph:
        image = v1.placeholder(tf.float32, (None, 8, 8, 3), "image_tensor")
        x = tf.multiply(image, 1.0, "Preprocessor/mul")
        maps = [tf.nn.max_pool2d(x, side, side, "VALID") for side in (4, 8)]

        def head(seed, *sizes):
            kernels = (random(1, 1, 3, 4 * boxes, seed=seed) for boxes in (3, 4))
            parts = (tf.nn.conv2d(*pair, 1, "SAME") for pair in zip(maps, kernels))
            return tf.concat([tf.reshape(y, [tf.shape(y)[0], -1, *sizes]) for y in parts], 1)

        offsets, logits = head(0, 1, 4), head(1, 4)
        grids = [tf.zeros((count, 4), name=f"Anchors/grid{count}") for count in (12, 4)]
        priors = tf.concat(grids, 0, name="Concatenate/concat")
        highest = tf.reduce_max(tf.sigmoid(logits[..., 1:]), [1, 2])
        operands = [logits, tf.squeeze(offsets, [2]), priors, x]
        tf.identity(tf.identity_n(operands, name="Postprocessor/all")[0], "detections")
    (tmp_path / "ssd.pb").write_bytes(graph.as_graph_def().SerializeToString())
    config = CONFIG
    for pattern, replacement in changes.items():
        config = re.sub(pattern, replacement, config)
    (tmp_path / "config.py").write_text(config)
    words = [str(tmp_path / "ssd.pb"), "-p", str(tmp_path / "config.py"), "-t"]
    assert run("convert-to-uff", [*words, "-O", "NMS"]) == 0
    assert "Anchors/Concatenate. Names differ" in capsys.readouterr().err
    assert run("convert-to-uff", [*words, "-O", "NMs"]) == 2
    assert "text dump" in kiln("run", tmp_path / "ssd.pbtxt", status=1).stderr

    with pytest.warns(tensorkiln.KilnWarning, match="taken as 1,0,2"):
        engine = tensorkiln.build(tmp_path / "ssd.uff", device=device)
    pictures = random(2, 8, 8, 3)
    rows, counts = engine.run(pictures.transpose(0, 3, 1, 2)).values()
    best = session(graph).run(highest, {image: pictures})
    assert_close(rows[:, 0, 0, 2], best)
    assert counts.ravel().tolist() == [9, 9] and rows[:, 0, 0, 0].tolist() == [0, 1]


def test_graphsurgeon_edits():
    def make(name, op, *inputs):
        return gs.create_node(name, op, inputs=inputs)

    graph = gs.DynamicGraph()
    graph.extend(
        [make("x", "Placeholder"), make("a/limit", "Const"), make("a/id", "Identity", "x")]
    )
    graph.extend([make("a/check", "Assert", "a/limit", "x"), make("a/relu", "Relu", "a/id")])
    graph.append(make("y", "Add", "a/relu", "a/relu:1", "^a/check"))
    graph = gs.DynamicGraph(graph)
    assert [x.name for x in graph.graph_inputs + graph.graph_outputs] == ["x", "y"]
    assert [x.name for x in graph.find_nodes_by_name("(id|lim.*)")] == ["a/limit", "a/id"]
    assert not graph.find_nodes_by_path("id")
    [chain] = graph.find_node_chains_by_op(["Placeholder", "Identity", "Relu"])
    assert [x.name for x in chain] == ["x", "a/id", "a/relu"]
    graph.remove(graph.find_nodes_by_op("Assert"), remove_exclusive_dependencies=True)
    graph.forward_inputs(graph.find_nodes_by_op("Identity"))
    assert {x.name: x.input for x in graph} == {
        "x": [],
        "a/relu": ["x"],
        "y": ["a/relu", "a/relu:1"],
    }
    graph.collapse_namespaces({"a": gs.create_plugin_node("A", op="Mine", k=1, v=[1, 0.5])})
    assert {x.name: x.input for x in graph} == {"x": [], "y": ["A"], "A": ["x"]}
    assert set(graph.node_map["A"].attr) == {"k_u_int", "v_u_flist"}


def strided_atrous(x):
    spread = tf.space_to_batch(x, [2, 2], [[0, 1], [0, 0]])
    y = tf.nn.conv2d(spread, random(1, 1, 3, 2), 2, "VALID")
    return tf.batch_to_space(y, [2, 2], [[0, 0], [0, 0]])


@pytest.mark.parametrize(
    "make", [lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 3], [1, 1, 1, 3], "VALID"), strided_atrous]
)
def test_what_uff_cannot_say_is_not_approximated(make):
    with pytest.warns(tensorkiln.KilnWarning, match="UFF has no"):
        model, _ = converted(lambda x: [make(x)])
    with pytest.raises(tensorkiln.UnsupportedError):
        tensorkiln.build(model, device="cpu")


def test_a_planar_bias_follows_the_rank():
    def outputs(x):
        rows = tf.nn.conv1d(x, random(1, 3, 3), 1, "VALID")
        yield raw.BiasAdd(value=rows, bias=random(3), data_format="NCHW")
        yield raw.BiasAdd(value=x, bias=random(3), data_format="NCHW")

    model, expected = converted(outputs, (None, 3, 3))
    x = random(1, 3, 3)
    got = tensorkiln.build(model, device="cpu").run(x)
    for name, want in expected(x).items():
        assert_close(got[name], want, name=name)


def test_a_later_output_is_never_taken_for_the_first():
    x = gs.create_node("x", "Placeholder", shape=[1, 4])
    plugin = gs.create_plugin_node("pair", "BatchedNMS_TRT", inputs=[x])
    graph = v1.GraphDef(node=[x, plugin, gs.create_node("y", "Relu", inputs=["pair:1"])])
    for output in ("y", "pair:1"):
        with pytest.raises(tensorkiln.KilnError, match="'pair:1'.* UFF cannot name"):
            uff.from_tensorflow(graph, [output])


def test_a_replaced_input_stays_a_control_input():
    nodes = [gs.create_node(name, "Placeholder", shape=[1, 2]) for name in "xz"]
    graph = v1.GraphDef(node=[*nodes, gs.create_node("y", "Relu", inputs=["x", "^z"])])
    model = uff.from_tensorflow(graph, ["y"], input_node=["z,other,float32,1,2"])
    assert [port.name for port in tensorkiln.build(model, device="cpu").inputs] == ["x"]


def test_a_config_s_search_path_ends_with_it(tmp_path):
    config = tmp_path / "config.py"
    config.write_text("import sys\nsys.path.insert(0, 'mine')\ndef preprocess(graph): pass\n")
    nodes = gs.create_node("x", "Placeholder", shape=[1]), gs.create_node("y", "Relu", inputs=["x"])
    before = list(sys.path)
    uff.from_tensorflow(v1.GraphDef(node=nodes), ["y"], preprocessor=str(config))
    assert sys.path == before


def test_a_graph_s_file_is_replaced_and_never_rewritten(tmp_path):
    path, graph = tmp_path / "graph.pb", v1.GraphDef(node=[gs.create_node("x", "Placeholder")])
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        gs.StaticGraph(graph).write(str(path))
        assert reader.read() == b"old"
    assert v1.GraphDef.FromString(path.read_bytes()) == graph
