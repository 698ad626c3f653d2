"""The backward pass of a plan: rehearsed once, and then followed during PyTorch's own."""

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from minigrad.errors import GraphError
from minigrad.planners.plan import Plan
from minigrad.planners.schedule import Step
from minigrad.pytorch import ops, private, refusals, tape
from minigrad.pytorch.recording import Given, Recording, Source, Storage, View, copy_of, kept_by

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


class Rehearsal:
    """Backward on tensors with no bytes, to learn what each derivative reads and allocates.

    We call autograd's nodes ourselves, in its order, so that no hook fires and no `.grad` changes.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.gradients: dict[Edge, torch.Tensor] = {}
        self.known: weakref.WeakSet = weakref.WeakSet()  # storages
        self.reads: list[int] = []
        self.live = self.peak = self.work = 0

    def run(self, outputs: Sequence[torch.Tensor], nodes: list[Any], outside: int) -> list[Step]:
        """A step for each node. `outside` is the bytes that the caller holds meanwhile."""
        self.senders = Counter(edge for node in nodes for edge in node.next_functions)
        steps, counting = [], ops.EachOp(self.count)
        with private.fake_tensors_quietly(), private.without_autocast(), torch.no_grad(), counting:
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

    def count(self, op: Any, args: tuple, kwargs: dict) -> Any:
        result = op(*args, **kwargs)
        for tensor in ops.tensors_in([result]):
            if tensor.layout == torch.strided and tensor.untyped_storage() not in self.known:
                storage = tensor.untyped_storage()
                self.known.add(storage)
                self.live += storage.nbytes()
                weakref.finalize(storage, self.free, storage.nbytes())
        if not op.is_view:
            self.work += ops.work_of(op, args, kwargs, result)
        self.peak = max(self.peak, self.live)
        return result

    def free(self, nbytes: int) -> None:
        self.live -= nbytes


class Execution:
    """One call of a planned function. It holds just the values that the schedule has alive."""

    def __init__(self, recording: Recording) -> None:
        self.calls, self.held, self.recorded = recording.calls, recording.held, recording.steps
        self.rehearsal: Rehearsal | None = None
        self.schedule: Sequence[int] = ()
        self.results: list[Storage] = []  # of the op just replayed, while more of them are wanted
        self.lock = threading.RLock()  # backward has a thread for each device

    def start(self, plan: Plan, nodes: Sequence[Any]) -> None:
        """Have backward run the plan's replays before each node, and its frees after."""
        self.steps, self.forward = plan.graph.steps, plan.graph.forward
        self.schedule, self.frees = plan.schedule, plan._frees
        self.position = self.forward
        self.needed = {value for step in self.steps[self.forward :] for value in step.reads}
        for value in reversed(range(self.forward)):
            if value in self.needed:
                self.needed.update(self.steps[value].reads)
        if set(self.held) != kept_by(plan):  # the plan is new, so the forward pass kept nothing
            self.rewind()
        stops = [at for at, step in enumerate(self.schedule) if step >= self.forward]
        for node, stop in zip(nodes, stops):
            follows_a_replay = stop > self.forward > self.schedule[stop - 1]
            if follows_a_replay or self.steps[self.schedule[stop]].reads:
                node.register_prehook(partial(_go_to, weakref.ref(self), stop))
                node.register_hook(partial(_go_to, weakref.ref(self), stop + 1))

    def unpack(self, view: View) -> torch.Tensor:
        """Give autograd a tensor that it stored."""
        if self.rehearsal:
            return self.rehearsal.unpack(view)
        if not self.schedule:
            raise refusals.backward_inside()
        if isinstance(view.source, Given):
            return view.on(view.source.storage())
        with self.lock:
            if view.source not in self.held:
                fix = "Return every tensor that you take a gradient of."
                raise refusals.refusal("a gradient that starts outside the plan", fix)
            return view.on(self.held[view.source])

    def rewind(self) -> None:
        self.position, self.results = 0, []
        self.held.clear()

    def go_to(self, stop: int) -> None:
        """Run the schedule up to a position. A derivative is backward's to run, or to leave out."""
        with self.lock:
            if stop < self.position:  # a second backward: start again, in the same memory
                self.rewind()
            try:
                while self.position < stop:
                    if self.schedule[self.position] in self.needed:
                        self.compute(self.position)
                    self.free(self.position)
                    self.position += 1
            except BaseException:  # the op may have half changed a value
                self.rewind()
                raise

    def free(self, position: int) -> None:
        for value in self.frees[position]:
            self.held.pop(value, None)
        step, *following = self.schedule[position : position + 2]
        if not following or self.calls.get(following[0]) is not self.calls.get(step):
            self.results = []

    def compute(self, position: int) -> None:
        """Make a value again. An op with several results runs once for those wanted in a row."""
        step = self.schedule[position]
        if step not in self.calls:
            return
        call = self.calls[step]
        self.results = self.results or self.replay(step, dying=self.frees[position])
        self.held[step] = self.results[call.steps[step]]
        if self.held[step].nbytes() != self.recorded[step].nbytes:
            raise GraphError(
                f"Replaying {call.op} gave a result of another size, so some op does not repeat "
                "exactly. Try `torch.use_deterministic_algorithms(True)`."
            )

    def replay(self, step: int, dying: Sequence[int]) -> list[Storage]:
        """An op that works in place gets a copy to write on, unless the old value dies here."""
        call = self.calls[step]
        storages: dict[Source, Storage] = {
            source: source.storage() if isinstance(source, Given) else self.held[source]
            for source in call.sources
        }
        tape.replaying.append(self.recorded[step].module)
        try:
            for view in call.written:
                if view.source not in dying:
                    storages[view.source] = copy_of(storages[view.source], view.device)
            with private.without_autocast():  # it had already acted when the op was recorded
                return call.run(storages)
        finally:
            tape.replaying.pop()


def _go_to(reference: weakref.ref, stop: int, *gradients: Any) -> None:
    """A node's hook. It is weak, so that a loss kept after backward does not keep its batch."""
    if execution := reference():
        execution.go_to(stop)
