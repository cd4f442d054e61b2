"""Writing small ONNX networks as expressions, and reading the structure of their engines."""

import numpy as np

import tensorkiln
from support import assert_close, compare, make_graph, make_model, node, operators, random


class Net:
    """net.Relu(net.Add("x", 1.0)): an operand that is no name becomes a constant."""

    def __init__(self, opset=18, **inputs):
        self.inputs, self.opset = inputs, opset
        self.nodes, self.weights, self.count = [], {}, 0

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = self.fresh("c")
        self.weights[name] = array
        return name

    def weight(self, *shape, scale=1.0):
        return self.constant(random(*shape, seed=self.count + 100) * np.float32(scale))

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            results = [self.fresh("t") for _ in range(outputs)]
            self.nodes.append(node(op, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def conv(self, x, before, after, size=1, **attributes):
        fan_in = before // attributes.get("group", 1)
        weights = self.weight(after, fan_in, size, size, scale=(fan_in * size * size) ** -0.5)
        attributes.setdefault("pads", [size // 2] * 4)
        return self.Conv(x, weights, self.weight(after), **attributes)

    def linear(self, x, before, after):
        return self.Add(
            self.MatMul(x, self.weight(before, after, scale=before**-0.5)), self.weight(after)
        )

    def batch_norm(self, x, channels):
        scale, bias, mean = (self.weight(channels) for _ in range(3))
        return self.BatchNormalization(x, scale, bias, mean, 0.5 + random(channels) ** 2)

    def region(self, make_results, **parameters):
        """A subgraph of the nodes that `make_results` adds."""
        outer, self.nodes = self.nodes, []
        results = [self.Identity(result) for result in make_results()]
        inner, self.nodes = self.nodes, outer
        return make_graph(inner, parameters, results, name=self.fresh("region"))

    def model(self, *outputs):
        return make_model(self.nodes, self.inputs, list(outputs), self.weights, self.opset)

    def feeds(self, size=3):
        """Random inputs, with `size` for each open size."""
        return {
            name: random(*(size if isinstance(d, str) else d for d in shape), seed=seed)
            for seed, (name, shape) in enumerate(self.inputs.items())
        }

    def check(self, *outputs, feeds=None, **options):
        """The engine, checked against ONNX Runtime and against one built with no passes."""
        model = self.model(*outputs)
        all_feeds = feeds or [self.feeds(3), self.feeds(1)]
        engine = compare(model, *all_feeds, **options)
        if options.get("precision", "fp32") == "fp32":
            plain = tensorkiln.build(model, device="cpu", unoptimized=True).run(all_feeds[0])
            for name, got in engine.run(all_feeds[0]).items():
                assert_close(got, plain[name], options.get("tolerance") or 1e-4, name)
        return engine


FREE = {"Reshape", "Dims", "Yield"}


def kernels(engine):
    """As operators(), without those that take no time."""
    return {op: count for op, count in operators(engine).items() if op not in FREE}


def titles(engine):
    """Such as ["Conv 3x3 + add + relu"], in order."""
    return [n["title"] for n in engine.inspect()["nodes"] if n["operator"] not in FREE]


def weight_bytes(engine):
    return engine.inspect()["weight_bytes"]
