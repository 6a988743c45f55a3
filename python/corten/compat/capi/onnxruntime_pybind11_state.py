"""An exception class for each of the engine's status codes."""

from ..._errors import Error


class _Status(Error):
    code = 0
    label = ""

    @classmethod
    def saying(cls, text: str) -> _Status:
        return cls(f"[ONNXRuntimeError] : {cls.code} : {cls.label} : {text}")


class Fail(_Status):
    code, label = 1, "FAIL"


class InvalidArgument(_Status):
    code, label = 2, "INVALID_ARGUMENT"


class NoSuchFile(_Status):
    code, label = 3, "NO_SUCHFILE"


class NoModel(_Status):
    code, label = 4, "NO_MODEL"


class EngineError(_Status):
    code, label = 5, "ENGINE_ERROR"


class RuntimeException(_Status):
    code, label = 6, "RUNTIME_EXCEPTION"


class InvalidProtobuf(_Status):
    code, label = 7, "INVALID_PROTOBUF"


class ModelLoaded(_Status):
    code, label = 8, "MODEL_LOADED"


class NotImplemented(_Status):
    code, label = 9, "NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    code, label = 10, "INVALID_GRAPH"


class EPFail(_Status):
    code, label = 11, "EP_FAIL"


class ModelLoadCanceled(_Status):
    code, label = 12, "MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(_Status):
    code, label = 13, "MODEL_REQUIRES_COMPILATION"


class NotFound(_Status):
    code, label = 14, "NOT_FOUND"


class DeviceReset(_Status):
    code, label = 15, "DEVICE_RESET"


def _from_engine(error: Exception) -> Exception | None:
    """The exception for one of corten's, if it was the engine that refused."""
    code, text = getattr(error, "_engine_status", (None, ""))
    kind = next((kind for kind in _Status.__subclasses__() if kind.code == code), Fail)
    return None if code is None else kind.saying(text)
