"""Running backward on tensors with no bytes, to learn what each derivative reads and allocates.

We call autograd's nodes ourselves, in its order, so that no hook fires and no `.grad` changes.
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from minigrad.planners.schedule import Step
from minigrad.pytorch import ops, private, refusals
from minigrad.pytorch.calls import View

Edge = tuple[Any, int]  # a node, and which of its gradients


def nodes_behind(outputs: Sequence[torch.Tensor], first: int) -> tuple[list[Any], list[Any]]:
    """The nodes from number `first` on, in backward's order, and the leaves that they reach."""
    nodes, leaves, seen = [], [], {None}
    waiting: list[Any] = [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            leaves.append(node.variable)
        elif node.name() == "CheckpointFunctionBackward" and private.node_number(node) >= first:
            raise refusals.checkpoint_inside()
        elif private.node_number(node) >= first:
            nodes.append(node)
            waiting += [child for child, _ in node.next_functions]
    return sorted(nodes, key=private.node_number, reverse=True), leaves


class Rehearsal(private.DispatchMode):
    """One backward pass, which counts the bytes and the work of the ops that it runs."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.gradients: dict[Edge, torch.Tensor] = {}
        self.known: weakref.WeakSet = weakref.WeakSet()  # storages
        self.reads: list[int] = []
        self.live = self.peak = self.work = 0

    def run(self, outputs: Sequence[torch.Tensor], nodes: list[Any], outside: int) -> list[Step]:
        """A step for each node. `outside` is the bytes that the caller holds meanwhile."""
        self.senders = Counter(edge for node in nodes for edge in node.next_functions)
        steps = []
        with private.fake_tensors_quietly(), private.without_autocast(), torch.no_grad(), self:
            edges = [(output.grad_fn, output.output_nr) for output in outputs]
            seeds = [self.blank(edge) for edge in edges]  # the caller holds these to the end
            self.gradients = dict(zip(edges, seeds))
            for node in nodes:
                before = self.peak = self.live
                self.reads, self.work = [], 0
                self.pass_on(node, self.derive(node))
                reads = tuple(dict.fromkeys(self.reads))
                step = Step(
                    node.name(),
                    reads,
                    scratch=self.peak - before,
                    work=self.work,
                    replayable=False,
                    gradients=before + outside,
                    origin=max(reads, default=-1),
                )
                steps.append(step)
        self.gradients.clear()
        return steps

    def derive(self, node: Any) -> list[torch.Tensor | None]:
        """Run one node, and return a gradient for each of its edges."""
        slots = range(len(private.gradient_slots(node)))
        incoming = [self.gradients.pop((node, slot), None) for slot in slots]
        try:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                # Python code may have effects, or launch a kernel of its own. Do not run it.
                node.saved_tensors  # noqa: B018
                return [self.blank(edge) for edge in node.next_functions]
            results = node(*incoming)
        except Exception:
            # This derivative needs real values. Its gradients' sizes are known all the same, and
            # only its temporaries go uncounted. A real fault will be raised by the real backward.
            return [self.blank(edge) for edge in node.next_functions]
        return list(results) if isinstance(results, tuple) else [results]

    def pass_on(self, node: Any, results: list[torch.Tensor | None]) -> None:
        """Add each gradient to those that its node has already, as autograd does."""
        for edge in node.next_functions:
            child, gradient = edge[0], results.pop(0)
            if child is None or gradient is None:
                continue
            slot = private.gradient_slots(child)[edge[1]]
            if gradient.layout == torch.strided:
                gradient = gradient.sum_to_size(slot.shape).to(slot.dtype)
            if edge in self.gradients:
                gradient = self.gradients.pop(edge) + gradient
            self.gradients[edge] = gradient
            self.senders[edge] -= 1
            if hasattr(child, "variable") and not self.senders[edge]:
                self.accumulate(child.variable, edge)

    def accumulate(self, leaf: torch.Tensor, edge: Edge) -> None:
        """A leaf's gradient is added to `.grad` and freed, or else it becomes `.grad`."""
        if leaf.grad is not None:
            del self.gradients[edge]
        elif not self.gradients[edge].is_sparse and self.gradients[edge].stride() != leaf.stride():
            self.gradients[edge] = self.blank(edge)

    def blank(self, edge: Edge) -> Any:
        if edge[0] is None:
            return None
        slot = private.gradient_slots(edge[0])[edge[1]]
        return torch.empty(slot.shape, dtype=slot.dtype, device=self.device)

    def unpack(self, view: View) -> torch.Tensor:
        """Stand in for a stored tensor, whose bytes are the plan's to count."""
        if isinstance(view.source, int):
            self.reads.append(view.source)
        _, shape, strides = view.layout
        with private.without_top_mode():
            tensor = torch.empty_strided(shape, strides, dtype=view.dtype, device=view.device)
        self.known.add(tensor.untyped_storage())
        return tensor

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        for tensor in ops.tensors_in([result]):
            if tensor.layout == torch.strided and tensor.untyped_storage() not in self.known:
                storage = tensor.untyped_storage()
                self.known.add(storage)
                self.live += storage.nbytes()
                weakref.finalize(storage, self.free, storage.nbytes())
        if not op.is_view and op.namespace != "prim":
            self.work += ops.work_of(op, args, kwargs or {}, result)
        self.peak = max(self.peak, self.live)
        return result

    def free(self, nbytes: int) -> None:
        self.live -= nbytes
