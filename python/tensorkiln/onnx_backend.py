"""ONNX's standard backend interface. Needs the `onnx` package.

import tensorkiln.onnx_backend as backend

outputs = backend.prepare(onnx.load("model.onnx"), "CUDA:0").run([pictures])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._build import build
from ._engine import Engine
from ._errors import ArgumentError, DeviceError, ModelError, UnsupportedError

__all__ = [
    "KilnBackend",
    "KilnBackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class KilnBackendRep(base.BackendRep):  # type: ignore[misc, unused-ignore]
    """A model that is ready to run."""

    def __init__(self, engine: Engine, output_names: Sequence[str]) -> None:
        self.engine = engine
        self._output_names = list(output_names)
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict, or one array, and Engine.run()'s options.

        The outputs answer to their positions and to their names.
        """
        if isinstance(inputs, (list, tuple)):
            inputs = _by_name([port.name for port in self.engine.inputs], inputs)
        results = self.engine.run(inputs, **options)
        outputs: tuple[Any, ...] = self._outputs(*(results[name] for name in self._output_names))
        return outputs


class KilnBackend(base.Backend):  # type: ignore[misc, unused-ignore]
    """Devices are "CPU", "CUDA" and "CUDA:N". Other options are those of tensorkiln.build()."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Builds the model to find out."""
        try:
            cls.prepare(model, device, **options)
        except (DeviceError, ModelError, UnsupportedError):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> KilnBackendRep:
        engine = build(model, device=_kiln_device(device), **options)
        # A model may list an output twice, and an engine has it once.
        is_whole = isinstance(model, onnx.ModelProto) and not options.get("outputs")
        ports = model.graph.output if is_whole else engine.outputs
        return KilnBackendRep(engine, [port.name for port in ports])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is the newest by default. Kiln works `outputs_info` out for itself."""
        if not isinstance(inputs, Mapping):
            inputs = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        opset = options.pop("opset_version", onnx.defs.onnx_opset_version())
        return cls.prepare(_one_node_model(node, arrays, opset), device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _can_build_for(_kiln_device(device))


def _by_name(names: list[str], values: Sequence[Any]) -> dict[str, Any]:
    if len(values) != len(names):
        raise ArgumentError(f"{len(values)} inputs were given for {len(names)}: {', '.join(names)}")
    return dict(zip(names, values))


def _one_node_model(
    node: onnx.NodeProto, arrays: Mapping[str, np.ndarray[Any, Any]], opset: int
) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], node.op_type, inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def _kiln_device(device: str) -> str:
    return "cpu" if device.lower() == "cpu:0" else device.lower()


@cache
def _can_build_for(device: str) -> bool:
    node, arrays = helper.make_node("Identity", ["x"], ["y"]), {"x": np.zeros(1, np.float32)}
    try:
        build(_one_node_model(node, arrays, opset=13), device=device)
    except (ArgumentError, DeviceError):
        return False
    return True


is_compatible = KilnBackend.is_compatible
prepare = KilnBackend.prepare
run_model = KilnBackend.run_model
run_node = KilnBackend.run_node
supports_device = KilnBackend.supports_device
