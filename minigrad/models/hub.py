"""Trained models, from Hugging Face or from a folder that holds the same files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from minigrad.backends import FLOATS
from minigrad.backends.devices import device
from minigrad.core import Tensor
from minigrad.errors import require
from minigrad.models.configs import build
from minigrad.models.decoder import GPT
from minigrad.models.transformer import choose_attention
from minigrad.ops.logic import equal
from minigrad.storage.weights import load

TABLES = "transformer.wte.weight", "model.embed_tokens.weight"
DERIVED = ".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"  # in old files; never trained


def pretrained(
    source: str | os.PathLike[str], *, dtype: Any = np.float32, attention: str | None = None
) -> Any:
    """A trained model on the current device, in eval mode. Call `.train()` to fine-tune it.

    `source` is a folder with `config.json` and `model.safetensors`, or a name on Hugging Face:
    "timm/resnet18.a1_in1k", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", or
    another ResNet-18, ResNet-50, GPT-2 or Llama laid out as they are. Downloads need the extra
    `pretrained`, and are kept for next time.

    The weights become `dtype`, one at a time. `attention` is "explicit" or "tiled"; by default it
    is that of `gpt` or `llama`. A setting or a tensor that the model cannot use is an error.
    """
    if np.dtype(dtype).kind not in FLOATS:
        raise ValueError(f"Weights need a floating dtype, such as mg.float32, not {dtype}.")
    with device("meta"):  # no time or memory goes on weights that are about to be replaced
        model = build(_fetch(source, "config.json") / "config.json").to(np.dtype(dtype))
    if attention is not None:
        choose_attention(model, attention)
    state = _load_for(model, _fetch(source, "model*.safetensors*") / "model.safetensors")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        tensor.data = state.pop(name).to(tensor.dtype)
    return model.eval()


def tokenizer(source: str | os.PathLike[str]) -> Any:
    """The tokenizer that goes with `pretrained(source)`, from the package `tokenizers`.

    Its `encode(text).ids` is a list of ids, and `decode(ids)` is text again.
    """
    tokenizers = require("tokenizers", "pretrained")
    path = _fetch(source, "tokenizer.json") / "tokenizer.json"
    try:
        loaded = tokenizers.Tokenizer.from_file(str(path))
        return loaded.compile() if hasattr(loaded, "compile") else loaded  # since version 1.0
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer ({error}). Download it again.") from None


def _fetch(source: str | os.PathLike[str], pattern: str) -> Path:
    """The folder that has the files of a pattern, once they have been downloaded."""
    folder = Path(source).expanduser()
    if isinstance(source, str) and not folder.exists() and not source.startswith(("/", ".", "~")):
        hub = require("huggingface_hub", "pretrained")
        try:
            folder = Path(hub.snapshot_download(source, allow_patterns=pattern))
        except Exception as error:  # which kind depends on the HTTP library underneath
            raise OSError(
                f"{source!r} is no folder here, and could not be downloaded from Hugging Face "
                f"({type(error).__name__}). Check the name and the network, or fetch the files "
                "on another machine and pass their folder."
            ) from error
    if not any(folder.glob(pattern)):
        name = pattern.replace("*", "")
        raise FileNotFoundError(f"There is no {name} in {source}. Give a folder that has it.")
    return folder


def _load_for(model: Any, path: Path) -> dict[str, Tensor]:
    """A file's tensors, under the model's names and checked against it."""
    state = {name: x for name, x in load(path).items() if not name.endswith(DERIVED)}
    state = _from_gpt2(state) if isinstance(model, GPT) else state
    own = model.state_dict()
    if "lm_head.weight" in state.keys() - own.keys() and (tables := own.keys() & set(TABLES)):
        head = state.pop("lm_head.weight")
        table = state.setdefault(tables.pop(), head)
        if head.device != "meta" and not equal(head, table):
            raise ValueError(
                f"The config ties lm_head.weight to the embedding, but in {path} they differ. "
                'For a Llama whose file is right, set "tie_word_embeddings" to false.'
            )
    missing, unused = model.load_state_dict(state, strict=False)  # on meta, it only checks shapes
    if missing or unused:
        raise KeyError(
            f"{path} does not go with its config.json. It lacks {missing[:5]}, and the model has "
            f"no place for {unused[:5]}. Download both again."
        )
    return state


def _from_gpt2(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """GPT-2's files hold each linear layer transposed, and some leave out "transformer."."""
    state = {}
    while published:
        name, value = published.popitem()
        if name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight")):
            value = value.T.contiguous()
        is_whole = name.startswith(("transformer.", "lm_head."))
        state[name if is_whole else f"transformer.{name}"] = value
    return state
