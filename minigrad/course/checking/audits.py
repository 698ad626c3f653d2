"""Faulty checkpoints for exercise 7.4, and why a student's experiment on one goes wrong."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import minigrad as mg
from minigrad import nn
from minigrad.course.checking.case import Case, Wrong
from minigrad.course.checking.values import wrong_kind
from minigrad.course.checking.words import show

FAULTS = ("dropout", "batchnorm", "first segment", "memory")


def _faulty_checkpoint(faults: Collection[str]) -> Callable[[nn.Module, mg.Tensor], mg.Tensor]:
    """A checkpoint with just these faults, made by spoiling the library's."""

    def checkpoint(block: nn.Module, x: mg.Tensor) -> mg.Tensor:
        class RunAgain(mg.autograd.Function):
            @staticmethod
            def forward(ctx: Any, y: mg.Tensor) -> mg.Tensor:
                return y + 0

            @staticmethod
            def backward(ctx: Any, grad: mg.Tensor) -> mg.Tensor:
                block(x)
                return grad

        def forward(x: mg.Tensor) -> mg.Tensor:
            if "dropout" not in faults:
                return block(x)
            with mg.no_grad():
                first = copy.deepcopy(block)(x).detach()
            second = block(x)
            return first + (second - second.detach())  # one run's value, the other's gradient

        y = forward(x) if "memory" in faults else mg.checkpoint(forward, x)
        if "batchnorm" in faults:
            y = RunAgain.apply(y)
        return y.detach() if "first segment" in faults and not x.requires_grad else y

    return checkpoint


@dataclass
class Experiment:
    """One call of the checkpoint under audit."""

    block: Any
    input_needs_gradient: bool
    then: list[str]  # the events from its return until the next experiment

    def layers(self, *kinds: type) -> list[Any]:
        """The block's modules of these kinds."""
        modules = self.block.modules() if isinstance(self.block, nn.Module) else []
        return [module for module in modules if isinstance(module, kinds)]


def _run(audit: Any, case: Case, faults: Collection[str]) -> tuple[set[str], list[Experiment]]:
    """The faults that the audit reports of a checkpoint that has `faults`, and how it looked."""
    faulty, start = _faulty_checkpoint(faults), len(case.events)

    def checkpoint(block: nn.Module, x: mg.Tensor) -> mg.Tensor:
        y = faulty(block, x)
        case.note("experiment", Experiment(block, x.requires_grad, []))
        return y

    got = audit(checkpoint)
    if not isinstance(got, set | frozenset | list | tuple):
        raise wrong_kind(got, "a set of names")
    if unknown := [name for name in got if name not in FAULTS]:
        raise Wrong(f"{show(unknown[0])} is not one of the names, which are {FAULTS}.")
    experiments: list[Experiment] = []
    for event in case.events[start:]:
        if event.what == "experiment":
            experiments.append(event.detail)
        elif experiments:
            experiments[-1].then.append(event.what)
    del case.events[start:]  # the blocks would stay in memory
    return set(got), experiments


def expect_audit(audit: Any, case: Case, faults: set[str]) -> None:
    """Raise `Wrong` unless the audit finds just these faults."""
    got, experiments = _run(audit, case, faults)
    if got == faults:
        return
    if not experiments:
        raise Wrong("the `checkpoint` that you were given is never called. Test that one.")
    name = min(got ^ faults, key=FAULTS.index)
    is_missed, others = name in faults, sorted(faults - {name})
    fault = "got past your test for" if is_missed else "was wrongly accused of"
    has = f"the faults {sorted(faults)}" if faults else "no fault"
    said = f"a checkpoint with {has} {fault} {name!r}."
    when_present, when_absent = (name in _run(audit, case, alone)[0] for alone in ([name], []))
    if when_absent and not when_present:
        cause = "That test is the wrong way round: it reports the fault just when it is absent."
    elif when_present and not when_absent and others:
        cause = _why_upset(name, others, is_missed)
    else:
        cause = _why_blind(name, experiments) if is_missed else _why_always(name, experiments)
    raise Wrong(f"{said} {cause}")


def _why_upset(name: str, others: list[str], is_missed: bool) -> str:
    cause = f"That test works by itself, but not beside {' and '.join(map(repr, others))}."
    if is_missed:
        return (
            f"{cause} Run every test, with no `elif` or early `return`, each on its own block, and "
            'all but "first segment" on an input that needs a gradient.'
        )
    return f"{cause} Give it an input that needs a gradient, and only the layers that it tests."


def _why_blind(name: str, experiments: list[Experiment]) -> str:
    """Why a test never finds its fault."""
    if name == "first segment":
        if all(each.input_needs_gradient for each in experiments):
            return "Every experiment's input needs a gradient. The fault shows only if it does not."
        return "With an input that needs no gradient, ask whether the *output* needs one."
    if name == "memory":
        deepest = max(experiments, key=lambda each: len(each.layers(nn.Module)))
        if len(deepest.layers(nn.Module)) < 4:
            return "The block is too shallow to store much more than its output. Use a deep one."
        if "memory" in deepest.then and "backward" in deepest.then[: deepest.then.index("memory")]:
            return "Memory is read after backward, which frees all. Read it when forward ends."
        return (
            "Read the memory while you still hold the output, whose graph keeps the activations, "
            "and allow much less than they would all take."
        )
    kinds = (nn.Dropout,) if name == "dropout" else (nn.BatchNorm1d, nn.BatchNorm2d)
    layer = "dropout" if name == "dropout" else "BatchNorm"
    suitable = [each for each in experiments if each.layers(*kinds)]
    if not suitable:
        return f"No experiment gives the checkpoint a block with a {layer} layer."
    if not any(module.training for each in suitable for module in each.layers(*kinds)):
        return f"The block is in `eval()` mode, where {layer} cannot show the fault."
    if not any("backward" in each.then for each in suitable):
        return f"The {layer} experiment never calls backward, and the fault shows only then."
    if name == "dropout":
        return "Compare the mask that the gradient shows with the mask in that same run's output."
    return (
        "Compare the running statistics *after* backward with those of a separate layer that ran "
        "once, on an input whose mean is not zero. A value read earlier must be a copy."
    )


def _why_always(name: str, experiments: list[Experiment]) -> str:
    """Why a test finds its fault in a good checkpoint."""
    if name == "first segment":
        plain = [each for each in experiments if not each.input_needs_gradient]
        if plain and not any(list(m.parameters()) for e in plain for m in e.layers(nn.Module)):
            return "The block has no parameters, so even a plain run's output needs no gradient."
        return "Such an input never gets a `.grad`. Ask whether the output needs a gradient."
    if name == "memory":
        if not any("memory" in each.then for each in experiments):
            return (
                "Even a good one rebuilds the whole block during backward, so a peak says little: "
                "measure what is alive when forward ends."
            )
        return (
            "Even a good one keeps its input and its output. Measure the growth over the forward "
            "pass alone, and allow for those."
        )
    if name == "dropout":
        return (
            "Two separate runs draw different masks even with no fault. Compare the gradient with "
            "the output of the same run, allowing for dropout's scaling, or seed both runs alike."
        )
    return (
        "One update of the statistics is right. Compare with a separate, fresh layer that ran "
        "once on the same input, not with the start or with the same layer."
    )
