"""The time of a float32 training step, beside that of PyTorch eager with its default settings."""

import importlib.util
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import minigrad as mg
from gpu_jobs.common import Settings, empty_the_pool, header, is_emulated, row
from gpu_jobs.workloads import GPT_HEADS, GPT_LAYERS, TIMED, Workload, training_step

MOST_STEPS, ENOUGH_SECONDS = 20, 2


def measure(step: Callable[[], float]) -> tuple[list[float], float]:
    """The first two losses, which also warm up, and then a step's median time in seconds."""
    losses = [step(), step()]
    seconds: list[float] = []
    while len(seconds) < MOST_STEPS and sum(seconds) < ENOUGH_SECONDS:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def torch_device() -> str | None:
    """Where PyTorch can run beside us, if anywhere."""
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    if is_emulated():
        return "cpu"
    return "cuda" if torch.cuda.is_available() else None


def measure_torch(name: str, work: Workload, device: str) -> tuple[list[float], float]:
    """`measure` for the same network, from the same weights, on the same batch."""
    import speed_peers as peers
    import torch

    gpt = partial(peers.gpt, layers=GPT_LAYERS, heads=GPT_HEADS)
    network = {"MLP": peers.mlp, "GPT": gpt, "ResNet-18": peers.resnet18}[name]
    weights = {key: p.numpy() for key, p in work.model.named_parameters()}
    result = measure(
        peers.torch_step(network, weights, work.x.numpy(), work.labels.numpy(), device)
    )
    torch.cuda.empty_cache()
    return result


def figures(ours: float, theirs: float | None) -> dict[str, float | str]:
    """A row of the table, from two times in seconds."""
    return {
        "minigrad, ms": round(1000 * ours, 1),
        "PyTorch, ms": round(1000 * theirs, 1) if theirs else "",
        "ratio": round(ours / theirs, 2) if theirs else "",
    }


def run(settings: Settings) -> bool:
    device, rows, ours = torch_device(), {}, {}
    header("A step of SGD", "minigrad, ms", "PyTorch, ms", "Ratio")
    for name, make in TIMED.items():
        mg.manual_seed(0)
        work = make(settings.small)
        empty_the_pool()
        their_losses, theirs = measure_torch(name, work, device) if device else (None, None)
        losses, ours[name] = measure(training_step(work))
        if their_losses:
            np.testing.assert_allclose(losses, their_losses, rtol=0.01, err_msg=f"{name}'s loss")
        label = f"{name}, {work.size}"
        rows[label] = figures(ours[name], theirs)
        row(label, *rows[label].values())

    if device == "cuda":
        import torch

        torch.backends.cudnn.allow_tf32 = False
        _, theirs = measure_torch("ResNet-18", TIMED["ResNet-18"](settings.small), device)
        label = "ResNet-18, with PyTorch's TF32 off"
        rows[label] = figures(ours["ResNet-18"], theirs)
        row(label, *rows[label].values())
    settings.record("times", "The median time of a float32 step of SGD.", rows)
    if is_emulated():
        print("\nThe device is emulated, so these times and ratios mean nothing.")
    if device:
        version = importlib.import_module("torch").__version__
        print(f"\nPyTorch {version}, on {device}. By default it convolves in TF32 if the card can.")
    else:
        print("\nPyTorch was not timed: it is not installed, or cannot use the GPU.")
    return True
