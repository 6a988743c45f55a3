"""`InferenceSession`. Its `run` is native, and comes here only when it fails."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._corten import CompatSession, Session, model_bytes
from .._errors import Error, InputError, RunTerminated
from .._imports import load
from . import _loading
from ._binding import IOBinding
from ._options import RunOptions, SessionOptions
from ._signature import ModelMetadata, NodeArg
from ._values import OrtValue, unwrapped
from .capi import onnxruntime_pybind11_state as state

Names = Sequence[str] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None


class InferenceSession(CompatSession):
    """Runs a model, given as a path or as bytes."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _loading.Providers | None = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        self._model_path: str | None = None
        source: str | bytes
        if isinstance(path_or_bytes, str | os.PathLike):
            source = self._model_path = os.fspath(path_or_bytes)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            source = bytes(path_or_bytes)
        else:
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._enable_fallback = bool(kwargs.get("enable_fallback", True))
        self._disabled_optimizers = ";".join(kwargs.get("disabled_optimizers") or ())
        providers = providers or self._sess_options._providers
        self._load_source(source, providers, provider_options, strict=not self._enable_fallback)

    @property
    def _model_bytes(self) -> bytes | None:
        """The session has the model, on disk if it is large, so no copy is kept here."""
        return model_bytes(self._session) if self._model_path is None else None

    @_model_bytes.setter
    def _model_bytes(self, _value: object) -> None:
        """Programs clear it, to free the original's copy."""

    def set_providers(
        self, providers: _loading.Providers | None = None, provider_options: ProviderOptions = None
    ) -> None:
        """Load the model again, on these providers."""
        source = self._model_path or self._model_bytes
        self._load_source(source, providers, provider_options, strict=True)

    def _load_source(
        self,
        source: str | bytes | None,
        providers: _loading.Providers | None,
        provider_options: ProviderOptions,
        strict: bool,
    ) -> None:
        keywords = self._sess_options._keywords()
        if self._disabled_optimizers:
            disabled = {"optimization.disable_specified_optimizers": self._disabled_optimizers}
            keywords["config_entries"] = {**keywords["config_entries"], **disabled}
        wanted = _loading.options_by_provider(providers, provider_options, strict)
        session, self._providers = _loading.load(source, keywords, wanted, self._enable_fallback)
        self._provider_options = {
            name: {} if name == _loading.CPU else wanted[name] for name in self._providers
        }
        self._profiling_start_time_ns = time.time_ns() if keywords["profiling"] else 0
        self._inputs_meta = [*map(NodeArg._of, session.inputs)]
        self._outputs_meta = [*map(NodeArg._of, session.outputs)]
        self._overridable_initializers = [*map(NodeArg._of, session.overridable_initializers)]
        self._use(session)

    def _recover(self, error: BaseException, names: Names, feed: Any, options: Any) -> list[Any]:
        """Raise what the original would for a failed run, or do what only it allows."""
        if not isinstance(error, Error):
            raise error
        if any(isinstance(value, OrtValue) for value in feed.values()):
            plain = {name: unwrapped(value) for name, value in feed.items()}
            return CompatSession.run(self, names, plain, options)
        if isinstance(names, str):
            raise TypeError("run(): output_names must be a list of names, not one str") from None
        if names and len(unique := [*dict.fromkeys(names)]) < len(names):
            by_name = dict(zip(unique, CompatSession.run(self, unique, feed, options), strict=True))
            return [by_name[name] for name in names]
        raise self._explain(error, names, feed) from None

    def _explain(self, error: Error, names: Names, feed: Mapping[str, Any]) -> Exception:
        session = self._session
        missing = [
            it.name for it in session.inputs if it.kind != "optional" and it.name not in feed
        ]
        known = {end.name for end in session.inputs + session.overridable_initializers}
        if isinstance(error, RunTerminated):
            return state.Fail.saying("Exiting due to terminate flag being set to true.")
        if missing:
            return ValueError(
                f"Required inputs ({missing}) are missing from input feed ({[*feed]})."
            )
        if unknown := [name for name in feed if name not in known]:
            return state.InvalidArgument.saying(f"Invalid input name: {unknown[0]}")
        if unknown := [name for name in names or () if name not in session.output_names]:
            return state.InvalidArgument.saying(f"Invalid output name:{unknown[0]}")
        if isinstance(error, InputError) and "got None" in str(error):
            return state._from_engine(error) or state.Fail.saying(f"Missing Input: {error}")
        return state._from_engine(error) or RuntimeError(str(error))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in the background, and then call `callback(outputs, user_data, error_text)` there."""
        feed = {name: unwrapped(value) for name, value in input_feed.items()}
        load("corten.compat._background").run(
            self, output_names, feed, callback, user_data, run_options
        )

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue, CompatSession.run(self, output_names, feed, run_options))]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self._session:
            raise ValueError("IOBinding must be used with the session that created it.")
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata._of(self._session.metadata)

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def end_profiling(self) -> str:
        return os.fspath(self._session.end_profiling()) if self._profiling_start_time_ns else ""

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def __getstate__(self) -> tuple[dict[str, Any], Session]:
        return vars(self), self._session

    def __setstate__(self, saved: tuple[dict[str, Any], Session]) -> None:
        # Older pickles hold the model a second time.
        vars(self).update({name: it for name, it in saved[0].items() if name != "_model_bytes"})
        self._use(saved[1])
