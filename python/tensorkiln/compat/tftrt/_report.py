"""What a conversion did, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ._graph import Node
from ._rewrite import Rewriter
from ._segments import Partition
from ._support import INPUT, shape_of

_MOST_LISTED = 4


def _some(words: Sequence[str]) -> str:
    rest = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _type(dtype: str, shape: Sequence[int | None]) -> str:
    return f"{dtype}[{','.join('?' if size is None else str(size) for size in shape)}]"


def left_behind(partition: Partition) -> list[str]:
    """A line for each reason. Inputs, and nodes that compute nothing, are left out."""
    by_reason: dict[str, list[Node]] = {}
    for node in partition.graph.nodes:
        reason = partition.reasons.get(node, INPUT)
        if reason != INPUT and node.op not in ("Identity", "IdentityN", "NoOp", "Const"):
            by_reason.setdefault(reason, []).append(node)
    return [
        f"{_some([f'{node.name} ({node.op})' for node in nodes])}: {reason}"
        for reason, nodes in by_reason.items()
    ]


def summary(rewriter: Rewriter, device: str, detailed: bool) -> Iterator[str]:
    partition = rewriter.partition
    for segment in partition.segments:
        yield f"{segment.name} on {device}: {len(segment.nodes)} nodes"
        inputs = [
            _type(t.spec.dtype.base_dtype.name, shape_of(t) or [])
            for t in rewriter.inputs_of(segment).values()
        ]
        outputs = [_type(t.spec.dtype.name, rewriter.shape_of(t)) for t in segment.outputs]
        yield f"    inputs ({len(inputs)}): {_some(inputs)}"
        yield f"    outputs ({len(outputs)}): {_some(outputs)}"
        if detailed:
            counts = Counter(node.op for node in segment.nodes).most_common()
            yield "    operators: " + ", ".join(f"{count} {op}" for op, count in counts)
    for line in left_behind(partition):
        yield f"In TensorFlow: {line}"
    if assertions := sum(node.op == "Assert" for node in partition.segment_of):
        yield f"Assertions dropped: {assertions}"
    converted = len(partition.segment_of)
    total = converted + sum(reason != INPUT for reason in partition.reasons.values())
    yield f"Engine nodes: {len(partition.segments)}"
    share = converted / max(total, 1)
    yield f"Nodes converted: {converted} of {total} ({share:.1%}), apart from constants"
