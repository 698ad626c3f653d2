"""`minigrad demo`: the course's three results, measured on the CPU, and its picture."""

import math
from argparse import Namespace

import numpy as np

import minigrad as mg
from minigrad import nn, optim, viz
from minigrad.course.data import Digits, load_digits
from minigrad.nn import functional as F

DEPTHS = (16, 64, 256, 1024, 4096)


def run(options: Namespace) -> None:
    """Print the three results, and draw the memory tape figure."""
    output = options.output
    if output.is_dir() or output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"Cannot draw in {output}. Name a file that ends in .png, .svg or .pdf.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {output.parent}. Make it, or name another.")
    with mg.device("cpu"):
        data = load_digits()
        print("Training a 64-64-10 network on handwritten digits.")
        _show_clearing(data)
        _show_accumulation(data)
        _show_checkpoints()
        ways = {"plain": (1, 1), "4 micro-batches": (4, 1), "4 checkpointed segments": (1, 4)}
        tapes = {title: _record_update(data, k, s) for title, (k, s) in ways.items()}
    viz.compare(tapes, limit="4 MiB").savefig(output, dpi=160)
    print(f"\nOne update of a 16-layer network, drawn in {output}:")
    for title, tape in tapes.items():
        _row(title, f"peak {mg.format_size(tape.peak)}")


def _row(name: str, value: str) -> None:
    print(f"   {name:<28}{value}")


def _train(
    data: Digits, size: int, k: int, updates: int, divide: bool = True, clear: bool = True
) -> nn.Module:
    mg.manual_seed(20)  # as in lesson 4: no ReLU's input is near enough 0 for rounding to flip it
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = optim.SGD(model.parameters(), lr=0.5)
    for done, (x, y) in enumerate(data.batches(size, k * updates), start=1):
        loss = F.cross_entropy(model(x), y)
        (loss / k if divide else loss).backward()
        if done % k == 0:
            optimizer.step()
            if clear:
                optimizer.zero_grad()
    return model


def _show_clearing(data: Digits) -> None:
    print("\n1. Gradients must be cleared (300 steps, batch 32)")
    for name, clear in (("with zero_grad()", True), ("without", False)):
        model = _train(data, 32, 1, 300, clear=clear)
        _row(name, f"accuracy {data.accuracy(model):.0%}")


def _show_accumulation(data: Digits) -> None:
    print("\n2. k micro-batches with loss / k are one large batch (100 updates)")
    large = _train(data, 64, 1, 100)
    _row("one batch of 64", f"accuracy {data.accuracy(large):.0%}")
    for name, divide in (("8 of 8, with loss / k", True), ("8 of 8, without", False)):
        model = _train(data, 8, 8, 100, divide=divide)
        pairs = zip(model.parameters(), large.parameters())
        gap = max(np.abs(a.numpy() - b.numpy()).max() for a, b in pairs)
        _row(name, f"accuracy {data.accuracy(model):.0%}, weights off by {gap:.1e}")


def _show_checkpoints() -> None:
    print("\n3. Checkpoints turn O(n) memory into O(sqrt n) (activations held at the peak)")
    _row("layers, n", "".join(f"{n:>6}" for n in DEPTHS))
    gradients, extra = [], 0.0
    for name, segments in (("plain", lambda n: 1), ("sqrt(n) segments", math.isqrt)):
        held = []
        for n in DEPTHS:
            x = mg.ones(16, 64, requires_grad=True)
            with mg.MemoryTape() as tape:
                mg.checkpoint_sequential([nn.Tanh()] * n, segments(n), x).sum().backward()
            held.append(tape.peak_of("activation") / x.nbytes)
            extra = max(extra, tape.recompute)
        gradients.append(x.grad.numpy())
        slope = np.polyfit(np.log(DEPTHS), np.log(held), 1)[0]
        _row(name, "".join(f"{n:>6.0f}" for n in held) + f"   slope {slope:.2f}")
    verdict = "bitwise equal" if np.array_equal(*gradients) else "DIFFERENT"
    print(f"   The gradients are {verdict}, for at most {extra:.2f} extra forward passes.")


def _record_update(data: Digits, k: int, segments: int) -> mg.MemoryTape:
    layers = [nn.Sequential(nn.Linear(64, 64), nn.ReLU()) for _ in range(15)]
    model = nn.Sequential(*layers, nn.Linear(64, 10))
    merge = mg.GradientMerge(optim.SGD(model.parameters(), lr=0.1, momentum=0.9), k_steps=k)
    for _ in range(2):  # the first update makes the optimizer's state, so we keep the second
        with mg.MemoryTape() as tape:
            for x, y in data.batches(1024 // k, k):
                merge.backward(F.cross_entropy(mg.checkpoint_sequential(model, segments, x), y))
        del x, y
    return tape
