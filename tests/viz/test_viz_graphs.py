import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

import minigrad as mg
from minigrad import nn, viz
from minigrad.errors import GraphError


def parts(figure, kind):
    return [patch for patch in figure.axes[0].patches if isinstance(patch, kind)]


def draw(inputs):
    """The graph in which node i reads the nodes `inputs[i]`, and the last is the result."""
    return viz.graph(len(inputs) - 1, parents=inputs.__getitem__)


def test_boxes_give_names_shapes_and_saved_activations():
    model = nn.Sequential(nn.Linear(4, 256), nn.ReLU())
    figure = viz.graph(model(mg.ones(2, 4)), model.named_parameters())
    lines = [text.get_text() for text in figure.axes[0].texts]
    assert {"0.weight", "(256, 4)", "0.bias", "linear", "relu", "(2, 256)"} <= set(lines)
    assert [line for line in lines if line.startswith("stores")] == ["stores 2.00 KiB"]


def test_named_data_is_drawn_and_counted_where_it_is_stored():
    pixels, w = mg.ones(32, 64), mg.ones(64, 4, requires_grad=True)
    figure = viz.graph(pixels @ w, {"pixels": pixels, "w": w})
    lines = {text.get_text() for text in figure.axes[0].texts}
    assert {"pixels", "(32, 64)", "stores 8.00 KiB"} <= lines


def test_a_value_used_twice_has_one_box_and_two_arrows():
    x = mg.ones(1, requires_grad=True)
    figure = viz.graph(x * x)
    assert len(parts(figure, FancyBboxPatch)) == 2
    assert len({tuple(a.get_path().vertices[-2]) for a in parts(figure, FancyArrowPatch)}) == 2


def test_drawing_holds_no_bytes_and_leaves_backward_working():
    x = mg.ones(8, requires_grad=True)
    before = mg.memory_allocated()
    y = mg.checkpoint(lambda x: (x * x).tanh().sum(), x)
    figure = viz.graph(y)
    y.backward()
    del y
    assert figure.axes and mg.memory_allocated() - before == x.grad.nbytes


@settings(max_examples=15)
@given(st.lists(st.integers(0, 100), min_size=1, max_size=8))
def test_boxes_never_overlap_and_arrows_run_left_to_right(skips):
    inputs = [[], *([i, skip % (i + 1)] for i, skip in enumerate(skips))]
    inputs += [[], [len(inputs) - 1, len(inputs)]]  # and a second leaf
    figure = draw(inputs)
    boxes, arrows = parts(figure, FancyBboxPatch), parts(figure, FancyArrowPatch)
    assert (len(boxes), len(arrows)) == (len(inputs), sum(map(len, inputs)))
    for a, b in itertools.combinations(boxes, 2):
        assert not a.get_bbox().overlaps(b.get_bbox())
    assert all(a.get_path().vertices[0, 0] < a.get_path().vertices[-2, 0] for a in arrows)


def test_what_cannot_be_drawn_is_refused_with_the_fix():
    loss = mg.ones(2, requires_grad=True).sum()
    loss.backward()
    with pytest.raises(GraphError, match="Draw it first"):
        viz.graph(loss)
    with pytest.raises(GraphError, match="requires_grad=True"):
        viz.graph(mg.ones(2))
    with pytest.raises(TypeError, match="parents="):
        viz.graph("loss")
    with pytest.raises(ValueError, match="more than 60 nodes"):
        draw([[], *([i] for i in range(200))])
    with pytest.raises(ValueError, match="cycle"):
        draw([[1], [0], [1]])
