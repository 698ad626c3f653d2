"""The tape tells the truth, and the limit holds."""

import gc
import sys
import tracemalloc

import pytest
from engine_helpers import WAYS, conv_net, leaf, mlp, no_collector, traced_rise

import minigrad as mg
from minigrad import nn, optim
from minigrad.backends.sizes import parse_size
from minigrad.nn import functional as F

KIB = 1024
each_way = pytest.mark.parametrize("way", WAYS)
each_network = pytest.mark.parametrize("network", [mlp, conv_net])


def measure(network, way):
    model, x, y = network()
    loss_fn = WAYS[way](model)
    with mg.MemoryTape() as tape:
        loss_fn(x, y).backward()
    loss_fn(x, y).backward()  # to fill Python's free lists, whatever the tests before left in them
    model.zero_grad()
    return tape, lambda: loss_fn(x, y).backward()


@pytest.mark.cpu_only
@each_way
@each_network
def test_the_tape_agrees_with_tracemalloc(network, way):
    with no_collector():
        tape, step = measure(network, way)
        assert traced_rise(step) == pytest.approx(tape.rise, rel=0.05)


@pytest.mark.cpu_only
@each_way
@each_network
def test_meta_gives_the_same_tape(network, way):
    real = measure(network, way)[0]
    with mg.device("meta"):
        ghost = measure(network, way)[0]
    assert (ghost.rise, ghost.recompute) == (real.rise, real.recompute)


def test_each_kind_is_counted_where_it_belongs():
    with no_collector(), mg.MemoryTape() as before:
        pass
    layer, x = nn.Linear(256, 256, bias=False), mg.ones(64, 256)
    optimizer = optim.Adam(layer.parameters())
    with mg.MemoryTape() as tape:
        layer(x).tanh().sum().backward()
        optimizer.step()
    expected = {"parameter": 256, "gradient": 256, "optimizer": 512, "input": 64, "activation": 128}
    assert {k: (tape.peak_of(k) - before.peak_of(k)) // KIB for k in expected} == expected


def test_a_slice_pins_its_base_and_a_view_is_free():
    before = mg.memory_allocated()
    corner = mg.zeros(16, 16).T[:1, :1]
    assert mg.memory_allocated() - before == KIB
    del corner
    assert mg.memory_allocated() == before


def test_lifetimes_and_explain_name_the_module_the_holder_and_leftovers():
    model, x, y = mlp(depth=3)
    leftover = model(x)
    with mg.MemoryTape() as tape:
        F.cross_entropy(mg.checkpoint_sequential(model, 2, x), y).backward()
    made = {(life.op, life.module, life.recomputed) for life in tape.lifetimes if life.born}
    assert {("relu", "0.1", False), ("relu", "0.1", True)} <= made
    assert "left over from before the tape" in tape.explain()
    assert "checkpoint" in {life.holder for life in tape.lifetimes}
    del leftover


@pytest.mark.parametrize(
    "size, nbytes", [("11 GB", 11e9), ("11GiB", 11 << 30), ("512 mib", 1 << 29)]
)
def test_sizes_that_can_be_read(size, nbytes):
    assert parse_size(size) == nbytes


@pytest.mark.parametrize("size", ["", "lots", "11 gigs", "-1 GB", -1, float("nan"), True, "1,5 GB"])
def test_sizes_that_cannot(size):
    with pytest.raises(ValueError, match="11 GiB"), mg.memory_limit(size):
        pass


@each_way
def test_the_limit_is_exact(way):
    tape, step = measure(mlp, way)
    with pytest.raises(mg.OutOfMemoryError), mg.memory_limit(rise=tape.rise - 1):
        step()
    with mg.memory_limit(rise=tape.rise):
        step()


def test_after_running_out_the_weights_are_untouched_and_a_smaller_batch_runs():
    model, x, y = mlp(width=64, batch=4096)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    weights = [p.tolist() for p in model.parameters()]
    before = mg.memory_allocated()
    words = r"(?s)asked for 1.00 MiB.*activation 3.00 MiB.*smaller batch"
    with pytest.raises(mg.OutOfMemoryError, match=words) as kept, mg.memory_limit(rise="3.5 MiB"):
        F.cross_entropy(model(x), y).backward()
    assert kept.tb and mg.memory_allocated() == before  # as a notebook keeps the traceback
    assert [p.tolist() for p in model.parameters()] == weights
    with mg.memory_limit(rise="3.5 MiB"):
        F.cross_entropy(model(x[:512]), y[:512]).backward()
        optimizer.step()
    assert [p.tolist() for p in model.parameters()] != weights


# Too little for the state; and for an update's scratch, of which a fused kernel has none.
@pytest.mark.parametrize("spare", [6, pytest.param(8.5, marks=pytest.mark.cpu_only)])
def test_a_step_allocates_before_it_changes_any_weight(spare):
    weights = [leaf([1.0]), mg.ones(KIB, requires_grad=True)]
    optimizer = optim.Adam(weights)
    sum(w.sum() for w in weights).backward()
    with pytest.raises(mg.OutOfMemoryError), mg.memory_limit(rise=spare * KIB):
        optimizer.step()
    assert weights[0].item() == 1 and not optimizer.state


class Fails(mg.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)

    @staticmethod
    def backward(ctx, grad):
        raise KeyboardInterrupt


def test_an_interrupt_leaves_no_switch_flipped_and_no_partial_gradient(device):
    early, late, other = leaf(1.0), leaf(1.0), leaf(1.0)
    (early + late + other).backward()
    with pytest.raises(KeyboardInterrupt) as caught, mg.MemoryTape() as tape:  # noqa: SIM117
        with mg.memory_limit(rise=KIB), mg.device(device):
            loss = Fails.apply(early) * late
            with mg.no_grad(), mg.device("meta"):
                loss.backward()
    assert "now None" in caught.value.__notes__[0]
    assert (early.grad, late.grad, other.grad.item()) == (None, None, 1)
    ticks, x = len(tape.kernels), mg.ones(KIB, requires_grad=True) * 2
    assert (x.requires_grad, x.device, len(tape.kernels)) == (True, device, ticks)


@pytest.mark.cpu_only
@each_way
@pytest.mark.parametrize("steps", [200, pytest.param(10_000, marks=pytest.mark.full)])
def test_training_leaks_nothing(way, steps):
    model, x, y = mlp(width=4, depth=2, batch=2)
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    merge, loss_fn = (
        mg.GradientMerge(optimizer, 2, clip_norm=1, scheduler=scheduler),
        WAYS[way](model),
    )

    def after(steps):
        for _ in range(steps):
            merge.backward(loss_fn(x, y))
        ledger = mg.memory_allocated()
        garbage = gc.collect()  # which also empties Python's free lists
        # Python caches up to 4,096 attribute names. Version 3.13 renamed the way to clear them.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return ledger, garbage, tracemalloc.get_traced_memory()[0]

    with no_collector(), mg.memory_limit(rise="1 MiB"):
        tracemalloc.start()
        try:
            (ledger, _, heap), (later_ledger, garbage, later_heap) = after(100), after(steps)
        finally:
            tracemalloc.stop()
    assert (later_ledger, garbage) == (ledger, 0)
    assert later_heap - heap < 16 * KIB
