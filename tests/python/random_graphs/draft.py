"""A graph under construction.

Each node runs as soon as it is added, on every set of inputs. So recipes need no shape rules: they
look at the values. One that ONNX Runtime refuses, or whose result is ill-conditioned, is undone.
"""

from contextlib import contextmanager

import numpy as np

from support import node

from . import oracle
from .near_misses import CHANGES, Step
from .values import UnsuitableError, Value, blur, is_well_conditioned, require

MOST_ELEMENTS = 30_000
LARGEST_STEP = 10_000  # Float16 holds it.
FEW = 4  # A constant of more elements is a weight, which may be rounded.
LAYERS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN"}
EXACT = {"Where", "Identity", "Reshape", "Transpose", "Unsqueeze", "Squeeze", "Slice", "Expand"}
ONLY_FLOAT32 = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "NonMaxSuppression"}


def as_array(data):
    if isinstance(data, float):
        return np.asarray(data, np.float32)
    return np.zeros(0, np.int64) if isinstance(data, list) and not data else np.asarray(data)


class Draft:
    def __init__(self, rng, all_sizes, precision, dtype):
        """Each dict of `all_sizes` gives the open sizes of one set of inputs. The draft is made in
        float32, for a model that will be in `dtype` and is judged by `precision`'s tolerance."""
        self.rng, self.all_sizes, self.precision, self.dtype = rng, all_sizes, precision, dtype
        self.nodes, self.weights, self.values, self.names = [], {}, {}, 0
        self.inputs, self.declared, self.fixed_inputs = [], {}, set()
        self.pool, self.exposed = [], []  # What recipes build on, and further outputs.
        self.recipes, self.set_count, self.depth = [], len(all_sizes), 0
        self.miss_chance, self.may_decide, self.is_masking = 0, True, False

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def value(self, arrays, blurred=None, name=None):
        value = Value(name or self.name(), list(arrays), list(blurred or arrays))
        self.values[value.name] = value
        return value

    def blurred(self, arrays, as_bytes=False):
        return [blur(self.rng, array, self.precision, as_bytes) for array in arrays]

    def declare(self, shape, arrays):
        require(self.depth == 0)
        value = self.value(arrays, self.blurred(arrays))
        self.declared[value.name] = shape
        self.inputs.append(value)
        return value

    def add_input(self, shape=None, make=None):
        """A string in `shape` is an open size. By default it is like the first input."""
        shape = self.declared[self.inputs[0].name] if shape is None else shape
        make = make or (lambda dims: self.normal(*dims))
        return self.declare(shape, [make([s.get(d, d) for d in shape]) for s in self.all_sizes])

    def add_fixed_input(self, data):
        """An input that is the same in every set."""
        value = self.declare(list(np.shape(data)), [as_array(data)] * self.set_count)
        self.fixed_inputs.add(value.name)
        return value

    def constant(self, data):
        name = self.name()
        self.weights[name] = as_array(data)
        return name

    def add(self, op, *operands, outputs=1, **attributes):
        """An operand is a Value, None for an absent one, or the data of a constant."""
        step = Step(op, list(operands), attributes)
        if outputs == 1 and self.chance(self.miss_chance):
            self.miss_chance = 0
            any(CHANGES[i](self, step) for i in self.rng.permutation(len(CHANGES)))
        return self.emit(step, outputs)

    def emit(self, step, outputs=1):
        require(self.dtype == np.float32 or step.op not in ONLY_FLOAT32)
        if step.op in LAYERS:  # Calibration refuses a model whose layers only ever see zeroes.
            require(all(any(map(np.any, x.arrays)) for x in step.operands if isinstance(x, Value)))
        try:
            oracle.check_operands(step.op, step.operands, step.attributes, self.set_count)
            if oracle.is_decision(step.op, step.operands):
                require(self.may_decide)
                oracle.check_decision(step.op, step.operands, step.attributes, self.set_count)
        except (ValueError, IndexError) as error:  # The shapes do not fit.
            raise UnsuitableError from error
        names = [
            x.name if isinstance(x, Value) else "" if x is None else self.constant(x)
            for x in step.operands
        ]
        made = [self.name() for _ in range(outputs)]
        results = self.add_nodes([node(step.op, names, made, **step.attributes)])
        if step.is_exposed and is_well_conditioned(results[0], self.precision):
            self.exposed.append(results[0])
        return results[0] if outputs == 1 else results

    def add_nodes(self, nodes):
        """Gives the outputs of the last. The others' may be sequences."""
        op, count = nodes[-1].op_type, self.set_count
        plain, blurred = {}, {}
        for name in oracle.names_read(nodes):
            weight = self.weights.get(name)
            if weight is None:
                plain[name], blurred[name] = self.values[name].arrays, self.values[name].blurred
            else:
                plain[name] = blurred[name] = [weight] * count
                if weight.size > FEW or op in LAYERS:
                    blurred[name] = self.blurred(plain[name])
            if op in LAYERS or (op == "Gather" and weight is not None):
                blurred[name] = self.blurred(blurred[name], as_bytes=True)
        is_exact = op == "Shape" or all(arrays[0].dtype.kind != "f" for arrays in plain.values())
        sets = [plain] if is_exact else [plain, blurred]
        feeds = [{k: v[i] for k, v in each.items()} for each in sets for i in range(count)]
        results = []
        for name, arrays in zip(nodes[-1].output, oracle.evaluate(nodes, feeds)):
            exact, moved = arrays[:count], arrays[-count:]
            require(len({array.ndim for array in arrays}) == 1 and exact[0].ndim <= 6)
            for array, other in zip(exact, moved):
                require(array.dtype.kind == "f" or np.array_equal(array, other))
                require(array.size <= MOST_ELEMENTS and array.shape == other.shape)
                if array.dtype.kind == "f" and self.is_masking:
                    require(not np.any(array > LARGEST_STEP))
                elif array.dtype.kind == "f":
                    require(np.abs(array).max(initial=0) <= LARGEST_STEP)
            results.append(self.value(exact, moved if op in EXACT else self.blurred(moved), name))
        self.nodes += nodes
        return results

    @contextmanager
    def changed(self, **fields):
        before = {field: getattr(self, field) for field in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(before)

    def region(self, **fields):
        """Nodes go to a list of their own, and what they make is forgotten afterwards."""
        own = {"nodes": [], "pool": list(self.pool), "values": dict(self.values)}
        return self.changed(**own | {"depth": self.depth + 1, "miss_chance": 0} | fields)

    def apply(self, recipe, x):
        """The recipe's result, or None with the draft as it was."""
        node_count, exposed_count, values = len(self.nodes), len(self.exposed), dict(self.values)
        try:
            with self.changed(miss_chance=self.pick(0, 0, 0, 0.04, 0.1, 0.3)):
                result = recipe(self, x)
            require(result.dtype == np.float32 and result is not x)
            require(any(array.size for array in result.arrays) or self.chance(0.2))
            require(is_well_conditioned(result, self.precision))
        except UnsuitableError:
            del self.nodes[node_count:], self.exposed[exposed_count:]
            self.values = values
            return None
        result.blurred = self.blurred(result.blurred, as_bytes=True)
        return result

    def grow(self, count):
        """Applies recipes to float32 values of the pool, mostly to the newest. Gives the last."""
        wanted = len(self.pool) + count
        for _ in range(6 * count):
            x = self.pool[-1] if self.chance(0.7) else self.pick(*self.pool)
            if result := self.apply(self.pick(*self.recipes), x):
                self.pool.append(result)
            if len(self.pool) == wanted:
                break
        return self.pool[-1]

    def nodes_for(self, results):
        """The nodes of the current region that these values need."""
        needed, kept = {value.name for value in results}, []
        for step in reversed(self.nodes):
            if needed.intersection(step.output):
                needed.update(oracle.names_read([step]))
                kept.append(step)
        return kept[::-1]

    def ends(self):
        """The values that nothing uses, and a few that something does."""
        used = {name for step in self.nodes for name in oracle.names_read([step])}
        made = [value for value in self.pool if value not in self.inputs]
        ends = [value for value in made if value.name not in used or self.chance(0.1)]
        return list(dict.fromkeys(ends + made[-1:] + self.exposed))
