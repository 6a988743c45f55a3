"""The records of a profile."""

from collections import Counter
from typing import NamedTuple

from ._text import table

_TOP_NODES = 20
_WIDEST_NAME = 48


class NodeTiming(NamedTuple):
    """One execution of a node or, in a summary, all of them."""

    node_name: str
    op_type: str
    duration: float
    """Seconds, without the time of the nodes in its subgraphs."""
    output_shapes: list[tuple[int, ...]]
    provider: str
    run: int | None
    """Which of the session's runs, from 0; `None` in a summary."""
    calls: int
    fused: tuple[str, ...]
    """The model's nodes behind one that ran on corten's kernels; empty for the engine's."""


class ProfileSummary:
    """Where the time of a session's runs went. Print it for a table."""

    def __init__(self, runs: int, nodes: list[NodeTiming]) -> None:
        self.runs = runs
        self.nodes = nodes
        """Every node's total, slowest first."""
        self.top_nodes = nodes[:_TOP_NODES]
        self.bottleneck_node = nodes[0] if nodes else None
        self.total_duration = sum((node.duration for node in nodes), 0.0)
        """Seconds in nodes, over all the runs."""
        totals: dict[str, float] = {}
        for node in nodes:
            totals[node.op_type] = totals.get(node.op_type, 0.0) + node.duration
        self.op_type_durations = dict(sorted(totals.items(), key=lambda item: -item[1]))
        """Seconds by operator, slowest first."""

    def __repr__(self) -> str:
        return f"<profile of {self.runs} runs: {self._per_run(self.total_duration)} ms a run>"

    def __str__(self) -> str:
        if not self.nodes:
            return "Nothing has been profiled yet."
        counts = Counter(node.op_type for node in self.nodes)
        operators = [
            (op_type, counts[op_type], *self._cells(duration))
            for op_type, duration in self.op_type_durations.items()
        ]
        nodes = [
            (_shortened(node.node_name), node.op_type, *self._cells(node.duration))
            for node in self.top_nodes
        ]
        return "\n\n".join(
            [
                f"{self._per_run(self.total_duration)} ms a run, over {self.runs} runs",
                table([("operator", "nodes", "ms a run", "share"), *operators], 1),
                table([("node", "operator", "ms a run", "share"), *nodes], 2),
            ]
        )

    def _per_run(self, duration: float) -> str:
        return f"{duration * 1e3 / max(self.runs, 1):.3f}"

    def _cells(self, duration: float) -> tuple[str, str]:
        return self._per_run(duration), f"{duration / (self.total_duration or 1):.1%}"


def _shortened(name: str) -> str:
    return name if len(name) <= _WIDEST_NAME else "..." + name[3 - _WIDEST_NAME :]
