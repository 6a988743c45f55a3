"""Passes the core's log records to `logging`."""

import logging

_LOGGER = logging.getLogger("corten")
_LEVELS = {
    "verbose": logging.DEBUG,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
}


def emit(level: str, message: str) -> None:
    _LOGGER.log(_LEVELS[level], "%s", message)
