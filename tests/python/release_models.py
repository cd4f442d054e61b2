"""The models whose engines each release keeps. Between them they use every operator of the format.

Each function gives a model, its inputs and the outputs that ONNX Runtime, TensorFlow or NumPy gave.
"""

import numpy as np

import precision_models
from nets import Net
from support import make_model, node, random, reference


def judged(net, outputs, feeds=None):
    model, feeds = net.model(*outputs), feeds or net.feeds(3)
    return model, feeds, reference(model, feeds)


def layers(make):
    net, output = make()
    return judged(net, [output])


def residual():
    return layers(precision_models.residual_network)


def mobile():
    return layers(precision_models.mobile_network)


def encoder():
    return layers(precision_models.encoder)


def winograd():
    """Its weights are transformed at first use."""
    net = Net(x=["n", 1, 16, 16])
    return judged(net, [net.conv(net.Relu(net.conv(net.conv("x", 1, 32), 32, 32, 3)), 32, 1)])


def control_flow():
    """A Loop around an If, lists, and a size that depends on data."""
    net = Net(x=["n", 8])
    turn, scalar, flag = net.weight(8, 8, scale=0.4), (np.int64, []), (np.bool_, [])

    def step():
        turned = net.MatMul("state", turn)
        state = net.If(
            net.Equal(net.Mod("i", 2), 0),
            then_branch=net.region(lambda: [net.Tanh(turned)]),
            else_branch=net.region(lambda: [net.Add(turned, "x")]),
        )
        return "go", state, state

    body = net.region(step, i=scalar, go=flag, state=["n", 8])
    last, history = net.Loop(5, "", "x", body=body, outputs=2)
    rows = net.SequenceErase(net.SequenceInsert(net.SplitToSequence("x"), last), 0)
    middle = net.SequenceAt(rows, net.Div(net.SequenceLength(rows), 2))
    joined = net.ConcatFromSequence(rows, axis=0)
    return judged(net, [history, middle, joined, net.NonZero(net.Greater(last, 0.0))])


def functions():
    net = Net(opset=20, x=["n", 8])
    unit = net.Sigmoid("x")
    whole = net.Cast(net.Mul("x", 9.0), to=6)
    byte = net.Cast(net.Mul(unit, 99.0), to=2)
    of_any = "Neg Abs Sign Floor Ceil Round Exp Sin Cos Atan Sinh Cosh Tanh Asinh Erf Softplus Relu"
    of_any += " HardSwish Gelu IsNaN IsInf"
    results = [getattr(net, op)("x") for op in of_any.split()]
    results += [getattr(net, op)(unit) for op in ("Sqrt", "Log", "Tan", "Asin", "Acos", "Atanh")]
    of_two = "Add Sub Mul Div Min Max PRelu Equal Less LessOrEqual"
    results += [getattr(net, op)("x", unit) for op in of_two.split()]
    results += [getattr(net, f"Bitwise{op}")(whole, np.int32(5)) for op in ("And", "Or", "Xor")]
    results += [net.BitShift(byte, np.uint8(1), direction=way) for way in ("LEFT", "RIGHT")]
    results += [
        net.Acosh(net.Add(unit, 1.0)),
        net.Gelu("x", approximate="tanh"),
        net.Reciprocal(net.Sqrt(unit)),
        net.Pow(unit, "x"),
        net.Mod(whole, np.int32(3)),
        net.Mod("x", unit, fmod=1),
        net.Where(net.Not(net.Less("x", unit)), "x", unit),
        net.Clip("x", -0.5, 0.25),
    ]
    return judged(net, results)


def operators():
    net = Net(x=["n", 4, 6, 6])
    flat = net.Reshape("x", [0, 12, 12])
    places = np.int64([[[2, 0], [1, 11]]])
    rows = net.Transpose(flat, perm=[1, 0, 2])
    corners = np.float32([[0, 0, 4, 4], [0, 1, 4, 4], [3, 3, 5, 6]])
    scores = net.Slice(flat, [0, 0, 0], [1, 2, 3])
    heads = net.Softmax(net.Mul(net.MatMul("x", net.Transpose("x", perm=[0, 1, 3, 2])), 0.4))
    grid = net.Tanh(net.Reshape("x", [0, 8, 9, 2]))
    count = net.Gather(net.Shape("x"), 0)
    results = [
        net.Expand(scores, [2, 2, 3]),
        net.Concat(flat, net.Neg(flat), axis=1),
        net.Slice("x", [4], [0], [3], [-2]),
        net.Pad("x", [0, 0, 1, 0, 0, 0, 0, 2], mode="reflect"),
        net.Gather("x", [3, -2], axis=1),
        net.GatherElements(flat, places, axis=2),
        net.GatherND(flat, places),
        net.ScatterElements(flat, places, random(1, 2, 2), axis=2, reduction="add"),
        net.ScatterND(flat, np.int64([[0, 3]]), random(1, 12)),
        net.Range(0, count, 1),
        *(getattr(net, f"Reduce{op}")("x", [2]) for op in ("Sum", "Mean", "Max", "Min", "Prod")),
        net.ArgMax("x", axis=1),
        net.CumSum(flat, 1, exclusive=1, reverse=1),
        net.LogSoftmax(flat, axis=1),
        net.LayerNormalization(flat, net.weight(12), net.weight(12)),
        net.InstanceNormalization("x", net.weight(4), net.weight(4)),
        net.ConvTranspose("x", net.weight(4, 2, 3, 3), strides=[2, 1]),
        net.AveragePool("x", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 0], ceil_mode=1),
        net.MaxPool("x", kernel_shape=[2, 2], outputs=2)[1],
        net.MatMul(heads, "x"),
        net.LSTM(rows, net.weight(1, 12, 12), net.weight(1, 12, 3), hidden_size=3),
        net.GRU(rows, net.weight(1, 9, 12), net.weight(1, 9, 3), hidden_size=3),
        *(net.Resize("x", "", [1.0, 1, 1.5, 0.5], mode=m) for m in ("nearest", "linear", "cubic")),
        net.GridSample("x", grid, padding_mode="border"),
        net.RoiAlign("x", corners, [0, 0, 0], output_height=2, output_width=2),
        *net.TopK(flat, [3], outputs=2),
        net.NonMaxSuppression(corners[None], scores, [3], [0.5]),
        net.Less(net.RandomUniformLike(scores), 1.5),
    ]
    return judged(net, results)


def detector():
    from tf_detector import Detector, pictures
    from tf_support import graph_mode, session, tf, v1

    with graph_mode() as graph, session(graph) as peer:
        picture = v1.placeholder(tf.uint8, [1, None, None, 3], "picture")
        results = Detector(threshold=0.5).detect(picture)
        boxes = results["detection_boxes"][0, :2]
        results["crops"] = tf.image.crop_and_resize(picture, boxes, [0, 0], [3, 3])
        results["bits"] = tf.bitcast(tf.cast(picture[:, 0, 0], tf.float32), tf.int32)
        outputs = {name: tf.identity(result, name) for name, result in results.items()}
        peer.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(
            peer, graph.as_graph_def(), list(outputs)
        )
        given = pictures(1, 30, 41)
        return frozen, {"picture": given}, peer.run(outputs, {picture: given})


def tensor_arrays():
    from tf_support import session, tf, trace

    def scan_and_replace(x):
        rows = tf.scan(lambda state, row: tf.sin(state * row) + row, x)
        array = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(rows)
        return array.write(1, x[0]).stack()

    x = random(4, 3)
    graph, names = trace(scan_and_replace, [x], 1, True)
    with session(graph) as peer:
        results = peer.run({name: f"{name}:0" for name in names}, {"x0:0": x})
    return graph.as_graph_def(), {"x0": x}, results


def unoptimized():
    """It is built with no passes."""
    return tensor_arrays()


def plugin():
    square = node("ScaledSquare", "x", "y", domain="com.example", scale=0.5)
    x = random(3, 5)
    return make_model([square], {"x": ["n", 5]}, "y"), {"x": x}, {"y": x * x / 2}


def one_kernel():
    net = Net(x=["n", 8])
    return judged(net, [net.Tanh("x")])
