"""Reduces the ways to name a model to a path or `bytes`."""

import io
import os
from typing import IO, TYPE_CHECKING, TypeAlias

from ._errors import ModelError

if TYPE_CHECKING:
    from typing_extensions import Buffer

Path: TypeAlias = str | os.PathLike[str]
Memory: TypeAlias = "Buffer | IO[bytes]"


def resolve(source: "Path | Memory") -> str | bytes:
    return path_of(source) if isinstance(source, str | os.PathLike) else bytes_of(source)


def path_of(source: Path) -> str:
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model's path must be a str or a Path, got {type(source).__name__}")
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
