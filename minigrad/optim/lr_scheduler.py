"""Learning rates that change with the number of updates."""

import math
from typing import Any

from minigrad.errors import missing
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.state import Resumable

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "StepLR"]
__getattr__ = missing("optim.lr_scheduler")


class LRScheduler(Resumable):
    """What the schedulers share. Each group's first rate is kept there, as "initial_lr"."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, -1
        self.step()

    def _rate(self, number: int, now: float, first: float) -> float:
        """The rate of the group with this number, after `last_epoch` steps."""
        raise NotImplementedError("Use `LambdaLR` for a schedule of your own.")

    @property
    def base_lrs(self) -> list[float]:
        """The first learning rate of each parameter group."""
        return [
            group.setdefault("initial_lr", group["lr"]) for group in self.optimizer.param_groups
        ]

    def step(self) -> None:
        """Move on by one. Call it once an update, after `optimizer.step()`."""
        self.last_epoch += 1
        for i, (group, first) in enumerate(zip(self.optimizer.param_groups, self.base_lrs)):
            group["lr"] = float(self._rate(i, float(group["lr"]), float(first)))

    def get_last_lr(self) -> list[float]:
        """The current learning rate of each parameter group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Its settings, its count of steps, and the rates that they have come to."""
        return super().state_dict() | {"rates": [self.get_last_lr(), self.base_lrs]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict` returned. It sets the optimizer's rates too."""
        super().load_state_dict(state_dict)
        for group, now, first in zip(self.optimizer.param_groups, *state_dict["rates"]):
            group.update(lr=now, initial_lr=first)


class LambdaLR(LRScheduler):
    """After t calls of `step()`, each learning rate is its first value times `lr_lambda(t)`.

    `lr_lambda` is one function, or a list with one for each parameter group.
    """

    _saved = ("last_epoch",)

    def __init__(self, optimizer: Optimizer, lr_lambda: Any) -> None:
        groups = len(optimizer.param_groups)
        if not callable(lr_lambda) and len(lr_lambda) != groups:
            raise ValueError(f"Give one function, or a list of {groups}: one for each group.")
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def _rate(self, number: int, now: float, first: float) -> float:
        factor = self.lr_lambda if callable(self.lr_lambda) else self.lr_lambda[number]
        return first * factor(self.last_epoch)


class StepLR(LRScheduler):
    """Multiplies the learning rate by `gamma` every `step_size` steps.

    >>> optimizer = optim.SGD([mg.zeros(1, requires_grad=True)], lr=1.0)
    >>> scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    >>> scheduler.step()
    >>> scheduler.get_last_lr()
    [0.5]
    """

    _saved = "last_epoch", "step_size", "gamma"

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        if step_size < 1:
            raise ValueError(f"step_size must be 1 or more, not {step_size}.")
        self.step_size, self.gamma = step_size, float(gamma)
        super().__init__(optimizer)

    def _rate(self, number: int, now: float, first: float) -> float:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return now * self.gamma if is_due else now


class CosineAnnealingLR(LRScheduler):
    """Takes the learning rate down to `eta_min` in `T_max` steps, along half a cosine."""

    _saved = "last_epoch", "T_max", "eta_min"

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        if T_max < 1:
            raise ValueError(f"T_max must be 1 or more, not {T_max}.")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(optimizer)

    def _rate(self, number: int, now: float, first: float) -> float:
        """As in PyTorch, it scales the present rate, so that it chains with other changes."""
        t = self.last_epoch
        before, after = ((1 + math.cos(math.pi * i / self.T_max)) / 2 for i in (t - 1, t))
        if t == 0:
            return now
        if (t - 1) % (2 * self.T_max) == self.T_max:  # from the bottom, there is nothing to scale
            return now + (first - self.eta_min) * after
        return self.eta_min + (now - self.eta_min) * after / before
