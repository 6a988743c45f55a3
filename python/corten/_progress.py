"""Progress bars, on standard error."""

import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ._imports import load
from ._text import printable


class DownloadBar:
    """Shows each file of a download, if there is a terminal to show it on."""

    def __init__(self) -> None:
        self._name = ""
        self._bar: Any = None

    def show(self, name: str, received: int, total: int | None) -> None:
        if name != self._name and sys.stderr is not None and sys.stderr.isatty():
            self.close()
            tqdm = load("tqdm").tqdm
            self._name, self._bar = name, tqdm(desc=printable(name), unit="B", unit_scale=True)
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(received - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def counted[Item](answers: Iterable[Item], requests: object) -> Iterator[Item]:
    total = operator.length_hint(requests) or None
    yield from load("tqdm").tqdm(answers, total=total, unit=" requests")
