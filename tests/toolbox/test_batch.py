"""The search for the largest batch."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn


@pytest.fixture(autouse=True)
def on_meta():
    with mg.device("meta"):
        yield


def room(nbytes):
    """A size that leaves this much beside whatever other tests have left alive."""
    with mg.MemoryTape() as tape:
        return tape.start + nbytes


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 9999), st.integers(1, 999), st.sampled_from([1, 2]), st.integers(1, 50_000))
def test_it_finds_the_exact_edge(floor, per_sample, power, expected):
    def items(batch):
        return max(floor, per_sample * batch**power) + batch

    size = room(4 * items(expected + 1) - 1)
    assert mg.largest_batch(lambda batch: mg.zeros(items(batch)), size) == expected


def test_a_plan_fits_a_larger_batch_and_few_are_tried():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.ReLU()) for _ in range(36)))
    found = []
    for loss in model, mg.sublinear(model, "grid"):
        tried = []

        def step(batch, loss=loss, tried=tried):
            tried.append(batch)
            model.zero_grad()
            loss(mg.zeros(batch, 64)).sum().backward()

        model.zero_grad()
        size = room(2**26)
        found.append(mg.largest_batch(step, size))
        assert len(tried) <= 12
        with mg.memory_limit(size):
            step(found[-1])
            with pytest.raises(mg.OutOfMemoryError):
                step(found[-1] + 1)
    assert found[1] > 2.5 * found[0]


def test_bad_input():
    with pytest.raises(mg.OutOfMemoryError, match="asked for"):
        mg.largest_batch(lambda batch: mg.zeros(batch, 1024), room(100))
    with pytest.raises(ValueError, match="must make a batch of that size"):
        mg.largest_batch(lambda batch: mg.zeros(8), room(2**30))
    with pytest.raises(ValueError, match="Cannot read the size"):
        mg.largest_batch(mg.zeros, "a lot")
    with pytest.raises(ZeroDivisionError):
        mg.largest_batch(lambda batch: 1 / 0, "1 GiB")
