"""TensorRT's detection plugins, from ONNX and from the registry, against NumPy."""

import numpy as np
import pytest

import tensorkiln
import tensorkiln.compat.tensorrt as trt
from support import assert_close, make_model, node
from trt_support import Trial, greedy_nms, random

KEEP = 12


@pytest.fixture(params=["onnx", "registry"])
def check(request, device):
    def through_onnx(op, inputs, fields, *want):
        feeds = {f"x{index}": x for index, x in enumerate(inputs)}
        names = [f"y{index}" for index in range(len(want))]
        model = make_model([node(op, feeds, names, domain="TRT", **fields)], feeds, names)
        for got, expected in zip(tensorkiln.build(model, device=device).run(feeds).values(), want):
            assert_close(got, expected)

    def through_registry(op, inputs, fields, *want):
        t = Trial()
        assert trt.init_libnvinfer_plugins(t.log, "")
        [creator] = [x for x in trt.get_plugin_registry().plugin_creator_list if x.name == op]
        assert set(fields) <= {field.name for field in creator.field_names}
        given = [trt.PluginField(name, np.array([value])) for name, value in fields.items()]
        plugin = creator.create_plugin(name=op, field_collection=trt.PluginFieldCollection(given))
        t.expect(t.add_plugin_v2([t.input(x) for x in inputs], plugin), *want)
        t.check()

    return through_onnx if request.param == "onnx" else through_registry


def candidates(count=30):
    low = abs(random(2, count, 2)) / 4
    return np.concatenate([low, low + 0.3 + abs(random(2, count, 2, seed=1)) / 4], 2)


def detections(boxes, scores, least, padding):
    """Counts, boxes, scores and classes. Class 0 is the background."""
    scores = np.where(np.arange(scores.shape[2]) > 0, scores, -np.inf)
    rows = np.array(greedy_nms(boxes[:, :, None], scores, KEEP, 0.5, least))
    counts, table = np.zeros(2, np.int32), np.zeros((2, KEEP, 6), np.float32)
    table[..., 5] = padding
    for image in range(2):
        _, kinds, places = rows[rows[:, 0] == image][:KEEP].T
        counts[image] = len(kinds)
        table[image, : len(kinds)] = np.c_[
            boxes[image, places], scores[image, places, kinds], kinds
        ]
    assert 0 < counts.min() < KEEP
    return counts, table[..., :4], table[..., 4], table[..., 5]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_efficient_nms(check):
    anchors, offsets, logits = candidates()[:1], random(2, 30, 4) / 5, random(2, 30, 3)
    centres = anchors[..., :2] + offsets[..., :2] * anchors[..., 2:]
    halves = anchors[..., 2:] * np.exp(offsets[..., 2:]) / 2
    boxes = np.concatenate([centres - halves, centres + halves], 2)
    counts, *found, classes = detections(boxes, sigmoid(logits), 0.75, 0)
    fields = {"score_threshold": 0.75, "iou_threshold": 0.5, "max_output_boxes": KEEP}
    fields |= {"background_class": 0, "score_activation": 1, "box_coding": 1}
    want = counts[:, None], *found, classes.astype(np.int32)
    check("EfficientNMS_TRT", [offsets, logits, anchors], fields, *want)


def test_batched_nms(check):
    boxes, scores = candidates(), sigmoid(random(2, 30, 3))
    counts, found, *rest = detections(boxes, scores, 0.7, -1)
    fields = {"shareLocation": 1, "backgroundLabelId": 0, "numClasses": 3, "topK": 30}
    fields |= {"keepTopK": KEEP, "scoreThreshold": 0.7, "iouThreshold": 0.5, "isNormalized": 1}
    check("BatchedNMS_TRT", [boxes[:, :, None], scores], fields, counts, found.clip(0, 1), *rest)


def test_ssd_nms(check):
    priors, variances = candidates()[0], np.float32([0.1, 0.1, 0.2, 0.2])
    offsets, logits = random(2, 30, 4), random(2, 30, 3)
    sizes, moves = priors[:, 2:] - priors[:, :2], offsets[..., [1, 0, 3, 2]] * variances
    centres = priors[:, :2] + sizes / 2 + moves[..., :2] * sizes
    halves = sizes * np.exp(moves[..., 2:]) / 2
    boxes = np.concatenate([centres - halves, centres + halves], 2)
    counts, found, scores, classes = detections(boxes, sigmoid(logits), 0.75, -1)
    images = np.float32([[0], [1]]).repeat(KEEP, 1)
    rows = np.dstack([images, classes, scores, found.clip(0, 1)])[:, None]
    anchors = np.stack([priors, np.tile(variances, (30, 1))]).reshape(1, 2, -1, 1)
    fields = {"numClasses": 3, "topK": 30, "keepTopK": KEEP, "confSigmoid": 1}
    fields |= {"confidenceThreshold": 0.75, "nmsThreshold": 0.5, "inputOrder": [1, 0, 2]}
    inputs = [logits.reshape(2, -1, 1, 1), offsets.reshape(2, -1, 1, 1), anchors]
    check("NMS_TRT", inputs, fields, rows, counts.reshape(2, 1, 1, 1))


def test_flatten_concat(check):
    parts = [random(2, 3, 2, 2), random(2, 5, 1, 2)]
    want = np.concatenate([x.reshape(2, -1) for x in parts], 1)[:, :, None, None]
    check("FlattenConcat_TRT", parts, {"axis": 1}, want)


def test_grid_anchor(check):
    def layer(side, shapes):
        centres = (np.arange(side) + 0.5) / side
        halves = [(scale * ratio**0.5 / 2, scale / ratio**0.5 / 2) for scale, ratio in shapes]
        boxes = [(x - w, y - h, x + w, y + h) for y in centres for x in centres for w, h in halves]
        return np.float32([boxes, [(0.1, 0.1, 0.2, 0.2)] * len(boxes)]).reshape(1, 2, -1, 1)

    first = layer(3, [(0.1, 1), (0.3, 2), (0.3, 0.5)])
    second = layer(2, [(0.8, 1), (0.8, 2), (0.8, 0.5), (0.8**0.5, 1)])
    fields = {"numLayers": 2, "minSize": 0.3, "maxSize": 0.8, "aspectRatios": [1.0, 2.0, 0.5]}
    fields |= {"variance": [0.1, 0.1, 0.2, 0.2], "featureMapShapes": [3, 2]}
    check("GridAnchor_TRT", [random(1, 1, 3, 3)], fields, first, second)
