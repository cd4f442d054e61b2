"""kiln diff, inspect and verify on TensorFlow's files."""

import json
import shlex

import numpy as np
import pytest

from support import random

tf = pytest.importorskip("tensorflow").compat.v1


def network(scope="net", rows=16, second=0.0, as_variables=False):
    """Two convolutions, a Reshape whose target is computed, and a loop."""
    weight = (lambda value: tf.Variable(value)) if as_variables else tf.constant
    with tf.Graph().as_default() as graph, tf.name_scope(scope):
        x = tf.placeholder(tf.float32, [None, 4, 4, 3], "image")
        with tf.name_scope("first"):
            x = tf.nn.relu(tf.nn.conv2d(x, weight(random(3, 3, 3, 8)), 1, "SAME"))
        with tf.name_scope("second"):
            x = tf.nn.relu(
                tf.nn.conv2d(x, weight(random(1, 1, 8, 4) + np.float32(second)), 1, "SAME")
            )
        x = tf.reshape(x, tf.stack([tf.shape(x)[0], rows, 4]))
        x = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 0.5 + 1), [0, x])[1]
        tf.identity(x, "result")
    return graph


def frozen(path, **changes):
    path.write_bytes(network(**changes).as_graph_def().SerializeToString())
    return path


def checkpoint(prefix, **changes):
    with tf.Session(graph=network(as_variables=True, **changes)) as session:
        session.run(tf.global_variables_initializer())
        return tf.train.Saver().save(session, str(prefix))


@pytest.fixture(autouse=True, params=["v1 loops", "v2 loops"])
def _control_flow(request):
    (tf.disable_control_flow_v2 if "v1" in request.param else tf.enable_control_flow_v2)()
    yield
    tf.enable_control_flow_v2()


def test_diff(kiln, tmp_path):
    a = frozen(tmp_path / "a.pb")
    assert "No differences" in kiln("diff", a, frozen(tmp_path / "b.pb", scope="other")).stdout
    text = kiln("diff", a, frozen(tmp_path / "b.pb", scope="other", rows=-1), status=1).stdout
    assert "1 Reshape target: [?,16,4] -> [?,-1,4]" in text
    first, second = checkpoint(tmp_path / "a"), checkpoint(tmp_path / "b", second=0.5)
    changes = json.loads(kiln("diff", first, second, "--json", status=1).stdout)["changes"]
    assert [(c["kind"], c["node_a"]) for c in changes] == [("weights", "net/second/Conv2D")]


def test_verify_finds_a_wrong_weight(kiln, tmp_path):
    kiln("build", frozen(tmp_path / "b.pb", second=0.5), "-o", tmp_path / "engine")
    words = [frozen(tmp_path / "a.pb"), tmp_path / "engine", "--reproducer", tmp_path, "--json"]
    result = json.loads(kiln("verify", *words, status=1).stdout)
    assert result["reference"] == "TensorFlow"
    assert "net/second/Conv2D" in result["layer"]["sources"]
    kiln(*shlex.split(result["layer"]["reproducer"])[1:])


def test_verify_takes_one_signature(kiln, tmp_path):
    with tf.Session(graph=tf.Graph()) as session:
        x = tf.placeholder(tf.float32, [2], "x")
        signatures = {
            name: tf.saved_model.predict_signature_def({"x": x}, {"y": x * factor})
            for name, factor in [("double", 2), ("triple", 3)]
        }
        builder = tf.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    words = "verify", tmp_path / "model", "--signature", "triple"
    assert "agree" in kiln(*words).stdout
    assert "more than once" in kiln(*words, "--signature", "double", status=2).stderr
