"""TensorFlow as a peer on the CPU."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from .cpu_peers import Run

Result = TypeVar("Result")


def in_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parse_graph(data: bytes) -> Any:
    import tensorflow as tf

    return tf.compat.v1.GraphDef.FromString(data)


def open_session(
    graph_def: Any, outputs: Sequence[str], threads: int, grappler: bool = True
) -> Run:
    """Turn Grappler off for the VQA network, on which it takes more than 22 GB."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        names = [f"{name}:0" for name in outputs]
        fetches = tf.import_graph_def(graph_def, return_elements=names, name="")
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    session = tf.compat.v1.Session(graph=graph, config=config)
    return lambda feed: session.run(fetches, feed)
