"""The attributes of `onnxruntime.SessionOptions`, as options: for `Runner` and `compat`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, Final

from ._errors import ConfigError

LOG_LEVELS: Final = ("verbose", "info", "warning", "error", "fatal")
_OPTIMIZATION_LEVELS = {0: "disable", 1: "basic", 2: "extended", 3: "layout", 99: "all"}


def _number(value: Any) -> int:
    """The real package's enums are not integers, but have a `value`."""
    return operator.index(getattr(value, "value", value))


def _is_parallel(mode: Any) -> bool:
    key = mode.lower().removeprefix("ort_") if isinstance(mode, str) else _number(mode)
    modes: dict[str | int, bool] = {"sequential": False, "parallel": True, 0: False, 1: True}
    return modes[key]


def _log_level(level: Any) -> str | None:
    return dict(enumerate((None, *LOG_LEVELS), -1))[_number(level)]


def _threads(count: Any) -> int:
    return max(_number(count), 0)


# By attribute: the option, and how to convert the value.
_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "graph_optimization_level": ("optimization_level", lambda n: _OPTIMIZATION_LEVELS[_number(n)]),
    "intra_op_num_threads": ("intra_threads", _threads),
    "inter_op_num_threads": ("inter_threads", _threads),
    "execution_mode": ("parallel_execution", _is_parallel),
    "log_severity_level": ("log_level", _log_level),
    "enable_mem_pattern": ("memory_pattern", bool),
    "enable_cpu_mem_arena": ("memory_pool", bool),
    "use_deterministic_compute": ("deterministic_compute", bool),
    "use_per_session_threads": ("independent_thread_pool", bool),
    "optimized_model_filepath": ("optimized_model_path", lambda path: path or None),
    "enable_profiling": ("profiling", bool),
}
# These change no result, and the engine's C API has no way to set the first two.
_IGNORED = ("execution_order", "enable_mem_reuse", "log_verbosity_level", "logid")


def to_options(attributes: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for name, value in attributes.items():
        if name in _OPTIONS:
            option, convert = _OPTIONS[name]
            try:
                options[option] = convert(value)
            except KeyError, TypeError:
                raise ConfigError(f"{name} cannot be {value!r}") from None
        elif name not in (*_IGNORED, "profile_file_prefix"):
            from difflib import get_close_matches

            hint = "".join(f"; did you mean {n!r}?" for n in get_close_matches(name, _OPTIONS, 1))
            raise ConfigError(f"SessionOptions has no attribute {name!r}{hint}")
    if options.get("profiling"):
        options["profiling"] = attributes.get("profile_file_prefix") or True
    return options
