"""Near the end of a card's memory: the batch that was promised runs, and a larger one fails well.

Most of it runs dry, so CuPy's pool does all that it would on a card, and no kernel computes.
"""

import gc
import importlib
import itertools
import random
from contextlib import contextmanager, nullcontext

import cupy_on_cpu
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad import models, nn, optim
from minigrad.backends.mode import mode
from minigrad.backends.pool import block_size
from minigrad.nn import functional as F

pytestmark = [pytest.mark.cuda_only, pytest.mark.usefixtures("calls")]
MIB, GIB = 2**20, 2**30


@pytest.fixture
def cupy():
    return importlib.import_module("cupy")


def empty_pool():
    gc.collect()
    pool = importlib.import_module("cupy").get_default_memory_pool()
    pool.free_all_blocks()
    return pool


@contextmanager
def card(free):
    empty_pool()
    with cupy_on_cpu.card(free), cupy_on_cpu.dry():
        yield


def promised(make_step, size, device=None):
    gc.collect()
    with device or mg.device("meta", like="cuda"), cupy_on_cpu.dry():
        others = mg.memory_allocated()
        return mg.largest_batch(make_step(), others + size)


def resnet50(style=lambda loss: loss):
    model = models.resnet50()
    loss = style(lambda x, labels: F.cross_entropy(model(x), labels))

    def step(batch):
        model.zero_grad()
        loss(mg.zeros(batch, 3, 224, 224), mg.zeros(batch, dtype=mg.int64)).backward()

    return step


def one_schedule():
    """A strategy that searches only once, at about the largest batch."""
    with mg.device("meta", like="cuda"):
        model = models.resnet50()
        loss = mg.sublinear(lambda x, labels: F.cross_entropy(model(x), labels))
        plan = loss.prepare(mg.zeros(780, 3, 224, 224), mg.zeros(780, dtype=mg.int64))
    return lambda graph: plan.schedule


def test_a_planned_resnet50_of_760_or_more_runs_in_11_gib(cupy):
    strategy = one_schedule()

    def make_step():
        return resnet50(lambda loss: mg.sublinear(loss, strategy))

    largest = promised(make_step, 11 * GIB)
    assert largest >= 760
    with card(11 * GIB):
        step = make_step()
        for batch in largest, largest, 660, 660, 37, largest - 1:
            step(batch)
        with pytest.raises(mg.OutOfMemoryError, match="more than cuda has"):
            step(round(1.05 * largest))
        step(largest)
    del step
    with card(11 * GIB), cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        step = make_step()
        with pytest.raises(mg.OutOfMemoryError):  # in a pool that cuts up its blocks
            step(760)


@pytest.mark.full
@pytest.mark.parametrize("strategy", [None, "grid", "auto"])
def test_so_do_smaller_batches_that_each_have_their_own_plan(strategy):
    def make_step():
        return resnet50(lambda loss: mg.sublinear(loss, strategy) if strategy else loss)

    largest = promised(make_step, 11 * GIB)
    assert largest >= {None: 130, "grid": 440, "auto": 760}[strategy]
    with card(11 * GIB):
        step = make_step()
        for batch in [largest, largest - 1, *random.Random(0).sample(range(2, largest), 4)]:
            step(batch)
            step(batch)
            step(largest)


def mlp():
    widths = [300, 700, 130, 1100, 50, 900, 10]
    layers = [nn.Sequential(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*layers), lambda batch: mg.zeros(batch, 300)


def resnet():
    return models.resnet18(10, width=16), lambda batch: mg.zeros(batch, 3, 96, 96)


def gpt():
    model = models.gpt(3000, context=100, layers=2, width=96, heads=4)
    return model, lambda batch: mg.zeros(batch, 100, dtype=mg.int64)


STYLES = {
    "plain": lambda model: model,
    "planned": lambda model: mg.sublinear(model, "grid"),
    "autocast": lambda model: mg.autocast()(model),
}


def training(make, style="plain"):
    """An everyday loop. The last step's gradients and logits are alive during the next."""
    model, inputs = make()
    forward, optimizer, kept = STYLES[style](model), optim.AdamW(model.parameters()), {}

    def step(batch):
        kept["logits"] = logits = forward(inputs(batch)).flatten(0, -2)
        loss = F.cross_entropy(logits, mg.zeros(len(logits), dtype=mg.int64))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


@pytest.mark.parametrize(
    ("make", "style", "size"),
    [
        (mlp, "plain", 60 * MIB),
        (mlp, "planned", 3 * GIB),
        (resnet, "plain", 100 * MIB),
        (resnet, "planned", 700 * MIB),
        (gpt, "plain", 2 * GIB),
        (gpt, "autocast", 150 * MIB),
    ],
)
def test_the_largest_batch_and_smaller_ones_run_in_any_order(make, style, size):
    largest = promised(lambda: training(make, style), size)
    with card(size):
        step = training(make, style)
        for batch in [*random.Random(0).sample(range(2, largest), 5), largest - 1, *[largest] * 3]:
            step(batch)
        with pytest.raises(mg.OutOfMemoryError):  # so the promise is not far too low
            for _ in range(2):
                step(round(largest * (1.1 if size > GIB else 1.7)))


def test_what_one_step_leaves_for_the_next_counts():
    def make_step():
        kept = {}
        return lambda batch: kept.update(last=mg.zeros(batch, MIB, dtype=mg.int8))

    largest = promised(make_step, GIB)
    assert 480 <= largest <= 512
    with card(GIB):
        step = make_step()
        step(largest), step(largest)


def test_cuda_promises_what_meta_does():
    on_cuda = promised(lambda: training(mlp), GIB, mg.device("cuda"))
    assert on_cuda == pytest.approx(promised(lambda: training(mlp), GIB), rel=0.01)


def test_no_batch_fits_if_its_blocks_do_not():
    with pytest.raises(mg.OutOfMemoryError, match="a batch of 1 needs a card with"):
        promised(lambda: lambda batch: mg.zeros(batch, 25 * MIB), 101 * MIB)


@given(st.integers(0, 2**40), st.integers(0, 2**22))
def test_a_block_holds_its_array_and_has_no_room_for_another(nbytes, more):
    block = block_size(nbytes)
    assert nbytes <= block <= block_size(nbytes + more)
    assert block <= max(512, min(2 * nbytes - 1, nbytes + max(2 * MIB, nbytes // 32)))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("make", [mlp, resnet, gpt])
def test_a_warm_step_allocates_nothing(calls, make, style):
    with card(8 * GIB):
        step = training(make, style)
        for batch in 64, 64, 64, 23, 64:  # an epoch's last batch is short
            step(batch)
        assert calls.allocations > 0
        calls.allocations = 0
        for batch in 64, 64, 23, 64:
            step(batch)
    assert calls.allocations == 0


def test_free_blocks_leave_room_for_cuda_itself(cupy):
    with card(GIB):
        for mebibytes in range(2, 200, 2):
            mg.zeros(mebibytes * MIB, dtype=mg.int8)
            assert cupy.cuda.runtime.memGetInfo()[0] >= 100 * MIB


def test_the_users_arrays_are_counted_by_the_default_pool_and_can_have_the_whole_card(cupy):
    pool = cupy.get_default_memory_pool()
    with card(GIB):
        mg.zeros(800 * MIB, dtype=mg.int8)  # its block stays in the pool
        assert cupy.cuda.get_allocator() == pool.malloc
        before = pool.used_bytes()
        theirs = cupy.empty(1000 * MIB, "int8")
        assert pool.used_bytes() - before == theirs.nbytes
        del theirs
        ours = mg.zeros(900 * MIB, dtype=mg.int8)
        assert pool.used_bytes() - before == ours.nbytes


def test_nothing_of_ours_cuts_up_a_block_that_the_user_has_freed(cupy):
    with card(GIB):
        held = cupy.get_default_memory_pool().total_bytes()
        cupy.empty(512 * MIB, "int8")
        step, x = training(resnet), mg.zeros(4, 5, 6)
        step(8)
        copied = x[:, mg.tensor([1, 2])], mg.zeros(9, 9).T.contiguous()
        assert empty_pool().total_bytes() - held < 100 * MIB and copied


def test_the_users_stream_stays_current_and_shares_no_block_with_another(cupy):
    with card(GIB):
        address, stream = mg.zeros(MIB)._array.data.ptr, cupy.cuda.Stream()
        stream.use()
        try:
            assert mg.zeros(MIB)._array.data.ptr != address
            with pytest.raises(mg.OutOfMemoryError):
                mg.zeros(GIB)
            assert cupy.cuda.get_current_stream() is stream
        finally:
            cupy.cuda.Stream.null.use()


def test_the_users_own_allocator_is_used(cupy):
    pool = cupy.cuda.MemoryPool()
    with card(GIB), cupy.cuda.using_allocator(pool.malloc):
        x = mg.zeros(MIB)
    assert pool.used_bytes() == x.nbytes


@pytest.mark.parametrize("style", ["plain", "planned", "checkpointed", "swapped"])
def test_running_out_at_any_allocation_gives_our_error_and_leaves_nothing(cupy, style):
    class RunOut(cupy.cuda.MemoryHook):
        def malloc_preprocess(self, size, **_):
            if next(count) == fail_at:
                raise cupy.cuda.memory.OutOfMemoryError(size, 0)

    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Dropout(), nn.Linear(64, 3))
    x, labels = mg.randn(512, 64), mg.randint(0, 3, (512,))
    forward = {"planned": mg.sublinear(model), "checkpointed": lambda x: mg.checkpoint(model, x)}

    def gradients():
        mg.manual_seed(0)
        with mg.swap() if style == "swapped" else nullcontext():
            F.cross_entropy(forward.get(style, model)(x), labels).backward()
        return [p.grad.T.numpy() for p in model.parameters()]

    def state():
        model.zero_grad()
        pool = cupy.get_default_memory_pool()
        return pool.used_bytes(), mg.memory_allocated(), repr(mode), cupy.cuda.get_allocator()

    expected, before = gradients(), state()
    for fail_at in itertools.count():
        count = itertools.count()
        try:
            with RunOut():
                gradients()
            break
        except mg.OutOfMemoryError as error:
            assert "more than cuda has" in str(error) and "\nTry " in str(error), fail_at
        assert state() == before
        np.testing.assert_equal(gradients(), expected)
        model.zero_grad()
    assert fail_at > 15


def test_cudas_own_want_of_memory_gives_our_error_and_its_other_errors_pass(cupy, monkeypatch):
    def fail(*arguments):
        raise errors.pop(0)

    runtime_error = cupy.cuda.runtime.CUDARuntimeError
    drivers = RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory")  # its class needs a driver
    x, errors = mg.ones(4), [runtime_error(2), drivers, runtime_error(1)]
    monkeypatch.setattr(cupy_on_cpu.runtime, "launch", fail)
    for _ in range(2):
        with pytest.raises(mg.OutOfMemoryError, match="exp asked for more than cuda has"):
            x.exp()
    with pytest.raises(runtime_error):
        x.exp()
