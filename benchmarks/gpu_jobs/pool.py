"""A step's rise in memory: by CuPy's pool, by the tape, and by the tape on meta."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy

import minigrad as mg
from gpu_jobs.common import MIB, Settings, empty_the_pool, header, row
from gpu_jobs.workloads import WORKLOADS, Workload

TOLERANCE = 0.05
Loss = Callable[[mg.Tensor], mg.Tensor]
STYLES: dict[str, Callable[[Loss], Loss]] = {
    "plain": lambda loss: loss,
    "checkpointed": lambda loss: partial(mg.checkpoint, loss),
    "planned": lambda loss: mg.sublinear(loss, strategy="grid"),
    "autocast": lambda loss: mg.autocast()(loss),
}


class PoolRise(cupy.cuda.MemoryHook):
    """The most that the pool has lent out inside a `with` block, beyond what it had before."""

    live = peak = 0

    def malloc_postprocess(self, **details: Any) -> None:
        self.live += details["mem_size"]
        self.peak = max(self.peak, self.live)

    def free_postprocess(self, **details: Any) -> None:
        self.live -= details["mem_size"]


def rises(work: Workload, style: str) -> tuple[int, int]:
    """The tape's rise and the pool's, in the second step: the first compiles, and plans."""
    loss = STYLES[style](work.loss)
    loss(work.x).backward()
    work.model.zero_grad()
    empty_the_pool()
    with PoolRise() as pool, mg.MemoryTape() as tape:
        loss(work.x).backward()
    work.model.zero_grad()
    return tape.rise, pool.peak


def run(settings: Settings) -> bool:
    header("Rise, in MiB", "Pool", "Tape", "Tape ÷ pool", "Meta's prediction − tape, in bytes")
    all_agree, rows = True, {}
    meta = mg.device("meta", like="cuda")
    for name, make in WORKLOADS.items():
        work = make(settings.small)
        with meta:
            shapes = make(settings.small)
        ratios, error = {}, 0
        for style in STYLES:
            tape, pool = rises(work, style)
            with meta:
                predicted, _ = rises(shapes, style)
            agrees = abs(tape - pool) <= TOLERANCE * pool and predicted == tape
            label = f"{name}, {style}" + ("" if agrees else " **(disagrees)**")
            sizes = f"{pool / MIB:,.1f}", f"{tape / MIB:,.1f}"
            row(label, *sizes, f"{tape / pool:.3f}", f"{predicted - tape:,}")
            all_agree = all_agree and agrees
            ratios[style], error = round(tape / pool, 3), max(error, abs(predicted - tape))
        rows[name] = {**ratios, "meta's error, bytes": error}
    about = "The tape's rise ÷ the rise of CuPy's pool, to three decimal places."
    settings.record("pool", about, rows)
    return all_agree
