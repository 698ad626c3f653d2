"""Sixteen bits, masks, interrupts and conventions: PyTorch's result, or an error."""

import math
import signal

import numpy as np
import pytest
from engine_helpers import assert_same, leaf

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F
from minigrad.optim import optimizer as optimizers


@pytest.mark.cpu_only
def test_autocast_for_the_cpu_is_bfloat16():
    pytest.importorskip("ml_dtypes")
    with mg.autocast("cpu"):
        y = F.linear(mg.full((1, 1), 300.0), mg.full((1, 1), 300.0))
    assert (y.item(), y.dtype) == (90112, mg.bfloat16)


def test_autocast_for_another_device_raises(device):
    other = "cpu" if device == "cuda" else "cuda"
    with mg.autocast(other, mg.float16), pytest.raises(mg.DeviceError, match="autocast()"):
        mg.ones(2, 2) @ mg.ones(2, 2)
    with mg.autocast(device, mg.float16):
        assert (mg.ones(2, 2) @ mg.ones(2, 2)).dtype == mg.float16


@pytest.mark.parametrize(
    "store",
    [
        lambda x, n: x.masked_fill(x > 0, n),
        lambda x, n: x.where(x < 0, n),
        lambda x, n: mg.where(x > 0, n, x),
        lambda x, n: mg.full_like(x, n),
        lambda x, n: x.fill_(n),
    ],
)
def test_a_number_that_float16_cannot_hold_raises(store):
    with pytest.raises(OverflowError, match="-1e4"):
        store(mg.ones(4).half(), -1e9)
    assert store(mg.ones(4).half(), -1e4).softmax(-1).tolist() == [0.25] * 4
    assert store(mg.ones(1).half(), -math.inf).item() == -math.inf
    assert store(mg.ones(1), -1e9).item() == -1e9


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(1), nn.GroupNorm(1, 1), nn.LayerNorm(2)])
def test_a_float16_norm_takes_its_variance_in_float32(norm, device):
    x = mg.tensor([[[0.0, 600.0]]], mg.float16, requires_grad=True)
    y = norm.to(device).half()(x)
    y.sum().backward()
    assert (y.tolist(), y.dtype, x.grad.dtype) == ([[[-1, 1]]], mg.float16, mg.float16)
    assert all(buffer.isfinite().all() for buffer in norm.buffers())


def test_the_scaler_refuses_float16_weights():
    w = mg.zeros(1, dtype=mg.float16, requires_grad=True)
    optimizer, scaler = optim.SGD([w], lr=1024), mg.GradScaler()
    scaler.scale(w.float().sum() * 2**-28).backward()
    with pytest.raises(mg.GraphError, match="float32"):
        scaler.step(optimizer)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("is_causal", [True, False])
def test_a_masked_key_does_not_leak(bad, is_causal):
    q, k, v = mg.randn(3, 1, 16, 8)
    mask = None if is_causal else mg.ones(16, 16).tril().bool()
    clean = F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)
    k[:, -1] = bad
    found = F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)
    assert_same(found[:, :-1], clean[:, :-1])


def interrupt_after(monkeypatch, owner, name):
    real = getattr(owner, name)

    def interrupted(*args):
        real(*args)
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.fixture
def ctrl_c():
    """A shell starts a job in the background with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("is_merged", [False, True])
def test_ctrl_c_waits_for_the_whole_update(monkeypatch, ctrl_c, is_merged):
    weights = [leaf(1.0) for _ in range(4)]
    optimizer = optim.Adam(weights, lr=0.5)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1)
    interrupt_after(monkeypatch, optimizers, "write")
    with pytest.raises(KeyboardInterrupt):
        if is_merged:
            mg.GradientMerge(optimizer, 1, scheduler=scheduler).backward(sum(weights))
        else:
            sum(weights).backward()
            optimizer.step()
    assert [optimizer.state[w]["step"] for w in weights] == [1] * 4
    assert [w.item() for w in weights] == pytest.approx([0.5] * 4)
    assert scheduler.last_epoch == is_merged


def test_ctrl_c_waits_for_all_the_weights_to_load(monkeypatch, ctrl_c):
    model, other = nn.Linear(2, 2), nn.Linear(2, 2)
    interrupt_after(monkeypatch, mg.Tensor, "copy_")
    with pytest.raises(KeyboardInterrupt):
        model.load_state_dict(other.state_dict())
    assert mg.equal(model.bias, other.bias)


@pytest.mark.parametrize("size", [4, 2**15])
@pytest.mark.parametrize("kind", ["buffer", "activation"])
def test_a_checkpoint_under_swap_replays_what_it_read(size, kind):
    w = mg.ones(size, requires_grad=True)
    shift = mg.zeros(size) if kind == "buffer" else mg.ones(size) * 0
    with mg.swap():
        loss = mg.checkpoint(lambda w: (w + shift).tanh().sum(), w)
    shift += 5
    loss.backward()
    np.testing.assert_allclose(w.grad.numpy(), 1 - math.tanh(1) ** 2, rtol=1e-6)


@pytest.mark.parametrize("params", [lambda a, b: {a, b}, lambda a, b: [{"params": {a, b}}]])
def test_a_set_of_parameters_is_refused(params):
    with pytest.raises(TypeError, match="list"):
        optim.Adam(params(leaf(1.0), leaf(2.0)))


def test_lambda_lr_takes_a_function_for_each_group():
    optimizer = optim.SGD([{"params": [leaf(1.0)]}, {"params": [leaf(1.0)]}], lr=1)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, [lambda t: 2**t, lambda t: 3**t])
    scheduler.step()
    assert scheduler.get_last_lr() == [2, 3]
    with pytest.raises(ValueError, match="list of 2"):
        optim.lr_scheduler.LambdaLR(optimizer, [abs])


def test_a_module_does_not_initialise_its_other_bases():
    class Named:
        def __init__(self, name):
            self.name = name

    class Both(nn.Module, Named):
        def __init__(self):
            super().__init__()
            Named.__init__(self, "both")

    assert Both().name == "both"
