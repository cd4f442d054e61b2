"""Detectors that are fixed at batch 1, and graphs that take encoded pictures."""

import re

import numpy as np
import pytest

import tensorkiln
from support import assert_close
from tf_detector import Detector, pictures
from tf_support import graph_mode, session, tf, v1

# Which nodes run one sample at a time is tested with rebatching.
pytestmark = pytest.mark.filterwarnings("ignore::tensorkiln.KilnWarning")


def check_batches(engine, detect_one):
    counts = set()
    for batch in (pictures(1, 97, 131), pictures(8, 50, 70, seed=1)):
        got, singles = engine.run(batch), [detect_one(picture[None]) for picture in batch]
        assert set(got) == set(singles[0])
        for name in got:
            assert_close(got[name], np.concatenate([one[name] for one in singles]), name=name)
        counts.update(got["num_detections"])
    assert len(counts) > 2


def test_the_tensorflow_2_export_is_rebatched(tmp_path, device):
    function = Detector(threshold=0.5).save(tmp_path)
    engine = tensorkiln.build(tmp_path, device=device, shapes={"input_tensor": "1..8x?x?x3"})
    check_batches(engine, lambda picture: function(tf.constant(picture)))


def test_a_checkpoint_exported_at_batch_1_is_rebatched(tmp_path, device):
    with graph_mode() as graph, session(graph) as peer:
        picture = v1.placeholder(tf.uint8, [1, None, None, 3], "image_tensor")
        results = Detector(threshold=0.5).detect(picture)
        outputs = {name: tf.identity(result, name) for name, result in results.items()}
        peer.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(peer, str(tmp_path / "model.ckpt"))
        engine = tensorkiln.build(prefix, device=device, shapes={"image_tensor": "1..8x?x?x3"})
        check_batches(engine, lambda batch: peer.run(outputs, {picture: batch}))


@pytest.mark.parametrize("form", ["one picture", "loop", "functional loop"])
def test_encoded_pictures_are_refused_with_a_cut_that_works(form):
    def decode(text):
        return tf.ensure_shape(tf.image.decode_image(text, 3), [None, None, 3])

    with graph_mode(form == "functional loop") as graph:
        if form == "one picture":
            batch = tf.image.decode_jpeg(v1.placeholder(tf.string, []), 3)[None]
        else:
            batch = tf.map_fn(
                decode, v1.placeholder(tf.string, [None]), fn_output_signature=tf.uint8
            )
        tf.reduce_mean(tf.cast(batch, tf.float32), [1, 2], name="colour")
    with pytest.raises(tensorkiln.UnsupportedError, match="encoded pictures") as refusal:
        tensorkiln.build(graph.as_graph_def(), device="cpu")
    cut, shape = re.search(r"--cut '(.*?)'(?: --shape '.*=(.*)')?", str(refusal.value)).groups()
    shapes = {cut: shape} if shape else None
    engine = tensorkiln.build(graph.as_graph_def(), device="cpu", cuts=cut, shapes=shapes)
    given = pictures(1, 9, 11)
    got = engine.run(given[0] if form == "one picture" else given)["colour"]
    assert_close(got, given.mean((1, 2), np.float32))
