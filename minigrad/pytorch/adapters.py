"""LoRA and 4-bit weights, put on a Hugging Face model with no bytes by the real libraries."""

from typing import Any
from unittest import mock

import torch

from minigrad.pytorch.copies import without_bytes


def lora_options(model: Any, rank: int, modules: list[str] | None = None) -> dict[str, Any]:
    """The arguments of `peft.LoraConfig`. By default, the layers are PEFT's own choice."""
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as usual

    modules = modules or list(usual.get(model.config.model_type, ["all-linear"]))
    return {"r": rank, "target_modules": "all-linear" if modules == ["all-linear"] else modules}


def nf4_options(dtype: str) -> dict[str, Any]:
    """The arguments of `transformers.BitsAndBytesConfig`, as in the QLoRA paper."""
    kind = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    return kind | {"bnb_4bit_compute_dtype": dtype}


def has_4_bits(model: Any) -> bool:
    return any(hasattr(weight, "quant_state") for weight in model.parameters())


def adapted(model: Any, dtype: str, lora: dict[str, Any], in_4_bits: dict[str, Any] | None) -> Any:
    """A copy with frozen weights in `dtype` or 4 bits, and LoRA: its own, if it has it already."""
    import peft
    import transformers

    with torch.device("meta"):
        model = without_bytes(model)
    config = peft.LoraConfig(**lora)
    if isinstance(model, peft.PeftModel):
        config, model = model.active_peft_config, model.unload()
    model.to(getattr(torch, dtype))
    if in_4_bits:
        _quantize(model, transformers.BitsAndBytesConfig.from_dict(in_4_bits))
    return peft.get_peft_model(model, config)


def _quantize(model: Any, config: Any) -> None:
    """What `from_pretrained` does, but that it has no weights to read."""
    import bitsandbytes as bnb
    from transformers.quantizers import AutoHfQuantizer

    dtype, model.is_loaded_in_4bit = model.dtype, True
    AutoHfQuantizer.from_config(config, pre_quantized=False).preprocess_model(
        model, device_map=None
    )
    for layer in model.modules():
        if isinstance(layer, bnb.nn.Linear4bit):
            weight: Any = layer.weight
            with mock.patch.dict(bnb.functional.name2qmap):  # or it would cache a table on meta
                weight.data, weight.quant_state = bnb.functional.quantize_4bit(
                    weight.data.to(dtype), compress_statistics=weight.compress_statistics
                )
