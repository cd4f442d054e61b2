"""Recipes of If, Loop, Scan and sequences, whose bodies are random graphs too."""

import numpy as np
from onnx import TensorProto

from support import make_graph, node

from .pieces import above, any_axis, as_float, filled, size_of
from .values import Value, require

DEEPEST = 2
MOST_ROWS = 5


def ports(values):
    return {value.name: (value.dtype, [None] * value.rank) for value in values}


def subgraph(g, parameters, results):
    with g.changed(miss_chance=0):
        results = [g.add("Identity", result) for result in results]
    return make_graph(g.nodes_for(results), ports(parameters), ports(results))


def continued(g, x, least=1):
    require(g.depth <= DEEPEST)
    g.pool.append(x)
    return g.grow(g.between(least, 2))


def condition_on(g, x):
    kind = g.pick("data", "data", "size", "constant")
    if kind == "data":
        return above(g, g.add("ReduceMean", x, keepdims=0))
    if kind == "constant":
        return g.chance()
    return g.add("Greater", g.add("Size", x), sorted(array.size for array in x.arrays)[1] - 1)


def branch(g, x):
    condition, branches, ranks = condition_on(g, x), {}, set()
    shared = [g.pick(*g.pool)] * g.between(0, 1)
    for side in ("then_branch", "else_branch"):
        with g.region():
            result = continued(g, x, least=0)
            branches[side] = subgraph(g, [], [result, *shared])
            ranks.add(result.rank)
    require(len(ranks) == 1)
    if not shared:
        return g.add("If", condition, **branches)
    first, second = g.add("If", condition, outputs=2, **branches)
    return g.pick(first, first, second)


def folded_into(g, state, y):
    """A new state of the same shape."""
    if y.shapes != state.shapes:
        y = g.add("Add", state, g.add("ReduceMean", y, keepdims=0))
    y = g.add("Sin", y)
    require(y.shapes == state.shapes)
    return y


def parameter(g, like):
    if isinstance(like, Value):
        return g.value(like.arrays, like.blurred)
    return g.value([np.asarray(like)] * g.set_count)


def loop(g, x):
    """Only the first iteration is seen as it is built, so the body takes no decisions on floats."""
    axis, kind = any_axis(g, filled(x)), g.pick("fixed", "data", "rows", "while")
    trips = g.between(0, 3)
    if kind == "data":
        trips = g.add("Add", g.add("Cast", condition_on(g, x), to=TensorProto.INT64), trips)
    elif kind == "rows":
        require(all(shape[axis] <= MOST_ROWS for shape in x.shapes))
        trips = g.add("Squeeze", size_of(g, x, axis))
    start = g.pick(x, g.add("ConstantOfShape", g.add("Shape", x)))
    with g.region(may_decide=False):
        parameters = step, going, state, idle = [parameter(g, v) for v in (0, True, start, x)]
        if kind == "rows":
            y = g.add("Unsqueeze", g.add("Gather", x, step, axis=axis), [axis])
        else:
            y = g.add("Mul", g.pick(x, idle), g.add("Cos", as_float(g, step)))
        seen = continued(g, g.add("Add", state, y) if g.chance(0.8) else y)
        following = folded_into(g, state, seen)
        going = g.add("Less", step, g.between(0, 2)) if kind == "while" else going
        body = subgraph(g, parameters, [going, following, idle, seen])
    limit = None if kind == "while" else trips
    last, same, history = g.add("Loop", limit, True, start, x, outputs=3, body=body)
    result = g.pick(last, last, same, history)
    require(result is not history or all(len(array) for array in history.arrays))
    return result


def growing_loop(g, x):
    """Each iteration appends to its state, as a decoder does to its keys."""
    axis = any_axis(g, filled(x))
    with g.region(may_decide=False):
        parameters = _, going, state = [parameter(g, v) for v in (0, True, x)]
        row = g.add("Sin", g.add("ReduceMean", state, [axis]))
        body = subgraph(g, parameters, [going, g.add("Concat", state, row, axis=axis)])
    return g.add("Loop", g.between(0, 3), True, x, body=body)


def map_rows(g, x):
    """A Scan with no state. Its body is built on every row of every set."""
    require(filled(x).rank and max(map(len, x.arrays)) <= MOST_ROWS)
    sets = [i for i, array in enumerate(x.arrays) for _ in array]
    outer = {
        name: Value(name, [v.arrays[i] for i in sets], [v.blurred[i] for i in sets])
        for name, v in g.values.items()
    }
    pool = [outer[v.name] for v in g.pool[-2:]]
    with g.region(values=outer, pool=pool, set_count=len(sets)):
        row = g.value(*([np.asarray(r) for a in each for r in a] for each in (x.arrays, x.blurred)))
        body = subgraph(g, [row], [continued(g, row)])
    return g.add("Scan", x, body=body, num_scan_inputs=1)


def through_sequence(g, x):
    axis = any_axis(g, filled(x))
    names = [g.name() for _ in range(5)]
    nodes = [
        node("SplitToSequence", [x.name], names[0], axis=axis),
        node("SequenceAt", [names[0], g.constant(g.pick(0, -1))], names[1]),
        node("Tanh", names[1], names[2]),
        node("SequenceInsert", [names[0], names[2], g.constant(g.pick(0, 1, -1))], names[3]),
        node("ConcatFromSequence", names[3], names[4], axis=axis, new_axis=g.between(0, 1)),
    ]
    return g.add_nodes(nodes)[0]


RECIPES = [branch, branch, branch, loop, loop, loop, growing_loop, map_rows, map_rows]
RECIPES += [through_sequence]
