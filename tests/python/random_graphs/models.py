"""A draft as a model, in its own float type."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support import make_model

from .oracle import OPSET, names_read


def all_graphs(graph):
    yield graph
    for step in graph.node:
        for attribute in step.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def retyped(array, dtype):
    return array.astype(dtype) if array.dtype == np.float32 else array


def retype(model, dtype):
    """Replaces float32, but for the scales of a Resize."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graphs = list(all_graphs(model.graph))
    nodes = [step for graph in graphs for step in graph.node]
    for port in (port for graph in graphs for port in (*graph.input, *graph.output)):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = element
    for step in nodes:
        if step.op_type == "Cast" and step.attribute[0].i == TensorProto.FLOAT:
            step.attribute[0].i = element
        if step.op_type == "ConstantOfShape":
            zero = numpy_helper.from_array(np.zeros(1, dtype))
            step.attribute.append(helper.make_attribute("value", zero))
    scales = {step.input[2] for step in nodes if step.op_type == "Resize"}
    for weight in model.graph.initializer:
        if weight.name not in scales:
            array = retyped(numpy_helper.to_array(weight), dtype)
            weight.CopyFrom(numpy_helper.from_array(array, weight.name))


def model_of(g, outputs):
    """The model that computes these values, and the values that are its inputs."""
    nodes = g.nodes_for(outputs)
    read = names_read(nodes)
    inputs = [value for value in g.inputs if value.name in read or value is g.inputs[0]]
    model = make_model(
        nodes,
        {value.name: (value.dtype, g.declared[value.name]) for value in inputs},
        [value.name for value in outputs],
        {name: g.weights[name] for name in read if name in g.weights},
        OPSET,
    )
    if g.dtype != np.float32:
        retype(model, g.dtype)
    return model, inputs


def listing(g, graph, indent=""):
    """A line for each node, with the shapes of its result and its small constants."""

    def operand(name):
        weight = g.weights.get(name)
        if weight is None:
            return name
        return str(weight.tolist()) if weight.size <= 10 else f"{name}{list(weight.shape)}"

    for step in graph.node:
        bodies = [a.g for a in step.attribute if a.HasField("g")]
        plain = (a for a in step.attribute if not a.HasField("g"))
        words = [*map(operand, step.input)]
        words += [f"{a.name}={helper.get_attribute_value(a)}" for a in plain]
        shapes = g.values[step.output[0]].shapes if step.output[0] in g.values else ""
        yield f"{indent}{', '.join(step.output)} = {step.op_type}({', '.join(words)}) {shapes}"
        for body in bodies:
            takes, gives = ([port.name for port in ports] for ports in (body.input, body.output))
            yield f"{indent}  {takes} -> {gives}"
            yield from listing(g, body, indent + "    ")
