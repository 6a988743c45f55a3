"""Loads a session as the original does: providers are an order of preference, not a demand."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._corten import Session, available_providers
from .._errors import ConfigError, ModelError, ModelNotFound, ProviderError
from ._engine import get_all_providers, get_available_providers
from .capi import onnxruntime_pybind11_state as state

CPU = "CPUExecutionProvider"
# It runs no node of its own, and having it would only keep runs from overlapping.
_AZURE = "AzureExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def options_by_provider(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None, strict: bool
) -> dict[str, dict[str, str]]:
    """With `strict`, a mistake is an error. The original overlooks one only as it falls back."""
    providers = [providers] if isinstance(providers, str) else list(providers or ())
    if options is not None and providers and len(options) != len(providers):
        if strict:
            raise ValueError(
                "'providers' and 'provider_options' should be the same length if both are given."
            )
        warnings.warn("provider_options is ignored: it is not as long as providers", stacklevel=4)
        options = None
    chosen: dict[str, dict[str, str]] = {}
    for index, provider in enumerate(providers):
        given = options[index] if options else {}
        name, given = (provider, given) if isinstance(provider, str) else provider
        if strict and name not in get_all_providers() and not _is_present(name):
            raise RuntimeError(f"Unknown Provider Type: {name}")
        chosen.setdefault(name, {key: _text(value) for key, value in (given or {}).items()})
    return chosen


def _text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def load(
    source: Any, keywords: dict[str, Any], wanted: dict[str, dict[str, str]], fall_back: bool
) -> tuple[Session, list[str]]:
    """Give the session, and the providers that started."""
    names = [name for name in wanted if name == CPU or _is_available(name)]
    real = [(name, {} if name == CPU else wanted[name]) for name in names if name != _AZURE]
    try:
        session = _load(source, {**keywords, "providers": real or CPU})
    except ProviderError as error:
        if not fall_back or all(name == CPU for name, _ in real):
            raise RuntimeError(str(error)) from None
        warnings.warn(f"{error}; falling back", stacklevel=4)
        failed = next((name for name, _ in real if name in str(error)), real[0][0])
        return load(source, keywords, {it: wanted[it] for it in names if it != failed}, True)
    return session, [*dict.fromkeys([*names, CPU])]


def _is_present(name: str) -> bool:
    return name in get_available_providers() or name in available_providers()


def _is_available(name: str) -> bool:
    if _is_present(name):
        return True
    warnings.warn(
        f"Specified provider '{name}' is not in available provider names."
        f"Available providers: '{', '.join(get_available_providers())}'",
        stacklevel=6,
    )
    return False


def _load(source: Any, keywords: dict[str, Any]) -> Session:
    is_path = isinstance(source, str | os.PathLike)
    before = f"Load model from {os.fspath(source)} failed:" if is_path else ""
    try:
        return Session._commit(os.fspath(source) if is_path else source, False, keywords)
    except ConfigError as error:
        # The original ignores an override of a dimension that the model lacks.
        overrides = keywords["dimension_overrides"]
        known = {
            it: size for it, size in overrides.items() if f'dimension "{it}"' not in str(error)
        }
        if known == overrides:
            raise state.Fail.saying(str(error)) from None
        return _load(source, {**keywords, "dimension_overrides": known})
    except ModelError as error:
        if theirs := state._from_engine(error):
            raise theirs from None
        if isinstance(error, ModelNotFound) and "external weights" not in str(error):
            raise state.NoSuchFile.saying(
                f"{before}Load model {source} failed. File doesn't exist"
            ) from None
        if " weights" in str(error):
            raise state.Fail.saying(f"{before}{error}") from None
        if "is empty" in str(error) or "no graph" in str(error):
            kind = state.Fail if is_path else state.InvalidArgument
            raise kind.saying(f"{before}No graph was found in the protobuf. ({error})") from None
        words = (
            "Protobuf parsing failed."
            if is_path
            else "Failed to load model because protobuf parsing failed."
        )
        raise state.InvalidProtobuf.saying(f"{before}{words} ({error})") from None
