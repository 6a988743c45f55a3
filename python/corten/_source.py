"""Reduces the ways to name a model to a path or `bytes`."""

import io
import os
import re
from collections.abc import Buffer
from typing import IO

from ._corten import download
from ._errors import ModelError, ModelNotFound

type Path = str | os.PathLike[str]
type Memory = Buffer | IO[bytes]


def resolve(source: Path | Memory) -> str | bytes:
    if is_url(source):
        return os.fspath(download(str(source)))
    return path_of(source) if isinstance(source, str | os.PathLike) else bytes_of(source)


def is_url(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", source) is not None


def content_of(source: Path | Memory) -> bytes:
    if not isinstance(source, str | os.PathLike):
        return bytes_of(source)
    try:
        with open(source, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        kind = ModelNotFound if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"cannot read {os.fspath(source)!r}: {error}") from None


def external(data: object) -> object:
    """A stand-in for an external file as `bytes`, if it is a buffer or a file and not an array."""
    is_file = isinstance(data, bytes | bytearray | memoryview) or hasattr(data, "read")
    return bytes_of(data) if is_file else data  # type: ignore[arg-type]


def path_of(source: Path) -> str:
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model's path must be a str or a Path, got {type(source).__name__}")
    if is_url(source):
        raise ModelError("that is a URL, not a path; use commit_from_url or corten.download")
    return os.fsdecode(source)


def bytes_of(source: Memory) -> bytes:
    """Give `bytes` as they are, and a copy of anything that could change."""
    if isinstance(source, io.TextIOBase):
        raise ModelError('the model\'s file is open as text; open it with "rb"')
    if isinstance(source, io.BytesIO):
        # All of it: one that a model was just saved to stands at its end.
        return source.getvalue()
    if type(source) is bytes:
        return source
    try:
        return memoryview(source).tobytes()  # type: ignore[arg-type]
    except TypeError:
        if hasattr(source, "read"):
            return bytes(source.read())
    hint = "; pass its SerializeToString()" if hasattr(source, "SerializeToString") else ""
    raise ModelError(f"cannot read a model from {type(source).__name__}{hint}")
