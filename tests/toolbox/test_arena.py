"""Packing lifetimes into an arena, and drawing it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toolbox_helpers import network, step

import minigrad as mg
from minigrad import models
from minigrad.memory.tape import Lifetime
from minigrad.nn import functional as F


def life(nbytes, born, length):
    return Lifetime("activation", "op", "", nbytes, born, born + length, "", False)


def assert_no_overlap(arena):
    rows = [(b.born, b.freed, at, at + b.bytes) for b, at in zip(arena.lifetimes, arena.offsets)]
    born, freed, low, high = np.array([r for r in rows if r[3] > r[2]], int).reshape(-1, 4).T
    before, below = freed[:, None] <= born, high[:, None] <= low
    assert (before | before.T | below | below.T | np.eye(len(low), dtype=bool)).all()
    assert (low >= 0).all() and (high <= arena.size).all() and not (low % 64).any()


@given(st.lists(st.builds(life, st.integers(0, 999), st.integers(0, 12), st.integers(1, 8))))
def test_no_two_live_buffers_overlap(lives):
    arena = mg.Arena(lives)
    assert_no_overlap(arena)
    alive = [sum(b.bytes for b in lives if b.born <= tick < b.freed) for tick in range(20)]
    assert arena.size >= arena.peak == max(alive)


def test_a_hole_is_filled():
    lives = [life(640, 0, 2), life(320, 1, 3), life(256, 2, 1), life(192, 2, 2)]
    assert mg.Arena(lives).offsets == [0, 640, 0, 256]


@pytest.mark.parametrize("strategy", [None, pytest.param("auto", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (models.resnet18, (3, 224, 224)),
        (models.resnet50, (3, 224, 224)),
        (models.bert_base, (128,)),
        (models.bert_base, (512,)),
    ],
)
def test_the_benchmark_models_pack_within_a_tenth_of_their_peak(build, shape, strategy):
    with mg.device("meta"):
        others = mg.memory_allocated()
        model, y = build(), mg.zeros(64).long()
        x = mg.zeros(64, *shape) if len(shape) > 1 else mg.zeros(64, *shape).long()

        def loss():
            return F.cross_entropy(model(x), y)

        with mg.MemoryTape() as tape:
            (mg.sublinear(loss, strategy) if strategy else loss)().backward()
    arena = mg.Arena(tape.lifetimes)
    assert_no_overlap(arena)
    assert arena.peak == tape.peak and arena.size - others <= 1.1 * (tape.peak - others)


def test_the_figure_has_a_box_for_each_buffer():
    viz = pytest.importorskip("minigrad.viz")  # which needs matplotlib
    arena = mg.Arena(step(*network("mlp"))[0].lifetimes)
    figure = arena.plot("a chain")
    boxes = [c for c in figure.axes[0].collections if c.get_label() in viz.PALETTE]
    assert sum(len(c.get_paths()) for c in boxes) == len(arena.lifetimes)
    assert figure.axes[0].get_title() == f"a chain: {mg.format_size(arena.size)}"
    assert viz.arenas({"nothing": ([], [])})._repr_png_()


def test_a_tape_in_place_of_its_lifetimes_is_named():
    with pytest.raises(TypeError, match=r"tape\.lifetimes"):
        mg.Arena(mg.MemoryTape())
