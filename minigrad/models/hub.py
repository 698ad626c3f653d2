"""Trained models, from Hugging Face or from a folder that holds the same files."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import nn
from minigrad.backends.devices import device
from minigrad.backends.dtypes import FLOATS
from minigrad.core import Tensor
from minigrad.models.decoder import gpt
from minigrad.models.llama_decoder import Llama, llama
from minigrad.models.resnet import resnet18, resnet50
from minigrad.models.transformer import choose_attention
from minigrad.storage.weights import load, require, shards_of

RESNETS = {"resnet18": resnet18, "resnet50": resnet50}
GPT2_SETTINGS = {  # those that `gpt` does not let us change
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
LLAMA_SETTINGS = {  # and those that `llama` does not
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_type": "default",
}


def pretrained(
    source: str | os.PathLike[str], *, dtype: Any = np.float32, attention: str | None = None
) -> Any:
    """A trained model on the current device, in eval mode. Call `.train()` to fine-tune it.

    `source` is a folder with `config.json` and `model.safetensors`, or a name on Hugging Face:
    "timm/resnet18.a1_in1k", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", or
    another ResNet-18, ResNet-50, GPT-2 or Llama laid out as they are. Downloads need the extra
    `pretrained`, and are kept for next time.

    The weights become `dtype`, one at a time. `attention` is "explicit" or "tiled"; by default it
    is that of `gpt` or `llama`.
    """
    if np.dtype(dtype).kind not in FLOATS:
        raise ValueError(f"Weights need a floating dtype, such as mg.float32, not {dtype}.")
    with device("meta"):  # no time or memory goes on weights that are about to be replaced
        model = _build(_fetch(source, "config.json")).to(np.dtype(dtype))
    if attention is not None:
        choose_attention(model, attention)
    state = load(_fetch_weights(source))
    if hasattr(model, "transformer"):
        state = _from_gpt2(state)
    if isinstance(model, Llama) and model.lm_head is None and "lm_head.weight" in state:
        state.setdefault("model.embed_tokens.weight", state.pop("lm_head.weight"))  # they are tied
    model.load_state_dict(state)  # on meta, this only checks the names and the shapes
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        tensor.data = state.pop(name).to(tensor.dtype)
    return model.eval()


def tokenizer(source: str | os.PathLike[str]) -> Any:
    """The tokenizer that goes with `pretrained(source)`, from the package `tokenizers`.

    Its `encode(text).ids` is a list of ids, and `decode(ids)` is text again.
    """
    tokenizers = require("tokenizers", "pretrained")
    path = _fetch(source, "tokenizer.json")
    try:
        loaded = tokenizers.Tokenizer.from_file(str(path))
        return loaded.compile() if hasattr(loaded, "compile") else loaded  # since version 1.0
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer ({error}). Download it again.") from None


def _fetch(source: str | os.PathLike[str], name: str) -> Path:
    if not isinstance(source, str) or Path(source).exists() or source.startswith(("/", ".", "~")):
        path = Path(source).expanduser() / name
        if not path.is_file():
            raise FileNotFoundError(f"There is no {path}. Give a folder that has {name} in it.")
        return path
    hub = require("huggingface_hub", "pretrained")
    try:
        return Path(hub.hf_hub_download(source, name))
    except Exception as error:  # which kind depends on the HTTP library underneath
        raise OSError(
            f"{source!r} is no folder here, and its {name} could not be downloaded from Hugging "
            f"Face ({type(error).__name__}). Check the name and the network, or fetch the files "
            "on another machine and pass their folder."
        ) from error


def _fetch_weights(source: str | os.PathLike[str]) -> Path:
    """The one file of weights; or else the index of their shards, with the shards beside it."""
    try:
        return _fetch(source, "model.safetensors")
    except OSError as error:
        try:
            index = _fetch(source, "model.safetensors.index.json")
        except OSError:
            raise error from None
    for shard in set(shards_of(index).values()):
        _fetch(source, shard)
    return index


def _build(path: Path) -> nn.Module:
    try:
        config = dict(json.loads(path.read_bytes()))
        if config.get("architecture") in RESNETS:
            return RESNETS[config["architecture"]](config["num_classes"])
        standard = all(config.get(key, value) == value for key, value in GPT2_SETTINGS.items())
        if config.get("model_type") == "gpt2" and standard:
            return gpt(
                config["vocab_size"],
                context=config["n_positions"],
                layers=config["n_layer"],
                width=config["n_embd"],
                heads=config["n_head"],
                dropout=config.get("resid_pdrop", 0.1),
            )
        if config.get("model_type") == "llama" and (model := _build_llama(config)):
            return model
    except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Download it again.") from None
    raise ValueError(
        f"{path} describes a model that minigrad does not have. Use a standard GPT-2, such as "
        '"distilbert/distilgpt2"; a Llama with no biases and no scaling of its positions, such as '
        '"HuggingFaceTB/SmolLM2-135M-Instruct"; or a ResNet-18 or ResNet-50 from timm.'
    )


def _build_llama(config: dict[str, Any]) -> Llama | None:
    """None for a variant that `llama` would compute wrongly."""
    config = config | (config.get("rope_parameters") or {})  # where newer files keep those
    width, heads = config["hidden_size"], config["num_attention_heads"]
    standard = all(config.get(key, value) == value for key, value in LLAMA_SETTINGS.items())
    if not standard or config.get("head_dim") not in (None, width // heads):
        return None
    return llama(
        config["vocab_size"],
        context=config["max_position_embeddings"],
        layers=config["num_hidden_layers"],
        width=width,
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        mlp_width=config["intermediate_size"],
        rope_theta=config.get("rope_theta", 10_000),
        eps=config.get("rms_norm_eps", 1e-6),
        tie_embeddings=config.get("tie_word_embeddings", False),
    )


def _from_gpt2(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """GPT-2's files hold each linear layer transposed, and things that we have no need to store."""
    state = {}
    if "lm_head.weight" in published and not any(n.endswith("wte.weight") for n in published):
        published["wte.weight"] = published["lm_head.weight"]  # they are tied, so one was stored
    while published:
        name, value = published.popitem()
        if name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight")):
            continue
        if name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight")):
            value = value.T.contiguous()
        state["transformer." + name.removeprefix("transformer.")] = value
    return state
