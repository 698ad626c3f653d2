"""Loss scaling, which lifts small gradients into the range that float16 can hold."""

import math
from typing import Any

from minigrad.backends import mode
from minigrad.core import Tensor
from minigrad.core.switches import uninterrupted
from minigrad.errors import GraphError
from minigrad.ops.shapes import stack
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.state import Resumable, mismatch


class GradScaler(Resumable):
    """Multiplies the loss by a scale, and divides the gradients by it before each update.

    An update whose gradients overflowed is skipped, and the scale halves; after `growth_interval`
    good updates in a row it doubles. Pass it to `GradientMerge(scaler=...)`, or call it as in
    PyTorch. With `enabled=False` it changes nothing, and `device` is always ignored.

    >>> w = mg.tensor(1.0, requires_grad=True)
    >>> optimizer, scaler = optim.SGD([w], lr=0.25), mg.GradScaler(init_scale=1024)
    >>> scaler.scale(2 * w).backward()
    >>> w.grad.item(), scaler.step(optimizer), scaler.update(), w.item()
    (2048.0, True, None, 0.5)
    """

    _saved = "_scale", "_streak", "growth_interval"
    enabled = True

    def __init__(
        self,
        device: Any = "cuda",
        *,
        init_scale: float = 2.0**16,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if isinstance(device, int | float):
            raise TypeError("The first argument is a device. For the scale, use `init_scale=`.")
        if not (0 < init_scale < math.inf and growth_interval >= 1):
            raise ValueError("Use a finite init_scale above 0, and a growth_interval of 1 or more.")
        self.growth_interval, self.enabled = growth_interval, enabled
        self._scale, self._streak = float(init_scale) if enabled else 1.0, 0
        self._finite: dict[Optimizer, bool] = {}  # for each that was unscaled since `update`

    def get_scale(self) -> float:
        """The present scale."""
        return self._scale

    def scale(self, loss: Tensor) -> Tensor:
        """The loss times the scale, in float32 at least."""
        return self._scaled(loss, self._scale)

    def _scaled(self, loss: Tensor, scale: float) -> Tensor:
        if not self.enabled:
            return loss
        if self._finite:
            raise GraphError(
                "The gradients are unscaled, so scaled ones cannot be added to them. Unscale once, "
                "after the last backward of a window, and call `scaler.update()` after the step."
            )
        return (loss.float() if loss.dtype.itemsize < 4 else loss) * scale

    def unscale_(self, optimizer: Optimizer) -> bool:
        """Divide the gradients by the scale, unless that is done. True if they are all finite."""
        return self._unscale(optimizer, self._scale)

    def _unscale(self, optimizer: Optimizer, scale: float) -> bool:
        if not self.enabled:
            return True
        if optimizer not in self._finite:
            grads = [p.grad for p in optimizer._parameters() if p.grad is not None]
            if any(grad.dtype == "float16" for grad in grads):
                raise GraphError(
                    "A weight is float16, so its small gradients would vanish again when they are "
                    "unscaled. Keep the weights in float32, and use `mg.autocast()`."
                )
            with mode.using(phase="step"), uninterrupted():
                flags = [grad.div_(scale).isfinite().all() for grad in grads]
                unknown = not flags or flags[0].device == "meta"
                self._finite[optimizer] = unknown or bool(stack(flags).all())
        return self._finite[optimizer]

    def step(self, optimizer: Optimizer) -> bool:
        """Unscale, and step unless a gradient overflowed. True if it stepped."""
        if finite := self.unscale_(optimizer):
            optimizer.step()
        return finite

    def update(self) -> None:
        """Choose the scale for the next update."""
        if not self.enabled:
            return
        if not self._finite:
            raise GraphError("No gradients were checked. Use `scaler.step(optimizer)` to step.")
        finite, self._finite = all(self._finite.values()), {}
        self._streak = self._streak + 1 if finite else 0
        if self._streak >= self.growth_interval:
            self._scale, self._streak = 2 * self._scale, 0
        elif not finite and self._scale < 2**-16:
            raise FloatingPointError(
                "The gradients are inf or nan at every scale, so the forward pass overflows or "
                "training has diverged. Lower the learning rate, or normalise the inputs."
            )
        elif not finite:
            self._scale /= 2

    def state_dict(self) -> dict[str, Any]:
        """The scale, and how far it is from doubling."""
        if self._finite:
            raise GraphError("An update is half done. Call `scaler.update()`, and then save.")
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict` returned."""
        scale = state_dict.get("scale") if isinstance(state_dict, dict) else None
        if not isinstance(scale, int | float) or not 0 < scale < math.inf:
            raise mismatch(self, "it has no finite scale above 0")
        super().load_state_dict(state_dict)
        self._scale = self._scale if self.enabled else 1.0
