"""Renames a TensorFlow graph's nodes at random and shuffles them, which must change nothing.

As a program, it copies folders of model cases with their graphs scrambled:

    python tests/python/scrambling.py CASES... NEW_FOLDER
"""

import json
import random
import re
import shutil
import sys
from pathlib import Path

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel


def scramble(graph, kept, seed=0):
    """Edits a GraphDef. Returns a function that gives a tensor's new name."""
    rng = random.Random(seed)
    names = {name.split(":")[0]: name.split(":")[0] for name in kept}

    def rename(tensor):
        return re.sub(
            r"[^^:]+",
            lambda name: names.setdefault(name[0], f"n{rng.getrandbits(64):x}"),
            tensor,
            count=1,
        )

    nodes = list(graph.node)
    rng.shuffle(nodes)
    for node in nodes:
        node.name = rename(node.name)
        node.input[:] = map(rename, node.input)
        node.attr.pop("_class", None)
        if "frame_name" in node.attr:
            node.attr["frame_name"].s = rename(node.attr["frame_name"].s.decode()).encode()
    shuffled = GraphDef(node=nodes)
    del graph.node[:]
    graph.node.extend(shuffled.node)
    return rename


def scramble_meta_graph(meta, kept):
    rename = scramble(meta.graph_def, kept)
    meta.collection_def.clear()
    for field, value in meta.saver_def.ListFields():
        if isinstance(value, str):
            setattr(meta.saver_def, field.name, rename(value))
    for signature in meta.signature_def.values():
        for port in (*signature.inputs.values(), *signature.outputs.values()):
            port.name = rename(port.name)


def scramble_case(folder):
    case = json.loads((folder / "case.json").read_text())
    kept = [*case["outputs"], *np.load(folder / case["runs"][0]["inputs"])]
    path = folder / case["model"]
    if path.is_dir():
        path /= "saved_model.pb"
        model = SavedModel.FromString(path.read_bytes())
        scramble_meta_graph(model.meta_graphs[0], kept)
    elif path.suffix == ".pb":
        model = GraphDef.FromString(path.read_bytes())
        scramble(model, kept)
    else:
        path = next(folder.rglob("*.meta"))
        model = MetaGraphDef.FromString(path.read_bytes())
        scramble_meta_graph(model, kept)
    path.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    *sources, target = map(Path, sys.argv[1:])
    for source in sources:
        for case in source.rglob("case.json"):
            copy = target / case.parent.name
            shutil.copytree(case.parent, copy, copy_function=shutil.copyfile)
            scramble_case(copy)
