"""A seeded SSDLite in the form that the Object Detection API's TensorFlow 2 exporter gives.

The signature takes one uint8 picture of any size. Resizing is a functional While, weights are
variables, and suppression is unrolled by class, with the anchor indices and all class scores
carried along. The blocks are MobileNet v3's: depthwise, squeeze-and-excite and hard-swish.
"""

import numpy as np

from tf_support import tf, v1

SIDE, ROOM = 64, 20
ANCHOR_SHAPES = [(1.0, 1.0), (0.7, 1.4), (1.4, 0.7)]


def hard_sigmoid(x):
    return tf.nn.relu6(x + 3.0) * 0.16667


def take(fields, rows):
    return {name: tf.gather(field, rows) for name, field in fields.items()}


def sort_by_score(fields):
    return take(fields, tf.math.top_k(fields["scores"], tf.shape(fields["boxes"])[0]).indices)


def areas(boxes):
    top, left, bottom, right = tf.split(boxes, 4, 1)
    return tf.squeeze((bottom - top) * (right - left), [1])


def clip_to_window(fields, window):
    low_y, low_x, high_y, high_x = tf.unstack(window)
    limits = [(low_y, high_y), (low_x, high_x)] * 2
    edges = tf.split(fields["boxes"], 4, 1)
    boxes = tf.concat([tf.maximum(tf.minimum(e, b), a) for e, (a, b) in zip(edges, limits)], 1)
    rows = tf.cast(tf.reshape(tf.where(areas(boxes) > 0.0), [-1]), tf.int32)
    return take(fields | {"boxes": boxes}, rows)


def relative_to_window(boxes, window):
    top, left, bottom, right = tf.split(boxes - [window[0], window[1], window[0], window[1]], 4, 1)
    down, across = 1.0 / (window[2] - window[0]), 1.0 / (window[3] - window[1])
    return tf.concat([down * top, across * left, down * bottom, across * right], 1)


def pad_or_clip(rows):
    rest = rows.shape.rank - 1
    size = v1.where(tf.shape(rows)[0] - ROOM > 0, ROOM, -1)
    rows = tf.slice(rows, [0] * (rest + 1), [size] + [-1] * rest)
    behind = [ROOM - tf.shape(rows)[0]] + [0] * rest
    return tf.pad(rows, tf.stack([tf.zeros(rest + 1, tf.int32), behind], 1))


def suppress_class(fields, scores, label, threshold):
    column = tf.reshape(tf.slice(scores, [0, label], tf.stack([tf.shape(scores)[0], 1])), [-1])
    most = tf.minimum(ROOM, tf.shape(fields["boxes"])[0])
    rows, kept = tf.image.non_max_suppression_with_scores(
        fields["boxes"], column, most, 0.6, threshold
    )
    found = tf.shape(rows)[0]
    chosen = take(fields, tf.concat([rows, tf.zeros(most - found, tf.int32)], 0))
    kept = tf.concat([kept, tf.zeros(most - found)], -1)
    chosen["scores"] = v1.where(tf.range(most) < found, kept, -1 * tf.ones(most))
    chosen["classes"] = tf.zeros_like(chosen["scores"]) + label
    return chosen


def suppress(fields, scores, window, threshold):
    """One picture's padded detections, and their count."""
    parts = [suppress_class(fields, scores, label, threshold) for label in range(scores.shape[1])]
    fields = sort_by_score({name: tf.concat([p[name] for p in parts], 0) for name in parts[0]})
    fields = clip_to_window(fields, window)
    blanks = -1 * tf.ones(tf.shape(fields["boxes"])[0])
    fields["scores"] = v1.where(tf.cast(areas(fields["boxes"]), tf.bool), fields["scores"], blanks)
    found = tf.reduce_sum(tf.cast(fields["scores"] >= 0, tf.int32))
    fields = sort_by_score(fields)
    fields["boxes"] = relative_to_window(fields["boxes"], window)
    most = tf.minimum(ROOM, tf.shape(fields["boxes"])[0])
    fields = take(take(fields, tf.range(most)), tf.range(v1.where(most > found, found, most)))
    count = tf.shape(fields["boxes"])[0]
    return {name: pad_or_clip(field) for name, field in fields.items()}, count


def grid_anchors(side, scale):
    """Rows of centre y, centre x, height and width."""
    centres = (np.arange(side) + 0.5) / side
    rows = [
        (y, x, h * scale, w * scale) for y in centres for x in centres for h, w in ANCHOR_SHAPES
    ]
    return np.float32(rows)


def decode(codes, anchors):
    y, x, height, width = tf.unstack(tf.transpose(anchors))
    dy, dx, dh, dw = tf.unstack(tf.transpose(codes))
    y, x = dy / 10.0 * height + y, dx / 10.0 * width + x
    height, width = tf.exp(dh / 5.0) * height, tf.exp(dw / 5.0) * width
    corners = [y - height / 2.0, x - width / 2.0, y + height / 2.0, x + width / 2.0]
    return tf.transpose(tf.stack(corners))


def resize(picture):
    scaled = (2.0 / 255.0) * tf.cast(picture, tf.float32)[None] - 1.0
    resized = tf.stack([v1.image.resize(one, [SIDE, SIDE]) for one in tf.unstack(scaled)])
    return resized[0], tf.stack([SIDE, SIDE, tf.shape(picture)[2]])


class Detector(tf.Module):
    def __init__(self, classes=3, threshold=1e-8):
        self.classes, self.threshold, self.weights = classes, threshold, {}
        self.predict(tf.zeros([1, SIDE, SIDE, 3]))

    def weight(self, name, *shape):
        if name not in self.weights:
            values = np.random.default_rng(len(self.weights)).standard_normal(shape, np.float32)
            self.weights[name] = tf.Variable(values * np.float32((2 / np.prod(shape[:-1])) ** 0.5))
        return self.weights[name]

    def norm(self, x, name):
        gain, shift, mean, spread = (0.1 * self.weight(name + part, x.shape[-1]) for part in "abcd")
        return v1.nn.fused_batch_norm(x, 1 + gain, shift, mean, tf.exp(spread), is_training=False)[
            0
        ]

    def project(self, x, name, channels):
        return tf.nn.conv2d(x, self.weight(name, 1, 1, x.shape[-1], channels), 1, "SAME")

    def depthwise(self, x, name, stride):
        taps = self.weight(name, 3, 3, x.shape[-1], 1) * x.shape[-1] ** 0.5
        return self.norm(tf.nn.depthwise_conv2d(x, taps, [1, stride, stride, 1], "SAME"), name)

    def block(self, x, name):
        x = self.norm(self.project(x, name + "expand", 24), name + "expand")
        x = self.depthwise(x * hard_sigmoid(x), name + "depthwise", 2)
        summary = tf.nn.relu(self.project(tf.reduce_mean(x, [1, 2], True), name + "squeeze", 8))
        x = x * hard_sigmoid(self.project(summary, name + "excite", 24))
        return self.norm(self.project(x, name + "project", 12), name + "project")

    def head(self, x, name, width):
        x = tf.nn.relu6(self.depthwise(x, name + "depthwise", 1))
        x = self.project(x, name, len(ANCHOR_SHAPES) * width)
        x = tf.nn.bias_add(x, self.weight(name + "bias", x.shape[-1]) * 0.1)
        return tf.reshape(x, [tf.shape(x)[0], -1, width])

    def predict(self, x):
        """Box codes, class logits and anchors."""
        x = self.block(self.block(x, "first"), "second")
        codes, logits, anchors = [], [], []
        for name, scale in (("fine", 0.2), ("coarse", 0.5)):
            x = self.block(x, name)
            codes.append(self.head(x, name + "boxes", 4))
            logits.append(self.head(x, name + "classes", self.classes + 1) * 0.5 - 2.0)
            anchors.append(grid_anchors(x.shape[1], scale))
        return tf.concat(codes, 1), tf.concat(logits, 1), np.concatenate(anchors)

    def detect(self, pictures):
        """For a batch of a fixed size."""
        resized, sizes = tf.map_fn(resize, pictures, fn_output_signature=(tf.float32, tf.int32))
        codes, logits, anchors = self.predict(tf.ensure_shape(resized, [None, SIDE, SIDE, 3]))
        batch, count = pictures.shape[0], len(anchors)
        tiled = tf.reshape(tf.tile(anchors[None], [batch, 1, 1]), [-1, 4])
        boxes = tf.reshape(decode(tf.reshape(codes, [-1, 4]), tiled), [batch, count, 4])
        all_scores = tf.reshape(tf.sigmoid(logits), [batch, count, self.classes + 1])
        scores = tf.slice(all_scores, [0, 0, 1], [-1, -1, -1])
        heights, widths, _ = tf.unstack(tf.cast(sizes, tf.float32), 3, 1)
        zeroes = tf.zeros_like(heights)
        windows = tf.stack([zeroes, zeroes, heights / SIDE, widths / SIDE], 1)
        results = []
        for one in zip(*(tf.unstack(t, batch) for t in (boxes, all_scores, scores, windows))):
            fields = {"boxes": one[0], "multiclass_scores": one[1]}
            fields["anchor_indices"] = tf.cast(tf.range(count), tf.float32)
            fields, found = suppress(fields, one[2], one[3], self.threshold)
            fields["anchor_indices"] = tf.cast(fields["anchor_indices"], tf.int32)
            results.append(
                {f"detection_{k}": v for k, v in fields.items()} | {"num_detections": found}
            )
        outputs = {k: tf.cast(tf.stack([r[k] for r in results]), tf.float32) for k in results[0]}
        outputs["detection_classes"] += 1
        return outputs | {"raw_detection_boxes": boxes, "raw_detection_scores": all_scores}

    def save(self, folder):
        """Writes the SavedModel, and returns its signature's function."""
        picture = tf.TensorSpec([1, None, None, 3], tf.uint8, "input_tensor")
        function = tf.function(self.detect, autograph=False).get_concrete_function(picture)
        tf.saved_model.save(self, str(folder), function)
        return function


def pictures(count, height, width, seed=0):
    """Blocks of random colours, which survive resizing."""
    blocks = np.random.default_rng(seed).integers(0, 256, (count, 9, 9, 3), np.uint8)
    return blocks[:, np.arange(height) * 9 // height][:, :, np.arange(width) * 9 // width].copy()
