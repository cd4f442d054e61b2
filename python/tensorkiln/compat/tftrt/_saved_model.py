"""One signature of a SavedModel as a frozen GraphDef, and back.

Sessions read the SavedModels of both TensorFlow 1 and 2, and both load what is written here.
"""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from ... import ArgumentError
from ._conversion import Conversion
from ._graph import Graph, Node, inline_calls, reach, split_name

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_WRITES = ("Assign", "Scatter", "ResourceScatter", "ResourceStridedSliceAssign", "Rng")


def _init_ops(meta_graph: Any) -> list[str]:
    """The nodes that fill the model's lookup tables."""
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return [info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    return [
        name for key in _INIT_COLLECTIONS for name in meta_graph.collection_def[key].node_list.value
    ]


def _assets(meta_graph: Any) -> dict[str, str]:
    """By node, the file whose path the loader feeds it."""
    assets = list(meta_graph.asset_file_def)
    for packed in [] if assets else meta_graph.collection_def["saved_model_assets"].any_list.value:
        assets.append(meta_graph.asset_file_def.add())
        packed.Unpack(assets[-1])
    return {split_name(asset.tensor_info.name)[0]: asset.filename for asset in assets}


def _written_variables(graph: Graph) -> list[Node]:
    def handles_read_by(node: Node) -> Iterable[Node]:
        dtypes = ((tensor.node, tensor.spec.dtype) for tensor in node.inputs)
        return (
            source for source, dtype in dtypes if dtype == tf.resource or dtype != dtype.base_dtype
        )

    def may_write(node: Node) -> bool:
        inner = (proto for function in graph.called([node.proto]) for proto in function.node_def)
        return any(proto.op.startswith(_WRITES) for proto in (node.proto, *inner))

    written = reach(filter(may_write, graph.nodes), handles_read_by)
    return [node for node in written if node.op in _VARIABLES]


def _forget_shapes_of_handles(graph: Graph) -> None:
    """A variable's handle is a scalar, and the constant that takes its place is not."""
    for node in graph.nodes:
        if any(output.dtype == tf.resource for output in node.operation.outputs):
            node.proto.attr.pop("_output_shapes", None)


def _read(variable: Any) -> Any:
    handle = variable.outputs[0]
    if variable.type != "VarHandleOp":
        return handle
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=variable.get_attr("dtype"))


def _assign(variable: Any, value: Any) -> Any:
    if variable.type != "VarHandleOp":
        return tf.raw_ops.Assign(ref=variable.outputs[0], value=value)
    return tf.raw_ops.AssignVariableOp(resource=variable.outputs[0], value=value)


class FrozenSignature:
    def __init__(
        self, folder: str, tags: Sequence[str] | str | None, key: str | None, session_config: Any
    ) -> None:
        self._folder, self._config = folder, session_config
        self.tags = [tags] if isinstance(tags, str) else list(tags or ["serve"])
        self.key = key or "serving_default"

    def freeze(self, also_kept: Sequence[str]) -> tuple[Any, list[str]]:
        """The GraphDef, and the tensors and nodes in it that must keep their names."""
        with (
            tf.Graph().as_default() as loaded,
            tf.compat.v1.Session(config=self._config) as session,
        ):
            meta_graph = tf.compat.v1.saved_model.load(session, self.tags, self._folder)
            self._signature = self._choose(meta_graph.signature_def)
            self._init_ops, self._assets = _init_ops(meta_graph), _assets(meta_graph)
            self.inputs = {key: port.name for key, port in sorted(self._signature.inputs.items())}
            self.outputs = [port.name for port in self._signature.outputs.values()]
            names = [
                *self.inputs.values(),
                *self.outputs,
                *self._init_ops,
                *self._assets,
                *also_kept,
            ]
            kept = list(dict.fromkeys(split_name(name)[0] for name in names))

            graph_def = inline_calls(meta_graph.graph_def, kept)
            graph = Graph(graph_def, kept)
            written = [node.name for node in _written_variables(graph)]
            _forget_shapes_of_handles(graph)
            self._state = session.run(
                {name: _read(loaded.get_operation_by_name(name)) for name in written}
            )
            graph_def = tf.compat.v1.graph_util.convert_variables_to_constants(
                session, graph_def, kept, variable_names_blacklist=written
            )
        for node in graph_def.node:
            if node.name in self._assets:
                path = os.path.join(self._folder, "assets", self._assets[node.name])
                node.op = "Const"
                node.attr.pop("shape", None)
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(path))
        return graph_def, names

    def add_initialiser(self) -> Any:
        """To the default graph, which holds the converted one: a node that sets up its state."""
        find = tf.compat.v1.get_default_graph().get_operation_by_name
        # A variable of strings holds an asset's path, which the model's own initialiser sets.
        numbers = {
            name: value for name, value in self._state.items() if not isinstance(value, bytes)
        }
        steps = [_assign(find(name), value) for name, value in numbers.items()]
        return tf.group([*steps, *(find(split_name(name)[0]) for name in self._init_ops)])

    def save(self, conversion: Conversion, folder: str) -> None:
        graph_def, holder = conversion.graph_def_by_path(), conversion.rewriter.holder
        # Models that one process loads eagerly share the variables that have the same name.
        suffix = uuid.uuid4().hex
        for node in graph_def.node:
            if node.op in _VARIABLES:
                node.attr["shared_name"].s = f"{node.name}_{suffix}".encode()
        builder = tf.compat.v1.saved_model.Builder(folder)
        with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=self._config) as session:
            assets, steps, input_map = [], [], {}
            if conversion.engine_file:
                # tf.saved_model.load() tells only the initialiser where the assets are.
                assets.append(tf.constant(str(conversion.engine_file), name=f"{holder}Asset"))
                path = tf.raw_ops.VarHandleOp(
                    dtype=tf.string, shape=[], shared_name=suffix, name=f"{holder}Path"
                )
                steps.append(
                    tf.raw_ops.AssignVariableOp(
                        resource=path, value=assets[0], name=f"{holder}Write"
                    )
                )
                input_map[holder] = tf.raw_ops.ReadVariableOp(
                    resource=path, dtype=tf.string, name=f"{holder}Read"
                )
            tf.import_graph_def(graph_def, input_map, name="")
            assets += [graph.get_tensor_by_name(f"{name}:0") for name in self._assets]
            builder.add_meta_graph_and_variables(
                session,
                self.tags,
                {self.key: self._signature},
                assets_collection=assets,
                main_op=tf.group([*steps, self.add_initialiser()]),
            )
        builder.save()

    def save_over(self, conversion: Conversion, folder: str) -> None:
        """Replaces a model that is there, as tf.saved_model.save() does. The graph goes last."""
        files, draft = tf.io.gfile, os.path.join(folder, f"draft-{uuid.uuid4().hex}")
        files.makedirs(draft)
        try:
            self.save(conversion, draft)
            for source, _, names in list(files.walk(draft, topdown=False)):
                target = folder + source.removeprefix(draft)
                files.makedirs(target)
                for name in names:
                    files.rename(os.path.join(source, name), os.path.join(target, name), True)
        finally:
            files.rmtree(draft)
        assets, kept = os.path.join(folder, "assets"), conversion.engine_file
        for name in files.listdir(assets) if files.isdir(assets) else ():
            if re.fullmatch(r"kiln-[0-9a-f]{16}\.engine", name) and not (
                kept and kept.name == name
            ):
                files.remove(os.path.join(assets, name))

    def _choose(self, signatures: Any) -> Any:
        if self.key in signatures:
            return signatures[self.key]
        keys = ", ".join(repr(key) for key in sorted(signatures) if key != _INIT_SIGNATURE)
        raise ArgumentError(
            f"the SavedModel has no signature '{self.key}'; "
            f"input_saved_model_signature_key may be: {keys}"
        )
