"""Time one training step in minigrad, PyTorch, HIPS autograd and MyGrad, and print a table.

    python benchmarks/speed.py [--device cuda] [--rounds 12] [--only GPT] [--no-peers]

It needs the extras `torch` and `bench`. Every library starts from the same weights and batch, and
must give the same loss after one update. They take turns, at one thread, and each one's best time
counts, so whatever else the machine is doing disturbs them alike. Leave OPENBLAS_CORETYPE unset,
so that OpenBLAS chooses its own kernel.
"""

from __future__ import annotations

import argparse
import math
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import speed_peers as peers
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import minigrad as mg
from minigrad import models, nn, optim
from minigrad.nn import functional as F


class Workload(NamedTuple):
    model: nn.Module
    x: np.ndarray
    labels: np.ndarray
    twin: Callable[..., Any]  # the same network for the other libraries


class Chain(nn.Module):
    """1,000 ops on 16 numbers each: nearly all of the time is the engine's own."""

    def __init__(self, network: Callable[..., Any], **weights: mg.Tensor) -> None:
        super().__init__()
        self.network = network
        for name, weight in weights.items():
            setattr(self, name, nn.Parameter(weight))

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return self.network(mg, vars(self), x)


def tiny_with_constants(rng: np.random.Generator) -> Workload:
    model = Chain(peers.chain_of_constants, b=mg.rand(4, 4))
    return Workload(model, rng.random((4, 4), "f"), rng.integers(4, size=4), model.network)


def tiny_with_weights(rng: np.random.Generator) -> Workload:
    model = Chain(peers.chain_of_weights, w=mg.rand(4, 4) / 2, b=mg.rand(4, 4))
    return Workload(model, rng.random((4, 4), "f"), rng.integers(4, size=4), model.network)


def mlp(rng: np.random.Generator) -> Workload:
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    x, labels = rng.random((128, 784), "f"), rng.integers(10, size=128)
    return Workload(nn.Sequential(*layers), x, labels, peers.mlp)


def resnet(rng: np.random.Generator) -> Workload:
    x, labels = rng.random((16, 3, 32, 32), "f"), rng.integers(10, size=16)
    return Workload(models.resnet18(10), x, labels, peers.resnet18)


def gpt(rng: np.random.Generator) -> Workload:
    model = models.gpt(256, context=128, layers=4, width=128, heads=4, dropout=0)
    ids = rng.integers(256, size=(8, 129))
    return Workload(model, ids[:, :-1].copy(), ids[:, 1:].flatten(), peers.gpt)


WORKLOADS = {
    "Tiny ops, constants": tiny_with_constants,
    "Tiny ops, weights": tiny_with_weights,
    "MLP": mlp,
    "ResNet-18": resnet,
    "GPT": gpt,
}


def our_step(work: Workload) -> Callable[[], float]:
    optimizer = optim.SGD(work.model.parameters(), lr=peers.RATE)
    x, labels = mg.tensor(work.x), mg.tensor(work.labels)

    def step() -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(work.model(x).flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def race(work: Workload, device: str, rounds: int, with_peers: bool) -> dict[str, float]:
    """Each library's best time for a step, in seconds."""
    weights = {name: p.numpy() for name, p in work.model.named_parameters()}
    job = work.twin, weights, work.x, work.labels
    steps = {"PyTorch": peers.torch_step(*job, device), "minigrad": our_step(work)}
    if with_peers and device == "cpu":  # neither runs on a GPU
        steps |= {"HIPS autograd": peers.hips_step(*job), "MyGrad": peers.mygrad_step(*job)}

    losses = {name: [step(), step()] for name, step in steps.items()}  # also the warm-up
    for name, pair in losses.items():
        np.testing.assert_allclose(pair, losses["PyTorch"], rtol=5e-3, err_msg=f"{name}'s loss")

    # A step ends by reading its loss, which waits for the GPU.
    clock = time.process_time if device == "cpu" else time.perf_counter
    best = dict.fromkeys(steps, math.inf)
    for _ in range(rounds):
        for name, step in steps.items():
            for _ in range(3):  # the first pays for the cache that the last library left
                start = clock()
                step()
                best[name] = min(best[name], clock() - start)
    return best


def hardware(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    kernels = [pool["architecture"] for pool in threadpool_info() if "architecture" in pool]
    return ", BLAS kernel ".join([names[0] if names else platform.processor(), *kernels[:1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    parser.add_argument("--no-peers", action="store_true", help="time PyTorch and minigrad only")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    mg.set_default_device(options.device)
    torch.set_num_threads(1)

    results = {}
    with threadpool_limits(1):
        for name in options.only or WORKLOADS:
            mg.manual_seed(0)
            work = WORKLOADS[name](np.random.default_rng(0))
            results[name] = race(work, options.device, options.rounds, not options.no_peers)

    times = list(results.values())
    rows = [["Step time ÷ PyTorch's", *results], ["---", *["---:"] * len(times)]]
    for library in list(times[0])[1:]:
        rows.append([library, *(f"{t[library] / t['PyTorch']:.2f}" for t in times)])
    rows.append(["PyTorch's step, in ms", *(f"{1000 * t['PyTorch']:.1f}" for t in times)])
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch"))
    print(f"\n{hardware(options.device)}; Python {platform.python_version()}, {versions}")


if __name__ == "__main__":
    main()
