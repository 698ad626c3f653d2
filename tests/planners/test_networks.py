"""Every planner, really run on networks of many shapes: the same bits, and the bytes foretold."""

from functools import cache, partial

import numpy as np
import pytest
from networks import NETWORKS, attention, outcome

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

STRATEGIES = ["sqrt", "log", "grid", "genetic", "optimal", "greedy", "auto"]
plain_outcome = cache(outcome)
pytestmark = pytest.mark.cpu_only  # bitwise equality is promised on NumPy


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("build", NETWORKS)
def test_a_plan_changes_memory_and_nothing_else(build, strategy):
    expected, plain, _ = plain_outcome(build)
    found, tape, planned = outcome(build, partial(mg.sublinear, strategy=strategy))
    assert found == expected
    assert tape.rise == planned.plan.rise < plain.rise
    assert tape.recompute == pytest.approx(planned.plan.recompute)


@pytest.mark.parametrize("build", NETWORKS)
def test_without_in_place_reuse(build):
    expected, plain, _ = plain_outcome(build)
    wrap = partial(mg.sublinear, strategy="greedy", max_recompute=0.35, in_place=False)
    found, tape, planned = outcome(build, wrap)
    assert found == expected
    assert tape.rise == planned.plan.rise < plain.rise
    assert not any(step.overwrites for step in planned.plan.graph.steps)


def test_a_budget_holds_in_a_real_run():
    expected, plain, _ = plain_outcome(attention)
    budget = plain.rise * 3 // 4
    found, tape, _ = outcome(attention, partial(mg.sublinear, strategy="greedy", budget=budget))
    assert found == expected
    assert tape.rise <= budget
    assert 0 < tape.recompute < 0.5


def tower(depth=12):
    layers = [nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Dropout(0.1)) for _ in range(depth)]
    return nn.Sequential(*layers), mg.randn(1024, 16)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_several_outputs_and_a_term_added_outside(strategy):
    def build(wrap):
        model, x = tower()
        layers = list(model)

        @wrap
        def heads(h):
            taps = []
            for layer in layers:
                taps.append(h := layer(h))
            return {"loss": (h * h).mean(), "middle": taps[5]}

        def loss():
            out, weight = heads(x), next(model.parameters())
            return out["loss"] + 0.3 * out["middle"].abs().mean() + 0.01 * (weight * weight).sum()

        return model, loss

    expected, plain, _ = outcome(partial(build, lambda fn: fn))
    found, tape, _ = outcome(partial(build, partial(mg.sublinear, strategy=strategy)))
    assert found == expected
    assert tape.rise < 0.75 * plain.rise


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_manual_checkpoints_inside_a_plan(strategy):
    def build():
        model, x = tower()
        return model, lambda: mg.checkpoint_sequential(model, 2, x).mean()

    expected, manual, _ = outcome(build)
    found, tape, _ = outcome(build, partial(mg.sublinear, strategy=strategy))
    assert found == expected
    assert tape.rise < manual.rise


def test_training_with_gradient_merge_and_a_short_last_batch():
    def train(wrap):
        mg.manual_seed(0)
        model, x = tower(6)
        loss = wrap(lambda x: F.mse_loss(model(x), x))
        merge = mg.GradientMerge(optim.Adam(model.parameters()), k_steps=2)
        for start in range(0, len(x), 224):
            batch = x[start : start + 224]
            merge.backward(loss(batch), count=len(batch))
        assert merge.flush()
        return np.concatenate([p.numpy().ravel() for p in model.parameters()])

    assert np.array_equal(train(mg.sublinear), train(lambda fn: fn))


@pytest.mark.parametrize("n", [16, 256, 4_096])
def test_log_holds_log_n_activations(n):
    with mg.device("meta"):
        x = mg.zeros(2**18, requires_grad=True)

        def loss(h):
            for _ in range(n):
                h = h.sin()
            return h.sum()

        with mg.MemoryTape() as tape:
            mg.sublinear(loss, "log")(x).backward()
    assert tape.peak_of("activation") // 2**20 <= np.log2(n) + 2
