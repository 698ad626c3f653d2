"""`minigrad advise`: will this Hugging Face language model fit, judged from its config alone?"""

import argparse
import sys
from pathlib import Path
from typing import Any

from minigrad.backends.sizes import parse_size

LOSS = """def loss_fn(model, batch):
    return model(input_ids=batch, labels=batch, use_cache=False).loss
"""


def run(options: argparse.Namespace) -> int:
    """Print the advice. The exit status is 1 if nothing fits."""
    memory = parse_size(options.memory)  # before the slow imports, so that a slip is told at once
    reserve = None if options.reserve is None else parse_size(options.reserve)
    report(f"Reading the config of {options.model}")
    import torch
    import transformers

    from minigrad import pytorch as mgt

    transformers.logging.set_verbosity_error()
    config = read_config(options.model, options.tokens)
    try:
        with mgt.shapes_only():
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        report(f"{type(model).__name__} has {model.num_parameters():,} parameters")
        advice = mgt.advise(
            model.train(),
            lambda model, batch: model(input_ids=batch, labels=batch, use_cache=False).loss,
            lambda size: torch.zeros(size, options.tokens, dtype=torch.long),
            memory=memory,
            batch=options.batch,
            optimizer=getattr(torch.optim, options.optimizer),
            precision=options.precision,
            reserve=reserve,
            progress=report,
        )
    except RuntimeError as error:
        raise ValueError(f"{options.model} cannot be run from shapes alone. {error}") from None
    print(advice)
    if advice.fits:
        print(f"\nHere `batch` holds token ids, and the loss is:\n\n{LOSS}", end="")
    return 0 if advice.fits else 1


def report(line: str) -> None:
    """Show progress, apart from the answer."""
    print(line, file=sys.stderr, flush=True)


def read_config(name: str, tokens: int) -> Any:
    """The config of a model that predicts the next token, and can read this many."""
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
        raise ValueError(f"cannot read the config of {name}. {fix}\n({reason})") from None
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise ValueError(
            f"{name} is a {config.model_type} model, and this command takes only models that "
            "predict the next token. For any other, call `minigrad.pytorch.advise` from Python."
        )
    longest = getattr(config.get_text_config(), "max_position_embeddings", None)
    if longest and 0 < longest < tokens:
        raise ValueError(f"{name} reads at most {longest} tokens. Use --tokens {longest} or fewer.")
    return config
