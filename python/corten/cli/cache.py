import time
from pathlib import Path

import click

from .._corten import cache_entries
from .._text import printable, size, table
from . import arguments

_folder = click.option(
    "--folder", type=click.Path(path_type=Path), help="A folder that was given as cache=."
)


@click.group(no_args_is_help=False)
def cache() -> None:
    """List or clear the downloads and the optimized models."""


@cache.command("list")
@_folder
@arguments.as_json
def list_entries(folder: Path | None, as_json: bool) -> None:
    """List the entries, least recently used first."""
    _report(folder, False, as_json)


@cache.command()
@_folder
@arguments.as_json
def clear(folder: Path | None, as_json: bool) -> None:
    """Remove every entry. Sessions that are running go on."""
    _report(folder, True, as_json)


def _report(folder: Path | None, remove: bool, as_json: bool) -> None:
    root, entries = cache_entries(folder, remove)
    fields = ("kind", "path", "origin", "bytes", "last_used")
    facts = {"folder": root, "entries": [dict(zip(fields, it, strict=True)) for it in entries]}
    rows = [
        (kind, size(count), time.strftime("%Y-%m-%d %H:%M", time.localtime(used)), origin)
        for kind, _, origin, count, used in entries
    ]
    held = size(sum(entry[3] for entry in entries))
    total = f"{len(entries)} entries, {held}, in {printable(str(root))}"
    arguments.show(
        as_json, facts, f"removed {total}" if remove else f"{table(rows)}\n{total}".strip()
    )
