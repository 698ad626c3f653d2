"""States on disk, in the safetensors format: PyTorch reads it too, and loading runs no code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minigrad.backends import Device, dtypes
from minigrad.core import Tensor
from minigrad.errors import require
from minigrad.memory.files import draft_of
from minigrad.ops.host import upload
from minigrad.storage import nested


def save(state_dict: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write named tensors, such as `model.state_dict()`, to a safetensors file.

    It may also be a nested state: dicts, lists and tuples of tensors, numbers, text and None. The
    file appears whole or not at all: if the write fails, an earlier file is untouched.
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError("`save` takes a dict. Pass `model.state_dict()`, or a dict of such states.")
    if all(isinstance(name, str) and isinstance(x, Tensor) for name, x in state_dict.items()):
        arrays, metadata = {name: nested.values_of(x) for name, x in state_dict.items()}, None
    else:
        arrays, metadata = nested.flatten(state_dict)
    save_file = require("safetensors.numpy", "weights").save_file
    with draft_of(path) as draft:
        try:
            save_file(arrays, draft, metadata)
        except require("safetensors", "weights").SafetensorError as error:
            raise OSError(
                f"Cannot save {path}: {error}. An earlier file is untouched. Make room on the "
                "disk; or if the header is too large, put long lists of numbers in tensors."
            ) from None


def load(
    path: str | os.PathLike[str],
    map_location: str | Device | None = None,
    *,
    weights_only: bool = True,
) -> dict[str, Any]:
    """Read what `save` wrote, or any safetensors file, onto a device: by default the current one.

    For weights in shards, give their `.index.json` or the name that one file would have.
    `weights_only` is ignored, since loading never runs code.
    """
    path = Path(path)
    index = path if path.name.endswith(".index.json") else Path(f"{path}.index.json")
    if index.is_file() and (index == path or not path.exists()):
        return _load_shards(index, map_location)
    tensors, metadata = _read(path, map_location)
    if not any(key.startswith("minigrad.") for key in metadata):
        return tensors
    try:
        return nested.unflatten(tensors, metadata)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from None


def _load_shards(index: Path, device: Any) -> dict[str, Tensor]:
    try:
        shards = {k: Path(v).name for k, v in json.loads(index.read_bytes())["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{index} is damaged ({error!r}). Download it again.") from None
    tensors = {}
    for name in sorted(set(shards.values())):
        tensors.update(_read(index.with_name(name), device)[0])
    if lost := sorted(shards.keys() - tensors.keys()):
        raise ValueError(f"The shard {shards[lost[0]]} lacks {lost[0]}. Download it again.")
    return tensors


def _read(path: Path, device: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
    safetensors = require("safetensors", "weights")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Give the path of a .safetensors file.")
    if dtypes.HAS_BFLOAT16:
        dtypes.bfloat16()  # safetensors asks NumPy for it by name
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            arrays = ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118
            tensors = {name: upload(array, array.dtype, device) for name, array in arrays}
            return tensors, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is cut short, damaged or not a safetensors file ({error}). Download or save "
            "it again; from PyTorch, use `safetensors.torch.save_file`, not `torch.save`."
        ) from None
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} has a dtype that NumPy lacks ({error}). For bfloat16, run `pip install "
            "ml_dtypes`; otherwise save it as float32 or float16."
        ) from None
