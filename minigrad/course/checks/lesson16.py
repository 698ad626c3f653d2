"""Checks for lesson 16. Each imports PyTorch itself, so that listing the exercises needs none."""

from typing import Any

from minigrad.backends.sizes import format_size
from minigrad.course.checking import Case, Exercise, Wrong
from minigrad.course.checking.values import UNITS, as_numbers, close, expect, wrong_kind


def normal(case: Case, *shape: int) -> Any:
    """A PyTorch tensor of standard normal values."""
    import torch

    return torch.tensor(case.rng.standard_normal(shape), dtype=torch.float32)


def network(case: Case, depth: int, width: int, batch_norm: bool = False) -> Any:
    """`depth` times a Linear and a Tanh, with weights from the case's own generator."""
    import torch
    from torch import nn

    model = nn.Sequential()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(case.integer(0, 2**31 - 1))
        for _ in range(depth):
            model.append(nn.Linear(width, width))
            model.extend([nn.BatchNorm1d(width)] * batch_norm + [nn.Tanh()])
    return model


def mean_square(model: Any, x: Any) -> Any:
    """The loss of these exercises."""
    y = model(x)
    return (y * y).mean()


counting = Exercise("16.1", "Count each storage once", answer="storage_bytes")


@counting.part("views and tied weights", points=1, cases=1)
def _(storage_bytes: Any, case: Case) -> None:
    rows = case.integer(20, 60)
    x, y, size = normal(case, rows, 8), normal(case, rows, 8), 4 * 8 * rows
    shared = "A storage that several tensors share is counted more than once"
    # Each list adds one difficulty, so the first that an answer fails says what it lacks.
    lists: list[tuple[str, list[Any], float, dict[str, Any]]] = [
        ("[x]", [x], size, {"The storage's size is in bytes already.": 4 * size}),
        ("[x.half()]", [x.half()], size / 2, {"Not every dtype takes 4 bytes.": size}),
        ("[x, y]", [x, y], 2 * size, {"Two storages of one size are still two.": size}),
        ("[x, x]", [x, x], size, {f"{shared}: a view has no bytes of its own.": 2 * size}),
        ("[x, x.t()]", [x, x.t()], size, {f"{shared}. A view is another object.": 2 * size}),
        ("[x[3]]", [x[3]], size, {"One row of a tensor keeps the whole storage alive.": 32}),
        ("[x, x[3]]", [x, x[3]], size, {f"{shared}. A view's `data_ptr()` is its own.": 2 * size}),
        ("[x, x[3], y[1:]]", [x, x[3], y[1:]], 2 * size, {}),
    ]
    for text, tensors, right, mistakes in lists:
        what = f"with x and y of {size} bytes each, the count for {text}"
        expect(what, storage_bytes(tensors), right, mistakes, tolerance=0, factors=UNITS)


storing = Exercise("16.2", "What forward stores", answer="activation_bytes")


@storing.part("a network's activations", points=2)
def _(activation_bytes: Any, case: Case) -> None:
    depth, width, rows = case.integer(3, 6), 16, case.integer(20, 60)
    model, x = network(case, depth, width), normal(case, rows, width)
    one, weights = 4 * rows * width, 4 * width * width * (depth - 1)
    right = (depth + 1) * one
    mistakes = {
        "It counts the weights, which are stored but are not activations. What a Linear stores is "
        "a transposed view of its weight, so compare storages, not tensors.": right + weights,
        "A tensor that two ops store is counted twice.": 2 * depth * one,
        "What two ops store is counted twice, and the weights too.": 2 * depth * one + weights,
        "The input is left out, but the first Linear stores it.": right - one,
        "It subtracts all the parameters' bytes, but not all of them are stored. Leave out just "
        "the storages that are parameters'.": right - 4 * width * (width + depth),
        "Only one storage is counted. Tell storages apart by identity, not by size.": one,
        "Nothing was stored. Run the model inside the `with` block, with gradients on.": 0,
    }
    expect("the count", activation_bytes(model, x), right, mistakes, tolerance=0, factors=UNITS)


steady = Exercise("16.3", "The peak that lasts", answer="steady_peak")


@steady.part("with gradients and optimizer state alive", points=2)
def _(steady_peak: Any, case: Case) -> None:
    import torch

    from minigrad import pytorch as mgt

    depth, x = case.integer(4, 7), normal(case, case.integer(200, 300), 64)

    def peak_of_a_run(updates: int, k: int) -> int:
        model = network(case, depth, 64)
        optimizer = torch.optim.Adam(model.parameters())
        with mgt.MemoryTape(model, optimizer) as tape:
            for i in range(1, updates * k + 1):
                (mean_square(model, x) / k).backward()
                if i % k == 0:
                    optimizer.step()
                    optimizer.zero_grad()
        return tape.peak

    model = network(case, depth, 64)
    optimizer = torch.optim.Adam(model.parameters())
    losses: list[tuple[bool, bool]] = []

    def loss_fn(model: Any, x: Any) -> Any:
        has_gradients = all(p.grad is not None for p in model.parameters())
        losses.append((bool(optimizer.state), has_gradients))  # what is alive as it runs
        return mean_square(model, x)

    yours = as_numbers("the peak", steady_peak(model, optimizer, loss_fn, x))
    right = peak_of_a_run(3, 3)
    if close(yours, right, 0.002):
        return
    never = {
        (False, False): "It is the very first micro-batch's, with no gradients and no state.",
        (False, True): "It is the first update's, when Adam has no state yet. Step first.",
        (True, False): "It is a window's first micro-batch's, when no gradient is alive.",
    }
    if yours > right:
        cause = "Do graphs pile up? Call backward on each micro-batch's loss before the next."
    elif losses and max(losses) in never:
        cause = never[max(losses)]
    else:
        cause = (
            "Something that is alive is missing. Return `tape.peak`, not `tape.rise`, of a tape "
            "that has the optimizer, and covers a micro-batch while state and gradients are alive."
        )
    expect("the peak", yours, right, {cause: yours}, tolerance=0.002)


fitting = Exercise(
    "16.4", "A batch that cannot be split", answer="make_it_fit", unneeded=["model", "x"]
)


@fitting.part("gradients, memory and recomputation", points=3, cases=2)
def _(make_it_fit: Any, case: Case) -> None:
    from minigrad import pytorch as mgt

    model, x = network(case, 6, 32, batch_norm=True), normal(case, case.integer(400, 600), 32)

    def run(loss_fn: Any) -> tuple[Any, list[float]]:
        model.zero_grad()
        with mgt.MemoryTape(model, x) as tape:
            loss_fn(model, x).backward()
        return tape, [value for p in model.parameters() for value in p.grad.flatten().tolist()]

    rows = [len(x)]
    plain, right = run(mean_square)
    memory = plain.peak - int((2.5 + case.index) * x.nbytes)
    model.zero_grad()

    def loss_fn(model: Any, batch: Any) -> Any:
        rows.append(len(batch))
        return mean_square(model, batch)

    answer = make_it_fit(model, loss_fn, x, memory)
    if not callable(answer):
        raise wrong_kind(answer, "a function to use in place of `loss_fn`")
    run(answer)  # a first call makes the plan
    tape, yours = run(answer)
    case.tapes = {"plain": plain, "yours": tape}
    split = "Was the batch split? BatchNorm then uses each part's statistics, not the whole's."
    expect("the gradient", yours, right, {split: yours} if min(rows) < len(x) else {})
    if tape.peak > memory:
        sizes = f"the peak is {format_size(tape.peak)}, over the {format_size(memory)} allowed."
        raise Wrong(
            f"{sizes} {'Nothing was recomputed. ' * (not tape.recompute)}A budget bounds only the "
            "rise: take all that is alive already away from `memory`, `x` and the buffers too."
        )
    if tape.recompute > 0.3:
        raise Wrong(
            f"it fits, but recomputes {tape.recompute:.2f} of a forward pass, where 0.3 is enough. "
            "Ask for the least work that fits, not for the least memory."
        )
