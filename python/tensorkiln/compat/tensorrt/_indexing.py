"""Layers that take or give indices. Those that they give are int32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ._enums import BoundingBoxFormat, DataType, GatherMode, LayerType, ScatterMode, TopKOperation
from ._graph import Graph
from ._layer import Field, ILayer


class IGatherLayer(ILayer):
    type = LayerType.GATHER
    mode, axis = Field(GatherMode, GatherMode.DEFAULT), Field(int, 0)
    num_elementwise_dims = Field(int, 0)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        shared, axis = self.num_elementwise_dims, self.axis
        if self.mode == GatherMode.ELEMENT:
            return g.op("GatherElements", *x, axis=axis)
        if self.mode == GatherMode.ND:
            return g.op("GatherND", x[0], g.int64(x[1]), batch_dims=shared)
        if not shared:
            return g.op("Gather", *x, axis=axis)
        rank, picked = g.rank(x[0]), g.rank(x[1])
        data = g.transpose(x[0], *range(shared), axis, *range(shared, axis), *range(axis + 1, rank))
        y = g.op("GatherND", data, g.unsqueeze(g.int64(x[1]), -1), batch_dims=shared)
        after = picked + axis - shared
        order = *range(shared), *range(picked, after), *range(shared, picked)
        return g.transpose(y, *order, *range(after, g.rank(y)))


class IScatterLayer(ILayer):
    type = LayerType.SCATTER
    mode, axis = Field(ScatterMode), Field(int, 0)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        data, updates = g.unify(x[0], x[2])
        if self.mode == ScatterMode.ND:
            return g.op("ScatterND", data, g.int64(x[1]), updates)
        return g.op("ScatterElements", data, x[1], updates, axis=self.axis)


class IOneHotLayer(ILayer):
    type = LayerType.ONE_HOT
    axis = Field(int)
    _size_inputs = [2]

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("OneHot", x[0], x[2], x[1], axis=self.axis)


class _Finder(ILayer):
    indices_type = Field(DataType, DataType.INT32)


class ITopKLayer(_Finder):
    type = LayerType.TOPK
    op, k, axes = Field(TopKOperation), Field(int), Field(int)
    _input_limit, _size_inputs = 2, [1]

    def _emit(self, g: Graph, x: Sequence[str]) -> Sequence[str]:
        count, largest = g.reshape(g.vector(x[1], [self.k]), [1]), self.op == TopKOperation.MAX
        values, places = g.ops(
            "TopK", 2, x[0], count, axis=g.axis(self.axes, x[0]), largest=largest
        )
        return values, g.cast(places, self.indices_type)


class INonZeroLayer(_Finder):
    type = LayerType.NON_ZERO

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.cast(g.op("NonZero", x[0]), self.indices_type)


class INMSLayer(_Finder):
    """Gives rows of image, class and box, by image and then falling score, and their number.

    Inputs 3 and 4 are the thresholds for overlap and score, which are 0 by default.
    """

    type = LayerType.NMS
    bounding_box_format = Field(BoundingBoxFormat, BoundingBoxFormat.CORNER_PAIRS)
    topk_box_limit = Field(int, 5000)
    _input_limit = 5

    def _emit(self, g: Graph, x: Sequence[str]) -> Sequence[str]:
        boxes, scores = g.cast(x[0], DataType.FLOAT), g.cast(x[1], DataType.FLOAT)
        scores = g.transpose(self._best_only(g, scores), 0, 2, 1)
        limits = g.int64(x[2]), *(g.cast(v, DataType.FLOAT) or g.like(0, scores) for v in x[3:])
        if g.rank(boxes) == 3:
            rows = self._suppress(g, boxes, scores, limits)
        else:
            rows = self._suppress_own_boxes(g, boxes, scores, limits)
        count = g.op("Shape", rows, end=1)
        rows = g.op("Gather", rows, g.ops("TopK", 2, g.op("GatherND", scores, rows), count)[1])
        rows = g.op("Gather", rows, g.ops("TopK", 2, g.element(rows, 0, 1), count, largest=0)[1])
        return g.cast(rows, self.indices_type), g.cast(g.scalar(count), DataType.INT32)

    def _best_only(self, g: Graph, scores: str) -> str:
        flat = g.op("Flatten", scores)
        if 0 <= g.shape(flat)[1] <= self.topk_box_limit:
            return scores
        count = g.op("Min", g.op("Shape", flat, start=1), g.constant([self.topk_box_limit]))
        least = g.op("ReduceMin", g.ops("TopK", 2, flat, count)[0], g.constant([1]))
        is_out = g.op("Less", scores, g.unsqueeze(least, 2))
        return g.op("Where", is_out, g.like(-math.inf, scores), scores)

    def _suppress(self, g: Graph, boxes: str, scores: str, limits: Sequence[str]) -> str:
        coding = int(self.bounding_box_format)
        return g.op("NonMaxSuppression", boxes, scores, *limits, center_point_box=coding)

    def _suppress_own_boxes(self, g: Graph, boxes: str, scores: str, limits: Sequence[str]) -> str:
        """Each class has its own boxes, so it counts as an image with one class."""
        flat = g.unsqueeze(g.op("Flatten", scores, axis=2), 1)
        shape = g.op("Concat", g.op("Shape", scores), g.constant([4]), axis=0)
        boxes = g.op("Expand", g.transpose(boxes, 0, 2, 1, 3), shape)
        boxes = g.reshape(g.op("Flatten", boxes, axis=2), [0, -1, 4])
        rows = self._suppress(g, boxes, flat, limits)
        pairs, classes = g.element(rows, 0, 1), g.size(scores, 1)
        columns = g.op("Div", pairs, classes), g.op("Mod", pairs, classes), g.element(rows, 2, 1)
        return g.op("Concat", *(g.unsqueeze(column, 1) for column in columns), axis=1)


class IReverseSequenceLayer(ILayer):
    type = LayerType.REVERSE_SEQUENCE
    batch_axis, sequence_axis = Field(int, 1), Field(int, 0)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        axes = {"batch_axis": self.batch_axis, "time_axis": self.sequence_axis}
        return g.op("ReverseSequence", x[0], g.int64(x[1]), **axes)
