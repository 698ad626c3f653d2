"""ResNet and BERT: the peaks at batch 64 on meta, and real steps at a small batch."""

import gc
import hashlib
import tracemalloc
from functools import cache

import pytest

import minigrad as mg
from minigrad import models
from minigrad.nn import functional as F

MIB = 2**20
WORKLOADS = {
    "resnet18": (models.resnet18, (3, 224, 224)),
    "resnet50": (models.resnet50, (3, 224, 224)),
    "bert128": (models.bert_base, (128,)),
    "bert512": (models.bert_base, (512,)),
}


def batch_of(size, shape):
    x = mg.randint(0, 1000, (size, *shape)) if len(shape) == 1 else mg.randn(size, *shape)
    return x, mg.randint(0, 2, (size,))


def loss_of(model):
    return lambda x, y: F.cross_entropy(model(x), y)


def already_alive():
    gc.collect()
    return mg.memory_allocated()


@cache
def step_on_meta(name, cap):
    """Auto's plan at batch 64, its tape, and the bytes on the tape that are other tests'."""
    build, shape = WORKLOADS[name]
    with mg.device("meta"):
        others = already_alive()
        planned, data = mg.sublinear(loss_of(build()), max_recompute=cap), batch_of(64, shape)
        with mg.MemoryTape() as tape:
            planned(*data).backward()
    return planned.plan, tape, others


@pytest.mark.parametrize(
    ("name", "cap", "most"),
    [
        ("resnet18", 1, 650),
        ("resnet18", 0.35, 750),
        ("resnet50", 1, 1_170),
        ("resnet50", 0.35, 2_330),
        ("bert128", 1, 1_185),
        ("bert128", 0.35, 2_600),
        ("bert512", 1, 4_100),
        ("bert512", 0.35, 11_550),
    ],
)
@pytest.mark.slow
def test_peaks_at_batch_64(name, cap, most):
    plan, tape, others = step_on_meta(name, cap)
    assert tape.peak - others <= most * MIB
    assert tape.rise == plan.rise
    assert tape.recompute <= cap


@pytest.mark.parametrize(
    ("strategy", "least"),
    [
        (None, 133),
        ("grid", 400),
        ("genetic", 450),
        pytest.param("auto", 800, marks=pytest.mark.full),
    ],
)
@pytest.mark.slow
def test_the_largest_resnet50_batch_in_11_gib(strategy, least):
    with mg.device("meta"):
        size, model = already_alive() + 11 * 2**30, models.resnet50()
        loss = mg.sublinear(loss_of(model), strategy) if strategy else loss_of(model)

        def step(batch):
            model.zero_grad()
            loss(*batch_of(batch, (3, 224, 224))).backward()

        assert mg.largest_batch(step, size) >= least


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("resnet18", 4),
        ("resnet50", 2),
        ("bert128", 1),
        pytest.param("bert512", 1, marks=pytest.mark.full),
    ],
)
@pytest.mark.slow
def test_a_real_step_has_the_same_bits_and_the_bytes_foretold(name, batch):
    def digest(model, value):
        tensors = [value, *(p.grad for p in model.parameters()), *model.buffers(), mg.rand(3)]
        return [hashlib.sha1(tensor.numpy()).digest() for tensor in tensors]

    # At a small batch little is worth replaying, so follow the plan made for batch 64.
    build, shape = WORKLOADS[name]
    schedule = step_on_meta(name, 1)[0].schedule
    with mg.device("cpu"):
        model, data = build(), batch_of(batch, shape)
        buffers = [buffer.clone() for buffer in model.buffers()]
        mg.manual_seed(0)
        (value := loss_of(model)(*data)).backward()
        expected = digest(model, value)

        model.zero_grad()
        for buffer, before in zip(model.buffers(), buffers):
            buffer.copy_(before)
        del value
        planned = mg.sublinear(loss_of(model), lambda graph: schedule)
        mg.manual_seed(0)
        tracemalloc.start()
        try:
            with mg.MemoryTape() as tape:
                (value := planned(*data)).backward()
            _, allocated = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert digest(model, value) == expected
    assert tape.rise == planned.plan.rise
    assert tape.recompute > 0.3
    assert allocated == pytest.approx(tape.rise, rel=0.05)
