"""Late imports. A fork amid one would leave the child waiting for that module for ever."""

from _thread import RLock
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ._system import register_at_fork

_IMPORTING = RLock()
register_at_fork(
    before=_IMPORTING.acquire, after_in_parent=_IMPORTING.release, after_in_child=_IMPORTING.release
)


def load(module: str) -> Any:
    return without_fork(lambda: import_module(module))


def without_fork(task: Callable[[], Any]) -> Any:
    with _IMPORTING:
        return task()
