"""`mgt.save_memory` beside the other ways to train a language model in less memory.

    python benchmarks/save_memory.py           # MiB at full size, from shapes alone
    python benchmarks/save_memory.py --real    # CPU time and memory, really run at a small size
    python benchmarks/save_memory.py --cuda    # time and memory at full size, on a GPU

A step is one forward and one backward pass. Its peak counts weights, batch and new gradients, and
its rise leaves out what was there before. A time is the least of three steps, taken in turns.
"""

import argparse
import copy
import time
import warnings
from functools import partial
from unittest import mock

import peft
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch_planned import MIB, SMOLLM2, profiled_rise

from minigrad import pytorch as mgt

LLAMA_8B = transformers.LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
)
# Each one's config, dtype, LoRA rank and batch.
WORKLOADS = {
    "GPT-2": (transformers.GPT2Config(), torch.float32, 0, (8, 1024)),
    "SmolLM2": (SMOLLM2, torch.bfloat16, 0, (4, 2048)),
    "Llama-8B": (LLAMA_8B, torch.bfloat16, 16, (1, 16384)),
}
HUGGING_FACE = "Hugging Face's checkpoints"


def build(config, dtype, rank):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    if rank:
        lora = peft.LoraConfig(r=rank, target_modules=["q_proj", "v_proj"])
        with mock.patch.object(nn.Module, "to", lambda module, *args, **kwargs: module):
            model = peft.get_peft_model(model, lora)  # fake weights cannot move, and need not
    return model.train()


def own_loss(model, tokens):
    return model(tokens, labels=tokens, use_cache=False).loss


def linear_cross_entropy(model, tokens):
    model = model.get_base_model() if isinstance(model, peft.PeftModel) else model
    hidden = model.base_model(tokens, use_cache=False).last_hidden_state[:, :-1].flatten(0, 1)
    weight, options = model.get_output_embeddings().weight, nn.LinearCrossEntropyOptions()
    return F.linear_cross_entropy(hidden, weight, tokens[:, 1:].flatten(), options=options)


def checkpoints(model):
    model.gradient_checkpointing_enable()
    model.disable_input_require_grads()


def ways(words):
    """For each way whose name has one of these words: what it does to a model, and its loss."""
    known = {
        HUGGING_FACE: (checkpoints, own_loss),
        "those, and F.linear_cross_entropy": (checkpoints, linear_cross_entropy),
        "sublinear": (lambda model: None, mgt.sublinear(own_loss)),
        "save_memory": (mgt.save_memory, own_loss),
        "save_memory, chunk_mlp": (partial(mgt.save_memory, chunk_mlp=True), own_loss),
        'save_memory, chunk_mlp, "sqrt"': (
            partial(mgt.save_memory, checkpoint="sqrt", chunk_mlp=True),
            own_loss,
        ),
    }
    words = [HUGGING_FACE, *words] if words else [""]
    return {label: way for label, way in known.items() if any(word in label for word in words)}


def from_shapes(name, words):
    *kind, shape = WORKLOADS[name]
    for label, (prepare, loss) in ways(words).items():
        with mgt.shapes_only():
            model, tokens = build(*kind), torch.zeros(shape, dtype=torch.long)
            prepare(model)
            for _ in range(2 if label == "sublinear" else 1):  # its first call plans
                model.zero_grad()
                with mgt.MemoryTape(model, tokens) as tape:
                    loss(model, tokens).backward()
        sizes = f"peak {tape.peak / MIB:7,.0f}  rise {tape.rise / MIB:7,.0f} MiB"
        print(f"{name:10}{label:35}{sizes}  {tape.recompute:.2f} recomputed", flush=True)


def for_real(name, words, on_a_card):
    config, dtype, rank, shape = WORKLOADS[name]
    if not on_a_card:
        config, dtype, shape = shrunk(config), torch.float32, (8, 256)
    clock = synchronized_time if on_a_card else time.process_time
    steps = {}
    with torch.device("cuda" if on_a_card else "cpu"):
        original, tokens = build(config, dtype, rank), torch.randint(config.vocab_size, shape)
    for label, (prepare, loss) in ways(words).items():
        model = copy.deepcopy(original, {id(p): p for p in original.parameters()})
        prepare(model)
        steps[label] = partial(loss, model)
    seconds = {label: [] for label in steps}
    for _ in range(4):  # the first is a warm-up
        for label, step in steps.items():
            start = clock()
            step(tokens).backward()
            seconds[label].append(clock() - start)
    for label, step in steps.items():
        ratio = min(seconds[label][1:]) / min(seconds[HUGGING_FACE][1:])
        rise = (allocated_rise if on_a_card else profiled_rise)(step, tokens) / MIB
        print(f"{name:10}{label:35}{ratio:5.2f} x the time  rise {rise:7,.0f} MiB", flush=True)


def shrunk(config):
    """A third as deep and as wide. With a ninth of the words, the head keeps its share of work."""
    config = copy.deepcopy(config)
    heads = "num_attention_heads", "num_key_value_heads"
    for size in "num_hidden_layers", "hidden_size", "intermediate_size", *heads:
        if hasattr(config, size):
            setattr(config, size, getattr(config, size) // 3)
    config.vocab_size //= 9
    return config


def synchronized_time():
    torch.cuda.synchronize()
    return time.perf_counter()


def allocated_rise(step, tokens):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(tokens).backward()
    return torch.cuda.max_memory_allocated() - before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--only", nargs="*", help="run the ways whose names have these words")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)  # transformers 6 renames its checkpoint switch
    transformers.logging.set_verbosity_error()
    if options.real or options.cuda:
        for name in options.names or ["GPT-2", "SmolLM2"]:
            for_real(name, options.only, options.cuda)
    else:
        for name in options.names or WORKLOADS:
            from_shapes(name, options.only)
