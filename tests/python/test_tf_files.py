"""The files that TensorFlow models come in, and the choice of inputs and outputs."""

import runpy

import numpy as np
import pytest
from tests.fuzz.cases import read_varint

import tensorkiln
from support import ROOT, assert_close, crc32c, random
from tf_support import graph_mode, raw, session, tf, v1

X, WEIGHTS, BIAS = random(2, 6), random(6, 4, seed=1), random(4, seed=2)
LOGITS = X @ WEIGHTS + BIAS


def build(model, **options):
    return tensorkiln.build(model, device="cpu", **options)


def only_result(model, **options):
    (result,) = build(model, **options).run(X).values()
    return result


def frozen_graph(shape=(None, 6)):
    with graph_mode() as graph:
        product = raw.MatMul(a=v1.placeholder(tf.float32, shape, "x"), b=WEIGHTS, name="product")
        tf.add(product, BIAS, "logits")
    return graph.as_graph_def()


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda s: s.replace("\n", "\r\n").encode(),
        lambda s: s.encode("utf-8-sig"),
        lambda s: f"# A comment.\n{s}".encode(),
    ],
)
def test_text_graphs(encode):
    assert_close(only_result(encode(str(frozen_graph()))), LOGITS)


def test_a_cut_off_graph_is_refused():
    whole = frozen_graph().SerializeToString()
    with pytest.raises(tensorkiln.ModelError, match="damaged|cut short"):
        build(whole[: len(whole) // 2])


def test_inner_tensors_become_inputs_and_outputs():
    engine = build(frozen_graph(), cuts="product")
    assert_close(engine.run({"product:0": X[:, :4].copy()})["logits"], X[:, :4] + BIAS)
    assert_close(only_result(frozen_graph(), outputs="product:0"), X @ WEIGHTS)
    with pytest.raises(tensorkiln.ArgumentError, match="did you mean 'logits'"):
        build(frozen_graph(), outputs="logit")


def test_an_unknown_rank_follows_from_the_uses():
    assert_close(only_result(frozen_graph(shape=None)), LOGITS)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_sharded_training_checkpoint_is_found_and_pruned(tmp_path, use_resource):
    with graph_mode() as graph:
        parts = []
        for index, rows in enumerate(np.split(WEIGHTS, 2)):
            with tf.device(f"/cpu:{index}"):
                parts.append(v1.Variable(rows, use_resource=use_resource))
        x, labels = v1.placeholder(tf.float32, [None, 6], "x"), v1.placeholder(tf.int32, [None])
        logits = x @ tf.concat(parts, 0) + v1.Variable(BIAS, use_resource=use_resource)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.train.AdamOptimizer().minimize(loss)
        with v1.Session(graph=graph, config=v1.ConfigProto(device_count={"CPU": 2})) as peer:
            peer.run(v1.global_variables_initializer())
            prefix = v1.train.Saver(sharded=True).save(peer, str(tmp_path / "model"), 7)
    shards = sorted(tmp_path.glob("*.data-*"))
    assert len(shards) > 1
    for path in (tmp_path, prefix, f"{prefix}.meta", f"{prefix}.index", shards[0]):
        assert_close(only_result(path), LOGITS)
    shards[-1].unlink()
    with pytest.raises(tensorkiln.KilnError, match=shards[-1].name):
        build(prefix)


def test_variables_that_overlap_in_a_checkpoint_count_as_folded(tmp_path):
    value, prefix = random(1000), tmp_path / "model"
    with graph_mode() as graph, session(graph) as peer:
        variables = [v1.Variable(value, name=name, use_resource=False) for name in "abc"]
        tf.add_n([v1.placeholder(tf.float32, [1000], "x"), *variables], name="y")
        peer.run(v1.global_variables_initializer())
        v1.train.Saver().save(peer, str(prefix))
    (tmp_path / "model.data-00000-of-00001").write_bytes(value.tobytes())
    index = (tmp_path / "model.index").read_bytes()
    for offset in (b"\x20\xa0\x1f", b"\x20\xc0\x3e"):  # Offsets 4,000 and 8,000 become 0.
        index = index.replace(offset, b"\x20\x80\x00", 1)
    end = read_varint(index, len(index) - 48)[0] - 4  # The checksum before the meta block.
    crc = int.from_bytes(crc32c(index[:end]), "little")
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    (tmp_path / "model.index").write_bytes(
        index[:end] + masked.to_bytes(4, "little") + index[end + 4 :]
    )

    assert_close(build(prefix, outputs=["y"]).run({"x": value})["y"], 4 * value)
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        build(prefix, outputs=["y"], max_folded=7999)


def test_a_tensorflow_1_saved_model_is_chosen_by_its_tags(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "model"))
    for tags, sign in ((["serve"], 1.0), (["serve", "gpu"], -1.0)):
        with graph_mode() as graph, session(graph) as peer:
            x = v1.placeholder(tf.float32, [None, 6], "x")
            y = sign * (x @ v1.Variable(WEIGHTS) + BIAS)
            signatures = {
                "serving_default": v1.saved_model.predict_signature_def({"in": x}, {"out": y})
            }
            if sign > 0:
                peer.run(v1.global_variables_initializer())
                builder.add_meta_graph_and_variables(peer, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    for name in ("in", "x", "x:0"):
        assert_close(build(tmp_path / "model").run({name: X})["out"], LOGITS)
    assert_close(only_result(tmp_path / "model", tags=["gpu", "serve"]), -LOGITS)
    with pytest.raises(tensorkiln.ArgumentError, match="serve"):
        build(tmp_path / "model", tags="train")


def test_a_tensorflow_2_saved_model_is_chosen_by_its_signature(tmp_path):
    module = tf.Module()
    module.weights, module.bias = tf.Variable(WEIGHTS), tf.Variable(BIAS)
    dense = tf.function(lambda x: x @ module.weights + module.bias, autograph=False)
    signatures = {
        key: tf.function(lambda x, f=f: {"y": f(dense(x))}, autograph=False).get_concrete_function(
            tf.TensorSpec([None, 6], name="x")
        )
        for key, f in (("serving_default", tf.identity), ("squashed", tf.tanh))
    }
    tf.saved_model.save(module, str(tmp_path / "1"), signatures)
    for path in (tmp_path, tmp_path / "1", tmp_path / "1" / "saved_model.pb"):
        assert_close(only_result(path), LOGITS)
    assert_close(only_result(tmp_path, signature="squashed"), np.tanh(LOGITS))
    with pytest.raises(tensorkiln.ArgumentError, match="squashed"):
        build(tmp_path, signature="squash")


@pytest.mark.parametrize(
    ("start", "advice"),
    [
        (b"\x89HDF\r\n\x1a\n", r"\.h5.*export\("),
        (b"PK\3\4 model.weights.h5", r"\.keras.*export\("),
        (b"PK\3\4 archive/data.pkl", "torch.onnx.export"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_other_formats_are_named(start, advice):
    with pytest.raises(tensorkiln.UnsupportedError, match=advice):
        build(start + bytes(40))


def test_a_deep_graph_stores_its_equal_weights_once(tmp_path):
    matrix, expected = np.linalg.qr(random(128, 128))[0], random(1, 128)
    with graph_mode() as graph:
        x = v1.placeholder(tf.float32, [1, 128], "x")
        for step in range(200):
            x = tf.matmul(x, matrix) * (1 + step / 1e4)
        tf.identity(x + tf.fill([1 << 20, 128], 1.0)[:1], "y")
    engine = build(graph.as_graph_def())
    got = engine.run(expected)["y"]
    for step in range(200):
        expected = expected @ matrix * np.float32(1 + step / 1e4)
    assert_close(got, expected + 1)
    engine.save(tmp_path / "engine")
    assert (tmp_path / "engine").stat().st_size < 1.5 * matrix.nbytes


def test_a_count_is_a_plausible_output_and_a_loops_dead_end_is_not():
    with graph_mode() as graph:
        x = v1.placeholder(tf.float32, [None, 6], "x")
        tf.shape(x, name="size")
        rows = tf.map_fn(lambda row: (tf.exp(row), -row)[1], x)
        tf.size(tf.where(rows > 0)[:, 0], name="count")
    assert build(graph.as_graph_def()).run(X) == {"count": (X < 0).sum()}


def converted_by_tftrt(attribute, keeps_function=True):
    """TensorFlow's own builds no longer make such a graph."""
    function = tf.function(lambda x: (tf.exp(x), x @ WEIGHTS + BIAS), autograph=False)
    graph = v1.GraphDef(node=[node for node in frozen_graph().node if node.name == "x"])
    engine = graph.node.add(name="TRTEngineOp_0", op="TRTEngineOp", input=["x"])
    graph.node.add(name="logits", op="Identity", input=["TRTEngineOp_0:1"])
    name = "TRTEngineOp_0_native_segment" if attribute is None else "renamed_native_segment"
    if attribute == "segment_func":
        engine.attr[attribute].func.name = name
    elif attribute:
        engine.attr[attribute].s = name.encode()
    if keeps_function:
        graph.library.function.append(
            function.get_concrete_function(tf.TensorSpec([None, 6])).function_def
        )
        graph.library.function[0].signature.name = name
    return graph


@pytest.mark.parametrize("attribute", ["segment_func", "segment_funcdef_name", None])
def test_a_graph_from_tftrt_imports_through_its_native_segments(attribute):
    assert_close(only_result(converted_by_tftrt(attribute)), LOGITS)
    with pytest.raises(tensorkiln.ModelError, match="original model is needed"):
        build(converted_by_tftrt(attribute, keeps_function=False))


def test_the_operator_table_is_current(capsys):
    runpy.run_path(str(ROOT / "scripts" / "tensorflow_operators.py"))
    assert capsys.readouterr().out == (ROOT / "docs" / "tensorflow-operators.md").read_text()
