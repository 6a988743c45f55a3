"""A profile as one HTML page, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from .. import ProfileSummary
from .._text import printable

_MOST_NODES = 500
_STYLE = """
:root { color-scheme: light dark; --line: #8883; --bar: #c8642d; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: auto; padding: 1rem; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; }
p, th { opacity: 0.7; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid var(--line); padding: 0.3rem 0.6rem; text-align: left; }
td:first-child { overflow-wrap: anywhere; }
:is(th, td):is(:nth-last-child(2), :nth-last-child(3)) { text-align: right; white-space: nowrap; }
td:last-child { width: 22%; }
td div { background: var(--bar); border-radius: 2px; height: 0.75rem; min-width: 1px; }
"""


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _table(
    summary: ProfileSummary, heads: Sequence[str], rows: Iterable[tuple[Sequence[object], float]]
) -> str:
    lines = ["<table><tr>", *(f"<th>{head}</th>" for head in [*heads, "ms a run", "share", ""])]
    longest = None
    for cells, duration in rows:
        longest = longest or duration or 1.0
        numbers = (
            f"{duration * 1e3 / summary.runs:.3f}",
            f"{duration / (summary.total_duration or 1):.1%}",
        )
        lines += ["</tr>\n<tr>", *(f"<td>{_text(cell)}</td>" for cell in [*cells, *numbers])]
        lines.append(f'<td><div style="width: {duration / longest:.1%}"></div></td>')
    return "".join([*lines, "</tr></table>"])


def page(name: str, summary: ProfileSummary, inputs: dict[str, Any]) -> str:
    counts = Counter(node.op_type for node in summary.nodes)
    operators = [((op, counts[op]), took) for op, took in summary.op_type_durations.items()]
    nodes = [
        ((it.node_name, it.op_type, " ".join(str(list(s)) for s in it.output_shapes)), it.duration)
        for it in summary.nodes[:_MOST_NODES]
    ]
    shapes = ", ".join(f"{key} {list(getattr(it, 'shape', ()))}" for key, it in inputs.items())
    providers = ", ".join(sorted({node.provider for node in summary.nodes}))
    milliseconds = summary.total_duration * 1e3 / summary.runs
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Profile of {_text(name)}</title>
<style>{_STYLE}</style>
<h1>{_text(name)}</h1>
<p>{milliseconds:.3f} ms a run, over {summary.runs} runs on {_text(providers)}.
Inputs: {_text(shapes)}.</p>
<h2>By operator</h2>
{_table(summary, ["operator", "nodes"], operators)}
<h2>By node</h2>
<p>The slowest {len(nodes)} of the {len(summary.nodes)} nodes that are left after optimization.</p>
{_table(summary, ["node", "operator", "output"], nodes)}
</html>
"""
