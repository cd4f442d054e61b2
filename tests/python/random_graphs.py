"""Seeded random ONNX graphs, with ONNX Runtime's results for several sets of inputs.

Each node runs as soon as it is added, on every set. So recipes need no shape rules: they look at
the values, and one that ONNX Runtime refuses, or that makes a result ill-conditioned, is undone.
"""

from dataclasses import dataclass

import numpy as np
import onnxruntime

from support import make_model, node

LARGEST_VALUE = 100
MOST_ELEMENTS = 60_000


class UnsuitableError(Exception):
    """The recipe does not fit the values at hand."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclass
class Value:
    name: str
    arrays: list  # One for each set of inputs.
    is_ragged: bool = False  # Its shape may depend on data.

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """None for a size that differs between the sets."""
        sizes = zip(*(array.shape for array in self.arrays))
        return [found[0] if len(set(found)) == 1 else None for found in sizes]

    def size(self, axis):
        require(-self.rank <= axis < self.rank and self.shape[axis])
        return self.shape[axis]


def evaluate(step, operands, weights, set_count):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    inputs = {v.name: (v.arrays[0].dtype, [None] * v.rank) for v in operands}
    model = make_model([step], inputs, list(step.output), weights)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feeds = [{v.name: v.arrays[i] for v in operands} for i in range(set_count)]
        return list(zip(*(session.run(None, feed) for feed in feeds)))
    except Exception as error:  # Its errors share no narrower base class.
        raise UnsuitableError from error


class Draft:
    def __init__(self, seed, prefix="v"):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.declared = [], {}, {}
        self.inputs, self.pool = [], []
        self.prefix, self.names = prefix, 0

    def name(self):
        self.names += 1
        return f"{self.prefix}{self.names}"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def add_input(self, shape, all_sizes):
        """A string in `shape` is an open size, which each dict of `all_sizes` gives."""
        arrays = [self.normal(*(sizes.get(d, d) for d in shape)) for sizes in all_sizes]
        value = Value(self.name(), arrays)
        self.declared[value.name] = shape
        self.inputs.append(value)
        self.pool.append(value)

    def constant(self, data):
        name = self.name()
        self.weights[name] = np.float32(data) if isinstance(data, float) else np.asarray(data)
        if isinstance(data, list) and not data:
            self.weights[name] = np.zeros(0, np.int64)
        return name

    def add(self, op, *operands, outputs=1, captures=(), **attributes):
        """An operand is a Value, None for an absent one, or the data of a constant."""
        names = [
            x.name if isinstance(x, Value) else "" if x is None else self.constant(x)
            for x in operands
        ]
        values = [x for x in (*operands, *captures) if isinstance(x, Value)]
        step = node(op, names, [self.name() for _ in range(outputs)], **attributes)
        weights = {name: self.weights[name] for name in names if name in self.weights}
        found = evaluate(step, values, weights, len(self.inputs[0].arrays))
        is_ragged = op in ("NonZero", "Compress") or any(v.is_ragged for v in values)
        results = [Value(n, list(arrays), is_ragged) for n, arrays in zip(step.output, found)]
        for result in results:
            require(len({array.ndim for array in result.arrays}) == 1 and result.rank <= 6)
            for array in result.arrays:
                require(array.size <= MOST_ELEMENTS)
                require(array.dtype.kind != "f" or np.all(np.abs(array) <= LARGEST_VALUE))
        self.nodes.append(step)
        return results[0] if outputs == 1 else results

    def grow(self, recipes, count):
        """Applies recipes to float32 values of the pool, mostly to the newest."""
        for _ in range(20 * count):
            if len(self.pool) - len(self.inputs) == count:
                return
            node_count = len(self.nodes)
            x = self.pool[-1] if self.chance(0.7) else self.pick(*self.pool)
            try:
                result = self.pick(*recipes)(self, x)
                require(any(array.size for array in result.arrays))
                self.pool.append(result)
            except UnsuitableError:
                del self.nodes[node_count:]

    def inner(self, arrays):
        """A draft for a subgraph, whose one input takes each of `arrays` in turn."""
        draft = Draft(self.rng, f"{self.name()}_")
        draft.inputs.append(Value(draft.name(), arrays))
        draft.pool.extend(draft.inputs)
        return draft

    def ends(self):
        """The values that nothing uses, and a few that something does."""
        used = {name for step in self.nodes for name in step.input}
        made = self.pool[len(self.inputs) :]
        return [v for v in made if v.name not in used or self.chance(0.1)] or made[-1:]

    def used_weights(self):
        used = {name for step in self.nodes for name in step.input}
        return {name: data for name, data in self.weights.items() if name in used}

    def model(self, outputs):
        names = [value.name for value in outputs]
        return make_model(self.nodes, self.declared, names, self.used_weights())


def assert_matches(got, want, name):
    """Values are bounded and may cancel, so the error is also allowed a small absolute part."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    error = np.linalg.norm(got.astype(np.float64) - want)
    assert error <= 1e-4 * np.linalg.norm(want) + 2e-5 * np.sqrt(want.size), f"{name}: {error}"
