"""The exceptions. `src/python/errors.rs` maps the core's errors to them."""


class Error(Exception):
    """The base of every error that corten raises."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "corten"


Error.__module__ = "corten"


class InputError(Error, ValueError):
    """An input or output has the wrong name, count, dtype, rank or size."""


class ConfigError(Error, ValueError):
    """An option is wrong."""


class ModelError(Error):
    """A model cannot be read."""


class ModelNotFound(ModelError, FileNotFoundError):
    """A model's file, or one of its weight files, does not exist."""


class ProviderError(Error, RuntimeError):
    """A provider or an engine library cannot start."""


class DownloadError(Error, OSError):
    """A download failed, or did not match its checksum."""


class RunError(Error, RuntimeError):
    """A run failed or was stopped."""


class RunTerminated(RunError):
    """A run was stopped through its `RunOptions`."""


class RunTimeout(RunError, TimeoutError):
    """A run outlasted its `timeout`."""


class Overloaded(Error, RuntimeError):
    """Too much work is waiting: see `max_queue` and `max_queue_bytes`."""


class Closed(Error, RuntimeError):
    """Something was used after `close()`."""
