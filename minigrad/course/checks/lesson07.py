"""Checks for lesson 7. The right gradient is always that of the plain run."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.course.checking import Case, Exercise, Wrong, chains
from minigrad.course.checking.audits import FAULTS, expect_audit
from minigrad.course.checking.memory import (
    SUBLINEAR,
    Run,
    as_tensor,
    expect_gradients,
    expect_memory,
    measure_backward,
)
from minigrad.course.checking.values import close, expect, numbers
from minigrad.course.checking.words import show
from minigrad.errors import GraphError

GIVEN: dict[str, Any] = {  # for an exercise whose answer is handed a checkpoint
    "forbid": [mg.checkpoint, mg.checkpoint_sequential, *SUBLINEAR],
    "instead": "Use the `checkpoint` that you are given as an argument.",
}


def rerun(fn: Callable[[mg.Tensor], mg.Tensor], x: mg.Tensor) -> mg.Tensor:
    """A checkpoint like lesson 5's: backward calls `fn` again, and takes no precautions."""

    class Rerun(mg.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: mg.Tensor) -> mg.Tensor:
            ctx.save_for_backward(x)
            return fn(x)

        @staticmethod
        def backward(ctx: Any, grad: mg.Tensor) -> mg.Tensor | None:
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with mg.enable_grad():
                fn(x).backward(grad)
            return x.grad

    return Rerun.apply(x)


def _given_checkpoint(case: Case) -> Callable[..., mg.Tensor]:
    """`rerun`, with a record of its calls."""

    def checkpoint(fn: Callable[[mg.Tensor], mg.Tensor], x: mg.Tensor) -> mg.Tensor:
        if not callable(fn):
            raise Wrong(
                f"`checkpoint` is given {show(fn)} where it needs a function. Pass the function "
                "itself, without calling it, and then its input."
            )
        case.note("checkpoint")
        y = rerun(fn, x)
        case.note("checkpoint ends")
        return y

    checkpoint.__qualname__ = "checkpoint"  # as Python's own errors will name it
    return checkpoint


def _why_not_each_block(case: Case, blocks: int) -> str:
    whole = chains.segments(case.events)
    if cause := chains.why_unchecked(whole):
        return cause
    if len(whole.inner) != blocks:
        made = f"For {blocks} blocks you made {chains.describe_cuts(whole.inner)}."
        return f"{made} Make one checkpoint for each block."
    return ""


def _blocks(case: Case, count: int, size: int) -> tuple[nn.Module, list[nn.Sequential], mg.Tensor]:
    model, x = chains.chain(case, count * size)
    layers = list(model)
    return model, [nn.Sequential(*layers[i * size :][:size]) for i in range(count)], x


def _run_in_order(functions: list[Any], x: mg.Tensor, call: Callable | None = None) -> mg.Tensor:
    """Run `functions` in order from an input that needs a gradient, each by way of `call`."""
    x = x.detach().requires_grad_()
    for function in functions:
        x = call(function, x) if call else function(x)
    return x


binding = Exercise("7.1", "Which block?", answer="run_residual", **GIVEN)


def _expect_own_blocks(run_residual: Any, blocks: list[nn.Sequential], x: mg.Tensor) -> None:
    """Keep the functions that the answer checkpoints, and call them later, as backward would."""
    calls = []

    def keep(fn: Any, h: mg.Tensor) -> mg.Tensor:
        calls.append((fn, h, fn(h)))
        return calls[-1][2]

    with mg.no_grad():
        run_residual(keep, blocks, x)
        for fn, h, first in calls:
            if numbers(fn(0 * h)).any():  # these blocks make zeros of zeros
                raise Wrong(
                    "the result is right, but not the gradients: the checkpointed function reads "
                    "`x` from outside. It must use only its own argument, which is all that "
                    "backward gives it, and all that gets a gradient."
                )
            if not close(fn(h), first):
                raise Wrong(
                    "the result is right, but not the gradients. Late binding: backward reran the "
                    "last block every time. A function looks its variables up when it is called, "
                    "and by then the loop has moved them on."
                )


@binding.part("gradients, memory and recomputation", points=1)
def _(run_residual: Any, case: Case) -> None:
    model, blocks, x = _blocks(case, case.integer(4, 6), 6)
    weights = list(model.parameters())
    x.requires_grad_()

    def network(join: Callable[[Any, mg.Tensor], mg.Tensor], call: Any = None) -> mg.Tensor:
        return _run_in_order([partial(join, block) for block in blocks], x, call)

    def residual(block: nn.Module, h: mg.Tensor) -> mg.Tensor:
        return h + block(h)

    plain = measure_backward(lambda: network(residual), weights)
    target = measure_backward(lambda: network(residual, rerun), weights)
    try:
        yours = measure_backward(lambda: run_residual(_given_checkpoint(case), blocks, x), weights)
    except GraphError:  # a rerun went backward through a tensor from outside
        _expect_own_blocks(run_residual, blocks, x)
        raise
    mistakes = {}
    if not close(yours.result, plain.result):
        mistakes = {
            "Even the forward pass ran the last block every time. That is late binding.": (
                network(lambda _, h: residual(blocks[-1], h))
            ),
            "The skip connection is lost: each block's result must be added to its input.": (
                network(lambda block, h: block(h))
            ),
            "Each block's input is added twice, inside the checkpoint and outside it.": (
                network(lambda block, h: 2 * h + block(h))
            ),
            "The network's input is added, and not each block's own.": (
                network(lambda block, h: x + block(h))
            ),
            "The results are not passed on: each block starts from the same `x`.": (
                residual(blocks[-1], x)
            ),
            "It is the input. The results are never assigned to `x`.": x,
        }
    chains.expect_output(case, yours, plain, len(weights), mistakes)
    if not close(yours.gradients, plain.gradients):
        _expect_own_blocks(run_residual, blocks, x)
    expect_gradients(yours, plain)
    advice = _why_not_each_block(case, len(blocks))
    expect_memory(case, yours, target, plain, advice, slack=1.2, recompute=1)
    if advice:
        raise Wrong(f"right gradients, but not with a checkpoint for each block. {advice}")


dice = Exercise("7.2", "Another random number generator", answer="checkpoint_noisy", **GIVEN)


Draw = tuple[float, bool]  # a number that a block drew, and whether from the caller's own `rng`


def _expect_same_noise(got: list[Draw], right: list[Draw], per_block: int) -> None:
    """Raise `Wrong` unless forward draws the plain run's noise, and backward draws it again."""
    values, plain = [value for value, _ in got], [value for value, _ in right]
    forward, again = values[: len(plain)], got[len(plain) :]
    if forward != plain:
        cause = "Was a generator made or seeded afresh, or `rng` moved before the block ran?"
        if forward[:per_block] == plain[:per_block] == forward[per_block : 2 * per_block]:
            cause = "Every block draws the same noise, because `rng` never moved on: " + (
                "its state is put back even after the first call, which must leave it moved."
                if got[0][1]
                else "the first call used a copy, and must use `rng` itself."
            )
        raise Wrong(f"the forward pass drew different noise from the plain run. {cause}")
    if not {value for value, _ in again} <= set(plain):
        fault = "the rerun drew fresh noise, so the gradient belongs to a different function."
        if all(is_shared for _, is_shared in again):
            raise Wrong(
                f"{fault} It drew from `rng` itself, which had moved on and was not put back to "
                "its state before the first call. `mg.set_rng_state` does not reach it, and "
                "`copy.copy(rng)` or a second name is still the same generator."
            )
        raise Wrong(
            f"{fault} It drew from a copy that had moved on. Take the copy before the first call, "
            "outside the function, and use it only for the rerun."
        )


@dice.part("gradients, the generator and memory", points=2)
def _(checkpoint_noisy: Any, case: Case) -> None:
    model, blocks, x = _blocks(case, case.integer(4, 5), 3)

    def run(call: Callable) -> tuple[Run, list[Draw], float]:
        shared, drawn = copy.deepcopy(case.rng), []

        def block(layers: Any, h: mg.Tensor, rng: Any) -> mg.Tensor:
            if not isinstance(rng, np.random.Generator):
                raise Wrong(f"the block needs a generator as its `rng`, but is given {show(rng)}.")
            for layer in layers:
                noise = rng.random(h.shape, dtype="float32") + 0.5
                drawn.append((float(noise[0, 0]), rng.bit_generator is shared.bit_generator))
                h = layer(h * mg.tensor(noise))
            return h

        noisy = [partial(block, layers) for layers in blocks]
        forward = partial(_run_in_order, noisy, x, partial(call, rng=shared))
        return measure_backward(forward, model.parameters()), drawn, shared.random()

    def answer(block: Any, h: mg.Tensor, rng: Any) -> mg.Tensor:
        return as_tensor(checkpoint_noisy(_given_checkpoint(case), block, h, rng))

    plain, right, after = run(lambda block, h, rng: block(h, rng))
    target, *_ = run(lambda block, h, rng: rerun(partial(block, rng=rng), h))  # for its tape alone
    yours, got, got_after = run(answer)
    if not (close(yours.result, plain.result) and close(yours.gradients, plain.gradients)):
        _expect_same_noise(got, right, 3)
    expect("the forward value", yours.result, plain.result)
    expect_gradients(yours, plain)
    advice = _why_not_each_block(case, len(blocks))
    expect_memory(case, yours, target, plain, advice, slack=1.2, recompute=1)
    if got_after != after:
        raise Wrong(
            "right gradients, but the rerun left `rng` in another state, so the next pass would "
            "draw old noise again. Backward must leave `rng` alone, or put it back as it found it."
        )


penalty = Exercise(
    "7.3", "A checkpoint that saves nothing", answer="penalised_loss", forbid=SUBLINEAR
)


def _slips_in_penalty(blocks: list[nn.Sequential], x: mg.Tensor) -> dict[str, Any]:
    def squares(h: mg.Tensor, blocks: list[nn.Sequential]) -> np.ndarray:
        """The mean square of each activation, with a row for each block."""
        with mg.no_grad():
            return numbers([[((h := layer(h)) * h).mean() for layer in block] for block in blocks])

    h = x
    means = numbers([(h := layer(h)).mean() for block in blocks for layer in block])
    each, first = squares(x, blocks), float((x * x).mean().item())
    return {
        "Only each block's last activation is penalised, and every layer's must be. Add them up "
        "inside the checkpoint.": each[:, -1].sum(),
        "The activations are not squared: the penalty is `(h * h).mean()`.": means.sum(),
        "It is the square of each mean, and should be the mean of the squares.": (means**2).sum(),
        "Only the last block's penalty is in it. Add the blocks' penalties up.": each[-1].sum(),
        "It penalises each layer's input, not its output.": each.sum() + first - each[-1, -1],
        "It is a mean over each block's layers. Add their penalties up.": each.mean(axis=1).sum(),
        "Each penalty is a sum of squares, and should be their mean.": each.sum() * x.numel(),
        "Each block is run on the first `x`. Pass each block's last activation to the next.": sum(
            squares(x, [block]).sum() for block in blocks
        ),
    }


@penalty.part("gradients, memory and recomputation", points=2)
def _(penalised_loss: Any, case: Case) -> None:
    model, blocks, x = _blocks(case, [5, 7, case.integer(5, 7)][case.index], 6)
    weights = list(model.parameters())

    def loss(layers: Any, h: mg.Tensor) -> Any:
        return sum(((h := layer(h)) * h).mean() for layer in layers)

    plain = measure_backward(lambda: loss(model, x), weights)
    # The penalties are single numbers, so they should cost next to nothing over the bare chain.
    target = measure_backward(lambda: mg.checkpoint_sequential(blocks, len(blocks), x), weights)
    yours = measure_backward(lambda: penalised_loss([list(block) for block in blocks], x), weights)
    if yours.result.shape == x.shape:
        raise Wrong(
            "the result has the shape of an activation, and should be one number. Return the loss, "
            "and unpack the checkpoint's two results in the order in which they are returned."
        )
    mistakes = {} if close(yours.result, plain.result) else _slips_in_penalty(blocks, x)
    chains.expect_output(case, yours, plain, len(weights), mistakes)
    expect_gradients(yours, plain)
    advice = _why_not_each_block(case, len(blocks)) or (
        "The activations that leave a checkpoint are all kept, since the penalties outside it "
        "store them. Compute the penalty inside."
    )
    expect_memory(case, yours, target, plain, advice, slack=1.4, recompute=1)


auditing = Exercise("7.4", "Test someone else's checkpoint", answer="audit", watch=True)


@auditing.part("one fault at most", points=2, cases=5)
def _(audit: Any, case: Case) -> None:
    expect_audit(audit, case, set(FAULTS[case.index :][:1]))


@auditing.part("any combination", points=2, cases=16)
def _(audit: Any, case: Case) -> None:
    expect_audit(audit, case, {fault for bit, fault in enumerate(FAULTS) if case.index >> bit & 1})
