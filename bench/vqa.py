"""A seeded network for visual question answering, as a frozen TensorFlow graph.

VGG-16 gives 196 facts about a picture, and a GRU reads the question. In each of several hops an
attention GRU, unrolled over the facts, then updates a memory. All hops share their weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

SIDE, FACTS, QUESTION_LENGTH = 224, 196, 30
VGG_BLOCKS = ((2, 1), (2, 2), (3, 4), (3, 8), (3, 8))  # Layers, and width in eighths.
OUTPUTS = ["logits", "answer"]


@dataclass(frozen=True)
class Design:
    hops: int = 8
    width: int = 512
    words: int = 40_000
    answers: int = 15_000
    cuts: int = 0  # How many operators that Kiln lacks interrupt the attention GRU.

    def file(self, folder: Path) -> Path:
        """The graph's file, which is written unless it is there."""
        path = folder / f"vqa_{self.hops}_hops_{self.width}_wide_{self.cuts}_cuts.pb"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            partial.write_bytes(Network(self).graph_def().SerializeToString())
            partial.replace(path)
        return path

    def feed(self, batch: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(batch)
        coarse = rng.standard_normal((batch, 7, 7, 3), np.float32)
        return {
            "images:0": coarse.repeat(SIDE // 7, 1).repeat(SIDE // 7, 2),
            "question:0": rng.integers(0, self.words, (batch, QUESTION_LENGTH), np.int32),
        }


class Network:
    def __init__(self, design: Design) -> None:
        import tensorflow

        self.tf, self.design = tensorflow, design
        self.rng = np.random.default_rng(0)
        self.steps = 0

    def weights(self, *shape: int, gain: float = 1.0) -> Any:
        scale = np.float32(gain / np.sqrt(np.prod(shape[:-1])))
        return self.tf.constant(self.rng.standard_normal(shape, np.float32) * scale)

    def dense(self, inputs: int, outputs: int) -> Any:
        tf, matrix, bias = self.tf, self.weights(inputs, outputs), self.weights(outputs, gain=0.1)
        return lambda *parts: tf.nn.bias_add(tf.concat(parts, 1) @ matrix, bias)

    def facts(self, x: Any) -> Any:
        tf = self.tf
        for block, (layers, eighths) in enumerate(VGG_BLOCKS):
            if block:
                x = tf.nn.max_pool2d(x, 2, 2, "SAME")
            for _ in range(layers):
                width = eighths * self.design.width // 8
                x = tf.nn.conv2d(x, self.weights(3, 3, x.shape[3], width, gain=1.4), 1, "SAME")
                x = tf.nn.relu(tf.nn.bias_add(x, self.weights(width, gain=0.1)))
        return tf.reshape(tf.tanh(x), [-1, FACTS, self.design.width])

    def question(self, words: Any) -> Any:
        tf, width = self.tf, self.design.width
        table = self.weights(self.design.words, width, gain=np.sqrt(self.design.words))
        gates, candidate = self.dense(2 * width, 2 * width), self.dense(2 * width, width)
        vectors = tf.unstack(tf.gather(table, words), axis=1)
        h = tf.zeros_like(vectors[0])
        for x in vectors:
            reset, update = tf.split(tf.sigmoid(gates(x, h)), 2, 1)
            h = update * h + (1 - update) * tf.tanh(candidate(x, reset * h))
        return h

    def interrupt(self, h: Any) -> Any:
        spacing = self.design.hops * FACTS // (self.design.cuts + 1)
        self.steps += 1
        is_due = self.steps % spacing == 0 and self.steps // spacing <= self.design.cuts
        return self.tf.math.special.dawsn(h) if is_due else h

    def memory(self, facts: Any, question: Any) -> Any:
        tf, width = self.tf, self.design.width
        attend, score = self.dense(4 * width, width), self.dense(width, 1)
        reset, candidate = self.dense(2 * width, width), self.dense(2 * width, width)
        update = self.dense(3 * width, width)
        rows, memory = tf.unstack(facts, axis=1), question
        for _ in range(self.design.hops):
            keys = question[:, None], memory[:, None]
            likeness = [facts * key for key in keys] + [tf.abs(facts - key) for key in keys]
            hidden = tf.tanh(attend(*(tf.reshape(part, [-1, width]) for part in likeness)))
            attention = tf.nn.softmax(tf.reshape(score(hidden), [-1, FACTS]))
            h = tf.zeros_like(memory)
            for fact, gate in zip(rows, tf.split(attention, FACTS, 1)):
                new = tf.tanh(candidate(fact, tf.sigmoid(reset(fact, h)) * h))
                h = self.interrupt(h + gate * (new - h))
            memory = tf.nn.relu(update(memory, h, question))
        return memory

    def graph_def(self) -> Any:
        tf, design = self.tf, self.design
        with tf.Graph().as_default() as graph:
            images = tf.compat.v1.placeholder(tf.float32, [None, SIDE, SIDE, 3], "images")
            words = tf.compat.v1.placeholder(tf.int32, [None, QUESTION_LENGTH], "question")
            question = self.question(words)
            memory = self.memory(self.facts(images), question)
            logits = self.dense(2 * design.width, design.answers)(memory, question)
            tf.argmax(tf.identity(logits, "logits"), 1, name="answer")
        return graph.as_graph_def()
