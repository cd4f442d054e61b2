"""Making TensorFlow graphs, and judging Kiln by TensorFlow. Skips where that is absent."""

import os
from contextlib import contextmanager

import numpy as np
import pytest

import tensorkiln
from support import assert_close

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
raw = tf.raw_ops


@contextmanager
def graph_mode(functional=False):
    """A new graph, whose control flow is If and While if `functional`, else Switch and Merge."""
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


def session(graph):
    """A session that runs the graph as it is written."""
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def placeholders(arrays, open_axes):
    """x0, x1, ... like `arrays`. `open_axes` is how many leading sizes stay open in each."""
    return [
        v1.placeholder(
            a.dtype, [None if i < open_axes else n for i, n in enumerate(a.shape)], f"x{k}"
        )
        for k, a in enumerate(arrays)
    ]


def trace(function, arrays, open_axes=0, functional=False):
    """The graph of `function` on placeholders, and the names of its results: y0, y1, ..."""
    with graph_mode(functional) as graph:
        results = tf.nest.flatten(function(*placeholders(arrays, open_axes)))
        return graph, [tf.identity(result, f"y{i}").op.name for i, result in enumerate(results)]


def compare(
    function,
    *runs,
    open_axes=0,
    functional=False,
    device="cpu",
    tolerance=1e-4,
    reference=None,
    **options,
):
    """Freezes `function` of placeholders, checks it on each list of arrays, and returns the engine.

    `reference` stands in where TensorFlow has no CPU kernel for the graph.
    """
    runs = [[np.asarray(a) for a in run] for run in runs]
    graph, names = trace(function, runs[0], open_axes, functional)
    engine = tensorkiln.build(graph.as_graph_def(), device=device, outputs=names, **options)
    if reference:
        graph, _ = trace(reference, runs[0], open_axes, functional)
    with session(graph) as peer:
        for run in runs:
            feeds = {f"x{i}:0": array for i, array in enumerate(run)}
            got = engine.run(feeds)
            for name, want in zip(names, peer.run([f"{name}:0" for name in names], feeds)):
                assert_close(got[name], want, tolerance, name)
    return engine
