"""`minigrad advise`: will this Hugging Face language model fit, judged from its config alone?"""

import argparse
import importlib
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from minigrad.backends.sizes import parse_size

SETUP = """\
import {imports}
from torch.nn.utils.rnn import pad_sequence

model = transformers.AutoModelForCausalLM.from_pretrained(
    {name!r},
    dtype=torch.{dtype},
    device_map="cuda" if torch.cuda.is_available() else "cpu",{quantize}
){adapt}
trained = [p for p in model.parameters() if p.requires_grad]
optimizer = {optimizer}

def collate(rows):  # with padding on the right, a causal model needs no attention mask
    ids = [torch.as_tensor(row["input_ids"]) for row in rows]
    labels = [torch.as_tensor(row.get("labels", row["input_ids"])) for row in rows]
    assert max(map(len, ids)) <= {tokens}, "a row is longer than the run was sized for"
    return {{"input_ids": pad_sequence(ids, True), "labels": pad_sequence(labels, True, -100)}}

def loss_fn(model, batch):
    return model(**{{k: v.to(model.device) for k, v in batch.items()}}, use_cache=False).loss

# Each row of your `dataset` is a dict with "input_ids", and perhaps "labels".
loader = torch.utils.data.DataLoader(dataset, {micro_batch}, shuffle=True, collate_fn=collate)
"""
OPTIMIZERS = {  # the module, the class and its arguments
    "AdamW": ("torch.optim", "AdamW", {"lr": 1e-4, "fused": True}),
    "AdamW8bit": ("bitsandbytes.optim", "AdamW8bit", {"lr": 1e-4}),
    "SGD": ("torch.optim", "SGD", {"lr": 1e-3}),
}


def run(options: argparse.Namespace) -> int:
    """Print the advice. The exit status is 1 if nothing fits."""
    for size in filter(None, (options.memory, options.reserve)):
        parse_size(size)  # before the slow imports, so that a slip is told at once
    report(f"Reading the config of {options.model}")
    import torch
    import transformers

    from minigrad.pytorch import adapters, advice, cards, search, trials

    transformers.logging.set_verbosity_error()
    card = cards.find_card(options.gpu, options.memory)
    config, most = read_config(options.model, options.tokens)
    dtype, precision, in_4_bits = formats_of(options, config, card.half)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    report(f"{type(model).__name__} has {model.num_parameters():,} parameters")
    lora = options.lora and adapters.lora_options(model, options.lora, options.lora_modules)
    if lora:
        model = adapters.adapted(model, dtype, lora, in_4_bits)
    module, kind, settings = OPTIMIZERS[options.optimizer]
    optimizer = partial(getattr(importlib.import_module(module), kind), **settings)

    @cache
    def search_at(tokens: int) -> search.Search:
        def make_batch(size: int) -> dict[str, torch.Tensor]:
            return {key: torch.zeros(size, tokens).long() for key in ("input_ids", "labels")}

        job = trials.Job(model, loss_fn, make_batch, options.batch, optimizer, precision, card)
        return advice.search_for(
            job, options.memory, options.reserve, lambda line: report(f"{tokens:,} tokens: {line}")
        )

    try:
        tokens, way = (options.tokens, None) if options.tokens else search.longest(search_at, most)
        found = advice.advice_from(search_at(tokens), way=way)
    except RuntimeError as error:
        raise ValueError(f"{options.model} cannot be run from shapes alone. {error}") from None
    if found.fits:
        libraries = {"torch", "transformers", module.partition(".")[0], *["peft"] * bool(lora)}
        bits = f"\n    quantization_config=transformers.BitsAndBytesConfig({_words(in_4_bits)}),"
        adapt = f"\nmodel = peft.get_peft_model(model, peft.LoraConfig({_words(lora)}))"
        setup = SETUP.format(
            imports=", ".join(sorted(libraries)),
            name=options.model,
            dtype=dtype,
            quantize=bits if in_4_bits and not hasattr(config, "quantization_config") else "",
            adapt=adapt if lora else "",
            optimizer=f"{module}.{kind}(trained, {_words(settings)})",
            tokens=tokens,
            micro_batch=found.micro_batch,
        )
        found = replace(found, loop=f"{setup}\n{found.loop}")
    print(f"For sequences of up to {tokens:,} tokens:\n{found}")
    if not found.fits:
        print("See --precision, --optimizer, --lora and --weights, or leave out --tokens.")
    return 0 if found.fits else 1


def loss_fn(model: Any, batch: dict) -> Any:
    return model(**batch, use_cache=False).loss


def _words(arguments: Any) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in (arguments or {}).items())


def formats_of(options: argparse.Namespace, config: Any, half: str) -> tuple[str, str, Any]:
    """The weights' dtype, autocast's, and the settings for 4 bits, if any."""
    from minigrad.pytorch.adapters import nf4_options

    own = getattr(config, "quantization_config", None)
    if own and not own.get("load_in_4bit"):
        raise ValueError(
            f"{options.model} is quantized, by {own.get('quant_method')}, and only bitsandbytes' "
            "4 bits can be counted. Give the original model, with --weights nf4."
        )
    if own and options.weights not in (None, "nf4"):
        raise ValueError(f"{options.model} is stored in 4 bits. Leave out --weights.")
    if own or options.weights == "nf4":
        if not options.lora:
            raise ValueError("4-bit weights cannot be trained. Add --lora 16 to train adapters.")
        dtype = options.precision or half
        return dtype, dtype, own or nf4_options(dtype)
    weights = options.weights or (options.precision if options.lora else None) or "float32"
    return weights, options.precision or weights, None


def report(line: str) -> None:
    """Show progress, apart from the answer."""
    print(line, file=sys.stderr, flush=True)


def read_config(name: str, tokens: int | None) -> tuple[Any, int]:
    """The config of a model that predicts the next token, and the most tokens that it can read."""
    import transformers

    path = Path(name)
    if path.is_dir() and not (path / "config.json").is_file():
        raise ValueError(f"the folder {name} has no config.json. Give a saved model's folder.")
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the Hub, its HTTP client and the config each have their own kinds
        reason = str(error).strip().partition("\n")[0]
        fix = "Check its config.json."
        if not path.exists():
            fix = (
                "Check the name, as in openai-community/gpt2, and your network. A gated model "
                "needs `hf auth login`. Offline, give a folder that holds the model's config.json."
            )
        if "trust_remote_code" in str(error):
            fix = "It needs its own code, which this command never runs. Use `mgt.advise`."
        raise ValueError(f"cannot read the config of {name}. {fix}\n({reason})") from None
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise ValueError(
            f"{name} is a {config.model_type} model, and this command takes only models that "
            "predict the next token. For any other, call `minigrad.pytorch.advise` from Python."
        )
    most = max(getattr(config.get_text_config(), "max_position_embeddings", None) or 0, 0)
    if tokens and 0 < most < tokens:
        raise ValueError(f"{name} reads at most {most} tokens. Use --tokens {most} or fewer.")
    return config, most or 2**17
