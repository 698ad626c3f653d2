"""Gradient clipping."""

from collections.abc import Iterable

from minigrad.backends import mode
from minigrad.core import Tensor
from minigrad.ops.creation import zeros
from minigrad.ops.shapes import stack

__all__ = ["clip_grad_norm_"]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Shrink the gradients, taken as one vector, to a length of `max_norm` at most.

    Returns the length that they had.

    >>> w = mg.zeros(2, requires_grad=True)
    >>> w.grad = mg.tensor([3.0, 4.0])
    >>> nn.utils.clip_grad_norm_([w], 1.0), w.grad
    (tensor(5.), tensor([0.6, 0.8]))
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm is a length, so use 0 or more, not {max_norm}.")
    parameters = [parameters] if isinstance(parameters, Tensor) else parameters
    grads = [p.grad for p in parameters if p.grad is not None]
    if not grads:
        return zeros(())
    with mode.using(phase="step"):
        length = stack([_wide(grad).norm(norm_type) for grad in grads]).norm(norm_type)
        factor = (max_norm / (length + 1e-6)).clamp(max=1.0)
        for grad in grads:
            grad *= factor
    return length


def _wide(grad: Tensor) -> Tensor:
    """A length, and the factor that it gives, may be beyond float16."""
    return grad.float() if grad.dtype.itemsize < 4 else grad
