"""The tape figure is checked by reading its shapes back, and comparing them with the tape."""

import io
import itertools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn, optim, viz
from minigrad.viz import layout

MiB = 2**20


def record(n=16, s=1, k=1, rows=4096, updates=1):
    """A chain that saves one activation a layer: 1 MiB each, with the default rows and k = 1."""
    with mg.device("meta"):
        w = mg.ones(64, requires_grad=True)
        merge = mg.GradientMerge(optim.SGD([w], lr=0.1), k_steps=k)
        with mg.MemoryTape() as tape:
            for _ in range(k * updates):
                x = mg.ones(rows // k, 64) * w
                merge.backward(mg.checkpoint_sequential([nn.Tanh()] * n, s, x).sum())
                del x
    return tape


def panels(figure):
    return np.reshape(figure.axes, (3, -1)).T


def texts(axes):
    return [text.get_text() for text in axes.texts]


def top_of_stack(axes):
    return axes.collections[-1].get_paths()[0].vertices[:, 1].max()


def test_panels_share_axes_and_each_stack_reaches_its_peak():
    tapes = {"plain": record(), "k = 4": record(k=4), "s = 4": record(s=4)}
    figure = viz.compare(tapes)
    for (title, tape), (above, _, below) in zip(tapes.items(), panels(figure), strict=True):
        assert above.get_title() == title
        assert top_of_stack(above) == pytest.approx(tape.peak / MiB)
        assert any(text.startswith(mg.format_size(tape.peak)) for text in texts(above))
        assert above.get_ylim() == figure.axes[0].get_ylim()
        assert below.get_xlim() == figure.axes[0].get_xlim()
    assert "peak of “plain”" in texts(panels(figure)[1][0])


def test_the_first_peak_is_not_written_over_a_taller_stack():
    figure = viz.compare({"k = 4": record(k=4), "plain": record()})
    assert not [text for text in texts(panels(figure)[1][0]) if text.startswith("peak of")]


def test_the_clock_is_work_so_accumulation_is_no_longer():
    plain, merged, thrice = record(), record(k=8), record(updates=3)
    unit = layout.forward_pass(plain)
    assert layout.clock(merged, unit)[-1] == pytest.approx(layout.clock(plain, unit)[-1], rel=0.01)
    assert layout.forward_pass(thrice) == unit


def test_the_legend_tells_the_kinds_apart():
    names = [text.get_text() for text in record(s=4).plot().legends[0].get_texts()]
    assert {"checkpoint", "recomputed", "activation", "activation's gradient"} <= set(names)
    assert "optimizer" not in names  # plain SGD keeps no state


def test_a_limit_is_drawn_and_judged():
    figure = viz.compare({"plain": record(), "s = 4": record(s=4)}, limit="14 MiB")
    over, under = (texts(above) for above, _, _ in panels(figure))
    assert {"over the limit", "limit 14 MiB"} <= set(over)
    assert any(text.startswith("fits, ") and text.endswith("% recomputed") for text in under)


def test_a_late_peak_just_under_the_limit_leaves_both_labels_readable():
    with mg.device("meta"), mg.MemoryTape() as tape:
        nn.Sequential(*[nn.Tanh()] * 16)(mg.ones(4096, 64, requires_grad=True))
    figure = viz.compare({"": tape}, limit=tape.peak + 1024)
    figure.canvas.draw()
    peak, limit = (text.get_window_extent() for text in figure.axes[0].texts[1:])
    assert not peak.overlaps(limit)


def test_a_tape_brings_its_own_limit_and_a_distant_one_does_not_flatten_it():
    with mg.device("meta"), mg.memory_limit("1 TiB"):
        tape = record()
    above = tape.plot().axes[0]
    assert "fits" in texts(above) and above.get_ylim()[1] < 2 * tape.peak / MiB


def test_rise_leaves_out_what_was_alive_before():
    with mg.device("meta"):
        leftover = mg.ones(100, MiB)
    tape = record()
    assert tape.start >= leftover.nbytes
    above = viz.compare({"": tape}, rise=True).axes[0]
    assert top_of_stack(above) == pytest.approx(tape.rise / MiB)


def test_rise_allows_for_old_buffers_that_the_tape_frees():
    with mg.device("meta"):
        loss = mg.ones(4, MiB, requires_grad=True).tanh().tanh().tanh().sum()
        with mg.MemoryTape() as tape:
            loss.backward()
    above = viz.compare({"": tape}, rise=True).axes[0]
    assert top_of_stack(above) == pytest.approx(tape.rise / MiB)


@settings(max_examples=25)
@given(n=st.integers(1, 20), s=st.integers(1, 20), k=st.sampled_from([1, 2, 4]))
def test_every_activation_has_a_bar_and_no_two_overlap(n, s, k):
    tape = record(n, min(s, n), k)
    bars = layout.bars(tape, tape.lifetimes)
    assert len(bars) == sum(life.kind == "activation" for life in tape.lifetimes)
    for (a, low_a), (b, low_b) in itertools.combinations(bars, 2):
        together = a.born < b.freed and b.born < a.freed
        assert not (together and low_a < low_b + b.bytes and low_b < low_a + a.bytes)
    total = sum(layout.stack(tape.lifetimes, len(tape.kernels)).values())
    assert np.array_equal(total, tape.live_bytes())


def test_a_recomputed_value_returns_to_its_own_row():
    tape = record(n=12, s=3)
    bars = [bar for bar in layout.bars(tape, tape.lifetimes) if bar.life.op == "tanh"]
    layer_at = {bar.bottom: i for i, bar in enumerate(b for b in bars if not b.life.recomputed)}
    again = sorted((bar.life.born, layer_at[bar.bottom]) for bar in bars if bar.life.recomputed)
    assert [layer for _, layer in again] == [4, 5, 6, 7, 0, 1, 2, 3]


def test_ten_thousand_buffers_keep_their_peak_and_stay_visible():
    tape = record(n=3400, s=58)
    assert len(tape.lifetimes) > 10_000
    figure = tape.plot()
    above, _, below = panels(figure)[0]
    assert top_of_stack(above) == pytest.approx(tape.peak / MiB)
    assert len(above.collections[0].get_paths()[0].vertices) < 10_000
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3]
    left, bottom, right, top = below.bbox.extents.astype(int)
    dark = pixels[bottom:top, left:right].mean(axis=2) < 200
    assert dark.mean() > 0.1  # the checkpoints' bars, each far thinner than a pixel


def test_an_empty_tape_and_a_dollar_in_a_title_can_be_drawn():
    with mg.device("meta"), mg.MemoryTape() as tape:
        pass
    image = io.BytesIO()
    viz.compare({r"$\oops$": tape}, rise=True).savefig(image)
    assert image.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("tapes", "error", "words"),
    [
        ([], TypeError, "dict from titles to tapes"),
        ({}, ValueError, "1 to 6 tapes"),
        (dict.fromkeys("abcdefg"), ValueError, "not 7"),
        ({"a": 3}, TypeError, "'a' must be a tape, not int"),
        ({"a": mg.MemoryTape()}, RuntimeError, "blank"),
    ],
)
def test_bad_tapes_are_refused(tapes, error, words):
    with pytest.raises(error, match=words):
        viz.compare(tapes)


def test_swapped_values_return_to_their_rows_and_the_ribbon_shows_the_traffic(tmp_path):
    x = mg.ones(256, 256, requires_grad=True)
    with mg.MemoryTape() as tape:
        with mg.swap(tmp_path):
            loss = x.tanh().tanh().tanh().sum()
        loss.backward()
    bars = layout.bars(tape, tape.lifetimes)
    out, back = ([bar.bottom for bar in bars if bar.life.op == op] for op in ("tanh", "swap_in"))
    assert len(out) == 3 and back == out[::-1]
    assert {"swap", "W"} & set(texts(panels(tape.plot())[0][1]))


def test_ten_times_the_steps_is_ten_times_the_work_to_draw():
    """Counted in lines of our own code, since a clock would depend on the machine."""

    def lines_run(steps):
        x, count = mg.ones(8, requires_grad=True), 0
        with mg.MemoryTape() as tape:
            for _ in range(steps):
                x.tanh().sum().backward()

        def trace(frame, event, _):
            nonlocal count
            is_ours = frame.f_globals.get("__name__", "").startswith("minigrad.viz")
            count += is_ours
            return trace if is_ours else None

        sys.settrace(trace)
        try:
            tape.plot()
        finally:
            sys.settrace(None)
        return count

    assert 3 * (few := lines_run(50)) < lines_run(500) < 12 * few
