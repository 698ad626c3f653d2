"""Small inputs on which an engine can easily be wrong without saying so."""

import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from engine_helpers import assert_same, leaf, traced_rise

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

MIB = 2**20
REPLAYS = [mg.checkpoint, lambda f, *args: mg.sublinear(f, "log")(*args)]


def test_freezing_keeps_the_gradient_and_stops_it_growing():
    w = leaf(1.0)
    (w * 3).backward()
    pending = w * 100 + leaf(1.0)
    w.requires_grad_(False)
    pending.backward()
    assert w.grad.item() == 3
    (w.requires_grad_(True) * 3).backward()
    assert w.grad.item() == 6


def test_an_operator_under_no_grad_does_not_cut_the_graph():
    w = leaf(1.0)
    h = w * 3
    with mg.no_grad():
        h += 1
    (h * w).backward()
    assert w.grad.item() == 7


def test_float16_gradients_are_clipped_without_overflow():
    w = mg.zeros(1, dtype=mg.float16, requires_grad=True)
    w.grad = mg.full((1,), 300, dtype=mg.float16)
    assert nn.utils.clip_grad_norm_([w], 1).item() == 300 and w.grad.item() == 1


@pytest.mark.parametrize("dtype", [mg.float16, mg.float32])
def test_autocast_does_not_narrow_what_was_float32(dtype):
    h = mg.full((2, 4), 300, dtype=dtype)
    with mg.autocast():
        assert (h / ((h**2).mean(-1, keepdim=True) + 1e-6).sqrt()).tolist() == [[1] * 4] * 2
        assert (h + mg.full((2, 4), 9e4))[0, 0].item() == 90300


def test_long_sums_do_not_drift():
    x = mg.full((10**6, 2), 100.0)
    assert x.mean(0).tolist() == x.T.mean(1).tolist() == [100, 100]
    shift, layer, norm = leaf([0.0, 0.0]), nn.Linear(2, 2), nn.BatchNorm1d(2, momentum=1)
    (shift + layer(x) + norm(x)).backward(x)
    for total in shift.grad, layer.bias.grad, norm.bias.grad, norm.running_mean * 10**6:
        assert total.tolist() == pytest.approx([1e8, 1e8], rel=1e-5)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x[True],
        lambda x: x[mg.tensor([1, 0], dtype=mg.uint8)],
        lambda x: x[np.array([1, 0], np.uint8)],
        lambda x: x[mg.tensor(True)],
        lambda x: x.sum(True),
        lambda x: x.sum((0, 0)),
        lambda x: x.softmax(True),
        lambda x: x.argmax((0, 1)),
        lambda x: x.flatten(1, 0),
        lambda x: x.expand(-1, 2, 2),
        lambda x: -(x > 0),
        lambda x: 2 ** (x.long() - 2),
        lambda x: mg.multinomial(x - 2, 1),
        lambda x: mg.multinomial(x * 0, 1, True),
        lambda x: F.binary_cross_entropy(x * 2, x),
        lambda x: F.interpolate(x[None], 4, mode="linear"),
    ],
)
def test_what_could_be_misread_is_an_error_in_our_own_words(misuse):
    with pytest.raises((IndexError, TypeError, ValueError), match=r"\.$"):
        misuse(mg.ones(2, 2))


def test_a_child_decides_its_own_training_mode():
    class AlwaysFrozen(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Sequential(AlwaysFrozen()), nn.Dropout()).train()
    assert [m.training for m in model.modules()] == [True, True, False, True]


def test_layers_are_related_as_in_pytorch():
    torch = pytest.importorskip("torch")

    def related(package, names):
        classes = {name: getattr(package, name) for name in names}
        return {(a, b) for a in names for b in names if issubclass(classes[a], classes[b])}

    for ours, theirs in (nn, torch.nn), (optim.lr_scheduler, torch.optim.lr_scheduler):
        names = [name for name in ours.__all__ if name[0].isupper()]
        assert related(ours, names) == related(theirs, names)


@pytest.mark.parametrize("switch", [mg.no_grad(), mg.no_grad, mg.inference_mode()])
def test_a_decorator_holds_inside_a_generator_and_not_between_its_turns(switch):
    @switch
    def products():
        with suppress(KeyError):
            factor = yield leaf(1.0) * 2
            yield leaf(1.0) * factor
        yield leaf(1.0) * 5

    generator = products()
    results = [next(generator), generator.send(3), generator.throw(KeyError())]
    assert [(y.item(), y.requires_grad) for y in results] == [(2, False), (3, False), (5, False)]
    assert mg.is_grad_enabled()


def test_parameter_groups():
    w, late = mg.ones(2), leaf(1.0)
    optimizer = optim.SGD([{"params": w}], lr=1)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    optimizer.add_param_group({"params": late, "lr": 4})
    scheduler.step()
    (w.requires_grad_().sum() + late).backward()
    optimizer.step()
    assert (w.tolist(), late.item()) == ([0.5, 0.5], -1)
    with pytest.raises(ValueError, match="twice"):
        optimizer.add_param_group({"params": [w]})
    assert len(optimizer.param_groups) == 2


def changes_its_own_tensor(x, state):
    t = mg.ones(2)
    u = x + t
    t *= 2
    return (u.sin() * t).sin()


def updates_and_clones(x, state):
    state += 1
    return (x * state.clone()).sin().sin()


def reads_a_view_and_then_updates(x, state):
    y = (x + state[:1]).sin().sin()
    state[0] += 1
    return y


@pytest.mark.parametrize("run", REPLAYS)
@pytest.mark.parametrize(
    "fn", [changes_its_own_tensor, updates_and_clones, reads_a_view_and_then_updates]
)
def test_a_write_that_is_legal_in_a_plain_run_is_legal_under_replay(fn, run):
    def outcome(run):
        x, state = leaf([0.3, 0.7]), mg.zeros(2)
        loss = (run(fn, x, state) + run(fn, x, state)).sum()
        state += 5
        loss.backward()
        return x.grad, state

    for a, b in zip(outcome(run), outcome(lambda f, *args: f(*args))):
        assert_same(a, b)


@pytest.mark.parametrize("first_try", ["prepare", "over budget"])
def test_a_mask_that_was_cached_in_a_recording_has_its_values(first_try):
    cache, calls = {}, mg.zeros(())

    def fn(x):
        calls.add_(1)
        if not cache:
            cache["mask"] = mg.ones(2, 2).tril().T
            cache["mask"][0, 0] = 5
        return (x * cache["mask"]).sum()

    x = mg.ones(2, 2, requires_grad=True)
    if first_try == "prepare":
        mg.sublinear(fn).prepare(x)
    else:
        with pytest.raises(mg.OutOfMemoryError):
            mg.sublinear(fn, budget=1)(x)
    assert calls.item() == 0
    assert mg.sublinear(fn)(x).item() == fn(x).item() == 7


@pytest.mark.parametrize("tool", [mg.MemoryTape, lambda: mg.memory_limit("1 GiB")])
def test_a_tool_that_watches_nothing_says_so(tool):
    x = mg.ones(2, device="meta")
    with pytest.warns(UserWarning, match="mg.device") as caught, tool():
        x.tanh()
    assert caught[0].filename == __file__
    torch = pytest.importorskip("torch")
    with pytest.warns(UserWarning, match="minigrad.pytorch"), tool():
        torch.ones(2).tanh()


@pytest.mark.parametrize("run", [*REPLAYS, lambda f, x: mg.checkpoint_sequential([f], 1, x)])
def test_a_pytorch_model_is_refused(run):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="minigrad.pytorch"):
        run(torch.nn.Linear(2, 2), torch.ones(2))


def times_arrays(run):
    x, array = mg.ones(1024, 1024, requires_grad=True), np.ones((1024, 1024), np.float32)

    def chain(x):
        for _ in range(8):
            x = (x * array).tanh()
        return x.sum()

    return lambda: run(chain, x).backward()


def masked():
    x, mask = mg.ones(1024, 1024), mg.rand(1024, 1024) > 0.5
    return lambda: x[mask]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "make",
    [
        *(lambda run=run: times_arrays(run) for run in REPLAYS),
        masked,
        lambda: lambda: nn.Linear(1024, 2048),
        lambda: lambda: nn.init.trunc_normal_(nn.Embedding(2048, 1024).weight),
        lambda: lambda: mg.randn(2**21, dtype=mg.float16),
        lambda: lambda: mg.randint(5, (2**21,), dtype=mg.int32),
        lambda: lambda: mg.randperm(2**20, dtype=mg.int32),
    ],
)
def test_the_tape_misses_no_bytes(make):
    step = make()
    with mg.MemoryTape() as tape:
        traced = traced_rise(step)
    assert tape.rise == pytest.approx(traced, rel=0.05)


def test_meta_costs_no_memory_at_any_size():
    with mg.device("meta"):
        x = mg.zeros(500_000, 500_000, requires_grad=True)
        assert traced_rise(lambda: F.dropout(x.relu().softmax(1)).sum().backward()) < MIB
    assert not tracemalloc.is_tracing()


def test_meta_refuses_more_items_than_python_can_count():
    with mg.device("meta"), pytest.raises(mg.DeviceError, match="Use a smaller size"):
        mg.zeros(2**32, 2**32)


def test_meta_counts_a_loop_whose_chunks_differ():
    class Triangle(mg.Op):
        def forward(self, xp, x):
            out = xp.empty(x.shape, x.dtype)
            for rows in xp.chunks(len(x), xp.chunk_bytes):
                out[rows] = x[: rows.stop].sum(axis=0)
            return out

    with mg.device("meta"):
        x = mg.ones(32, 256)
        with mg.MemoryTape() as tape:
            mg.apply(Triangle(), x)
    assert tape.work("forward") - 20 * 2 * x.nbytes == 256 * sum(range(1, 33))


def test_largest_batch_with_batch_norm_and_on_the_wrong_device():
    with mg.device("meta"):
        model = nn.BatchNorm1d(1000)

    def step(batch):
        model.zero_grad()
        model(mg.zeros(batch, 1000, device="meta")).sum().backward()

    with mg.device("meta"):
        assert 100 < mg.largest_batch(step, mg.memory_allocated() + 4 * MIB) < 1000
    with pytest.raises(mg.DeviceError, match="mg.device"):
        mg.largest_batch(step, "1 GiB")


@pytest.mark.cpu_only
def test_an_interrupt_is_never_lost():
    """Python swallows one that arrives inside a finalizer, so strike inside every function."""

    def step(width):
        with mg.device("meta"), mg.MemoryTape(), mg.swap(min_size=0):
            x = mg.ones(3, width, requires_grad=True)
            (x.sin().softmax(1) @ x.T).sum().backward()

    def strike_in(target, width):
        def hook(frame, event, _):
            if event == "call" and "minigrad" in frame.f_code.co_filename:
                functions.add(frame.f_code)
                if frame.f_code is target:
                    struck.append(target)
                    raise KeyboardInterrupt

        sys.setprofile(hook)
        try:
            step(width)  # a new width, so that meta measures its kernels afresh
        finally:
            sys.setprofile(None)

    from minigrad.backends.mode import mode

    functions, struck, caught = set(), [], []
    strike_in(None, 1001)
    ledger = mg.device("meta").ledger
    for width, target in enumerate(sorted(functions, key=repr), 1002):
        try:
            with mode.using(watchers=0, device=mode.device):
                strike_in(target, width)
        except KeyboardInterrupt:
            caught.append(target)
        ledger.tapes.clear()  # in case it struck inside the tape's own `__exit__`
    assert len(struck) > 50 and caught == struck
