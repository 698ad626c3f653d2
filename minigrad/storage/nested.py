"""A nested state as named tensors and a line of JSON, which is how a safetensors file holds it.

In the JSON, None, bools, numbers and text stand for themselves. Anything else is an object with
one key: {"tensor": name}, {"list": [...]}, {"tuple": [...]} or {"dict": [[key, value], ...]}.
"""

import json
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from minigrad.core import Tensor
from minigrad.core.journal import open_journals

VERSION = 1
DEEPEST, LONGEST = 50, 1_000_000  # levels, and items in one list


def values_of(x: Tensor) -> np.ndarray:
    """A tensor's values on the host and in order, with no copy if they are so already."""
    is_ready = isinstance(x._array, np.ndarray) and x._array.flags.c_contiguous
    return x._array if is_ready and not open_journals else np.asarray(x.numpy(), order="C")


def flatten(state: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A state's tensors as host arrays by name, and the file's metadata."""
    arrays: dict[str, np.ndarray] = {}
    outline = json.dumps(_describe(state, "", arrays, depth=0))
    checksum = _checksum(outline, arrays)
    return arrays, {"minigrad.version": str(VERSION), "minigrad.state": outline, "crc32": checksum}


def _describe(value: Any, path: str, arrays: dict[str, np.ndarray], depth: int) -> Any:
    """What stands for a value in the JSON. Its tensors are added to `arrays`."""
    if isinstance(value, Tensor):
        while path in arrays:  # as the keys 1 and "1" would have it
            path += "'"
        arrays[path] = values_of(value)
        return {"tensor": path}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float | str):
        return value
    if not isinstance(value, Mapping | list | tuple):
        raise TypeError(
            f"Cannot save the {type(value).__name__} at {path or '/'}. `save` takes tensors, "
            "numbers, text and None, in dicts, lists and tuples. Pass a `.state_dict()`, and wrap "
            "an array in `mg.tensor`."
        )
    if depth >= DEEPEST or len(value) > LONGEST:
        raise ValueError(
            f"Cannot save {path:.80}. A state may be {DEEPEST} levels deep, with {LONGEST:,} items "
            "in a list. Put numbers in a tensor, and see that nothing contains itself."
        )
    inner = partial(_describe, arrays=arrays, depth=depth + 1)
    if isinstance(value, Mapping):
        return {"dict": [[inner(k, path), inner(v, f"{path}/{k}")] for k, v in value.items()]}
    items = [inner(item, f"{path}/{i}") for i, item in enumerate(value)]
    return {"list" if isinstance(value, list) else "tuple": items}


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
    return _build(json.loads(outline), tensors)


def _build(described: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(described, dict):
        return described
    ((kind, content),) = described.items()
    if kind == "dict":
        return {_build(key, tensors): _build(value, tensors) for key, value in content}
    if kind == "tensor":
        return tensors[content]
    return (list if kind == "list" else tuple)(_build(item, tensors) for item in content)


def _checksum(outline: str, arrays: Mapping[str, Any]) -> str:
    total = zlib.crc32(outline.encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        total = zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return str(total)
