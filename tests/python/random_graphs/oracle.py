"""ONNX Runtime as the judge of single nodes, and the nodes that it cannot judge."""

import re
from functools import lru_cache

import numpy as np
import onnxruntime
from onnx import GraphProto, helper

from support import make_model

from .values import UnsuitableError, Value, require

OPSET = 23
LEAST_MARGIN = 1e-4
COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"}
RANKINGS = {"ArgMax", "ArgMin", "TopK"}
# On an empty operand it leaves their results unwritten, or gives them odd shapes.
NEED_ELEMENTS = re.compile(
    "Arg.*|Attention|Einsum|Gather.+|Global.*|Grid.*|(Group|Instance|Layer|RMS)Normalization|"
    "GRU|LSTM|RNN|Pad|Resize|RoiAlign|Scan|TopK"
)
WINDOWS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"}

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 4
OPTIONS.enable_cpu_mem_arena = False


@lru_cache(maxsize=1000)
def session_for(code, inputs):
    nodes = GraphProto.FromString(code).node
    kinds = {name: (dtype, [None] * rank) for name, dtype, rank in inputs}
    model = make_model(nodes, kinds, list(nodes[-1].output), opset=OPSET)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), OPTIONS, ["CPUExecutionProvider"]
    )


def evaluate(nodes, feeds):
    """For each output of the last node, its array for each of the feeds."""
    graph = GraphProto(node=nodes)
    step = graph.node[0]
    if len(nodes) == 1 and not any(a.HasField("g") for a in step.attribute):
        # Without its own names a node is often one that has been seen.
        names = {name: f"in{i}" for i, name in enumerate(feeds[0])}
        step.name, step.input[:] = "", [names.get(name, "") for name in step.input]
        step.output[:] = [f"out{i}" for i in range(len(step.output))]
        feeds = [dict(zip(names.values(), feed.values())) for feed in feeds]
    inputs = tuple((name, array.dtype, array.ndim) for name, array in feeds[0].items())
    try:
        session = session_for(graph.SerializeToString(), inputs)
        return list(zip(*(session.run(None, feed) for feed in feeds)))
    except Exception as error:  # Its errors share no narrower base class.
        raise UnsuitableError from error


def each_set(operand, count):
    return operand.arrays if isinstance(operand, Value) else [np.asarray(operand)] * count


def require_gaps(gaps, operands):
    """Rounding must not be able to change a decision."""
    drifts = np.sum([x.drifts() for x in operands if isinstance(x, Value)], axis=0)
    for gap, drift in zip(gaps, drifts):
        require(np.all(np.abs(gap) > max(LEAST_MARGIN, 8 * drift)))


def is_decision(op, operands):
    floats = any(isinstance(x, Value) and x.dtype.kind == "f" for x in operands)
    return floats and op in COMPARISONS | RANKINGS


def check_decision(op, operands, attributes, count):
    sets = list(zip(*(each_set(x, count) for x in operands)))
    if op in COMPARISONS:
        require_gaps([a - b for a, b in sets], operands)
        return
    gaps, axis = [], attributes["axis"]
    for x, *kept in sets:
        is_descending = op != "ArgMin" and attributes.get("largest", 1)
        ranked = np.sort(np.moveaxis(-x if is_descending else x, axis, 0), 0)
        gaps.append(np.diff(ranked[: int(kept[0][0]) + 1 if kept else 2], axis=0))
    require_gaps(gaps, operands[:1])


def check_operands(op, operands, attributes, count):
    """Turns down what ONNX leaves undefined, and what ONNX Runtime computes against it."""
    sets = [each_set(x, count) for x in operands if x is not None]
    first = sets[0]
    if NEED_ELEMENTS.fullmatch(op):
        require(all(a.size for arrays in sets for a in arrays))
    if op in ("MatMul", "Gemm"):
        require(all(a.ndim and a.shape[-1] for a in first))
    if op in WINDOWS:
        require(all(all(a.shape[1:]) for a in first))
    if op.endswith("Pool") and op in WINDOWS:
        reach = (max(attributes["kernel_shape"]) - 1) * max(attributes.get("dilations", [1]))
        require(all(min(a.shape[2:], default=0) > reach for a in first))
    if op.startswith("Reduce"):
        axes = list(sets[1][0]) if len(sets) > 1 else range(first[0].ndim)
        require(all(-first[0].ndim <= axis < first[0].ndim for axis in axes))
        require(len({axis % first[0].ndim for axis in axes}) == len(axes))
        if not all(a.size for a in first):
            require(min(axes) >= 0)
            require(op == "ReduceSum" or all(a.shape[axis] for a in first for axis in axes))
    if op == "Concat":
        require(-first[0].ndim <= attributes["axis"] < first[0].ndim)
        for parts in zip(*sets):
            require(len({part.ndim for part in parts}) == 1)
            require(len({tuple(np.delete(p.shape, attributes["axis"])) for p in parts}) == 1)
    if op == "Reshape":
        zeroes_count = attributes.get("allowzero") or not all(a.size for a in first)
        require(not any(zeroes_count and 0 in sizes and -1 in sizes for sizes in sets[1]))
    if op == "Pad":
        pads = np.reshape(sets[1][0], (2, -1))
        least = np.maximum(-pads, 0).sum(0) + (attributes["mode"] != "constant") * pads.max(0)
        require(all(np.all(a.shape > least) for a in first))
    if op in ("Div", "Mod") and first[0].dtype.kind != "f":
        require(all(np.all(a) for a in sets[1]))


def names_read(nodes):
    """What the nodes read from outside, in their subgraphs too."""
    read, made = {}, {""}
    for step in nodes:
        names = list(step.input)
        for graph in (helper.get_attribute_value(a) for a in step.attribute if a.HasField("g")):
            own = {port.name for port in graph.input}
            own |= {name for inner in graph.node for name in inner.output}
            used = [*names_read(graph.node), *(port.name for port in graph.output)]
            names += [name for name in used if name not in own]
        read |= dict.fromkeys(name for name in names if name not in made)
        made.update(step.output)
    return list(read)
