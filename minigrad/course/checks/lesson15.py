"""Checks for lesson 15. The right values come from arithmetic, or from one unsharded process."""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.course.checking import Case, Exercise, Wrong, details, memory
from minigrad.course.checking.ranks import on_rank_0
from minigrad.course.checking.values import close, expect, expect_formula, numbers
from minigrad.course.checking.words import show
from minigrad.nn import functional as F

floor = Exercise("15.1", "The floor on each worker", answer="floor_bytes")


def _floor(
    weight: int = 2,
    gradient: int = 2,
    state: int = 12,
    frozen_has: tuple[int, int, int] = (1, 0, 0),
    shards: tuple[int, int, int] = (3, 2, 1),
) -> Callable[[int, int, int, int], float]:
    """The floor under some beliefs about a weight, its gradient and its state, in that order."""

    def floor(trained: int, frozen: int, workers: int, stage: int) -> float:
        parts = zip((weight, gradient, state), frozen_has, shards)
        return sum(
            size * (trained + frozen * has) / (workers if stage >= first else 1)
            for size, has, first in parts
        )

    return floor


def _slips_in_floor() -> dict[str, Callable[..., float]]:
    right, never = _floor(), 9
    return {
        "The master weights are missing: the optimizer has 12 bytes, not 8.": _floor(state=8),
        "The optimizer has a master weight and two means, 12 bytes, not 4.": _floor(state=4),
        "Weights and gradients are bfloat16: 2 bytes each, not 4.": _floor(4, 4),
        "A gradient is bfloat16: 2 bytes, not 4.": _floor(gradient=4),
        "The gradients are missing.": _floor(gradient=0),
        "A frozen parameter needs no gradient and no state.": _floor(frozen_has=(1, 1, 1)),
        "A frozen parameter needs no gradient.": _floor(frozen_has=(1, 1, 0)),
        "A frozen parameter still has its weight.": _floor(frozen_has=(0, 0, 0)),
        "Stage 3 shards the frozen weights too.": (
            lambda t, f, workers, stage: right(t, 0, workers, stage) + 2 * f
        ),
        "Each stage shards what the one before should.": _floor(shards=(never, 3, 2)),
        "Stage 1 shards the state, and 2 the gradients. You swap them.": _floor(shards=(3, 1, 2)),
        "Stage 1 shards the state, and 3 the weights. You swap them.": _floor(shards=(1, 2, 3)),
        "Stage 1 shards less than that: only the state.": _floor(shards=(3, 1, 1)),
        "Stage 3 shards more than that: the weights too.": _floor(shards=(never, 2, 1)),
        "Stage 1 shards only the state, not everything.": _floor(shards=(1, 1, 1)),
        "Each stage shards only its own part, but it keeps the sharding of the stages before.": (
            lambda t, f, workers, stage: (
                right(t, f, workers, 0) - [0, 12 * t, 2 * t, 2 * (t + f)][stage] * (1 - 1 / workers)
            )
        ),
    }


@floor.part("the bytes", points=1, cases=1)
def _(floor_bytes: Any, case: Case) -> None:
    trained, frozen = 16 * case.integer(50, 90), 16 * case.integer(100, 200)
    inputs = [(trained, frozen, 2 ** case.integer(2, 4), stage) for stage in range(4)]
    expect_formula(floor_bytes, inputs, [_floor()(*x) for x in inputs], _slips_in_floor(), 1e-4)


quantized = Exercise(
    "15.2", "Frozen weights in one byte", answer="quantized_linear", forbid=memory.SUBLINEAR
)


@quantized.part("gradients and memory", points=3, cases=1)
def _(quantized_linear: Any, case: Case) -> None:
    levels = [mg.tensor(case.rng.integers(-127, 128, (128, 128), np.int8)) for _ in range(12)]
    scales = [mg.tensor(case.rng.uniform(0.5, 2, (128, 1)).astype("f") / 1000) for _ in levels]
    inputs = case.normal(4, 128).requires_grad_()

    def run(layer: Any) -> memory.Run:
        def forward() -> mg.Tensor:
            x = inputs
            for weight in zip(levels, scales):
                x = memory.as_tensor(layer(x, *weight)).tanh()
            return x

        return memory.measure_backward(forward, [inputs])

    def plain(x: mg.Tensor, levels: mg.Tensor, scale: mg.Tensor) -> mg.Tensor:
        return F.linear(x, levels.float() * scale)

    x, whole, scale = numbers(inputs), numbers(levels[0]), numbers(scales[0])
    mistakes = {
        "Each scale belongs to a row of the weight, not to a column.": x @ (whole * scale.T).T,
        "The scale is left out.": x @ whole.T,
        "It divides by the scale. Multiply.": x @ (whole / scale).T,
        "The weight is not transposed: `F.linear(x, w)` is `x @ w.T`.": x @ (whole * scale),
    }
    got = memory.as_tensor(quantized_linear(inputs, levels[0], scales[0]))
    expect("the forward value", got, x @ (whole * scale).T, mistakes)
    yours, right = run(quantized_linear), run(plain)
    if any(yours.missing):
        raise Wrong(
            "x got no gradient. The weight is frozen, but the adapters before it are not, so the "
            "product must stay in the graph: no `no_grad()` or `detach()` around it."
        )
    if not close(yours.gradients, right.gradients):
        inputs.grad, grad = None, case.normal(4, 128)
        quantized_linear(inputs, levels[0], scales[0]).backward(grad)
        mistakes = {
            "Your backward leaves the scale out.": numbers(grad) @ whole,
            "Backward is `grad @ weight`, with no transpose.": numbers(grad) @ (whole * scale).T,
        }
        expect("the gradient of x", inputs.grad, numbers(grad) @ (whole * scale), mistakes)
    memory.expect_gradients(yours, right)
    advice = "Each layer's float32 weight is stored for backward. Make it again there instead."
    if details(case.events, "checkpoint"):
        advice = (
            "The float32 weight is made before the checkpoint, or leaves it, so it is still "
            "stored. Both make it and use it inside."
        )
    target = run(lambda *arguments: mg.checkpoint(plain, *arguments))
    memory.expect_memory(case, yours, target, right, advice, slack=1.6, recompute=1)


clipping = Exercise("15.3", "Clipping a sharded gradient", answer="clip_shard")


def _on_worker_0(clip_shard: Any, shards: list[np.ndarray], limit: float) -> np.ndarray:
    got, sums = on_rank_0(clip_shard, [(shard, limit) for shard in shards], most=1)
    if not sums:
        raise Wrong("call `all_reduce` exactly once. No worker knows the whole norm alone.")
    if sums[0].size != 1:
        raise Wrong("send one number, not the shard. The shards hold different parameters.")
    return got


@clipping.part("the clipped shard", points=2, cases=1)
def _(clip_shard: Any, case: Case) -> None:
    shards = [size * case.rng.standard_normal(6) for size in (1, 2, 3)]
    norms = np.array([np.linalg.norm(shard) for shard in shards])
    own, norm = shards[0], float(np.linalg.norm(norms))
    # At the last limit, this worker's own shard is within it, and the whole is not.
    limits = np.array([0.3 * norms[0], 0.6 * norms[0], 2 * norm, (norms[0] + norm) / 2])
    got = [_on_worker_0(clip_shard, shards, float(limit)) for limit in limits]

    def clipped(length: Any) -> np.ndarray:
        """The shard at each limit, if the gradient's norm is taken to be `length`."""
        return np.outer(np.minimum(1, limits / length), own)

    is_over = (limits < norm)[:, None]
    mistakes: dict[str, Any] = {
        "It added the shards' norms. Add their squares.": clipped(norms.sum()),
        "The square root of the sum is missing.": clipped(norm**2),
        "It is clipped by this shard's own norm. Use the whole gradient's.": clipped(norms[0]),
        "It sends the mean of the squares. Send their sum.": clipped(norm / len(own) ** 0.5),
        "It takes the root of the summed norms. Send their squares.": clipped(norms.sum() ** 0.5),
        "It takes max(1, factor). Take the smaller.": np.outer(np.maximum(1, limits / norm), own),
        "It is never clipped. Return the shard times the factor.": clipped(0),
        "A gradient within the limit must stay as it is.": np.outer(limits / norm, own),
        "The factor is upside down: it is max_norm / norm.": np.where(
            is_over, np.outer(norm / limits, own), own
        ),
        "It asks whether its own shard is over the limit. Ask that of the whole norm.": (
            np.where((limits < norms[0])[:, None], clipped(norm), own)
        ),
    }
    causes = [cause for cause, values in mistakes.items() if all(map(close, got, values))]
    for yours, right in zip(got, clipped(norm)):
        expect("the shard", yours, right, dict.fromkeys(causes, yours))


stochastic = Exercise("15.4", "No master weights after all", answer="round_randomly")


@stochastic.part("right on average", points=3, cases=2)
def _(round_randomly: Any, case: Case) -> None:
    # Between 2ᵖ and 2ᵖ⁺¹ the bfloat16 numbers are 2ᵖ / 128 apart.
    gap = 2.0 ** case.rng.integers(-20, 5, 4) / 128 * np.array([1, -1, 1, -1])
    below = gap * case.rng.integers(128, 255, 4)
    way = np.array([0, 0.125, 0.375, 0.875])
    x = np.tile(below + way * gap, (20_000, 1)).astype(np.float32)
    given, state = x.copy(), case.rng.bit_generator.state
    got = round_randomly(given, case.rng)
    if getattr(got, "dtype", None) != mg.bfloat16 or got.shape != x.shape:
        found = f"{show(got)} and the dtype {got.dtype}" if hasattr(got, "dtype") else show(got)
        raise Wrong(f"return an array of x's shape, with the dtype `mg.bfloat16`, not {found}.")
    if not np.array_equal(given, x):
        raise Wrong("x itself was changed. A view shares its bytes, so do not write to one.")
    went = (numbers(got) - below) / gap
    if not np.isin(went, (0, 1)).all():
        cause = "It moves too far: the noise must be below one gap, which depends on the size of x."
        if not (abs(went) < 100).all():
            cause = (
                "Are bits converted as numbers? Use `.view` between float32 and uint32, not "
                "`.astype`."
            )
        elif np.isin(went, (0, 1, 2)).all():
            cause = (
                "Either the noise is too large, or `astype` rounds up again: clear the low 16 bits "
                "first."
            )
        raise Wrong(
            f"each result must be one of the two bfloat16 numbers on either side of x. {cause}"
        )
    shares = went.mean(axis=0)
    if not went.std(axis=0).any():
        cause = "Draw afresh for each item, with `size=x.shape`."
        if case.rng.bit_generator.state == state:
            cause = "`rng` is never used."
        elif close(shares, way.round()):
            cause += " And the noise must span a whole gap: 2**16 in the bits."
        raise Wrong(f"equal numbers were all rounded the same way. {cause}")
    if not close(shares, way, 0.025):
        worst, cause = np.abs(shares - way).argmax(), "The two shares must be equal."
        if close(shares[1:], 1 - way[1:], 0.05):
            cause += " The odds are the wrong way round."
        elif close(shares[1:], [0.5] * 3, 0.05):
            cause += " It tosses a fair coin, whatever the distance."
        elif shares[1] < 0.02:
            cause += " The noise is too small: it must span a whole gap, 2**16 in the bits."
        raise Wrong(
            f"a number that is {way[worst]:.1%} of the way to the next bfloat16 went there "
            f"{shares[worst]:.0%} of the time. {cause}"
        )
