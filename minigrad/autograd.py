"""PyTorch's `Function`, and `grad`: backward that returns gradients and sets no `.grad`."""

from typing import Any

from minigrad.backends import Array
from minigrad.core.backward import backpropagate, first_gradient, fit
from minigrad.core.graph import Node, ancestry
from minigrad.core.tensor import Tensor
from minigrad.errors import PAGE, GraphError, missing
from minigrad.ops.function import Function

__all__ = ["Function", "grad"]
__getattr__ = missing("autograd")


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` for each of `inputs`. Each is a tensor or a sequence of them.

    >>> x = mg.tensor(3.0, requires_grad=True)
    >>> mg.autograd.grad(x * x, x), x.grad
    ((tensor(6.),), None)
    """
    if create_graph:
        raise GraphError(f"minigrad has no derivatives of derivatives. {PAGE}")
    outputs, inputs = _listed(outputs), _listed(inputs)
    seeds = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if len(seeds) != len(outputs) or not all(x.requires_grad for x in inputs):
        raise GraphError(
            "Give inputs that require a gradient, and one grad_output for each output."
        )
    roots = [first_gradient(y, seed) for y, seed in zip(outputs, seeds)]

    # Backward gets a graph with only the paths that lead to an input. Where such a path ends, a
    # new leaf collects the gradient. An input on the way to another is caught in passing.
    wanted = {x._node for x in inputs}
    stand_ins: dict[Any, Node] = {}
    parents = {}
    for node in reversed(ancestry(node for node, _ in roots)):
        if node.op and node.saved is None and node not in wanted:
            stand_ins[node] = node  # it was freed, which backward will say
        elif any(parent in stand_ins for parent in node.parents):
            stand_ins[node], parents[node] = node, node.parents
        elif node in wanted:
            stand_ins[node] = Node(node, node.device)
    if not allow_unused and not wanted <= stand_ins.keys():
        raise GraphError("An input was not used for the outputs. For None, pass allow_unused=True.")
    caught = {}

    def watch(node: Node, gradient: Array) -> None:
        if node in wanted:
            caught[node] = Tensor(fit(gradient, node, node), node.device)

    roots = [(stand_ins[node], seed) for node, seed in roots if node in stand_ins]
    try:
        for node in parents:
            node.parents = [stand_ins.get(parent) for parent in node.parents]
        backpropagate(roots, bool(retain_graph), watch)
    finally:
        for node, before in parents.items():
            node.parents = before if node.saved is not None else ()
    ends = {node: leaf.grad for node, leaf in stand_ins.items()} | caught
    return tuple(ends.get(x._node) for x in inputs)


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)
