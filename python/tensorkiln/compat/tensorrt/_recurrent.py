"""The recurrent layer of versions 7 and 8."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ._enums import (
    DataType,
    LayerType,
    RNNDirection,
    RNNGateType,
    RNNInputMode,
    RNNOperation,
    WeightsRole,
)
from ._graph import Graph
from ._layer import Field, ILayer
from ._values import Weights

# In ONNX's order.
_GATES = {
    RNNOperation.LSTM: ["INPUT", "OUTPUT", "FORGET", "CELL"],
    RNNOperation.GRU: ["UPDATE", "RESET", "HIDDEN"],
}


def _input_at(index: int) -> property:
    return property(lambda self: self.get_input(index), lambda self, x: self.set_input(index, x))


class IRNNv2Layer(ILayer):
    """Takes [batch, time, size]. With two directions, each has a layer_index of its own."""

    type = LayerType.RNN_V2
    num_layers, hidden_size, max_seq_length = Field(int), Field(int), Field(int)
    op = Field(RNNOperation)
    direction = Field(RNNDirection, RNNDirection.UNIDIRECTION)
    input_mode = Field(RNNInputMode, RNNInputMode.LINEAR)
    hidden_state, cell_state, seq_lengths = _input_at(1), _input_at(2), _input_at(3)
    _input_limit = 4
    _parts: Field[dict[tuple[WeightsRole, int, str, bool], Weights]] = Field(dict, ())

    def set_weights_for_gate(
        self, layer_index: int, gate: RNNGateType, is_w: bool, weights: Any
    ) -> None:
        key = WeightsRole.KERNEL, layer_index, gate.name, bool(is_w)
        self._parts = {**self._parts, key: Weights(weights)}

    def set_bias_for_gate(self, layer_index: int, gate: RNNGateType, is_w: bool, bias: Any) -> None:
        key = WeightsRole.BIAS, layer_index, gate.name, bool(is_w)
        self._parts = {**self._parts, key: Weights(bias)}

    def _emit(self, g: Graph, x: Sequence[str]) -> Sequence[str]:
        is_single = g.rank(x[0]) == 2
        batched = [v and (g.unsqueeze(v, 0) if is_single else v) for v in x]
        y, *initial = (v and g.transpose(v, 1, 0, 2) for v in batched[:3])
        ways = self.direction + 1
        op = self.op.name if self.op in _GATES else "RNN"
        attributes: dict[str, Any] = {"direction": ("forward", "bidirectional")[self.direction]}
        if self.op == RNNOperation.GRU:
            attributes["linear_before_reset"] = 1
        if self.op == RNNOperation.RELU:
            attributes["activations"] = ["Relu"] * ways
        states = []
        for first in range(0, self.num_layers * ways, ways):
            places = range(first, first + ways)
            operands = [self._gather(g, places, *part, y) for part in self._operand_parts(g, y)]
            operands[2:] = [g.op("Concat", *operands[2:], axis=1), batched[3]]
            operands += [v and g.op("Gather", v, g.constant(places)) for v in initial]
            y, *state = g.ops(
                op, self.num_outputs, y, *operands, hidden_size=self.hidden_size, **attributes
            )
            y = g.reshape(g.transpose(y, 0, 2, 1, 3), [0, 0, -1])
            states.append(state)
        results = [y, *(g.op("Concat", *parts, axis=0) for parts in zip(*states))]
        results = [g.transpose(v, 1, 0, 2) for v in results]
        return [g.squeeze(v, 0) for v in results] if is_single else results

    def _operand_parts(self, g: Graph, x: str) -> list[tuple[WeightsRole, bool, list[int]]]:
        size = self.hidden_size
        return [
            (WeightsRole.KERNEL, True, [1, size, g.shape(x)[2]]),
            (WeightsRole.KERNEL, False, [1, size, size]),
            (WeightsRole.BIAS, True, [1, size]),
            (WeightsRole.BIAS, False, [1, size]),
        ]

    def _gather(
        self, g: Graph, places: range, role: WeightsRole, is_w: bool, shape: list[int], x: str
    ) -> str:
        """One operand, with its gates along axis 1 and its directions along axis 0."""

        def part(place: int, gate: str) -> str:
            is_kernel = role == WeightsRole.KERNEL
            if is_kernel and is_w and not places[0] and self.input_mode == RNNInputMode.SKIP:
                return g.constant(np.eye(self.hidden_size)[None], DataType.FLOAT)
            if weights := self._parts.get((role, place, gate, is_w)):
                return g.cast(g.weights(weights, role, shape), DataType.FLOAT)
            if not is_kernel:
                return g.constant(np.zeros(shape), DataType.FLOAT)
            raise ArgumentError(f"it lacks set_weights_for_gate({place}, {gate}, {is_w}, ...)")

        gates = _GATES.get(self.op, ["INPUT"])
        ways = [g.op("Concat", *(part(place, gate) for gate in gates), axis=1) for place in places]
        return g.cast_like(g.op("Concat", *ways, axis=0), x)
