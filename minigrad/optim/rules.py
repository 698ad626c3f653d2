"""SGD, Adam and AdamW. Each update is one op that works in place, a few rows at a time."""

import math
from collections.abc import Iterable
from typing import Any

from minigrad.backends import Array, Backend
from minigrad.core import Op
from minigrad.optim.optimizer import Optimizer

NUMBERS = "lr", "weight_decay", "momentum", "dampening", "eps"


class _Update(Op):
    def __init__(self, group: dict[str, Any], step: int) -> None:
        # As a saved state has them: a NumPy number would bring its own dtype into the arithmetic.
        numbers = {name: float(group[name]) for name in NUMBERS if name in group}
        self.group: dict[str, Any] = group | numbers
        self.step = step

    def forward(self, xp: Backend, weight: Array, *others: Array) -> Array:
        arrays = [array if array.ndim else array[None] for array in (weight, *others)]
        count = len(arrays[0])
        for rows in xp.chunks(count, weight.nbytes // max(1, count), alike=True):
            xp.fuse(self.update, *(array[rows] for array in arrays))
        return weight

    def update(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def _signature(self) -> Any:
        return type(self), bool(self.group["weight_decay"]), self.group.get("nesterov")


class _SgdUpdate(_Update):
    name = "sgd"

    def update(self, xp: Backend, weight: Array, grad: Array, velocity: Array = None) -> None:
        g = self.group
        if g["weight_decay"]:
            grad = grad + g["weight_decay"] * weight
        if velocity is not None:
            velocity *= g["momentum"]
            velocity += grad * (1 - g["dampening"] if self.step > 1 else 1)
            grad = grad + g["momentum"] * velocity if g["nesterov"] else velocity
        weight -= g["lr"] * grad


class SGD(Optimizer):
    """Gradient descent. With momentum it keeps one more tensor for each parameter.

    >>> w = mg.tensor(1.0, requires_grad=True)
    >>> optimizer = optim.SGD([w], lr=0.1)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w
    tensor(0.8, requires_grad=True)
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        settings = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay} | settings)

    def _slots(self, group: dict[str, Any]) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _update(self, group: dict[str, Any], step: int) -> Op:
        return _SgdUpdate(group, step)


class _AdamUpdate(_Update):
    name = "adam"

    def update(self, xp: Backend, weight: Array, grad: Array, mean: Array, square: Array) -> None:
        g = self.group
        lr, (beta1, beta2) = g["lr"], map(float, g["betas"])
        if g["weight_decay"] and g["decoupled_weight_decay"]:
            weight *= 1 - lr * g["weight_decay"]
        elif g["weight_decay"]:
            grad = grad + g["weight_decay"] * weight
        mean += (grad - mean) * (1 - beta1)
        square += (grad * grad - square) * (1 - beta2)
        spread = xp.sqrt(square) / math.sqrt(1 - beta2**self.step) + g["eps"]
        weight -= mean / spread * (lr / (1 - beta1**self.step))

    def _signature(self) -> Any:
        return super()._signature(), self.group["decoupled_weight_decay"]


class Adam(Optimizer):
    """Steps by the gradient's running mean over its running size: two more tensors a parameter."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers from 0 up to but not 1, not {betas}.")
        settings = {"betas": betas, "eps": eps, "decoupled_weight_decay": isinstance(self, AdamW)}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay} | settings)

    def _slots(self, group: dict[str, Any]) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def _update(self, group: dict[str, Any], step: int) -> Op:
        return _AdamUpdate(group, step)


class AdamW(Adam):
    """Adam, with weight decay that shrinks the weights and stays out of the gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
