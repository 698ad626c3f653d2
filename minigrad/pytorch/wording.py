"""The words of a piece of advice: what fills a peak, and the cure."""

from collections import Counter

from minigrad.memory.tape import Tape

PARTS = {
    "parameter": "weights",
    "gradient": "gradients",
    "optimizer": "optimizer state",
    "scratch": "the optimizer's temporaries",
}
TRAIN_FEWER = "train fewer of the weights, by freezing some or with LoRA"
CURES = {
    "weights": "keep frozen weights in 16 bits or fewer, or shard them over several cards (FSDP)",
    "gradients": TRAIN_FEWER,
    "optimizer state": f"use an optimizer with less state, such as 8-bit Adam, or {TRAIN_FEWER}",
    "the optimizer's temporaries": "give the optimizer `fused=True` or `foreach=False`",
    "activations": "use a smaller micro-batch, `mgt.save_memory`, autocast or shorter inputs",
    "logits": "use a chunked loss, which never holds all the logits, as `mgt.save_memory` does",
}


def parts_of_peak(tape: Tape) -> dict[str, int]:
    """The bytes alive at the peak, under the names of `CURES`, the largest first."""
    made = [life for life in tape.lifetimes if life.kind == "activation"]
    logits = max((life.bytes for life in made if life.op == "log_softmax"), default=0)
    has_large_logits = logits >= 0.9 * max((life.bytes for life in made), default=0)
    tick = int(tape.live_bytes().argmax())
    parts: Counter[str] = Counter()
    for life in tape.lifetimes:
        if life.born <= tick < life.freed:
            # A copy of the logits, or their gradient, has their size: or half of it, in 16 bits.
            is_logits = has_large_logits and any(
                abs(life.bytes - size) <= 0.02 * size for size in (logits, logits / 2)
            )
            parts[PARTS.get(life.kind, "logits" if is_logits else "activations")] += life.bytes
    return dict(parts.most_common())
