import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.course.data import load_digits


@pytest.fixture(scope="module")
def digits():
    pytest.importorskip("sklearn")
    return load_digits()


def rows(batches):
    return np.concatenate([np.c_[x.numpy(), y.numpy()] for x, y in batches])


def test_the_split_has_each_of_scikit_learns_digits_once(digits):
    from sklearn import datasets

    pixels, labels = datasets.load_digits(return_X_y=True)
    ours = np.r_[np.c_[digits.x * 16, digits.y], np.c_[digits.held_out_x * 16, digits.held_out_y]]
    assert (len(digits.x), len(digits.held_out_x), digits.x.dtype) == (1280, 517, np.float32)
    assert sorted(ours.tolist()) == sorted(np.c_[pixels, labels].tolist())
    assert np.array_equal(load_digits(images=True).x, digits.x.reshape(-1, 1, 8, 8))


def test_the_order_depends_on_the_seed_and_not_on_the_batch_size(digits):
    large = rows(digits.batches(300, 9))
    assert np.array_equal(large, rows(digits.batches(100, 27)))
    assert not np.array_equal(large, rows(digits.batches(300, 9, seed=1)))
    first, second = large[:1280].tolist(), large[1280:2560].tolist()
    assert first != second
    assert sorted(first) == sorted(second) == sorted(rows([digits.batch(1280)]).tolist())


def test_accuracy_leaves_the_model_as_it_was(digits):
    model = nn.Sequential(nn.BatchNorm1d(64), nn.Dropout().eval(), nn.Linear(64, 10))
    with mg.no_grad():
        model[2].weight.zero_()
        model[2].bias.copy_(mg.tensor(np.eye(10, dtype=np.float32)[3]))
    assert digits.accuracy(model) == np.mean(digits.held_out_y == 3)
    assert [layer.training for layer in model] == [True, False, True]
    assert not model[0].running_mean.numpy().any()


@pytest.mark.parametrize("size", [0, 1281, 2.5])
def test_a_batch_that_cannot_be_made_is_refused(digits, size):
    with pytest.raises(ValueError, match="1 to 1,280"):
        digits.batch(size)
    with pytest.raises(ValueError, match="1 to 1,280"):
        next(digits.batches(size, 1))


def test_without_scikit_learn_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "minigrad-course\[course\]"'):
        load_digits()
