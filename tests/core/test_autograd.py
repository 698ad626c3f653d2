"""Gradients through the graph, and the errors that keep them from being silently wrong."""

import copy
import pickle

import numpy as np
import pytest
from engine_helpers import leaf

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F


def test_a_value_used_twice_gets_both_gradients():
    a = leaf(1.0)
    b = a + a
    (b + b).backward()
    assert a.grad.item() == 4


def test_broadcast_gradients_have_the_inputs_shapes():
    column, row = leaf([[1.0], [2.0], [3.0]]), leaf([1.0, 2.0, 3.0, 4.0])
    (column * row).sum().backward()
    assert column.grad.tolist() == [[10], [10], [10]]
    assert row.grad.tolist() == [6, 6, 6, 6]


def test_mse_warns_of_a_broadcast():
    with pytest.warns(UserWarning, match=r"\(3, 1\) and \(3,\)"):
        F.mse_loss(mg.zeros(3, 1), mg.zeros(3))


def test_a_repeated_index_adds():
    x = leaf([1.0, 2.0, 3.0])
    x[[0, 0, 2]].sum().backward()
    assert x.grad.tolist() == [2, 0, 1]


def test_no_two_grads_share_bytes():
    a, b = leaf([1.0] * 4), leaf([1.0] * 4)
    for _ in range(2):
        ((a.reshape(2, 2) + b.reshape(2, 2)) * mg.ones(2, 2)).sum().backward()
    assert a.grad.tolist() == b.grad.tolist() == [2] * 4


def test_a_given_gradient_is_neither_changed_nor_kept():
    x, gradient = leaf([1.0, 2.0]), mg.tensor([3.0, 4.0])
    for _ in range(2):
        (x + 0).backward(gradient)
    assert (x.grad.tolist(), gradient.tolist()) == ([6, 8], [3, 4])


@pytest.mark.parametrize("other", [np.sqrt(2), 3, np.int64(3), np.ones(2), [1.0, 2.0], "count"])
def test_float32_stays_float32(other):
    x = leaf([1.0, 2.0])
    y = x / ((x > 0).sum() if isinstance(other, str) else other)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == mg.float32


def test_an_array_on_the_left_gives_one_tensor():
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    (np.full((2, 2), 2.0) * x + np.eye(2) @ x).sum().backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]


def test_cross_entropy_does_not_overflow():
    logits = leaf([[1000.0, 0.0]])
    loss = F.cross_entropy(logits, mg.tensor([1]))
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (1000, [[1, -1]])


def test_a_second_backward_needs_a_retained_graph():
    x = leaf(1.0)
    y = x * 2 * 3
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(mg.GraphError, match="retain_graph"):
        y.backward()


def test_augmented_assignment_joins_the_graph():
    x, skip = leaf(2.0), leaf(5.0)
    total = mg.zeros(())
    total += x * x
    total += skip
    total /= 4
    total.backward()
    assert (x.grad.item(), skip.grad.item()) == (1, 0.25)


CHANGES = {
    "data": lambda w: w.data.mul_(2),
    "view": lambda w: w.detach()[:1].zero_(),
    "item": lambda w: w.data.__setitem__(0, 7),
    "no_grad": mg.no_grad()(lambda w: w.__isub__(1)),
    "optimizer": lambda w: (setattr(w, "grad", mg.ones(2)), optim.SGD([w]).step()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_saved_value_changed_in_place_is_an_error(change):
    w = leaf([1.0, 2.0])
    loss = (w * w).sum()
    change(w)
    with pytest.raises(mg.GraphError, match="changed in place"):
        loss.backward()


def test_arrays_are_copied_in_and_out():
    array = np.zeros(2)
    x = mg.tensor(array)
    array[0] = np.array(x)[1] = 9
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copied_model_is_independent_and_on_the_ledger(clone):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    before = mg.memory_allocated()
    twin = clone(model)
    assert mg.memory_allocated() - before == sum(x.nbytes for x in model.state_dict().values())
    twin(mg.randn(3, 4)).sum().backward()
    assert twin[0].weight.grad is not None and model[0].weight.grad is None
    assert mg.equal(twin[0].weight, model[0].weight)
    assert model[1].num_batches_tracked.item() == 0


def test_a_subclass_of_parameter_can_be_copied():
    class Tagged(nn.Parameter):
        pass

    clone = copy.deepcopy(Tagged(mg.ones(2)))
    assert (type(clone), clone.tolist(), clone.requires_grad) == (Tagged, [1, 1], True)


def test_a_module_moves_with_its_gradients_and_buffers():
    norm = nn.BatchNorm1d(2)
    norm(mg.randn(3, 2)).sum().backward()
    norm.cpu().double()
    assert (norm.bias.grad.tolist(), norm.bias.grad.device) == ([3, 3], "cpu")
    assert (norm.running_mean.dtype, norm.num_batches_tracked.dtype) == (mg.float64, mg.int64)


MISTAKES = [
    (lambda: mg.ones(2, 3) + mg.ones(4), mg.ShapeError, r"\(2, 3\) and \(4,\).*reshape"),
    (lambda: mg.ones(2, 3) @ mg.ones(2, 3), mg.ShapeError, r"\(2, 3\) and \(2, 3\)"),
    (lambda: nn.Linear(4, 2)(mg.ones(2, 3)), mg.ShapeError, r"\(\.\.\., 4\).*\(2, 3\)"),
    (lambda: nn.Linear(3, 2)(np.ones((2, 3))), TypeError, "mg.tensor"),
    (lambda: nn.Conv2d(3, 2, 3)(mg.ones(1, 1, 8, 8)), mg.ShapeError, r"\(N, 3, H, W\)"),
    (lambda: mg.ones(2) + mg.ones(2, device="meta"), mg.DeviceError, r"meta.*\.to"),
    (lambda: mg.ones(1, device="meta").item(), mg.DeviceError, "no values"),
    (lambda: mg.device("gpu"), mg.DeviceError, '"cuda"'),
    (lambda: mg.ones(2).item(), mg.ShapeError, "mean"),
    (lambda: mg.ones(()).backward(), mg.GraphError, "requires_grad"),
    (lambda: leaf([1.0, 2.0]).backward(), mg.ShapeError, "mean"),
    (lambda: leaf([1.0]).__isub__(1), mg.GraphError, "no_grad"),
    (lambda: leaf([1, 2]), mg.ShapeError, "float"),
    (lambda: mg.ones(1).expand(3).add_(1), mg.GraphError, "clone"),
    (lambda: F.cross_entropy(mg.ones(1, 3), mg.tensor([3])), IndexError, "label 3.*0 to 2"),
    (lambda: F.cross_entropy(mg.ones(1, 3), mg.tensor([-1])), IndexError, "label -1"),
    (lambda: setattr(nn.Linear(1, 1), "bias", mg.ones(1)), TypeError, "nn.Parameter"),
    (lambda: setattr(leaf(1.0), "grad", 0), TypeError, "with None"),
    (lambda: mg.checkpoint([mg.tanh], leaf(1.0)), TypeError, "nn.Sequential"),
    (lambda: mg.GradientMerge(nn.Linear(1, 1)), TypeError, "optimizer"),
    (lambda: mg.GradientMerge(optim.SGD([leaf(1.0)])).backward(1.0), TypeError, "item"),
    (lambda: optim.SGD([]), ValueError, "parameters"),
]


@pytest.mark.parametrize("mistake, error, words", MISTAKES)
def test_bad_input_names_the_cause_and_the_fix(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


@pytest.mark.parametrize("run", [lambda f, x: f(x), mg.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.slow
def test_a_graph_may_be_100_000_ops_deep(run):
    def chain(x):
        for _ in range(50_000):
            x = (x + 0).relu()
        return x

    x = leaf(1.0)
    run(chain, x).backward()
    assert x.grad.item() == 1


def test_a_deep_graph_can_be_dropped_without_backward():
    before, x = mg.memory_allocated(), leaf(1.0)
    for _ in range(100_000):
        x = x.relu()
    del x
    assert mg.memory_allocated() <= before
