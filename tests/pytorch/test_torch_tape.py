"""The tape of PyTorch code, against arithmetic and against PyTorch's profiler."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint_sequential
from torch_steps import mlp, mse, profiled_rise

import minigrad as mg
from minigrad import pytorch as mgt
from minigrad import viz

ROWS, WIDTH = 1024, 32
ACTIVATION = 4 * ROWS * WIDTH
WEIGHTS = 4 * 8 * (WIDTH + 1) * WIDTH


def plain(model, x):
    mse(model, x).backward()


def checkpointed(model, x, reentrant=False):
    x = x.detach().requires_grad_(reentrant)
    mse(lambda x: checkpoint_sequential(model, 4, x, use_reentrant=reentrant), x).backward()


def mixed(model, x):
    with torch.autocast("cpu"):
        loss = model(x).float().square().mean()
    loss.backward()


def accumulated(model, x):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for piece in x.chunk(4):
        (mse(model, piece) / 4).backward()
    optimizer.step()
    optimizer.zero_grad()


def record(step, model=None):
    model, x = model or mlp(), torch.randn(ROWS, WIDTH)
    with mgt.MemoryTape(model, x) as tape:
        step(model, x)
    return tape


@pytest.mark.parametrize("step", [plain, checkpointed, mixed, accumulated])
def test_the_rise_is_the_profilers(step):
    model, x = mlp(), torch.randn(ROWS, WIDTH)
    assert record(step).rise == pytest.approx(profiled_rise(lambda: step(model, x)), rel=0.05)


@pytest.mark.parametrize("step", [plain, checkpointed, mixed, accumulated])
def test_shapes_alone_give_the_same_tape(step):
    real = record(step)
    with mgt.shapes_only():
        fake = record(step)
    assert (fake.start, fake.peak) == (real.start, real.peak)


def test_kinds_phases_and_names():
    tape = record(accumulated)
    assert tape.start == WEIGHTS + ACTIVATION
    assert tape.peak_of("parameter") == tape.peak_of("gradient") == WEIGHTS
    assert tape.peak_of("optimizer") == 2 * WEIGHTS + 16 * 4  # and a count of steps for each
    assert tape.peak_of("input") == ACTIVATION
    assert tape.live_bytes("gradient")[-1] == WEIGHTS
    assert {kernel.phase for kernel in tape.kernels} == {"start", "forward", "backward", "step"}
    assert {life.module for life in tape.lifetimes if life.kind == "gradient"} == {
        name for name, _ in mlp().named_parameters()
    }
    tanhs = [life for life in tape.lifetimes if life.op == "tanh"]
    assert [life.module for life in tanhs[:3]] == ["1", "4", "7"]
    assert {life.holder for life in tanhs} == {"tanh"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_shows_as_recomputation(reentrant):
    tape = record(lambda model, x: checkpointed(model, x, reentrant))
    assert 0.5 < tape.recompute < 0.8  # three segments of four
    assert tape.rise < 0.8 * record(plain).rise
    assert any(life.holder == "checkpoint" for life in tape.lifetimes)
    assert any(life.recomputed and life.module == "1" for life in tape.lifetimes)


def test_it_explains_and_draws_with_no_backward_and_no_owners():
    model, x = mlp(), torch.randn(ROWS, WIDTH)
    with mgt.MemoryTape() as tape:
        model(x)
    assert tape.start == WEIGHTS + ACTIVATION
    assert "from tanh, stored for the derivative of tanh" in tape.explain()
    assert viz.compare({"forward": tape, "all": record(accumulated)}).axes


def test_it_changes_no_result_and_leaves_no_hook():
    model, x = mlp(dropout=0.5), torch.randn(4, WIDTH)
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    plain(twin, x)
    torch.manual_seed(1)
    with pytest.raises(ZeroDivisionError), mgt.MemoryTape(model) as tape:
        plain(model, x)
        raise ZeroDivisionError
    assert torch.equal(model[0].weight.grad, twin[0].weight.grad)
    before = tape.lifetimes
    model.zero_grad()
    plain(model, x)
    assert tape.lifetimes == before
    assert not model[0].weight._post_accumulate_grad_hooks
    assert not nn.modules.module._global_forward_hooks


def test_sparse_gradients_lazy_modules_and_resizing():
    table, lazy = nn.Embedding(1000, 8, sparse=True), nn.LazyLinear(2)
    with mgt.MemoryTape(table, lazy) as tape:
        lazy(table(torch.tensor([1, 2]))).sum().backward()
        torch.ones(2).resize_(2**18)
    assert 0 < tape.peak_of("gradient") < 1000
    assert 2**20 <= tape.rise < 2**20 + 2000


def test_of_several_gpus_it_shows_the_fullest():
    with torch._subclasses.FakeTensorMode(), mgt.MemoryTape() as tape:
        for _ in range(9):
            torch.ones(100, device="cuda:0")
        torch.ones(300, device="cuda:1") + torch.ones(9999).sum()
    assert (tape.peak, str(tape.device)) == (2 * 4 * 300, "cuda:1")
    assert tape.explain().startswith("On cuda:1, the fullest")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention")
def test_flex_attention_is_named():
    from torch.nn.attention.flex_attention import flex_attention

    x = torch.ones(1, 2, 16, 16)
    with pytest.raises(mg.GraphError, match="inside `flex_attention`"), mgt.MemoryTape():
        flex_attention(x, x, x)


def test_misuse_is_named():
    with pytest.raises(TypeError, match=r"use `mg.MemoryTape\(\)`"):
        mgt.MemoryTape(mg.nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match="blank"):
        mgt.MemoryTape().explain()
    with pytest.raises(RuntimeError, match="records once"), record(plain):
        pass


def stored_bytes(fn, *shape, dtype=torch.float32):
    """What `fn` leaves alive, for each element of its input."""
    with mgt.shapes_only():
        x = torch.ones(shape, dtype=dtype, requires_grad=True)
        with mgt.MemoryTape(x) as tape:
            y = fn(x)
            y + torch.empty(0, *y.shape)  # a last tick, with no bytes
    return (tape.live_bytes()[-1] - tape.start) / x.numel()


def test_shapes_only_counts_as_a_gpu_does():
    assert stored_bytes(F.dropout, 1000) == 4 + 1
    attention = stored_bytes(
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), 1, 2, 4096, 64
    )
    assert 4 < attention < 4.1
    softmax = torch.autocast("cpu")(lambda x: x.softmax(-1))
    assert stored_bytes(softmax, 1000, dtype=torch.bfloat16) == 4
    with mgt.shapes_only():
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        plain(model, torch.ones(1, WIDTH))
        with mgt.MemoryTape(model, optimizer) as tape:
            optimizer.step()
    assert tape.peak_of("scratch") >= WEIGHTS
    assert optimizer.param_groups[0]["foreach"] is None


@pytest.mark.parametrize("name", ["NAdam", "RAdam", "Adafactor", "RMSprop"])
def test_other_optimizers_step_on_shapes(name):
    with mgt.shapes_only():
        model = mlp(1)
        optimizer = getattr(torch.optim, name)(model.parameters())
        with mgt.MemoryTape(model, optimizer) as tape:
            plain(model, torch.ones(1, WIDTH))
            optimizer.step()
    assert tape.peak_of("optimizer") > 0


def test_shapes_only_puts_pytorch_back():
    with mgt.shapes_only(), mgt.shapes_only():
        pass
    assert type(F.dropout(torch.ones(2, requires_grad=True)).grad_fn).__name__ == "MulBackward0"
    with torch.autocast("cpu"):
        assert torch.ones(2, dtype=torch.bfloat16).softmax(0).dtype == torch.bfloat16


def test_shapes_only_names_what_it_cannot_do():
    model = mlp()
    with mgt.shapes_only():
        with pytest.raises(mg.DeviceError, match="Build the model inside"):
            plain(model, torch.ones(1, WIDTH))
        with pytest.raises(mg.DeviceError, match=r"Leave out `.item\(\)`"):
            torch.randn(3).sum().item()
        with pytest.raises(mg.DeviceError, match="leave tensors on the CPU"):
            torch.ops.aten.ones.default([2], device=torch.device("lazy"))
    assert model[0].weight.grad is None
