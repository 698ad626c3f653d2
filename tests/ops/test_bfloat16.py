"""bfloat16, which NumPy does not count as a float: in every op, in training and in files."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from engine_helpers import assert_same
from expressions import SMOOTH, evaluate, inputs_of, weights_for
from hypothesis import given
from hypothesis import strategies as st
from toolbox_helpers import allocated, network, step

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

pytest.importorskip("ml_dtypes")
torch = pytest.importorskip("torch")
BF16 = mg.bfloat16


def outcome(expression, stored, computed):
    """The results and the gradients, from inputs rounded to `stored` and given as `computed`."""
    tensors = {name: mg.tensor(array) for name, array in inputs_of(expression).items()}
    floats = [name for name, x in tensors.items() if x.dtype == mg.float64]
    tensors |= {name: tensors[name].to(stored).to(computed).requires_grad_() for name in floats}
    results = evaluate(mg, expression, tensors)
    sum((y.double() * weights_for(y)).sum() for y in results if y.requires_grad).backward()
    return results + [tensors[name].grad for name in floats if tensors[name].grad is not None]


@pytest.mark.parametrize("expression", SMOOTH)
def test_each_expression_keeps_the_dtype_and_is_right_to_rounding(expression):
    ours, exact = outcome(expression, BF16, BF16), outcome(expression, BF16, mg.float64)
    for got, right, half in zip(ours, exact, outcome(expression, BF16, mg.float16), strict=True):
        assert got.dtype == (BF16 if half.dtype == mg.float16 else half.dtype)
        slack = 0.03 * max(1, np.abs(right.numpy()).max())
        np.testing.assert_allclose(got.double().numpy(), right.numpy(), rtol=0, atol=slack)


@given(st.lists(st.floats(width=32), min_size=1, max_size=20))
def test_rounding_is_pytorchs(numbers):
    right = torch.tensor(numbers).bfloat16().float().numpy()
    np.testing.assert_array_equal(mg.tensor(numbers).bfloat16().float().numpy(), right)


@pytest.mark.parametrize(
    "expression",
    [
        "x + x.half()", "x + x.float()", "x * x.sum().float()", "x * x.long()", "x.long() * x[0]",
        "x * 1e30", "lib.cat([x, x.half()])", "x.sum()", "x.mean()", "x.var()", "x.norm()", "x @ x",
        "x.softmax(0)", "x.argmax()", "x > 2.5", "x.isfinite()", "x.clone().mul_(0.5).add_(x)",
        "lib.zeros_like(x)", "lib.full((2,), 0.1, dtype=x.dtype)", "lib.arange(5, dtype=x.dtype)",
        "lib.tensor([0.1], dtype=x.dtype)", "x.masked_fill(x > 2, float('-inf'))",
    ],
)  # fmt: skip
def test_dtypes_and_long_sums_are_pytorchs(expression):
    """In bfloat16, 256 + 1 is 256."""
    values = np.arange(3000) % 3 + 1.0
    ours, theirs = (
        eval(expression, {"lib": lib, "x": lib.tensor(values).bfloat16()}) for lib in (mg, torch)
    )
    assert f"torch.{ours.dtype}" == str(theirs.dtype)
    np.testing.assert_allclose(ours.double().numpy(), theirs.double().numpy(), rtol=2**-7)


def test_a_token_that_repeats_gets_its_whole_gradient():
    table = mg.zeros(3, 2, dtype=BF16, requires_grad=True)
    F.embedding(mg.ones(1024, dtype=mg.int64), table).sum().backward()
    assert table.grad.tolist() == [[0, 0], [1024, 1024], [0, 0]]


def test_it_goes_to_the_host_and_back():
    x = mg.tensor([1.5, -2.0], dtype=BF16, requires_grad=True)
    assert repr(x.detach().cpu()) == "tensor([ 1.5, -2. ], dtype=bfloat16)"
    for y in (mg.tensor(x.numpy()), pickle.loads(pickle.dumps(x)), mg.from_numpy(x.numpy())):
        assert (y.dtype, y.tolist()) == (BF16, [1.5, -2])
    assert (x[0].item(), (x * np.ones(2)).dtype) == (1.5, BF16)
    assert mg.allclose(x, x) and mg.equal(x, x) and mg.randn(2, dtype=BF16).dtype == BF16


def test_files_go_to_pytorch_and_back(tmp_path):
    files, path = pytest.importorskip("safetensors.torch"), tmp_path / "weights"
    mg.save({"w": (x := mg.randn(3, 2).bfloat16().T)}, path)
    theirs = files.load_file(path)["w"]
    assert (theirs.dtype, theirs.tolist()) == (torch.bfloat16, x.tolist())
    files.save_file({"w": -theirs}, path := tmp_path / "again")
    assert (mg.load(path)["w"].dtype, mg.load(path)["w"].tolist()) == (BF16, (-x).tolist())


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_an_optimizer_moves_bfloat16_weights_as_pytorchs_does(name):
    def weights(lib):
        w = lib.tensor([1.0, -0.5, 0.01]).bfloat16().requires_grad_()
        optimizer = getattr(lib.optim, name)([w], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            ((w - 2) ** 2).sum().backward()
            lib.nn.utils.clip_grad_norm_([w], 3.0)
            optimizer.step()
        return w.tolist()

    np.testing.assert_allclose(weights(mg), weights(torch), atol=0.01)


@pytest.mark.parametrize("name", ["mlp", "conv", "gpt"])
def test_autocast_halves_the_activations_and_replays_to_the_bit(name, device):
    model, loss = network(name)
    narrow = mg.autocast(dtype=BF16)(loss)
    plain, right = step(model, loss)
    tape, gradients = step(model, narrow)
    assert 0 < np.linalg.norm(gradients - right) < 0.04 * np.linalg.norm(right)
    made = [t.live_bytes("activation") for t in (tape, plain)]
    assert made[0].max() - made[0][0] <= 0.6 * (made[1].max() - made[1][0])
    assert_same(step(model, lambda: mg.checkpoint(narrow))[1], gradients)
    if device == "cpu":
        assert allocated(model, narrow) == pytest.approx(tape.rise, rel=0.05)


def test_autocast_needs_no_scaler_for_tiny_gradients():
    def gradient(dtype):
        w = mg.ones(2, 2, requires_grad=True)
        with mg.autocast(dtype=dtype):
            (F.linear(mg.ones(1, 2), w).sum() * 2.0**-40).backward()
        return w.grad[0, 0].item()

    assert (gradient(BF16), gradient(mg.float16)) == (2.0**-40, 0)


def test_float32_adapters_train_beside_frozen_bfloat16_weights():
    frozen, adapter = nn.Linear(4, 4).to(BF16).requires_grad_(False), nn.Linear(4, 4)
    optimizer, x, losses = optim.SGD(adapter.parameters(), lr=0.3), mg.randn(8, 4), []
    for _ in range(20):
        optimizer.zero_grad()
        with mg.autocast(dtype=BF16):
            y = frozen(frozen(x) + adapter(x))
            losses.append(loss := (y**2).mean())
        loss.backward()
        optimizer.step()
    assert (y.dtype, adapter.weight.grad.dtype) == (BF16, mg.float32) and losses[-1] < losses[0]


@pytest.mark.cpu_only
def test_without_ml_dtypes_the_engine_runs_and_says_what_to_install():
    code = (
        "import sys; sys.modules['ml_dtypes'] = None; from minigrad import *; "
        "print(ones(2).half().sum().item()); import minigrad; minigrad.bfloat16"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "2.0\n" and "course[weights]" in run.stderr.splitlines()[-1]
