"""Groups of nodes that go into an engine together or not at all.

A unit is a node, a whole tf.cond or tf.while_loop of the Switch and Merge kind, or all that shares
a list. No dead tensor, loop frame or list crosses its border, and units form no cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from ._graph import Graph, Node
from ._support import holds_numbers

Item = TypeVar("Item", bound=Hashable)


class DisjointSets(Generic[Item]):
    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item in self._parents:
            self._parents[item], item = root, self._parents[item]
        return root

    def join(self, item: Item, into: Item) -> None:
        item, into = self.find(item), self.find(into)
        if item != into:
            self._parents[item] = into

    def groups(self, items: Iterable[Item]) -> dict[Item, list[Item]]:
        found: dict[Item, list[Item]] = {}
        for item in items:
            found.setdefault(self.find(item), []).append(item)
        return found


def cycles_in_order(
    items: Iterable[Item], sources: Callable[[Item], Iterable[Item]]
) -> Iterator[list[Item]]:
    """The strongly connected components, each after its sources. Tarjan's, without recursion."""
    lowest: dict[Item, int] = {}
    done: set[Item] = set()
    stack: list[Item] = []
    path: list[tuple[Item, int, Iterator[Item]]] = []

    def enter(item: Item) -> None:
        lowest[item] = len(stack)
        path.append((item, len(stack), iter(sources(item))))
        stack.append(item)

    for start in items:
        if start not in lowest:
            enter(start)
        while path:
            item, position, rest = path[-1]
            for source in rest:
                if source not in lowest:
                    enter(source)
                    break
                if source not in done:
                    lowest[item] = min(lowest[item], lowest[source])
            else:
                path.pop()
                if lowest[item] < position:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[item])
                    continue
                component = stack[position:]
                del stack[position:]
                done.update(component)
                yield component


def _forward_sources(node: Node) -> list[Node]:
    return [source for source in node.sources if not source.op.endswith("NextIteration")]


def forward_order(graph: Graph) -> list[Node]:
    """Each node after its sources, apart from the edges that close loops."""
    return [node for cycle in cycles_in_order(graph.nodes, _forward_sources) for node in cycle]


def _depth_change(node: Node) -> int:
    op = node.op.removeprefix("Ref")
    if op == "Switch":
        return int(node.inputs[1].node.op != "LoopCond")
    if op == "Merge":
        return -(len(_forward_sources(node)) == len(node.sources))
    return {"Enter": 1, "Exit": -1}.get(op, 0)


def nesting_depths(order: Sequence[Node]) -> dict[Node, int]:
    """How many branches and loops each node's results lie in."""
    depths: dict[Node, int] = {}
    for node in order:
        before = max((depths[source] for source in _forward_sources(node)), default=0)
        depths[node] = max(before + _depth_change(node), 0)
    return depths


def _only_computes(node: Node) -> bool:
    is_special = _depth_change(node) or node.op.startswith(
        ("Placeholder", "TensorList", "EmptyTensorList")
    )
    return not is_special and not node.operation.op_def.is_stateful


def free_constants(graph: Graph) -> None:
    """Moves the control edges that lead to constants on to the nodes that read those.

    Inlining a call ties each of its weights to the call's inputs. Tied, a weight would belong to
    one segment, and reach the others as an input.
    """
    order = forward_order(graph)
    depths, outputs = nesting_depths(order), set(graph.outputs)
    awaited: dict[Node, list[Node]] = {}
    for node in order:
        controls = [source for source in node.controls if source not in awaited]
        controls += [control for source in node.sources for control in awaited.get(source, ())]
        node.controls = list(dict.fromkeys(controls))
        is_fixed = all(tensor.node in awaited for tensor in node.inputs) and node.op != "NoOp"
        if is_fixed and _only_computes(node) and not depths[node] and node not in outputs:
            awaited[node], node.controls = node.controls, []


def find_constants(order: Sequence[Node], refusals: Mapping[Node, str]) -> set[Node]:
    """The nodes whose results never change. They belong to no segment, and serve all."""
    constants: set[Node] = set()
    for node in order:
        if node not in refusals and constants.issuperset(node.sources) and _only_computes(node):
            constants.add(node)
    return constants


def find_units(
    nodes: Sequence[Node], depths: Mapping[Node, int], refusals: Mapping[Node, str]
) -> list[list[Node]]:
    """The units of `nodes`, each after those that it reads."""
    included = set(nodes)
    sets: DisjointSets[Node] = DisjointSets()
    for node in nodes:
        tied = [source for source in node.sources if depths[source]]
        tied += [t.node for t in node.inputs if t.node not in refusals and not holds_numbers(t)]
        for source in included.intersection(tied):
            sets.join(source, node)
    groups = sets.groups(nodes)

    def sources(root: Node) -> Iterator[Node]:
        return (sets.find(s) for node in groups[root] for s in node.sources if s in included)

    return [
        [node for root in cycle for node in groups[root]]
        for cycle in cycles_in_order(groups, sources)
    ]
