"""Gradient accumulation, with every detail that it takes to equal one large batch."""

import math
from typing import Any

import numpy as np

from minigrad.backends import allocation_of, mode
from minigrad.core import Tensor
from minigrad.core.switches import uninterrupted
from minigrad.errors import GraphError
from minigrad.nn.utils import clip_grad_norm_
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.scaler import GradScaler
from minigrad.optim.state import mismatch

_left_by_windows: set[Any] = set()  # the marks of gradients as any merge last left them


class GradientMerge:
    """Adds up the gradients of `k_steps` micro-batches, and then makes one update.

    Within such a window, `.grad` holds the sum of count x gradient. An update divides that by the
    sum of the counts (unless `avg=False`), clips it to `clip_norm`, steps the optimizer and the
    scheduler, and sets `.grad` to None. This equals one large batch, however it was split,
    wherever samples are independent: so not under BatchNorm or dropout.

    With a `scaler`, the sum is also scaled, and is unscaled once, before clipping. A window that
    overflowed makes no update and holds the scheduler. A gradient from any other backward is an
    error, at the start of a window as in its middle.

    >>> w = mg.tensor(0.0, requires_grad=True)
    >>> merge = mg.GradientMerge(optim.SGD([w], lr=1.0), k_steps=2)
    >>> merge.backward(4 * w, count=1), merge.backward(1 * w, count=3)
    (False, True)
    >>> w.item()  # -(4 + 1 + 1 + 1) / 4
    -1.75
    """

    def __init__(
        self,
        optimizer: Optimizer,
        k_steps: int = 4,
        avg: bool = True,
        clip_norm: float | None = None,
        scheduler: Any = None,
        scaler: GradScaler | None = None,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError("Pass an optimizer first, such as `optim.SGD(model.parameters())`.")
        if not isinstance(k_steps, int | np.integer) or k_steps < 1:
            raise ValueError(f"k_steps counts micro-batches: use 1 or more, not {k_steps!r}.")
        if clip_norm is not None and not clip_norm > 0:
            raise ValueError(
                f"clip_norm must be above 0, or None for no clipping, not {clip_norm}."
            )
        self.optimizer, self.k_steps, self.avg = optimizer, k_steps, avg
        self.clip_norm, self.scheduler, self.scaler = clip_norm, scheduler, scaler
        self._counts: list[float] = []  # of the micro-batches in this window
        self._left_as: list[Any] = []
        self._scale = 1.0  # this window's, for another merge may share the scaler and change it

    def backward(self, loss: Tensor, count: float | Tensor = 1) -> bool:
        """Add a micro-batch whose loss is a mean over `count` items. True if it made an update."""
        count = float(count)
        if not 0 <= count < math.inf:
            raise ValueError(
                f"count is how many items the loss is a mean of; it cannot be {count}."
            )
        if not isinstance(loss, Tensor):
            raise TypeError("Pass the loss itself, not its `.item()`, which has no graph.")
        if loss.numel() != 1:
            raise ValueError(f"The loss must be one number, not {loss.shape}. Take its `.mean()`.")
        if not self._counts:
            self._open()
        try:
            self._check_window()
            if count:  # the mean of no items may be nan
                loss = self.scaler._scaled(loss, self._scale) if self.scaler else loss
                loss.reshape(()).backward(count)
        except BaseException as error:
            error.add_note(f"GradientMerge gave up this window, of {len(self._counts) + 1} so far.")
            self._clear()
            raise
        self._counts.append(count)
        self._leave()
        return len(self._counts) >= self.k_steps and self._close()

    def flush(self) -> bool:
        """Make an update from a short last window. False if it was empty, or overflowed."""
        return self._close()

    def state_dict(self) -> dict[str, Any]:
        """The window so far: its counts, its scale and its gradients, whose bytes this shares."""
        self._check_window()
        grads = [p.grad if self._counts else None for p in self.optimizer._parameters()]
        window = {"counts": list(self._counts), "scale": self._scale, "grads": grads}
        return {"k_steps": self.k_steps, "avg": self.avg} | window

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on with the window that `state_dict` returned, in place of the present one."""
        parameters = self.optimizer._parameters()
        try:
            counts, scale = list(map(float, state_dict["counts"])), float(state_dict["scale"])
            pairs = list(zip(parameters, state_dict["grads"], strict=True))
            fits = all(g is None or (g.shape == p.shape and p.requires_grad) for p, g in pairs)
            settings = state_dict["k_steps"], state_dict["avg"]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise mismatch(self, "it has other keys, or other parameters") from None
        if not fits or (scale != 1 and not self.scaler):
            raise mismatch(self, "its gradients have other shapes, or were scaled")
        if counts and settings != (self.k_steps, self.avg):
            raise mismatch(self, f"its window was begun with k_steps, avg = {settings}")
        for p, grad in [(p, g if g is None else g.to(p)) for p, g in pairs]:
            p.grad = grad
        self._counts, self._scale = counts, scale
        self._leave()

    def _open(self) -> None:
        """Begin a window, and drop any that was given up. Other gradients must not get lost."""
        grads = [p.grad for p in self.optimizer._parameters() if p.grad is not None]
        others = [g for g, mark in zip(grads, self._marks()) if mark not in _left_by_windows]
        if any(grad.device != "meta" and grad.any() for grad in others):
            raise GraphError(
                "A window is starting, but `.grad` holds a gradient from another backward. Call "
                "`optimizer.zero_grad()` to drop it, or add that loss to this one."
            )
        self.optimizer.zero_grad()
        self._scale = self.scaler.get_scale() if self.scaler else 1.0

    def _close(self) -> bool:
        if not self._counts:
            self._open()
        try:
            self._check_window()
            with mode.using(phase="step"), uninterrupted():
                return self._update(sum(self._counts))
        finally:
            self._clear()

    def _update(self, count: float) -> bool:
        if not count:
            return False
        if self.scaler:
            finite = self.scaler._unscale(self.optimizer, self._scale)
            self.scaler.update()
            if not finite:
                return False
        parameters = [p for p in self.optimizer._parameters() if p.grad is not None]
        for p in parameters if self.avg else ():
            p.grad /= count
        if self.clip_norm is not None:
            clip_grad_norm_(parameters, self.clip_norm)
        self.optimizer.step()
        if self.scheduler is not None:
            self.scheduler.step()
        return True

    def _marks(self) -> list[Any]:
        """Which bytes each `.grad` is, and when they were last written to."""
        grads = [p.grad._array for p in self.optimizer._parameters() if p.grad is not None]
        return [(allocation, allocation.written) for allocation in map(allocation_of, grads)]

    def _leave(self) -> None:
        """Note how this window leaves the gradients."""
        _left_by_windows.difference_update(self._left_as)
        self._left_as = self._marks()
        _left_by_windows.difference_update([m for m in _left_by_windows if m[0]() is None])
        _left_by_windows.update(self._left_as)

    def _check_window(self) -> None:
        if self._counts and self._marks() != self._left_as:
            raise GraphError(
                "The gradients were cleared or changed in the middle of a window, so its update "
                "would be wrong. Leave `zero_grad`, `backward` and clipping to GradientMerge."
            )

    def _clear(self) -> None:
        self._counts, self._left_as = [], []
        self.optimizer.zero_grad()
