"""The three results of `minigrad demo`, on cuda and with nothing but the engine."""

import math

import numpy as np

import minigrad as mg
from gpu_jobs.common import Settings, row
from minigrad import nn, optim
from minigrad.nn import functional as F

SAMPLES = 1280
Result = tuple[str, bool]  # what was measured, and whether that bears the claim out


def noisy_patterns() -> tuple[mg.Tensor, mg.Tensor]:
    """Ten patterns of 64 bits, with a fifth of each sample's bits flipped."""
    rng = np.random.default_rng(0)
    patterns, labels = rng.random((10, 64)) < 0.4, rng.integers(10, size=SAMPLES)
    x = patterns[labels] ^ (rng.random((SAMPLES, 64)) < 0.2)
    return mg.tensor(x.astype(np.float32)), mg.tensor(labels)


def train(size: int, k: int, updates: int, divide: bool = True, clear: bool = True) -> nn.Module:
    mg.manual_seed(0)
    x, labels = noisy_patterns()
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))
    optimizer = optim.SGD(model.parameters(), lr=0.5)
    for step in range(k * updates):
        start = step * size % SAMPLES
        loss = F.cross_entropy(model(x[start : start + size]), labels[start : start + size])
        (loss / k if divide else loss).backward()
        if (step + 1) % k == 0:
            optimizer.step()
            if clear:
                optimizer.zero_grad()
    return model


def clearing() -> Result:
    x, labels = noisy_patterns()
    cleared = F.cross_entropy(train(32, 1, 200)(x), labels).item()
    never = F.cross_entropy(train(32, 1, 200, clear=False)(x), labels).item()
    return f"loss {cleared:.2g} with `zero_grad()`, {never:.2g} without", never > 10 * cleared


def accumulation() -> Result:
    large = train(64, 1, 20)

    def gap(model: nn.Module) -> float:
        pairs = zip(model.parameters(), large.parameters())
        return max(np.abs(ours.numpy() - theirs.numpy()).max() for ours, theirs in pairs)

    divided, forgot = gap(train(8, 8, 20)), gap(train(8, 8, 20, divide=False))
    text = f"weights off by {divided:.1e} with loss / k, {forgot:.1e} without"
    return text, divided < 1e-4 and forgot > 0.1


def checkpoints() -> Result:
    depths = (16, 64, 256, 1024)

    def held(n: int, segments: int) -> int:
        x = mg.ones(16, 64, requires_grad=True)
        with mg.MemoryTape() as tape:
            mg.checkpoint_sequential([nn.Tanh()] * n, segments, x).sum().backward()
        return tape.peak_of("activation")

    plain = np.polyfit(np.log(depths), np.log([held(n, 1) for n in depths]), 1)[0]
    saved = np.polyfit(np.log(depths), np.log([held(n, math.isqrt(n)) for n in depths]), 1)[0]
    text = f"activations grow as n^{plain:.2f} plain, n^{saved:.2f} in √n segments"
    return text, abs(plain - 1) < 0.1 and abs(saved - 0.5) < 0.1


CLAIMS = {
    "Gradients must be cleared": clearing,
    "k micro-batches with loss / k are one large batch": accumulation,
    "Checkpoints turn O(n) memory into O(√n)": checkpoints,
}


def run(settings: Settings) -> bool:
    row("Claim", "Measured", "Holds")
    row("---", "---", "---")
    all_hold, rows = True, {}
    for claim, measure in CLAIMS.items():
        text, holds = measure()
        row(claim, text, "yes" if holds else "**no**")
        all_hold = all_hold and holds
        rows[claim] = {"holds": "yes" if holds else "no"}
    settings.record("results", "The course's three results.", rows)
    return all_hold
