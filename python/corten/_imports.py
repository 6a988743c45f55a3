"""Late imports. A fork amid one would leave the child waiting for that module for ever."""

from _thread import RLock
from importlib import import_module
from typing import Any

from ._system import register_at_fork

_IMPORTING = RLock()
register_at_fork(
    before=_IMPORTING.acquire, after_in_parent=_IMPORTING.release, after_in_child=_IMPORTING.release
)


def load(module: str) -> Any:
    with _IMPORTING:
        return import_module(module)
