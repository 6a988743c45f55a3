"""A model's ends and metadata, in the original's terms."""

import re
from dataclasses import dataclass

from .._records import Metadata, ValueInfo

_ELEMENTS = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1"}
_ELEMENTS["float8_e8m0fnu"] = "float8e8m0"


def tensor_type(element: str) -> str:
    return f"tensor({_element(element)})"


def _element(name: str) -> str:
    return _ELEMENTS.get(name, name.replace("_", ""))


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def _of(cls, end: ValueInfo) -> NodeArg:
        # "sequence<map<int64, " and the like: all that comes before the innermost tensor.
        wrappers = re.findall(r"(sequence|optional|map)<(?:(\w+), )?", end.type.partition(" [")[0])
        spelled = tensor_type(end.element or "undefined")
        for kind, key in reversed(wrappers):
            spelled = (
                f"map({_element(key)},{spelled})"
                if key
                else f"{kind.replace('uence', '')}({spelled})"
            )
        has_shape = all(kind == "optional" for kind, _ in wrappers)
        return cls(end.name, spelled, list(end.shape or ()) if has_shape else [])


@dataclass
class ModelMetadata:
    graph_name: str
    description: str
    graph_description: str
    producer_name: str
    domain: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def _of(cls, metadata: Metadata) -> ModelMetadata:
        return cls(*metadata)
