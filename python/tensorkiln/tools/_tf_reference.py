"""TensorFlow as the reference."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import ModelError
from ._reference import Array, Tensors

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
import tensorflow
from google.protobuf import message, text_format

tf = tensorflow.compat.v1
logging.getLogger("tensorflow").setLevel(logging.ERROR)


class TensorFlowReference:
    name = "TensorFlow"
    suffix = ".pb"

    def __init__(self, path: str, signature: str | None, tags: str | None) -> None:
        config = tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._graph = tf.Graph()
        self._session = tf.Session(graph=self._graph, config=config)
        self._keys: dict[str, str] = {}
        try:
            with self._graph.as_default():
                self._load(Path(path), signature, tags)
        except (tf.errors.OpError, ValueError, RuntimeError, text_format.ParseError) as error:
            raise ModelError(f"TensorFlow cannot load the model: {error}") from None

    def _load(self, path: Path, signature: str | None, tags: str | None) -> None:
        if path.stem == "saved_model" and path.is_file():
            path = path.parent
        prefix = str(path).removesuffix(".meta")
        if path.is_dir() and not any(path.glob("saved_model.pb*")):
            prefix = tf.train.latest_checkpoint(str(path)) or prefix
        if Path(f"{prefix}.meta").is_file():
            saver = tf.train.import_meta_graph(f"{prefix}.meta", clear_devices=True)
            if saver:
                saver.restore(self._session, prefix)
        elif path.is_dir():
            loaded = tf.saved_model.load(self._session, (tags or "serve").split(","), str(path))
            choices = loaded.signature_def
            keys = [signature, "serving_default", *(key for key in choices if key[:2] != "__")]
            chosen = next((choices[key] for key in keys if key and key in choices), None)
            ports = {**chosen.inputs, **chosen.outputs} if chosen else {}
            self._keys = {key: port.name for key, port in ports.items()}
        else:
            try:
                graph_def = tf.GraphDef.FromString(path.read_bytes())
            except message.DecodeError:
                graph_def = text_format.Parse(path.read_text("utf-8-sig"), tf.GraphDef())
            tf.import_graph_def(graph_def, name="")

    def tensor_name(self, names: Sequence[str]) -> str:
        for name in [self._keys[name] for name in names if name in self._keys] + list(names):
            with contextlib.suppress(KeyError, ValueError):
                return str(
                    self._graph.get_tensor_by_name(name if ":" in name else f"{name}:0").name
                )
        raise ModelError(f"TensorFlow finds no tensor '{names[0]}' in the model")

    def input_dtype(self, tensor: str) -> Any:
        return self._graph.get_tensor_by_name(tensor).dtype.as_numpy_dtype

    def outputs_of(self, node: str) -> list[str]:
        try:
            outputs = self._graph.get_operation_by_name(node).outputs
        except (KeyError, ValueError):
            return []
        return [out.name for out in outputs if out.dtype.is_numeric or out.dtype.is_bool]

    def run(self, feeds: Tensors, fetches: Collection[str]) -> dict[str, Array]:
        names = list(fetches)
        try:
            return dict(zip(names, map(np.asarray, self._session.run(names, feeds))))
        except (tf.errors.OpError, ValueError) as error:
            raise ModelError(f"TensorFlow cannot run the model: {error}") from None

    def extract(self, nodes: Collection[str], output: str, feeds: Tensors, path: Path) -> Tensors:
        operations, outside = {}, set()
        work = [self._graph.get_tensor_by_name(output)]
        while work:
            tensor = work.pop()
            if tensor.op.name not in nodes or not tensor.op.inputs or tensor.name in feeds:
                outside.add(tensor.name)
            elif tensor.op.name not in operations:
                operations[tensor.op.name] = tensor.op
                work.extend(tensor.op.inputs)
        values, varying = self.run(feeds, outside), self._depend_on(feeds)
        inputs, renamed = {}, {}
        with tf.Graph().as_default() as edge:
            for number, (name, value) in enumerate(values.items()):
                renamed[name] = f"kiln_input_{number}"
                if name in varying:
                    inputs[renamed[name]] = value
                    tf.placeholder(value.dtype, value.shape, renamed[name])
                else:
                    tf.constant(value, name=renamed[name])
        graph_def = edge.as_graph_def()
        for operation in operations.values():
            copy = graph_def.node.add()
            copy.CopyFrom(operation.node_def)
            copy.input[:] = [renamed.get(tensor.name, tensor.name) for tensor in operation.inputs]
            copy.attr.pop("_class", None)
        path.write_bytes(graph_def.SerializeToString())
        return inputs

    def _depend_on(self, inputs: Collection[str]) -> set[str]:
        found, work = set(inputs), [self._graph.get_tensor_by_name(name) for name in inputs]
        while work:
            for user in work.pop().consumers():
                work.extend(output for output in user.outputs if output.name not in found)
                found.update(output.name for output in user.outputs)
        return found
