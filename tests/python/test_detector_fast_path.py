"""What the passes make of a detector's resizing, decoding and suppression."""

import numpy as np
import pytest

import tensorkiln
import tf_detector
from scrambling import scramble
from support import assert_close, operators, random
from tf_detector import Detector, pictures
from tf_support import compare, graph_mode, session, tf, trace, v1

BOXES, CLASSES = 60, 4
WINDOW = np.float32([0, 0, 0.9, 1])


def candidates(seed, levels):
    """Boxes, of which some coincide, are flat or lie outside; and scores of so many levels."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(-3, 11, (BOXES, 2)) / 8
    boxes = np.hstack([corners, corners + rng.integers(0, 5, (BOXES, 2)) / 8])
    return np.float32(boxes), np.float32(rng.integers(0, levels, (BOXES, CLASSES)) / levels)


def suppression(threshold=0.2):
    def function(boxes, scores):
        fields = {"boxes": boxes, "rows": tf.cast(tf.range(BOXES), tf.float32)}
        return tf_detector.suppress(fields, scores, tf.constant(WINDOW), threshold)

    return function


def is_fast(engine):
    found = operators(engine)
    fast = found["Detect"] == 1 and not {"Loop", "If", "NMS", "TopK", "NonZero"} & set(found)
    assert ("fast path" if fast else "general path") in engine.summary()
    return fast


@pytest.mark.parametrize("threshold", [1e-8, 0.5, 0.97])
def test_one_operator_agrees_with_tensorflow_and_the_general_path(threshold, device):
    runs = [candidates(seed, levels) for seed, levels in enumerate([1, 2, 3, 8, 2**20] * 4)]
    fast = compare(suppression(threshold), *runs, device=device)
    assert is_fast(fast)
    graph, names = trace(suppression(threshold), runs[0])
    general = tensorkiln.build(graph.as_graph_def(), device=device, outputs=names, unoptimized=True)
    assert operators(general)["NMS"] == CLASSES
    for boxes, scores in runs:
        want = general.run({"x0": boxes, "x1": scores})
        for name, got in fast.run({"x0": boxes, "x1": scores}).items():
            assert_close(got, want[name], 1e-6, name)


def sorted_worst_first(fields):
    rows = tf.math.top_k(-fields["scores"], tf.shape(fields["boxes"])[0]).indices
    return tf_detector.take(fields, rows)


def overlap_by_class(original):
    limits = iter(np.linspace(0.2, 0.8, CLASSES).tolist())
    return lambda boxes, scores, most, _, least: original(boxes, scores, most, next(limits), least)


@pytest.mark.parametrize("change", ["order", "overlap by class", "soft"])
def test_near_misses_take_the_general_path(change, monkeypatch, device):
    original = tf.image.non_max_suppression_with_scores
    if change == "order":
        monkeypatch.setattr(tf_detector, "sort_by_score", sorted_worst_first)
    else:
        soft = lambda *operands: original(*operands, soft_nms_sigma=0.5)  # noqa: E731
        changed = soft if change == "soft" else overlap_by_class(original)
        monkeypatch.setattr(tf.image, "non_max_suppression_with_scores", changed)
    runs = [candidates(seed, 2**20) for seed in range(3)]
    assert not is_fast(compare(suppression(), *runs, device=device))


def test_names_and_order_do_not_matter(device):
    with graph_mode() as graph, session(graph) as peer:
        picture = v1.placeholder(tf.uint8, [2, None, None, 3], "image_tensor")
        results = Detector(threshold=0.3).detect(picture)
        names = [tf.identity(result, name).op.name for name, result in results.items()]
        peer.run(v1.global_variables_initializer())
        given = pictures(2, 50, 70)
        want = peer.run(results, {picture: given})
        frozen = v1.graph_util.convert_variables_to_constants(peer, graph.as_graph_def(), names)
    plain = tensorkiln.build(frozen, device=device, outputs=names)
    scramble(frozen, [*names, "image_tensor"])
    engine = tensorkiln.build(frozen, device=device, outputs=names)
    assert operators(engine)["Detect"] == operators(plain)["Detect"] > 0
    assert not {"Loop", "NMS"} & set(operators(engine))
    for name, got in engine.run(given).items():
        assert_close(got, want[name], name=name)


def test_decoding_is_one_program_over_constant_anchors(device):
    def function(codes):
        anchors = tf.tile(tf_detector.grid_anchors(4, 0.3)[None], [tf.shape(codes)[0], 1, 1])
        return tf_detector.decode(tf.reshape(codes, [-1, 4]), tf.reshape(anchors, [-1, 4]))

    runs = [[random(batch, 48, 4)] for batch in (1, 3, 0)]
    found = operators(compare(function, *runs, open_axes=1, device=device))
    assert found["Pointwise"] == 1
    assert not {"Expand", "Transpose", "Concat"} & set(found)


def test_a_resize_loop_and_its_normalisation_are_one_step(device):
    def function(batch):
        resized = tf.map_fn(lambda one: v1.image.resize(one, [13, 17]), tf.cast(batch, tf.float32))
        return resized * (2 / 255) - 1

    runs = [[pictures(1, 30, 9)], [pictures(3, 5, 41)]]
    found = operators(compare(function, *runs, open_axes=3, device=device))
    assert set(found) - {"Dims", "Reshape"} == {"Resize"}


def test_padding_behind_a_keep_aspect_resize_has_a_known_size(device):
    def function(batch):
        size = tf.cast(tf.shape(batch)[1:3], tf.float32)
        size = tf.cast(tf.round(size * (24 / tf.reduce_max(size))), tf.int32)
        padding = [[0, 0], [0, 24 - size[0]], [0, 24 - size[1]], [0, 0]]
        return tf.pad(v1.image.resize(batch, size), padding)

    runs = [[pictures(1, 30, 9)], [pictures(2, 5, 41)]]
    engine = compare(function, *runs, open_axes=3, device=device)
    assert tuple(engine.outputs[0].shape[1:]) == (24, 24, 3)
