"""From a `config.json` to a model. Each key is used, or known to change nothing, or refused."""

import json
import re
from pathlib import Path
from typing import Any

from minigrad import nn
from minigrad.models.decoder import gpt
from minigrad.models.llama_decoder import llama
from minigrad.models.resnet import resnet18, resnet50

RESNETS = {"resnet18": resnet18, "resnet50": resnet50}
FIXED = {  # settings that our models have only one value for
    "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False, "pruned_heads": {},
    "hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "attention_dropout": 0,
    "rope_type": "default", "rope_interleaved": False, "partial_rotary_factor": 1,
    "tie_word_embeddings": True, "global_pool": "avg",
}  # fmt: skip
# Keys about labels, the tokenizer, other heads and other programs, which change no logit.
HARMLESS = re.compile(
    r"_.*|.*_token_id|summary_.*|.*label.*|transformers.*|unsloth.*|(torch_)?dtype|architectures|"
    r"initializer_range|use_cache|n_ctx|n_special|task_specific_params|reorder_and_upcast_attn|"
    r"gradient_checkpointing|output_past|pretraining_tp|is_llama_config|pretrained_cfg|num_features"
)


def build(path: Path) -> nn.Module:
    """The model that a config describes. Each builder pops the keys that it uses."""
    model: Any
    try:
        config = {k: v for k, v in json.loads(path.read_bytes()).items() if v is not None}
        kind = config.pop("model_type", None) or config.pop("architecture", None)
        if kind in RESNETS:
            model = RESNETS[kind](config.pop("num_classes"))
        else:
            model = BUILDERS[kind](config) if kind in BUILDERS else None
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Download it again.") from None
    unmet = {k: v for k, v in config.items() if not HARMLESS.fullmatch(k) and FIXED.get(k) != v}
    if model is None or unmet:
        raise ValueError(
            f"{path} asks for {unmet if model else kind}, which minigrad does not have. Use a "
            'standard GPT-2, such as "distilbert/distilgpt2"; a Llama with no biases and no '
            'scaling of its positions, such as "HuggingFaceTB/SmolLM2-135M-Instruct"; or a '
            "ResNet-18 or ResNet-50 from timm."
        )
    return model


def _gpt2(config: dict[str, Any]) -> Any:
    width = config.pop("n_embd")
    if config.get("n_inner") == 4 * width:
        del config["n_inner"]
    model = gpt(
        config.pop("vocab_size"),
        context=config.pop("n_positions"),
        layers=config.pop("n_layer"),
        width=width,
        heads=config.pop("n_head"),
        dropout=config.pop("resid_pdrop", 0.1),
    )
    model.transformer.drop.p, p = config.pop("embd_pdrop", 0.1), config.pop("attn_pdrop", 0.1)
    for block in model.transformer.h:
        block.attn.p = p  # type: ignore[attr-defined]
    return model


def _llama(config: dict[str, Any]) -> Any:
    config |= config.pop("rope_parameters", {})  # where newer files keep those
    width, heads = config.pop("hidden_size"), config.pop("num_attention_heads")
    if config.get("head_dim") == width // heads:
        del config["head_dim"]
    model = llama(
        config.pop("vocab_size"),
        context=config.pop("max_position_embeddings"),
        layers=config.pop("num_hidden_layers"),
        width=width,
        heads=heads,
        kv_heads=config.pop("num_key_value_heads", heads),
        mlp_width=config.pop("intermediate_size"),
        rope_theta=config.pop("rope_theta", 10_000),
        eps=config.pop("rms_norm_eps", 1e-6),
        tie_embeddings=config.pop("tie_word_embeddings", False),
    )
    model.model.embed_tokens.padding_idx = config.pop("pad_token_id", None)
    return model


BUILDERS = {"gpt2": _gpt2, "llama": _llama}
