"""What each derivative will cost, found by running backward on a meta copy of the graph."""

from typing import Any, NamedTuple

from minigrad.backends import Array, Device
from minigrad.backends.probe import layouts, meta_like, probe
from minigrad.core.backward import Seed, backpropagate
from minigrad.core.graph import Node
from minigrad.core.run import run
from minigrad.memory.recorder import MemoryTape
from minigrad.planners.schedule import Step
from minigrad.remat.recording import Recorder


class Derivative(NamedTuple):
    """One visit of backward's."""

    node: int  # its place in `Recorder.nodes()`
    in_place: bool  # whether it may overwrite its gradient
    step: Step


def fingerprint(recorder: Recorder, nodes: list[Node]) -> tuple[Any, ...]:
    """Equal for two recordings that would give the same `Graph`."""
    numbers: dict[Node | None, Any] = {None: None} | {node: i for i, node in enumerate(nodes)}
    rows = []
    for node in nodes:
        for parent in node.parents:
            if parent not in numbers:  # it is from outside
                numbers[parent] = len(numbers), parent.shape, parent.dtype  # type: ignore[union-attr]
        origin, arrays = recorder.saved_by(node)
        saved = origin, recorder.values_of(arrays), layouts(arrays)
        parents = map(numbers.get, node.parents)
        rows.append((node.op._signature(), node.shape, node.dtype, *saved, *parents))
    return tuple(recorder.rows), tuple(rows)


def rehearse(recorder: Recorder, nodes: list[Node]) -> list[Derivative]:
    """The derivatives of `nodes`, in backward's order.

    Backward is taken to start from every result that no other was computed from.
    """
    if not nodes:
        return []
    stage = Device("meta", meta_like(nodes[0].device.xp))  # with a ledger of its own
    twins: dict[Any, Any] = {None: None}
    for node in reversed(nodes):
        for parent in node.parents:
            if parent not in twins:  # from outside, so a leaf as far as we can see
                twins[parent] = Node(parent, stage)
        parents = [twins[parent] for parent in node.parents]
        twins[node] = Node(node, stage, node.op, parents, recorder.saved_by(node)[1])

    visits = []  # each twin, with the tape's tick and the gradients' bytes as its visit begins

    def watch(twin: Any, grad: Array) -> None:
        visits.append((twin, len(tape.kernels), stage.ledger.used()))
        if recorder.in_place and twin.op.in_place:
            twin.in_place = probe(twin.op.backward, [grad, *twin.saved], stage.xp).could_go_in(grad)

    used = {parent for node in nodes for parent in node.parents}
    with stage, MemoryTape() as tape:
        ends = [twins[node] for node in nodes if node not in used]
        seeds = (run(Seed(n.shape, n.dtype).forward, [1.0], stage, "backward")[0] for n in ends)
        backpropagate(list(zip(ends, seeds)), retain_graph=False, watch=watch)

    numbers = {twins[node]: i for i, node in enumerate(nodes)}
    live, derivatives = tape.live_bytes().tolist(), []
    ticks = [tick for _, tick, _ in visits[1:]] + [len(live)]
    for (twin, start, gradients), end in zip(visits, ticks):
        node = nodes[numbers[twin]]
        origin, arrays = recorder.saved_by(node)
        step = Step(
            f"{node.op.name}'",
            recorder.reads(arrays),
            scratch=max(live[start:end]) - gradients,
            work=sum(kernel.work for kernel in tape.kernels[start:end]),
            replayable=False,
            gradients=gradients,
            origin=origin,
            module=node.module,
        )
        derivatives.append(Derivative(numbers[twin], twin.in_place, step))
    return derivatives
