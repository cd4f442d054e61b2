"""Cutting a graph into the segments that Kiln runs, and the rest.

A unit's level is the most times that a path to it enters Kiln from TensorFlow. A path between two
units of one level thus never leaves that level, so each connected part of a level can become one
node without making a cycle.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ._graph import Graph, Node, Tensor
from ._op import OP
from ._support import objection_to_input
from ._units import DisjointSets, find_constants, find_units, forward_order, nesting_depths

_UNCOUNTED = ("Identity", "Snapshot", "StopGradient")


@dataclass(eq=False)
class Segment:
    nodes: list[Node]
    name: str = ""
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


class Partition:
    """`segments`, `constants` and the keys of `reasons` divide the graph's nodes among them."""

    def __init__(self, graph: Graph, refusals: Mapping[Node, str], least_size: int) -> None:
        self.graph = graph
        self.reasons = dict(refusals)
        self.segment_of: dict[Node, Segment] = {}
        order = forward_order(graph)
        depths = nesting_depths(order)
        for node in graph.outputs:
            if depths[node]:
                self.reasons.setdefault(node, "it is an output inside a branch or a loop")
        self.constants = find_constants(order, self.reasons)
        units = find_units([n for n in order if n not in self.constants], depths, self.reasons)
        self.segments = self._join(units, self._assign_levels(units))
        self._find_borders()
        self._drop_idle_and_small(least_size)
        stem = graph.unused_name(OP)
        for number, segment in enumerate(self.segments):
            segment.name = f"{stem}_{number}"

    def size_of(self, segment: Segment) -> int:
        """As TF-TRT counts: with the constants that it reads, and without identities."""
        read = {source for node in segment.nodes for source in node.sources}
        called = self.graph.called(node.proto for node in segment.nodes)
        own = sum(node.op not in _UNCOUNTED for node in segment.nodes)
        return own + len(read & self.constants) + sum(len(f.node_def) for f in called)

    def _leave(self, nodes: Sequence[Node], reason: str) -> None:
        for node in nodes:
            self.reasons.setdefault(node, reason)

    def _assign_levels(self, units: Sequence[list[Node]]) -> dict[Node, int]:
        levels: dict[Node, int] = {}
        for unit in units:
            sources = [s for node in unit for s in node.sources if s in levels]
            level = max((levels[s] + (s in self.reasons) for s in sources), default=0)
            for node in unit:
                for tensor in node.inputs:
                    source = tensor.node
                    enters = source in levels and (source in self.reasons or levels[source] < level)
                    if enters and (reason := objection_to_input(tensor)):
                        self.reasons.setdefault(node, reason)
            culprit = next((node for node in unit if node in self.reasons), None)
            if culprit:
                self._leave(unit, f"it shares a loop, branch or list with '{culprit.name}'")
                level = max((levels[source] for source in sources), default=0)
            levels.update(dict.fromkeys(unit, level))
        return levels

    def _join(self, units: Sequence[list[Node]], levels: Mapping[Node, int]) -> list[Segment]:
        sets: DisjointSets[Node] = DisjointSets()
        taken = [node for unit in units for node in unit if node not in self.reasons]
        for node in taken:
            for source in node.sources:
                if source not in self.reasons and levels.get(source) == levels[node]:
                    sets.join(source, node)
        # A part that only one later part reads can join it with no cycle. One that holds an output
        # does not, since fetching that would then need the later part's inputs.
        followers: dict[Node, list[Node]] = {root: [] for root in sets.groups(taken)}
        for node in self.graph.nodes:
            for source in node.sources:
                followers.get(sets.find(source), []).append(node)
        fetched = {sets.find(node) for node in self.graph.outputs}
        for root in sorted(followers, key=levels.__getitem__, reverse=True):
            others = {sets.find(node) for node in followers[root]} - {root}
            if len(others) == 1 and root not in fetched and (only := others.pop()) in followers:
                sets.join(root, only)
        return [Segment(nodes) for nodes in sets.groups(taken).values()]

    def _find_borders(self) -> None:
        self.segment_of = {node: segment for segment in self.segments for node in segment.nodes}
        crossings: dict[tuple[Tensor, Segment | None], None] = {}
        for node in self.graph.nodes:
            segment = self.segment_of.get(node)
            for tensor in node.inputs:
                if (
                    tensor.node not in self.constants
                    and self.segment_of.get(tensor.node) is not segment
                ):
                    crossings[tensor, segment] = None
        for tensor, segment in crossings:
            if segment:
                segment.inputs.append(tensor)
        fetched = [tensor for node in self.graph.outputs for tensor in self.graph.results_of(node)]
        for tensor in dict.fromkeys([tensor for tensor, _ in crossings] + fetched):
            if tensor.node in self.segment_of:
                self.segment_of[tensor.node].outputs.append(tensor)

    def _drop_idle_and_small(self, least_size: int) -> None:
        """A segment's border stays as it is when its neighbours go."""
        most = int(os.environ.get("TF_TRT_MAX_ALLOWED_ENGINES") or 0)
        sizes = {segment: self.size_of(segment) for segment in self.segments}
        kept = 0
        for segment in sorted(self.segments, key=sizes.__getitem__, reverse=True):
            if not segment.inputs or not segment.outputs:
                reason = "its segment would take or give no tensor"
            elif sizes[segment] < least_size:
                reason = f"its segment is below minimum_segment_size={least_size}"
            elif 0 < most == kept:
                reason = f"its segment is past TF_TRT_MAX_ALLOWED_ENGINES={most}"
            else:
                kept += 1
                continue
            self._leave(segment.nodes, reason)
            for node in segment.nodes:
                del self.segment_of[node]
        self.segments = [s for s in self.segments if s.nodes[0] in self.segment_of]
