"""A nested state as named tensors and a line of JSON, which is how a safetensors file holds it.

In the JSON, None, bools, numbers and text stand for themselves. Anything else is an object with
one key: {"tensor": name}, {"list": [...]}, {"tuple": [...]} or {"dict": [[key, value], ...]}.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.core import Tensor

VERSION = 1


def flatten(state: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A state's tensors as host arrays by name, and the file's metadata."""
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            while path in arrays:  # as the keys 1 and "1" would have it
                path += "'"
            arrays[path] = value.numpy()
            return {"tensor": path}
        if isinstance(value, Mapping):
            return {
                "dict": [[describe(k, path), describe(v, f"{path}/{k}")] for k, v in value.items()]
            }
        if isinstance(value, list | tuple):
            items = [describe(item, f"{path}/{i}") for i, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, int | float | str):
            return value
        raise TypeError(
            f"Cannot save the {type(value).__name__} at {path or '/'}. `save` takes tensors, "
            "numbers, text and None, in dicts, lists and tuples. Pass a `.state_dict()`, and wrap "
            "an array in `mg.tensor`."
        )

    outline = json.dumps(describe(state, ""))
    checksum = _checksum(outline, arrays)
    return arrays, {"minigrad.version": str(VERSION), "minigrad.state": outline, "crc32": checksum}


def unflatten(tensors: dict[str, Tensor], metadata: Mapping[str, str]) -> Any:
    """The state that `flatten` was given. A ValueError says what is wrong with the file."""
    if (version := metadata.get("minigrad.version")) != str(VERSION):
        raise ValueError(
            f"its format is version {version}, and this minigrad reads {VERSION}. Upgrade minigrad"
        )
    outline = metadata.get("minigrad.state", "")
    has_values = all(x.device != "meta" for x in tensors.values())
    if has_values and metadata.get("crc32") != _checksum(outline, tensors):
        raise ValueError("it is damaged, for its checksum is wrong. Use an earlier file")

    def build(described: Any) -> Any:
        if not isinstance(described, dict):
            return described
        ((kind, content),) = described.items()
        if kind == "dict":
            return {build(key): build(value) for key, value in content}
        if kind == "tensor":
            return tensors[content]
        return (list if kind == "list" else tuple)(map(build, content))

    return build(json.loads(outline))


def _checksum(outline: str, arrays: Mapping[str, Any]) -> str:
    total = zlib.crc32(outline.encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        total = zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return str(total)
