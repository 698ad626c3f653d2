"""The advice, held to real runs of the loop that it gives."""

import copy
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch_steps import convnet, mlp, mse, profiled_rise

import minigrad as mg
from minigrad import pytorch as mgt

KiB = 1024


def make_batch(n):
    return torch.randn(n, 256, 32)  # 32 KiB a sample in each layer


def adamw(parameters):
    return torch.optim.AdamW(parameters, foreach=True)  # as on a GPU


def advise(model=None, loss_fn=mse, batches=make_batch, **options):
    options = {"batch": 12, "reserve": 0, "optimizer": adamw} | options
    return mgt.advise(model or mlp(), loss_fn, batches, **options)


def blocks():
    return nn.Sequential(*[mlp(2) for _ in range(9)])


def run_for_real(advice, model, loader=None, loss_fn=mse, optimizer=adamw):
    loader = loader or (make_batch(advice.micro_batch) for _ in range(2 * advice.k + 1))
    names = {"model": model, "loss_fn": loss_fn, "loader": loader}
    exec(advice.loop, names | {"optimizer": optimizer(model.parameters())})


@pytest.mark.parametrize(
    ("build", "kib", "precision", "micro_batch", "method"),
    [
        pytest.param(mlp, 9000, "float32", 12, "", marks=pytest.mark.full),
        (mlp, 2200, "float32", 4, ""),
        pytest.param(mlp, 800, "float32", 1, "sublinear", marks=pytest.mark.slow),
        (mlp, 1600, "float16", 3, ""),
        pytest.param(blocks, 1200, "float32", 1, "'blocks'", marks=pytest.mark.slow),
        pytest.param(blocks, 1050, "float32", 1, "'sqrt'", marks=pytest.mark.slow),
    ],
)
def test_the_advised_loop_keeps_to_the_advised_peak(build, kib, precision, micro_batch, method):
    advice = advise(build(), memory=kib * KiB, precision=precision)
    assert advice.fits and advice.loop in str(advice)
    assert (advice.micro_batch, advice.k) == (micro_batch, 12 // micro_batch)
    assert method in advice.loop and ("mgt." in advice.loop) == bool(method)

    model = build()
    with mgt.MemoryTape(model) as tape:
        run_for_real(advice, model)
    assert 0.99 * advice.tape.peak <= tape.peak <= advice.tape.peak + 32  # a scaler's few numbers
    assert not torch.equal(next(model.parameters()), next(build().parameters()))
    if precision == "float32" and not method:
        profiled = tape.start + profiled_rise(lambda: run_for_real(advice, model))
        assert profiled == pytest.approx(advice.tape.peak, rel=0.05)


def ragged(pad, rows=(20, 60, 200, 512, 0, 7, 90)):
    ids = torch.randint(1, 50, (len(rows), 512), generator=torch.Generator().manual_seed(0))
    return ids, ids.flip(1).masked_fill(torch.arange(512) >= torch.tensor(rows)[:, None], pad)


def cross_entropy(model, ids, labels, pad=-100, **options):
    return F.cross_entropy(model(ids).flatten(0, 1), labels.flatten(), ignore_index=pad, **options)


def each_loss(model, batch):
    return cross_entropy(model, *batch, reduction="none")


def pair(x, y):
    return x, y


@pytest.mark.parametrize(
    ("pad", "pack", "loss_fn"),
    [
        (-100, pair, lambda m, b: cross_entropy(m, *b)),
        (-100, pair, lambda m, b: 2 * each_loss(m, b).mean()),
        (-100, pair, lambda m, b: cross_entropy(m, *b, label_smoothing=0.1)),
        (0, lambda x, y: (y, x), lambda m, b: cross_entropy(m, b[1], b[0], pad=0)),
        (0, lambda x, y: y, lambda m, b: cross_entropy(m, b[:, :-1], b[:, 1:], pad=0)),
        (
            -100,
            lambda x, y: {"labels": y, "x": x},
            lambda m, b: cross_entropy(m, b["x"], b["labels"]),
        ),
        (0, lambda x, y: [x], lambda m, b: mse(m, b[0])),
    ],
)
@pytest.mark.parametrize("kib", [600, 1000])
def test_the_loop_gives_the_whole_batchs_gradient_in_a_short_window_too(pad, pack, loss_fn, kib):
    model, (x, y) = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50)), ragged(pad)
    advice = advise(model, loss_fn, lambda n: pack(x[:n], y[:n]), memory=kib * KiB, batch=4)
    size = advice.micro_batch
    assert advice.fits and size == {600: 1, 1000: 2}[kib]

    right = copy.deepcopy(model)
    optimizer = torch.optim.SGD(right.parameters(), lr=1)
    for window in slice(0, 4), slice(4, 7):
        optimizer.zero_grad()
        loss_fn(right, pack(x[window], y[window])).backward()
        optimizer.step()
    loader = map(pack, x.split(size), y.split(size))
    run_for_real(advice, model, loader, loss_fn, lambda p: torch.optim.SGD(p, lr=1))
    torch.testing.assert_close(model.state_dict(), right.state_dict())


CLASS_WEIGHTS = torch.linspace(0.1, 2, 4096)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(
    ("loss_fn", "is_known"),
    [
        (lambda m, b: cross_entropy(m, *b, weight=CLASS_WEIGHTS), False),
        (lambda m, b: ((b[1] > 5).flatten() * each_loss(m, b)).sum() / (b[1] > 5).sum(), False),
        (lambda m, b: (m(b[0])[..., 0] * (b[1] > 5)).sum() / (b[1] > 5).sum() / 2, False),
        (lambda m, b: cross_entropy(m, *b), True),
        (lambda m, b: cross_entropy(m, *b, reduction="sum") / (b[1] >= 0).sum(), True),
    ],
)
def test_the_loop_does_not_guess_what_a_loss_divides_by(loss_fn, is_known, is_chunked):
    model, (x, y) = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 4096)), ragged(-100)
    model = mgt.save_memory(model, None) if is_chunked else model
    batches = lambda n: (x[:n].repeat(1, 2), y[:n].repeat(1, 2))  # noqa: E731
    whole = advise(model, loss_fn, batches, memory="1 GiB", batch=2)
    halves = advise(model, loss_fn, batches, memory=whole.tape.peak - 1, batch=2)
    assert (whole.k, halves.k) == (1, 2) and "raise" not in whole.loop
    assert ("raise NotImplementedError" not in halves.loop) == is_known
    assert ("!= -100" in halves.loop) == is_known


def test_a_model_in_eval_mode_is_sized_and_run_in_training_mode():
    model = mlp(2, dropout=0.5).eval()
    advice = advise(model, memory="1 GiB", batch=1)
    assert advice.tape.peak == advise(mlp(2, dropout=0.5), memory="1 GiB", batch=1).tape.peak
    assert not model.training
    run_for_real(advice, model)
    assert model.training


@pytest.mark.parametrize(
    "keeps",
    [
        lambda: random.random() > 0.5,
        lambda: np.random.uniform() < 0.5,
        lambda: torch.rand([]) > 0.5,
    ],
)
def test_layers_that_are_skipped_at_random_are_all_counted(keeps):
    def skipping(model, x):
        return mse(nn.Sequential(*[layer for layer in model if keeps()]), x)

    before = random.getstate(), np.random.get_state()[2]
    peaks = [advise(mlp(3), fn, memory="1 GiB", batch=1).tape.peak for fn in (mse, skipping)]
    assert peaks[0] == pytest.approx(peaks[1], abs=64)
    assert before == (random.getstate(), np.random.get_state()[2])


@pytest.mark.parametrize("name", ["Adafactor", "Adagrad", "AdamW8bit", "Accelerate's"])
def test_other_optimizers_are_sized_as_they_run(name):
    def optimizer(parameters):
        if name == "AdamW8bit":
            return pytest.importorskip("bitsandbytes").optim.AdamW8bit(parameters)
        if name == "Accelerate's":
            return pytest.importorskip("accelerate").Accelerator().prepare(adamw(parameters))
        return getattr(torch.optim, name)(parameters, foreach=True if name == "Adagrad" else None)

    model, ones = mlp(4, 256), lambda n: torch.ones(n, 256)
    real = optimizer(model.parameters())
    advice = advise(model, mse, ones, memory="1 GiB", batch=1, optimizer=real)
    with mgt.MemoryTape(model, real) as tape:
        run_for_real(advice, model, [ones(1)] * 2, optimizer=lambda _: real)
    assert advice.tape.peak == pytest.approx(tape.peak, rel=0.02)


def test_a_batch_from_a_loader_or_a_slice_of_the_data():
    data = make_batch(100)
    makers = make_batch, lambda n: data[:n], lambda n: next(iter(DataLoader(data, n, shuffle=True)))
    assert len({advise(mlp(1), mse, fn, memory="1 GiB", batch=2).tape.peak for fn in makers}) == 1


def test_a_model_with_checkpoints_gets_advice_though_a_plan_refuses_it():
    def loss_fn(model, x):
        return checkpoint(mse, model, x, use_reentrant=False)

    assert "Nothing fits" in str(advise(mlp(2), loss_fn, memory=150 * KiB, batch=1))


def test_the_allocator_can_say_no_where_the_live_bytes_fit():
    def fits(**options):
        big = nn.Linear(1024, 1024, device="meta")
        return advise(big, mse, lambda n: torch.ones(n, 2**16, 1024), batch=1, **options).fits

    assert fits(memory="1.7 GiB") and not fits(memory="1.7 GiB", reserve=None)
    assert fits(gpu="T4", reserve=None)


def test_the_reserve_is_kept_and_stated():
    assert advise(memory=2200 * KiB, reserve=800 * KiB).micro_batch == 2
    said = str(advise(memory="16 GiB", reserve="1 GiB", batch=1))
    assert "has 16.0 GiB" in said and "1.00 GiB is kept in reserve" in said
    said = str(advise(memory="16 GiB", reserve=None, batch=1))
    assert "T4 (compute capability 7.5), has 14.6 GiB" in said


def test_the_model_the_optimizer_and_the_random_stream_are_left_alone():
    model = convnet()
    optimizer = torch.optim.SGD(model[1:].parameters(), lr=0.1, momentum=0.9)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    options = {"memory": "3 MiB", "batch": 16, "optimizer": optimizer}
    advice = advise(model, mse, lambda n: torch.randn(n, 4, 32, 32), **options)
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert not optimizer.state and all(p.grad is None for p in model.parameters())
    assert advice.tape.peak_of("optimizer") == 4 * sum(p.numel() for p in model[1:].parameters())
    assert advice.micro_batch == 8  # BatchNorm wants no fewer


def test_logits_are_named_with_their_cure():
    def loss_fn(model, x):
        return F.cross_entropy(model(x).flatten(0, 1), torch.zeros(len(x) * 256, dtype=torch.long))

    advice = advise(nn.Linear(32, 5000), loss_fn, memory="20 MiB", batch=2)
    assert advice.parts["logits"] == 3 * 4 * 256 * 5000
    assert "chunked loss" in str(advice)


def test_if_nothing_fits_it_says_why_and_what_would():
    with torch.device("meta"):
        model = mlp(8, 4096)  # 512 MiB
    pytest.importorskip("bitsandbytes")
    lines, ones = [], lambda n: torch.ones(n, 4096)
    advice = advise(model, mse, ones, memory="1.5 GiB", batch=2, progress=lines.append)
    assert not advice.fits and next(iter(advice.parts)) == "optimizer state"
    assert "Nothing fits" in str(advice) and "still needs 2.1" in advice.alternatives[0]
    assert "8-bit Adam, it fits in 1.3" in advice.alternatives[-1]
    assert sum("Trying" in line for line in lines) == 2  # nothing else could help


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"memory": "lots"}, ValueError, "Cannot read the size"),
        ({"memory": 16, "reserve": None}, ValueError, "with its unit"),
        ({"batch": 0}, ValueError, "1 or more"),
        ({"precision": "int8"}, ValueError, "Unknown precision"),
        ({"model": mg.nn.Linear(2, 2)}, TypeError, "torch.nn.Module"),
        ({"model": nn.Tanh()}, ValueError, "nothing to train"),
        ({"loss_fn": lambda model, x: model(x)}, ValueError, "must return the loss"),
        ({"loss_fn": lambda model, x: x.sum()}, ValueError, "must depend on the model"),
        ({"batches": lambda n: make_batch(2)}, ValueError, r"must make \d+ samples"),
        ({"batches": lambda n: make_batch(min(n, 8))}, ValueError, "must make 12 samples"),
        ({"batches": lambda n: DataLoader(range(9), n)}, TypeError, "one batch"),
        ({"model": mlp().half(), "precision": "float16"}, ValueError, "16-bit weights"),
        ({"gpu": "abacus"}, ValueError, "Unknown card"),
        ({"min_micro_batch": -1}, ValueError, "1 or more"),
        ({"optimizer": adamw(mlp().parameters())}, ValueError, "not the model's"),
    ],
)
def test_bad_input(options, error, says):
    with pytest.raises(error, match=says):
        advise(**{"memory": "1 GiB"} | options)


def test_a_loss_that_uses_the_real_model_is_refused():
    model = mlp()
    with pytest.raises(mg.DeviceError, match="model that it is given"):
        advise(model, lambda _, x: mse(model, x), memory="1 GiB")
    assert model[0].weight.grad is None


@pytest.mark.slow
def test_the_examples_on_its_page_run():
    page = (Path(__file__).parents[2] / "book" / "advice.md").read_text(encoding="utf-8")
    first, second = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(first + second, {})
