"""The arguments that several commands take, and their way of printing."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

import click

from .._builder import Kernels, Precision

Shapes = dict[str, tuple[int, ...]]


class Numbers(click.ParamType):  # type: ignore[type-arg]  # It is generic only in newer clicks.
    """Whole numbers with commas between them."""

    name = "N,N"

    def __init__(self, least: int = 0) -> None:
        self._least = least

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        parts = [part.strip() for part in value.strip("[]()").replace("x", ",").split(",")]
        if not all(part.isdecimal() and int(part) >= self._least for part in parts if part):
            self.fail(f"{value!r} is not whole numbers from {self._least}, like 1,8,64", param, ctx)
        return tuple(int(part) for part in parts if part)


def _by_name(convert: Callable[[Any, Any, Any], Any]) -> Callable[..., dict[str, Any]]:
    def read(ctx: click.Context, param: click.Parameter, items: tuple[str, ...]) -> dict[str, Any]:
        if bad := [item for item in items if "=" not in item]:
            raise click.BadParameter(f"{bad[0]!r} is not like {param.metavar}")
        pairs = [item.rpartition("=") for item in items]
        return {name: convert(value, param, ctx) for name, _, value in pairs}

    return read


model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=N,N",
    callback=_by_name(Numbers().convert),
    help="The shape of an input.",
)
_dims = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=N",
    callback=_by_name(click.IntRange(0).convert),
    help='The size of a named axis. "batch" is each input\'s first free axis.',
)
_files = click.option(
    "-i",
    "--input",
    "files",
    multiple=True,
    metavar="[INPUT=]FILE",
    help="An .npy file for one input, or an .npz file for several.",
)
providers = click.option(
    "-p", "--provider", "providers", multiple=True, help="A provider, such as cuda."
)
threads = click.option("-t", "--threads", type=click.IntRange(1), help="Threads in an operator.")

_precision = click.option(
    "--precision",
    type=click.Choice(get_args(Precision.__value__)),
    default="highest",
    help="Let products use 16-bit (high) or 8-bit (medium) integers.",
)
_kernels = click.option(
    "--kernels",
    type=click.Choice(get_args(Kernels.__value__)),
    default="auto",
    help="Choose engine to leave out corten's own kernels.",
)


def arithmetic[Command: Callable[..., Any]](command: Command) -> Command:
    return _precision(_kernels(command))


def inputs[Command: Callable[..., Any]](command: Command) -> Command:
    return _files(_dims(shapes(command)))


def show(as_json: bool, facts: object, text: str) -> None:
    click.echo(json.dumps(facts, indent=2, default=str) if as_json else text)


def with_progress[Item](items: Iterable[Item], label: str) -> Iterator[Item]:
    """Show a bar, if there is a terminal and the work takes more than a moment."""
    from tqdm import tqdm

    return iter(tqdm(items, label, disable=not sys.stderr.isatty(), leave=False, delay=0.5))
