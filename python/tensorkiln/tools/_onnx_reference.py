"""ONNX Runtime as the reference."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from .._errors import ModelError
from ._reference import Array, Tensors

_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class OnnxReference:
    name = "ONNX Runtime"
    suffix = ".onnx"

    def __init__(self, path: str) -> None:
        self._folder = str(Path(path).absolute().parent)
        self._model = onnx.load(path, "protobuf", load_external_data=False)
        self._graph = self._model.graph
        self._nodes: dict[str, list[onnx.NodeProto]] = {}
        for node in self._graph.node:
            name = node.name or next(filter(None, node.output), "")
            self._nodes.setdefault(name, []).append(node)

    def tensor_name(self, names: Sequence[str]) -> str:
        return names[0]

    def input_dtype(self, tensor: str) -> Any:
        declared = next(value for value in self._graph.input if value.name == tensor)
        return helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)

    def outputs_of(self, node: str) -> list[str]:
        return [name for found in self._nodes.get(node, ()) for name in found.output if name]

    def run(self, feeds: Tensors, fetches: Collection[str]) -> dict[str, Array]:
        del self._graph.output[:]
        self._graph.output.extend(map(helper.make_empty_tensor_value_info, fetches))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry(_EXTERNAL_DATA_FOLDER, self._folder)
        try:
            model, providers = self._model.SerializeToString(), ["CPUExecutionProvider"]
            values = onnxruntime.InferenceSession(model, options, providers).run(None, feeds)
        except Exception as error:  # Its exceptions share no narrower base.
            raise ModelError(f"ONNX Runtime cannot run the model: {error}") from None
        return {n: v for n, v in zip(fetches, values) if isinstance(v, np.ndarray)}

    def extract(self, nodes: Collection[str], output: str, feeds: Tensors, path: Path) -> Tensors:
        chosen = {name for node in nodes for name in self.outputs_of(node)}
        kept: list[onnx.NodeProto] = []
        needed = {output}
        for node in reversed(self._graph.node):
            if chosen & needed & set(node.output):
                kept.insert(0, node)
                needed.update(filter(None, node.input))
        outside = sorted(needed - {name for node in kept for name in node.output})
        values = {**self.run(feeds, [name for name in outside if name not in feeds]), **feeds}
        varying = self._depend_on(feeds)
        inputs = {name: values[name] for name in outside if name in varying}
        graph = helper.make_graph(
            kept,
            "reproducer",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
                )
                for name, value in inputs.items()
            ],
            [helper.make_empty_tensor_value_info(output)],
            [numpy_helper.from_array(values[name], name) for name in outside if name not in inputs],
        )
        model = helper.make_model(
            graph,
            opset_imports=self._model.opset_import,
            ir_version=max(self._model.ir_version, 4),
            functions=self._model.functions,
        )
        onnx.save(model, path)
        return inputs

    def _depend_on(self, inputs: Collection[str]) -> set[str]:
        found = set(inputs)
        for node in self._graph.node:
            has_graphs = any(attribute.HasField("g") for attribute in node.attribute)
            if has_graphs or found.intersection(node.input):
                found.update(node.output)
        return found
