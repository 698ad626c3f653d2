"""The diagrams are legible, and the ring's is a real all-reduce."""

import itertools
from functools import partial

import numpy as np
import pytest

from minigrad.viz import diagrams

DRAW = {name: getattr(diagrams, name) for name in diagrams.__all__}
DRAW["a cut"] = partial(diagrams.skip_connection, cut=True)


@pytest.mark.parametrize("name", DRAW)
def test_no_label_is_cut_off_or_covers_another(name):
    figure = DRAW[name]()
    figure.canvas.draw()
    boxes = [label.get_window_extent() for label in (*figure.axes[0].texts, *figure.legends)]
    assert len(boxes) >= 4
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_in_the_ring_each_worker_completes_one_piece_and_then_has_all():
    words = [text.get_text() for text in diagrams.ring().axes[0].texts]
    counts = np.array([int(word) for word in words if word.isdigit()]).reshape(4, 4, 4)
    start, _, half_way, end = counts
    assert (start == 1).all() and (end == 4).all()
    assert (half_way == 4).sum(axis=0).tolist() == (half_way == 4).sum(axis=1).tolist() == [1] * 4
