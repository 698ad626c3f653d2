"""The largest ResNet-50 batch whose forward and backward pass runs in a pool of a fixed size.

Meta's prediction keeps a reserve, and must run. The search starts there, and really runs each batch
that it tries.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import cupy

import minigrad as mg
from gpu_jobs.common import Settings, empty_the_pool, header, row
from minigrad import models
from minigrad.nn import functional as F


class Trainer:
    """ResNet-50 on the current device. Given a schedule, it follows that at every batch size."""

    def __init__(self, small: bool, schedule: Sequence[int] | None = None) -> None:
        self.side = 64 if small else 224
        self.model = models.resnet50(width=4 if small else 64)
        self.schedule = schedule

    def batch(self, size: int) -> tuple[mg.Tensor, mg.Tensor]:
        return mg.ones(size, 3, self.side, self.side), mg.zeros(size, dtype=mg.int64)

    def loss(self, x: mg.Tensor, labels: mg.Tensor) -> mg.Tensor:
        return F.cross_entropy(self.model(x), labels)

    def step(self, size: int) -> None:
        loss = mg.sublinear(self.loss, lambda graph: self.schedule) if self.schedule else self.loss
        try:
            loss(*self.batch(size)).backward()
        finally:
            self.model.zero_grad()


def plan_once(small: bool) -> Sequence[int]:
    """`auto`'s schedule for a batch near the answer. Planning anew for each try would take long."""
    with mg.device("meta", like="cuda"):
        trainer = Trainer(small)
        return mg.sublinear(trainer.loss).prepare(*trainer.batch(8 if small else 800)).schedule


def runs(step: Callable[[int], None], batch: int) -> bool:
    empty_the_pool()
    try:
        step(batch)
    except MemoryError:
        return False
    mg.cuda.synchronize()
    return True


def search(fits: Callable[[int], bool], guess: int, deadline: float) -> tuple[int, float]:
    """The largest batch that was seen to fit, and the smallest that was seen not to.

    It strides away from the guess until it has seen both, and then halves the gap between them.
    It begins no try that would pass the deadline, if that took as long as the slowest so far.
    """
    good, bad = 0, math.inf
    batch, stride, slowest = guess, max(1, guess // 32), 0.0
    while good + 1 < bad and time.monotonic() + slowest < deadline:
        start = time.monotonic()
        if fits(batch):
            good = batch
        else:
            bad = batch
        slowest = max(slowest, time.monotonic() - start)
        if bad == math.inf:
            batch = good + stride
        elif good == 0:
            batch = max(1, batch - stride)
        else:
            batch = int(good + bad) // 2
        stride *= 2
    return good, bad


def run(settings: Settings) -> bool:
    limit = 8 * 2**20 if settings.small else 11 * 2**30
    free, _ = cupy.cuda.runtime.memGetInfo()
    if free < limit:
        print(f"Skipped: it needs {mg.format_size(limit)}, and {mg.format_size(free)} is free.")
        return True
    cupy.get_default_memory_pool().set_limit(size=limit)
    header(f"In a pool of {mg.format_size(limit)}", "Predicted on meta", "Ran", "Did not run")
    each_ran, rows = True, {}
    for planned in (False, True):
        # The plain search may take a third of the time, and the planned one the rest.
        deadline = time.monotonic() + settings.seconds_left() / (1 if planned else 3)
        schedule = plan_once(settings.small) if planned else None
        empty_the_pool()  # and collect the last meta model, which would count
        with mg.device("meta", like="cuda"):
            predicted = mg.largest_batch(Trainer(settings.small, schedule).step, limit)
        step = Trainer(settings.small, schedule).step
        good, bad = search(partial(runs, step), predicted, deadline)
        label = "planned" if planned else "plain"
        label += "" if good + 1 == bad else " (time ran out before the two met)"
        row(label, predicted, good or "none", "none" if bad == math.inf else bad)
        each_ran = each_ran and good >= predicted
        rows[label] = {"predicted": predicted, "really runs": good}
    if list(rows) == ["plain", "planned"]:  # both searches ended
        about = f"The largest ResNet-50 batch in {mg.format_size(limit)}."
        settings.record("batches", about, rows)
    return each_ran
