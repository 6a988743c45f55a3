"""PaddleX's runner contract."""

import copyreg
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ._attributes import to_options
from ._corten import Session, SortedCaller, available_providers, check_options, engine_info
from ._errors import ConfigError, ModelNotFound, ProviderError

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DEFAULT_PROVIDERS = {"cpu": [_CPU], "gpu": [_CUDA, _CPU]}


class RunnerModelNotFound(ModelNotFound, RuntimeError):
    """PaddleX's callers catch a `RuntimeError` here."""


class RunnerConfig(BaseModel):
    """The settings of a `Runner`. `None` leaves the default."""

    model_config = ConfigDict(extra="forbid")

    device_type: str | None = None
    """`cpu` or `gpu`, in any letter case. It counts only where no `providers` are named."""
    device_id: int | None = None
    providers: list[str] | None = None
    provider_options: dict[str, Any] | list[dict[str, Any]] | None = None
    graph_optimization_level: int | None = None
    intra_op_num_threads: int | None = None
    inter_op_num_threads: int | None = None
    execution_mode: str | None = None
    log_severity_level: int | None = None
    enable_mem_pattern: bool | None = None
    enable_cpu_mem_arena: bool | None = None
    session_options: dict[str, Any] | None = None
    """By the attribute names of `onnxruntime.SessionOptions`. These outrank the fields above."""

    def _providers(self) -> list[tuple[str, dict[str, Any]]]:
        names = self.providers or _DEFAULT_PROVIDERS.get((self.device_type or "cpu").lower())
        if names is None:
            raise ConfigError(f'device_type must be "cpu" or "gpu", got {self.device_type!r}')
        options = self.provider_options
        if options is None or isinstance(options, dict):
            if options is not None and self.providers and len(names) != 1:
                raise ConfigError(f"provider_options must be a list, for {len(names)} providers")
            options = [options or {}] + [{}] * (len(names) - 1)
        if len(options) != len(names):
            raise ConfigError(
                f"provider_options has {len(options)} items for the providers {names}"
            )
        # The CPU provider has no options, and `onnxruntime` ignores any that it is given.
        return [
            (name, {} if name == _CPU else {**self._device_for(name), **given})
            for name, given in zip(map(_available, names), options, strict=True)
        ]

    def _device_for(self, provider: str) -> dict[str, int]:
        return {"device_id": self.device_id or 0} if provider == _CUDA else {}

    def _session_keywords(self) -> dict[str, Any]:
        not_attributes = {"device_type", "device_id", "providers", "provider_options"}
        fields = self.model_dump(exclude_none=True, exclude={*not_attributes, "session_options"})
        options = to_options({**fields, **(self.session_options or {})})
        return {**options, "providers": self._providers()}


def _available(provider: str) -> str:
    """The engine's own name for a provider that is there."""
    try:
        [name] = check_options({"providers": provider})["providers"]
    except ConfigError:
        name = provider
    if name not in engine_info().providers and name not in available_providers():
        raise ProviderError(f"{provider!r} is not available; these are: {available_providers()}")
    return str(name)


class Runner(SortedCaller):
    """Runs `<model_dir>/<model_file_prefix>.onnx`.

    `runner(x)` takes one array, or a sequence in alphabetical order of input name, with capitals
    first. It returns a list in the model's output order.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        model_file_prefix: str = "inference",
        config: RunnerConfig | Mapping[str, Any] | None = None,
    ) -> None:
        self.model_dir = Path(model_dir)
        self.model_file_prefix = model_file_prefix
        self.config = RunnerConfig.model_validate({} if config is None else config)
        keywords = self.config._session_keywords()
        try:
            self._use(Session(self.model_dir / f"{model_file_prefix}.onnx", **keywords))
        except ModelNotFound as error:
            raise RunnerModelNotFound(*error.args) from None

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), (vars(self), self.session)  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[dict[str, Any], Session]) -> None:
        vars(self).update(state[0])
        self._use(state[1])

    def __repr__(self) -> str:
        return f"<corten.Runner of {self.session!r}>"
