"""All that a plain forward and backward runs, apart from the ops, the backend and the ledger.

Read it in this order. Each file imports only from those before it.

    op        what an op is: a function on arrays, and its derivative
    run       how a kernel is run, and its results put on the ledger
    graph     nodes, which remember what their derivatives will read
    tensor    an array and its node
    scope     `apply`, the forward pass
    backward  the backward pass
    replay    recomputation, for checkpoints

Two small files stand by it: `switches` has `no_grad` and its kin, and `journal` notes what a
function changes while `sublinear` records it.
"""

from minigrad.core.op import Op
from minigrad.core.scope import apply
from minigrad.core.tensor import Tensor

__all__ = ["Op", "Tensor", "apply"]
