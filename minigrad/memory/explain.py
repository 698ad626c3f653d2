"""A tape's peak in words."""

from collections import defaultdict
from typing import Any

from minigrad.backends.sizes import format_size

HOLDERS = {
    "parameter": "held by a model",
    "optimizer": "held by an optimizer",
    "gradient": "held in .grad until zero_grad()",
    "input": "held by your variables",
    "backward": "on its way through backward",
    "scratch": "inside the running kernel",
}
LEFTOVER = "left over from before the tape: a variable, a notebook's Out[n] or a traceback holds it"


class Explanation(str):
    """Text that a notebook shows as it is, without quotes."""

    __repr__ = str.__str__


def reason(life: Any) -> str:
    """Why the buffer of a `Lifetime` is alive."""
    if life.kind in HOLDERS:
        return HOLDERS[life.kind]
    if life.born == 0:
        return LEFTOVER
    if life.holder == "checkpoint":
        return f"from {life.op}, kept as a checkpoint"
    made = f"{'recomputed by' if life.recomputed else 'from'} {life.op}"
    if life.holder:
        return f"{made}, stored for the derivative of {life.holder}"
    return f"{made}, held by a variable or by the running op"


def explain(tape: Any, rows: int = 12) -> Explanation:
    tick = int(tape.live_bytes().argmax())
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for life in tape.lifetimes:
        if life.born <= tick < life.freed:
            groups[life.kind, reason(life)].append(life.bytes)
    kernel, peak = tape.kernels[tick], tape.peak
    when = f"in {kernel.op} ({kernel.phase})" if tick else "at the start"
    lines = [f"Peak {format_size(peak)} {when}. Alive then:"]
    ranked = sorted(groups.items(), key=lambda group: -sum(group[1]))
    if len(ranked) > rows:
        ranked[rows:] = [(("other", ""), [n for _, sizes in ranked[rows:] for n in sizes])]
    for (kind, why), sizes in ranked:
        amount = f"{format_size(sum(sizes)):>10} {sum(sizes) / max(1, peak):4.0%}"
        count = f"{len(sizes):>4} buffer{'s' if len(sizes) > 1 else ' '}"
        lines.append(f"{amount}  {kind:<10}{count}  {why}".rstrip())
    return Explanation("\n".join(lines))
