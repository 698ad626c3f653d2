"""Checks for lesson 14. The right values are always those of the explicit form."""

from typing import Any

import numpy as np

import minigrad as mg
from minigrad.course.checking import Case, Exercise, Wrong, details, memory
from minigrad.course.checking.chains import NO_CHECKPOINT
from minigrad.course.checking.values import as_numbers, close, expect, numbers, unpack
from minigrad.course.checking.words import counted
from minigrad.nn import functional as F

halves = Exercise("14.1", "Two halves of a softmax", answer="combine")


@halves.part("the top and the total", points=1, cases=2)
def _(combine: Any, case: Case) -> None:
    shift = 1000 * case.index
    low, high = case.rng.uniform(0, 1, 6) + shift, case.rng.uniform(1.5, 2.5, 5) + shift
    a, b = ((part.max(), np.exp(part - part.max()).sum()) for part in (low, high))
    right = np.exp(np.r_[low, high] - high.max()).sum()
    results = [unpack(combine(*halves), "top", "total") for halves in (a + b, b + a)]
    mistakes: dict[str, Any] = {
        "It is the larger top, not their sum.": low.max() + high.max(),
        "That is the smaller top, and either half may hold the larger.": low.max(),
        "The two results are the wrong way round.": right,
    }
    for top, total in results:
        expect("the top", top, high.max(), mistakes, 1e-9)
        if not np.isfinite(as_numbers("the total", total)).all():
            raise Wrong("exp overflowed on scores near 1,000. Take exp only of their differences.")
    shrink, plain = np.exp(low.max() - high.max()), a[1] + b[1]
    either = "total was corrected, but either half may hold the top."
    mistakes = {
        "The correction is upside down: it should shrink a total.": 2 * [a[1] / shrink + b[1]],
        f"Only the first {either}": [right, plain],
        f"Only the second {either}": [plain, right],
        "The totals were summed under different tops. Correct them first.": [plain, plain],
        "Each total has the other's correction.": 2 * [a[1] + b[1] * shrink],
        "Only the half that holds the top is counted.": [b[1], b[1]],
    }
    totals = [total for _, total in results]
    expect("the total, with the larger top second and then first,", totals, 2 * [right], mistakes)


causal = Exercise(
    "14.2",
    "Causal attention in tiles",
    answer="causal_attention",
    forbid=[F.scaled_dot_product_attention],
)


def _mix(q: np.ndarray, k: np.ndarray, v: np.ndarray, sees: np.ndarray, fill: Any) -> np.ndarray:
    """Explicit attention, in which a score that is not seen becomes `fill`."""
    weights = np.exp(np.where(sees, q @ k.T, fill))
    return weights @ v / weights.sum(axis=1, keepdims=True)


def _slips_in_tiles(q: np.ndarray, k: np.ndarray, v: np.ndarray, size: int) -> dict[str, Any]:
    """What comes of joining the tiles' softmaxes wrongly."""
    scores = np.where(np.tri(len(q), dtype=bool), q @ k.T, -np.inf)
    tile = np.arange(len(q)) // size
    own = np.stack([scores[:, tile == t].max(axis=1) for t in range(tile[-1] + 1)], axis=1)
    running = np.maximum.accumulate(own, axis=1)
    right, stale, apart = (
        np.nan_to_num(np.exp(scores - top))
        for top in (running[:, -1:], running[:, tile], own[:, tile])
    )
    sums = np.stack([apart[:, tile == t].sum(axis=1) for t in range(tile[-1] + 1)], axis=1)
    each = np.nan_to_num(apart / sums[:, tile])

    def mix(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return above @ v / below.sum(axis=1, keepdims=True)

    rises = "When the running top rises"
    return {
        f"{rises}, the total is corrected, but the running mix of values is not.": mix(
            stale, right
        ),
        f"{rises}, the mix of values is corrected, but the running total is not.": mix(
            right, stale
        ),
        f"{rises}, the earlier total and mix must be corrected, and are not.": mix(stale, stale),
        "Each tile subtracts its own top, so their weights cannot be added up.": mix(apart, apart),
        "Each tile has a softmax of its own. Keep a running top and total across them.": each @ v,
        "The mix of values is never divided by the total.": right @ v,
    }


@causal.part("the result", points=2)
def _(causal_attention: Any, case: Case) -> None:
    size = case.integer(3, 5)
    tokens = 3 * size + case.index  # so the last tile may be short
    inputs = [case.normal(tokens, 4) for _ in range(3)]
    q, k, v = map(numbers, inputs)
    row, column = np.indices((tokens, tokens))
    past, tile_is_past = column <= row, column // size <= row // size
    mistakes = {
        "Each token sees the later ones too.": _mix(q, k, v, row >= 0, 0),
        "A tile on the diagonal holds some of the future, and needs a mask.": (
            _mix(q, k, v, tile_is_past, -np.inf)
        ),
        "A masked score must be -inf. A score of 0 still gets a weight.": (
            _mix(q, k, v, past, np.where(tile_is_past, 0, -np.inf))
        ),
        "A tile below the diagonal lies wholly in the past, and must not be masked.": (
            _mix(q, k, v, past & (column % size <= row % size), -np.inf)
        ),
        "The scores are scaled by 1 / √width, but here they have no scaling.": (
            _mix(q / 2, k, v, past, -np.inf)
        ),
        "Only the tile on the diagonal counts. The earlier tiles must be added to it.": (
            _mix(q, k, v, past & (column // size == row // size), -np.inf)
        ),
        "The mask is the wrong way round: it hides the past, and shows the future.": _mix(
            q, k, v, tile_is_past & ((column >= row) | (column // size < row // size)), -np.inf
        ),
        **_slips_in_tiles(q, k, v, size),
    }
    got = as_numbers("the result", causal_attention(*inputs, size))
    right = _mix(q, k, v, past, -np.inf)
    lost = tokens % size
    if lost and (close(got, right[:-lost]) or close(got, right * (row[:, :1] < tokens - lost))):
        raise Wrong(f"it lacks the last {counted(lost, 'row')}. The last tile may be short.")
    if got.shape == right.shape and np.isnan(got).any():
        cause = "Is a whole row of a tile masked, so that -inf is subtracted from -inf?"
        if np.isnan(got[0]).all() and not np.isnan(got[1]).any():
            cause = "Token 0 sees nothing, so the diagonal is masked too. A query sees its own key."
        elif np.isnan(got[:size]).all() and not np.isnan(got[size:]).any():
            cause = "The first tokens see nothing, so the tile on the diagonal is skipped."
        elif np.isnan(got[size - 1]).all() and not np.isnan(got[0]).any():
            cause = "A tile's last row sees nothing, so the mask hides the past, not the future."
        raise Wrong(f"the result holds nan. {cause}")
    expect("the result", got, right, mistakes)


@causal.part("memory and work", points=1, cases=1)
def _(causal_attention: Any, case: Case) -> None:
    size, runs = 64, 8
    inputs = [case.normal(size * runs, 4) for _ in range(3)]
    run = memory.measure(lambda: causal_attention(*inputs, size), [])
    q, k, v = map(numbers, inputs)
    expect("the result", run.result, _mix(q, k, v, np.tri(len(q), dtype=bool), -np.inf))
    tile_bytes = 4 * size**2
    if max((life.bytes for life in run.tape.lifetimes if life.born), default=0) > 2 * tile_bytes:
        raise Wrong("one of your tensors is larger than a tile. Cut both the rows and the columns.")
    if run.tape.rise > 12 * tile_bytes:
        raise Wrong("many tiles are alive at once. Let go of each before you make the next.")
    products = sum(kernel.op in ("matmul", "linear") for kernel in run.tape.kernels)
    if products > runs * (runs + 1):
        raise Wrong(
            f"{products} matrix products, where {runs * (runs + 1)} are enough. Skip the tiles "
            "above the diagonal, which are all masked."
        )
    large = [case.normal(8, 4) * 20 for _ in range(3)]
    if not np.isfinite(numbers(causal_attention(*large, 4))).all():
        raise Wrong("large scores give nan. Subtract a running top, from -inf, before `exp`.")


selective = Exercise(
    "14.3", "Recompute only what is cheap", answer="gated_layer", forbid=memory.SUBLINEAR
)


def _why_not_selective(case: Case, yours: memory.Run) -> str:
    if not details(case.events, "checkpoint"):
        return NO_CHECKPOINT
    replayed = {kernel.op for kernel in yours.tape.kernels if kernel.phase == "recompute"}
    if "mul" in replayed and "gelu" not in replayed:
        return "The GELU is outside the checkpoint, so both its input and its result are stored."
    return (
        "The last linear layer stores its input, unless it is inside the checkpoint too. Put the "
        "GELU, the `*` and that layer in one."
    )


@selective.part("gradients, memory and recomputation", points=3, cases=1)
def _(gated_layer: Any, case: Case) -> None:
    shapes = (128, 16), (128, 16), (16, 128)
    layers = [[(case.normal(*s) / s[1] ** 0.5).requires_grad_() for s in shapes] for _ in range(8)]
    inputs = case.normal(256, 16) / 2

    def plain(x: mg.Tensor, gate: mg.Tensor, up: mg.Tensor, down: mg.Tensor) -> mg.Tensor:
        return F.linear(F.gelu(F.linear(x, gate)) * F.linear(x, up), down)

    def run(layer: Any) -> memory.Run:
        def forward() -> mg.Tensor:
            x = inputs
            for weights in layers:
                x = (x + memory.as_tensor(layer(x, *weights))).tanh()
            return x

        return memory.measure_backward(
            forward, [weight for weights in layers for weight in weights]
        )

    gate, up, down = layers[0]
    a, b = F.linear(inputs, gate), F.linear(inputs, up)
    mistakes = {
        "The GELU is on the wrong product: it goes on `gate`'s.": F.linear(a * F.gelu(b), down),
        "The GELU is on the result of the `*`, not on a factor.": F.linear(F.gelu(a * b), down),
        "The GELU is missing.": F.linear(a * b, down),
        "The last linear layer is missing.": F.gelu(a) * b,
    }
    got = memory.as_tensor(gated_layer(inputs, gate, up, down))
    expect("the forward value", got, plain(inputs, gate, up, down), mistakes)
    yours, right = run(gated_layer), run(plain)
    case.tapes = {"yours": yours.tape, "plain": right.tape}
    memory.expect_gradients(yours, right)
    if any(k.phase == "recompute" and k.op in ("linear", "matmul") for k in yours.tape.kernels):
        raise Wrong(
            "a matrix product was recomputed, because it is inside the checkpoint. Make the two "
            "wide products before the checkpoint, and pass them in."
        )
    if (share := yours.tape.rise / right.tape.rise) > 0.7:
        raise Wrong(
            f"right gradients, but the rise is {share:.0%} of the plain one, and 70% is allowed. "
            + _why_not_selective(case, yours)
        )


three_products = Exercise(
    "14.4",
    "The loss in three products",
    answer="loss_and_gradients",
    forbid=[F.linear_cross_entropy],
)


@three_products.part("values, memory and work", points=3, cases=2)
def _(loss_and_gradients: Any, case: Case) -> None:
    size = case.integer(14, 18)
    rows, pieces = 24 * size - 5 * case.index, 24
    x, table = case.normal(rows, 4), case.normal(512, 4)
    labels = mg.tensor(case.rng.integers(512, size=rows))
    leaves = [t.detach().requires_grad_() for t in (x, table)]
    (right := F.cross_entropy(F.linear(*leaves), labels)).backward()
    run = memory.measure(lambda: loss_and_gradients(x, table, labels, size), [])
    loss, grad_x, grad_table = unpack(run.result, "loss", "grad_x", "grad_table")
    undivided = "It is a sum over the rows. Divide by the number of all the rows."
    by_piece = "It is divided by a piece's rows. Divide by the number of all the rows."
    piece = np.arange(rows) // size
    each = numbers(F.cross_entropy(F.linear(x, table), labels, reduction="none"))
    lengths = np.bincount(piece)[piece]
    weightings = {
        undivided: np.ones(rows),
        by_piece: 1 / lengths,
        "It is a mean of the pieces' means, but the last piece is short. Divide by the number of "
        "all the rows.": 1 / lengths / pieces,
        "Each piece's mean is divided by all the rows again. Sum over a piece.": 1 / lengths / rows,
        "It is only the last piece's. Add the pieces up.": (piece == pieces - 1) / rows,
        "The short last piece is left out.": (lengths == size) / rows,
        "The sign is reversed. It is softmax minus 1 at the label.": -np.ones(rows) / rows,
    }
    loss = as_numbers("the loss", loss).squeeze()
    expect("the loss", loss, right, {cause: each @ w for cause, w in weightings.items()})
    logits = F.linear(x, table)
    softmax, is_label = numbers(logits.softmax(-1)), labels.numpy()[:, None] == np.arange(512)
    by_column = np.concatenate([numbers(part.softmax(0)) for part in logits.split(size)])
    sums = {
        "The 1 at each label was not subtracted.": softmax,
        "The softmax is missing: it uses the logits themselves.": numbers(logits) - is_label,
        "The softmax is over the rows. It must be over the vocabulary.": by_column - is_label,
        "Every piece uses the first piece's labels.": softmax - is_label[np.arange(rows) % size],
    }
    slips = {cause: (softmax - is_label) * w[:, None] for cause, w in weightings.items()}
    slips |= {cause: total / rows for cause, total in sums.items()}
    for name, got, leaf, product in [
        ("grad_x", grad_x, leaves[0], lambda grad: grad @ numbers(table)),
        ("grad_table", grad_table, leaves[1], lambda grad: grad.T @ numbers(x)),
    ]:
        if not close(as_numbers(name, got), leaf.grad):
            expect(name, got, leaf.grad, {cause: product(grad) for cause, grad in slips.items()})
    if run.tape.rise > 4 * rows * 512 / 2:
        raise Wrong(
            "right values, but too many logits are alive at once. Take `size` rows at a time."
        )
    products = sum(
        2 if kernel.phase == "backward" else 1  # a derivative makes one for each factor
        for kernel in run.tape.kernels
        if kernel.op in ("linear", "matmul")
    )
    if products > 3 * pieces:
        raise Wrong(
            f"right values, but {products / pieces:.3g} matrix products for each piece, and 3 are "
            "allowed. Make a piece's logits once, and use them for the loss and the gradients."
        )
