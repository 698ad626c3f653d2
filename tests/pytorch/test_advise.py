"""The advice, held to real runs of the loop that it gives."""

import copy
import json
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_steps import convnet, mlp, mse, profiled_rise

import minigrad as mg
from minigrad import pytorch as mgt
from minigrad.course.commands.cli import main

KiB = 1024


def make_batch(n):
    return torch.randn(n, 256, 32)  # 32 KiB a sample in each layer


def adamw(parameters):
    return torch.optim.AdamW(parameters, foreach=True)  # as on a GPU


def advise(model=None, loss_fn=mse, batches=make_batch, **options):
    options = {"batch": 12, "reserve": 0, "optimizer": adamw} | options
    return mgt.advise(model or mlp(), loss_fn, batches, **options)


def run_for_real(advice, model, updates=2):
    loader = (make_batch(advice.micro_batch) for _ in range(updates * advice.k))
    names = {"torch": torch, "model": model, "loss_fn": mse, "loader": loader}
    exec(advice.loop, names | {"optimizer": adamw(model.parameters())})


@pytest.mark.parametrize(
    ("kib", "precision", "micro_batch", "is_planned"),
    [
        pytest.param(9000, "float32", 12, False, marks=pytest.mark.full),
        (2000, "float32", 4, False),
        (450, "float32", 1, True),
        pytest.param(1300, "bfloat16", 3, False, marks=pytest.mark.full),
        (1300, "float16", 3, False),
    ],
)
def test_the_advised_loop_keeps_to_the_advised_peak(kib, precision, micro_batch, is_planned):
    advice = advise(memory=kib * KiB, precision=precision)
    assert advice.fits and advice.loop in str(advice)
    assert (advice.micro_batch, advice.k) == (micro_batch, 12 // micro_batch)
    assert (advice.max_recompute is not None) == is_planned

    model = mlp()
    with mgt.MemoryTape(model) as tape:
        run_for_real(advice, model)
    assert 0.99 * advice.tape.peak <= tape.peak <= advice.tape.peak + 32  # a scaler's few numbers
    assert not torch.equal(model[0].weight, mlp()[0].weight)
    if precision == "float32" and not is_planned:
        profiled = tape.start + profiled_rise(lambda: run_for_real(advice, model))
        assert profiled == pytest.approx(advice.tape.peak, rel=0.05)


def test_the_reserve_is_kept_and_stated():
    assert advise(memory=2000 * KiB, reserve=800 * KiB).micro_batch == 2
    assert "1.60 GiB is kept in reserve" in str(advise(memory="16 GiB", reserve=None, batch=1))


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
    advice = advise(model, mse, lambda n: torch.ones(n, 4096), memory="1.5 GiB", batch=2)
    assert not advice.fits and next(iter(advice.parts)) == "optimizer state"
    assert "Nothing fits" in str(advice) and "A card with 2.50 GiB" in str(advice)
    assert "foreach=False`, it still needs 2.1" in advice.alternatives[0]
    assert "SGD, which has no state, it fits in 1.0" in advice.alternatives[-1]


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


@pytest.fixture
def command(tmp_path, capsys):
    pytest.importorskip("transformers")
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 64, "n_head": 2}

    def run(*arguments, model=tmp_path, text=None):
        (tmp_path / "config.json").write_text(text or json.dumps(config))
        defaults = "--memory", "2GiB", "--tokens", "1024", "--batch", "2"
        return main(["advise", str(model), *defaults, *arguments]), *capsys.readouterr()

    return run


def test_the_command_reads_a_folder_and_shows_progress(command):
    status, out, err = command()
    assert status == 0 and out.startswith("It fits: micro-batch 1, no plan, k = 2.")
    assert "chunked loss" in out and "def loss_fn" in out
    assert "Trying micro-batch 2" in err


def test_the_command_names_bad_input(command, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "empty").mkdir()
    for (status, out, err), says in (
        (command("--memory", "big"), "Cannot read the size"),
        (command("--tokens", "5000"), "at most 1024 tokens"),
        (command(model="nobody/no-such-model"), "Check the name"),
        (command(model=tmp_path / "empty"), "has no config.json"),
        (command(text="{"), "Check its config.json"),
        (command(text='{"model_type": "t5"}'), "predict the next token"),
    ):
        assert (status, out) == (1, "") and says in err


def test_the_command_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, err = command()
    assert status == 1 and 'pip install "minigrad-course[pytorch]"' in err
