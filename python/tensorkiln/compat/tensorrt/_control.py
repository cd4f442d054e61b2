"""Loops and conditionals.

Their layers are first written in line, as the first iteration or as both branches, which gives them
their types. The nodes that depend on the boundary layers are then copied into a body. The build
drops the originals, unless a loop's first test of its condition needs them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ..._errors import ArgumentError
from ._enums import DataType, LayerType, LoopOutput, TripLimit
from ._graph import Body, Graph, Node
from ._layer import Field, ILayer, ITensor

if TYPE_CHECKING:
    from ._definition import Definition


def _reads(node: Node) -> Iterator[str]:
    yield from node.inputs
    for body in node.attributes.values():
        for inner in body.nodes if isinstance(body, Body) else ():
            yield from _reads(inner)


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    attributes = {
        key: value._replace(nodes=[_renamed(inner, names) for inner in value.nodes])
        if isinstance(value, Body)
        else value
        for key, value in node.attributes.items()
    }
    inputs, outputs = ([names.get(x, x) for x in listed] for listed in (node.inputs, node.outputs))
    return Node(node.name, node.op, inputs, outputs, attributes)


def _copy(g: Graph, bound: Mapping[str, str], results: Sequence[str]) -> Body:
    """Nodes that compute `results` again, with other values for the keys of `bound`."""
    names, nodes = dict(bound), []
    for node in g.nodes:
        if node.outputs[0] not in bound and any(x in names for x in _reads(node)):
            names.update({x: g.fresh(x) for x in node.outputs})
            nodes.append(_renamed(node, names))
    outputs = [g.fresh(x) for x in results]
    for x, output in zip(results, outputs):
        nodes.append(Node(g.layer_name, "Identity", [names.get(x, x)], [output], {}))
    return Body([], nodes, outputs)


class _Boundary(ILayer):
    """Gives a value a name of its own, which a body can bind to something else."""

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("Identity", x[0])


class _Exit(ILayer):
    """An output of a loop or a conditional. The first to be written writes the node for all."""

    _construct: _Construct

    def _needs(self) -> Sequence[ITensor | None]:
        return self._construct._needs()

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        construct = self._construct
        settings = [(y.kind, y.axis) for y in construct._exits if isinstance(y, ILoopOutputLayer)]
        key = id(construct), *x, *settings
        if key not in g.constructs:
            g.constructs[key] = construct._emit(g, dict(zip(self._needs(), x)))
        return g.constructs[key][construct._exits.index(self)]


class _Construct:
    def __init__(self, network: Definition) -> None:
        self.name = ""
        self._network = network
        self._exits: list[_Exit] = []

    def _needs(self) -> Sequence[ITensor | None]:
        raise NotImplementedError

    def _emit(self, g: Graph, values: Mapping[ITensor | None, str]) -> Sequence[str]:
        raise NotImplementedError

    def _changed(self) -> None:
        for layer in self._exits:
            self._network._changed(layer)


def _tensors_of(layers: Iterable[ILayer]) -> list[ITensor | None]:
    return [x for layer in layers for x in (*layer._inputs, *layer._outputs)]


class IConditionLayer(ILayer):
    type = LayerType.CONDITION


class IIfConditionalInputLayer(_Boundary):
    type = LayerType.CONDITIONAL_INPUT


class IIfConditionalOutputLayer(_Exit):
    type = LayerType.CONDITIONAL_OUTPUT


class IIfConditional(_Construct):
    def __init__(self, network: Definition) -> None:
        super().__init__(network)
        self._conditions: list[ILayer] = []
        self._entries: list[ILayer] = []

    def set_condition(self, condition: ITensor) -> IConditionLayer:
        layer = IConditionLayer(self._network, [condition], 0)
        self._conditions = [layer]
        self._changed()
        return layer

    def add_input(self, input: ITensor) -> IIfConditionalInputLayer:
        layer = IIfConditionalInputLayer(self._network, [input])
        self._entries.append(layer)
        return layer

    def add_output(
        self, true_subgraph_output: ITensor, false_subgraph_output: ITensor
    ) -> IIfConditionalOutputLayer:
        branches = true_subgraph_output, false_subgraph_output
        layer = IIfConditionalOutputLayer(self._network, branches, _construct=self)
        self._exits.append(layer)
        self._changed()
        return layer

    def _needs(self) -> Sequence[ITensor | None]:
        results = [x for layer in self._exits for x in layer._inputs]
        return results + _tensors_of(self._conditions + self._entries)

    def _emit(self, g: Graph, values: Mapping[ITensor | None, str]) -> Sequence[str]:
        if not self._conditions:
            raise ArgumentError("its conditional lacks set_condition()")
        bound = {values[layer._outputs[0]]: values[layer._inputs[0]] for layer in self._entries}
        pairs = [g.unify(*(values[x] for x in layer._inputs)) for layer in self._exits]
        yes, no = (_copy(g, bound, results) for results in zip(*pairs))
        condition = g.scalar(values[self._conditions[0]._inputs[0]])
        return g.ops("If", len(pairs), condition, then_branch=yes, else_branch=no)


class ITripLimitLayer(ILayer):
    type = LayerType.TRIP_LIMIT
    kind = Field(TripLimit)


class IRecurrenceLayer(_Boundary):
    """Input 1 is the next iteration's value."""

    type = LayerType.RECURRENCE
    _input_limit = 2
    _loop: ILoop

    def set_input(self, index: int, tensor: ITensor) -> None:
        super().set_input(index, tensor)
        self._loop._changed()

    def _needs(self) -> Sequence[ITensor | None]:
        return self._inputs[:1]


class IIteratorLayer(ILayer):
    type = LayerType.ITERATOR
    axis, reverse = Field(int), Field(bool)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        turn = g.op("Identity", g.constant(0))
        place = g.op("Sub", g.constant(-1), turn) if self.reverse else turn
        y = g.op("Gather", x[0], place, axis=self.axis)
        g.turns[self] = turn
        return y


class ILoopOutputLayer(_Exit):
    """Input 1 is the length, to which what the loop collected is padded with zeroes."""

    type = LayerType.LOOP_OUTPUT
    kind, axis = Field(LoopOutput), Field(int)
    _input_limit, _size_inputs = 2, [1]

    def _arrange(self, g: Graph, collected: str, length: str) -> str:
        if self.kind == LoopOutput.REVERSE:
            bounds = -1, -(2**62), 0, -1
            collected = g.op("Slice", collected, *(g.constant([bound]) for bound in bounds))
        if length:
            missing = g.op("Sub", g.reshape(g.int64(length), [1]), g.op("Shape", collected, end=1))
            pads = g.op("Concat", g.constant([0]), missing, axis=0)
            collected = g.op("Pad", collected, pads, "", g.constant([0]))
        order = list(range(1, g.rank(collected)))
        order.insert(self.axis, 0)
        return g.transpose(collected, *order)


class ILoop(_Construct):
    def __init__(self, network: Definition) -> None:
        super().__init__(network)
        self._limits: dict[TripLimit, ILayer] = {}
        self._recurrences: list[ILayer] = []
        self._iterators: list[ILayer] = []

    def add_trip_limit(self, tensor: ITensor, kind: TripLimit) -> ITripLimitLayer:
        layer = self._limits[kind] = ITripLimitLayer(self._network, [tensor], 0, kind=kind)
        self._changed()
        return layer

    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer:
        layer = IRecurrenceLayer(self._network, [initial_value], _loop=self)
        self._recurrences.append(layer)
        return layer

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer:
        layer = IIteratorLayer(self._network, [tensor], axis=axis, reverse=reverse)
        self._iterators.append(layer)
        return layer

    def add_loop_output(self, tensor: ITensor, kind: LoopOutput, axis: int = 0) -> ILoopOutputLayer:
        layer = ILoopOutputLayer(self._network, [tensor], kind=kind, axis=axis, _construct=self)
        self._exits.append(layer)
        self._changed()
        return layer

    def _needs(self) -> Sequence[ITensor | None]:
        results = [x for layer in self._exits for x in layer._inputs]
        return results + _tensors_of([*self._limits.values(), *self._recurrences, *self._iterators])

    def _emit(self, g: Graph, values: Mapping[ITensor | None, str]) -> Sequence[str]:
        if not self._limits:
            raise ArgumentError("its loop lacks add_trip_limit()")
        limits = {kind: g.scalar(values[x._inputs[0]]) for kind, x in self._limits.items()}
        carried = [layer._outputs[0] for layer in self._recurrences]
        collectors = [
            layer
            for layer in self._exits
            if isinstance(layer, ILoopOutputLayer) and layer.kind != LoopOutput.LAST_VALUE
        ]
        collected = [values[layer._inputs[0]] for layer in collectors]
        condition = limits.get(TripLimit.WHILE, "")
        body = self._body(g, values, condition, collected)
        initial = [values[layer._inputs[0]] for layer in self._recurrences]
        trips = g.int64(limits.get(TripLimit.COUNT, ""))
        results = g.ops("Loop", len(body.outputs) - 1, trips, condition, *initial, body=body)
        exits: dict[ILayer, str] = {
            layer: layer._arrange(g, x, values.get(layer.get_input(1), ""))
            for layer, x in zip(collectors, results[len(carried) :])
        }
        last_values = dict(zip(carried, results))
        for layer in self._exits:
            if layer not in exits and layer._inputs[0] not in last_values:
                raise ArgumentError("LAST_VALUE takes the output of one of its loop's recurrences")
        return [exits.get(x) or last_values[x._inputs[0]] for x in self._exits]  # type: ignore[index]

    def _body(
        self, g: Graph, values: Mapping[ITensor | None, str], condition: str, collected: list[str]
    ) -> Body:
        states, updates = [], []
        for layer in self._recurrences:
            if layer.num_inputs < 2:
                raise ArgumentError(f"layer '{layer.name}' lacks set_input(1, the next value)")
            states.append(values[layer._outputs[0]])
            updates.append(g.cast_like(values[layer._inputs[1]], states[-1]))
        turn = g.op("Identity", g.constant(0))
        turns = [g.turns[layer] for layer in self._iterators]
        goes_on = g.constant(True, DataType.BOOL)
        if condition:
            # A Loop's body gives the next iteration's condition.
            later = dict.fromkeys(turns, g.op("Add", turn, g.constant(1)))
            test = _copy(g, {**later, **dict(zip(states, updates))}, [condition])
            for node in test.nodes:
                g.place(node)
            goes_on = test.outputs[0]
        parameters = [g.fresh(x) for x in (turn, goes_on, *states)]
        bound = {
            **dict.fromkeys([turn, *turns], parameters[0]),
            **dict(zip(states, parameters[2:])),
        }
        return _copy(g, bound, [goes_on, *updates, *collected])._replace(inputs=parameters)
