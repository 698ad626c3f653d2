"""A step makes few device calls, and pays little memory for that."""

import runpy
from functools import partial
from pathlib import Path

import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "launches.py"
pytestmark = pytest.mark.cuda_only


@pytest.mark.parametrize(("workload", "most"), [("ResNet-18", 1500), ("GPT", 1200)])
def test_a_step_stays_within_its_count(calls, workload, most):
    passes, update = runpy.run_path(str(BENCHMARK))["count"](workload)
    assert 0 < passes.total <= most
    assert 0 < update.total <= 160


def test_so_does_a_gpt_with_tiled_attention(calls, monkeypatch):
    monkeypatch.setattr(mg.models, "gpt", partial(mg.models.gpt, attention="tiled"))
    passes, _ = runpy.run_path(str(BENCHMARK))["count"]("GPT")
    assert 0 < passes.total <= 1200


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
@pytest.mark.parametrize(
    "function",
    [F.relu, F.tanh, F.sigmoid, F.gelu, nn.GELU("tanh"), F.dropout, mg.exp, mg.log, mg.sqrt]
    + [mg.abs, mg.sin, mg.cos, lambda x: x.clamp(0, 1)],
)
def test_a_pointwise_op_is_one_kernel_each_way(calls, function, dtype):
    x, grad = mg.rand(8, dtype=dtype, requires_grad=True), mg.ones(8, dtype=dtype)
    calls.kernels.clear()
    function(x).backward(grad)
    assert dict(calls.kernels) == {"minigrad_fused": 2}


def test_a_new_learning_rate_needs_no_new_kernel():
    w = mg.ones(3, requires_grad=True)
    w.grad, optimizer, compiled = mg.ones(3), optim.SGD([w], lr=0.5), []
    for optimizer.param_groups[0]["lr"] in 0.5, 0.25, 0.125:
        optimizer.step()
        compiled.append(w.device.xp.compile.cache_info().currsize)
    assert w.tolist() == [0.125] * 3 and len(set(compiled)) == 1


def test_resnet_18_peaks_within_15_percent_of_the_cpu():
    def peak(like):
        with mg.device("meta", like=like):
            model, x = mg.models.resnet18(), mg.zeros(64, 3, 224, 224)
            with mg.MemoryTape() as tape:
                F.cross_entropy(model(x), mg.randint(1000, (64,))).backward()
        return tape.peak

    assert peak("cpu") < peak("cuda") < 1.15 * peak("cpu")
