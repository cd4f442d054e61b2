"""The plugin registry: the built-in detection plugins, and the libraries that were loaded."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ... import _native
from ..._errors import ArgumentError, UnsupportedError
from ..._native import lib
from ._enums import LayerType, PluginFieldType, TensorRTPhase
from ._graph import Graph
from ._layer import ILayer
from ._logger import ILogger, Logger, Reporter, logs_failure

# The number of outputs, or None for one for each layer of anchors, and the fields.
_ANCHORS = None, "minSize maxSize aspectRatios featureMapShapes variance numLayers"
_CLASSES = "shareLocation backgroundLabelId numClasses topK keepTopK isNormalized scoreBits "
_BATCHED = 4, _CLASSES + "scoreThreshold iouThreshold clipBoxes caffeSemantics"
_BUILT_IN = {
    "GridAnchor_TRT": _ANCHORS,
    "GridAnchorRect_TRT": _ANCHORS,
    "FlattenConcat_TRT": (1, "axis ignoreBatch"),
    "NMS_TRT": (
        2,
        _CLASSES + "varianceEncodedInTarget confidenceThreshold nmsThreshold inputOrder "
        "confSigmoid codeType isBatchAgnostic",
    ),
    "BatchedNMS_TRT": _BATCHED,
    "BatchedNMSDynamic_TRT": _BATCHED,
    "EfficientNMS_TRT": (
        4,
        "score_threshold iou_threshold max_output_boxes background_class score_activation "
        "class_agnostic box_coding",
    ),
}


class PluginField:
    def __init__(
        self, name: str = "", data: Any = None, type: PluginFieldType = PluginFieldType.UNKNOWN
    ) -> None:
        self.name, self.data, self.type = name, data, type

    @property
    def size(self) -> int:
        return 0 if self.data is None else int(np.size(self.data))

    def _value(self) -> Any:
        if isinstance(self.data, str):
            return self.data
        if self.type == PluginFieldType.CHAR or isinstance(self.data, bytes):
            return bytes(self.data).rstrip(b"\0").decode("utf-8", "surrogateescape")
        numbers = np.array(self.data).ravel()
        return numbers[0] if numbers.size == 1 else numbers


class PluginFieldCollection(list[PluginField]):
    pass


class Plugin:
    """What a creator makes: an operator's name and its fields."""

    def __init__(self, creator: IPluginCreator, fields: Iterable[PluginField]) -> None:
        self._fields = {field.name: field._value() for field in fields if field.size}
        self.plugin_type, self.plugin_version = creator.name, creator.plugin_version
        self.plugin_namespace = ""
        self.num_outputs = creator._output_count or int(self._fields.get("numLayers", 6))


class IPluginCreator:
    def __init__(self, name: str, version: int, output_count: int | None, fields: str = "") -> None:
        self.name, self.plugin_version, self.plugin_namespace = name, str(version), ""
        self.field_names = PluginFieldCollection(map(PluginField, fields.split()))
        self._output_count = output_count

    def create_plugin(
        self,
        name: str,
        field_collection: Iterable[PluginField],
        phase: TensorRTPhase = TensorRTPhase.BUILD,
    ) -> Plugin:
        return Plugin(self, field_collection)


class IPluginRegistry(Reporter):
    @property
    def plugin_creator_list(self) -> list[IPluginCreator]:
        loaded = itertools.takewhile(bool, map(lib.kiln_plugin_at, itertools.count()))
        creators = [IPluginCreator(_native.text(p.name), p.version, p.output_count) for p in loaded]
        return creators + [IPluginCreator(name, 1, *facts) for name, facts in _BUILT_IN.items()]

    all_creators = plugin_creator_list

    @logs_failure(None)
    def get_plugin_creator(
        self, type: str, version: str = "1", plugin_namespace: str = ""
    ) -> IPluginCreator | None:
        known = {(x.name, x.plugin_version): x for x in reversed(self.plugin_creator_list)}
        if (type, version) not in known:
            names = ", ".join(sorted(f"{name} {number}" for name, number in known))
            raise ArgumentError(f"there is no plugin '{type}' of version {version}, only {names}")
        return known[type, version]

    def get_creator(
        self, name: str, version: str = "1", namespace: str = ""
    ) -> IPluginCreator | None:
        return self.get_plugin_creator(name, version, namespace)

    @logs_failure(None)
    def load_library(self, plugin_path: str) -> str | None:
        """Loads a library that was written against kiln/plugin.h."""
        self._check(lib.kiln_plugin_load(_native.c_path(plugin_path)))
        return plugin_path

    @logs_failure(False)
    def register_creator(self, creator: object, plugin_namespace: str = "") -> bool:
        raise UnsupportedError("Kiln's plugins are written in C, against kiln/plugin.h")


_registry = IPluginRegistry(Logger())


def get_plugin_registry() -> IPluginRegistry:
    return _registry


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str = "") -> bool:
    """The built-in plugins are always there."""
    _registry.logger = logger or _registry.logger
    return True


class IPluginV2Layer(ILayer):
    type = LayerType.PLUGIN_V2
    plugin: Any = None
    _input_limit = 0

    def _emit(self, g: Graph, x: Sequence[str]) -> Sequence[str]:
        op, network = self.plugin.plugin_type, self._network
        lacks_batch = network.has_implicit_batch_dimension or self._is_for_one_sample(g, x)
        if op == "NMS_TRT" and lacks_batch and network.builder.max_batch_size > 1:
            raise UnsupportedError("it numbers the images, which needs EXPLICIT_BATCH")
        operands = [g.unsqueeze(value, 0) for value in x] if lacks_batch else x
        results = g.ops(op, self.num_outputs, *operands, **self.plugin._fields)
        return [g.squeeze(value, 0) for value in results] if lacks_batch else results

    def _is_for_one_sample(self, g: Graph, x: Sequence[str]) -> bool:
        """A script with an implicit batch of 1 need not have set max_batch_size."""
        op = self.plugin.plugin_type
        if self._network.flags or op not in _BUILT_IN or not x:
            return False
        return g.rank(x[-1]) == 2 if "NMS" in op and op != "NMS_TRT" else g.rank(x[-1]) == 3


class IPluginV3Layer(IPluginV2Layer):
    type = LayerType.PLUGIN_V3
