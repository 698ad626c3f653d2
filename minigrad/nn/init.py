"""Fill a tensor with starting values, in place and outside the graph."""

import math
from statistics import NormalDist

import numpy as np

from minigrad.core import Tensor
from minigrad.errors import ShapeError, missing
from minigrad.ops.writes import fill_randomly, normal_, uniform_

__all__ = [
    "calculate_gain", "constant_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip
__getattr__ = missing("nn.init")

GAINS = {"linear": 1, "conv2d": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Normal random numbers, but only those from `a` to `b`."""
    share = NormalDist(mean, std).cdf(b) - NormalDist(mean, std).cdf(a)
    if not share > 1e-3:
        raise ValueError(f"Hardly any draws would fall from {a} to {b}. Widen them, or move mean.")

    def sample(rng: np.random.Generator, n: int) -> np.ndarray:
        values, again = np.empty(n), np.arange(n)
        while len(again):
            values[again] = rng.normal(mean, std, len(again))
            again = again[(values[again] < a) | (values[again] > b)]
        return values

    return fill_randomly(tensor, sample)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for how an activation function shrinks a signal."""
    gains = GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ValueError(f"Unknown nonlinearity {nonlinearity!r}. Use one of {', '.join(gains)}.")
    return gains[nonlinearity]


def _fan(weight: Tensor, mode: str) -> int:
    """How many inputs a unit has ("fan_in"), or how many units an input goes to ("fan_out")."""
    if weight.ndim < 2 or mode not in ("fan_in", "fan_out"):
        raise ShapeError('Give a weight with two dims or more, and mode "fan_in" or "fan_out".')
    return max(1, weight.shape[mode == "fan_in"] * math.prod(weight.shape[2:]))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Normal, with a variance of gain² / fan (He et al., 2015)."""
    return normal_(tensor, std=calculate_gain(nonlinearity, a) / math.sqrt(_fan(tensor, mode)))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform, with the variance of `kaiming_normal_`."""
    bound = calculate_gain(nonlinearity, a) * math.sqrt(3 / _fan(tensor, mode))
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Normal, with a variance of gain² / the mean of the two fans (Glorot and Bengio, 2010)."""
    fans = _fan(tensor, "fan_in") + _fan(tensor, "fan_out")
    return normal_(tensor, std=gain * math.sqrt(2 / fans))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform, with the variance of `xavier_normal_`."""
    bound = gain * math.sqrt(6 / (_fan(tensor, "fan_in") + _fan(tensor, "fan_out")))
    return uniform_(tensor, -bound, bound)


def constant_(tensor: Tensor, val: float | Tensor) -> Tensor:
    """One value everywhere."""
    tensor.data.copy_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)
