"""Swapping: the same bits, fewer bytes, each value moved once, and no file left."""

import errno
import gc
import io
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toolbox_helpers import allocated, network, step

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F


def moves(tape):
    return [sum(kernel.op == op for kernel in tape.kernels) for op in ("swap_out", "swap_in")]


@pytest.fixture
def files(monkeypatch):
    """Every temporary file that is opened, with the cycle collector off."""
    opened, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **options: opened.append(real(**options)) or opened[-1]
    )
    gc.disable()
    yield opened
    gc.enable()


@pytest.mark.parametrize("name", ["mlp", "conv", "gpt"])
def test_the_same_bits_in_less_memory(name, device):
    model, loss = network(name)
    plain, right = step(model, loss)
    tape, gradients = step(model, mg.swap()(loss))
    assert np.allclose(gradients, right, rtol=0, atol=0 if device == "cpu" else 1e-2)
    assert tape.rise < plain.rise and tape.recompute == 0
    assert tape.work("swap") == 2 * 20 * sum(b.bytes for b in tape.lifetimes if b.op == "swap_in")
    if device == "cpu":  # a GPU's kernels take more scratch than these networks have activations
        assert tape.rise < 0.5 * plain.rise
        assert allocated(model, mg.swap()(loss)) == pytest.approx(tape.rise, rel=0.05)
        with mg.device("meta"), mg.swap():
            _, loss = network(name)
            with mg.MemoryTape() as ghost:
                loss().backward()
        assert (ghost.rise, moves(ghost)) == (tape.rise, moves(tape))


def test_a_value_with_two_readers_moves_once_and_parameters_and_small_values_stay():
    model, loss = network("mlp")  # each tanh's result is saved by it, and by the next layer
    assert moves(step(model, mg.swap(min_size="100 KiB")(loss))[0]) == [12, 12]
    assert moves(step(model, mg.swap(min_size="1 MiB")(loss))[0]) == [0, 0]
    layer = nn.Linear(256, 256)
    x = mg.ones(256, 256, requires_grad=True)
    assert (
        moves(step(layer, mg.swap()(lambda: (x @ layer(x).T.detach() + layer(x)).sum()))[0])[0] == 1
    )


def test_a_value_that_the_caller_kept_is_not_read_back():
    x = mg.ones(256, 256, requires_grad=True)
    with mg.MemoryTape() as tape, mg.swap():
        y = x.exp()
        y.sum().backward()
    assert moves(tape) == [1, 0]


STEPS = [
    lambda h, w: (h @ w).tanh(),
    lambda h, w: h.T * h,
    lambda h, w: h[::-1].sin() + h[:1].expand(6, 6) * w,
    lambda h, w: F.dropout(h.softmax(0), 0.3),
    lambda h, w: h.T.reshape(4, 9)[:, 1:].T.cos().sum() * h,
    lambda h, w: mg.checkpoint(lambda h: (h * w).sin().sin(), h.T),
    lambda h, w: mg.checkpoint(mg.swap(min_size=0)(lambda: (h * w).sin())),
    lambda h, w: mg.sublinear(lambda: (h * w).sin().tanh(), "sqrt")(),
    lambda h, w: mg.autocast()(F.linear)(h, w).float(),
    lambda h, w: h.where(h > 0, w),
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=8), st.integers(0, 7))
def test_random_programs_backward_twice(program, start):
    def run(steps, h, w):
        for apply in steps:
            h = apply(h, w).tanh()
        return h

    results = []
    for rest in (run, mg.swap(min_size=0)(run)):
        mg.manual_seed(0)
        w = mg.randn(6, 6, requires_grad=True)
        loss = rest(program[start:], run(program[:start], w.tanh(), w).T, w).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        results.append(w.grad.numpy())
    assert np.array_equal(*results)


@pytest.mark.cpu_only
def test_checkpoints_move_too():
    model, _ = network("mlp")
    x = mg.randn(2048, 64)

    def loss():
        return mg.checkpoint_sequential(model, 6, x).sum()

    kept, right = step(model, loss)
    tape, gradients = step(model, mg.swap()(loss))
    assert np.array_equal(gradients, right)
    assert tape.rise < 0.7 * kept.rise and tape.recompute == kept.recompute


@pytest.mark.parametrize("keep", [True, False])
def test_a_change_in_place_is_caught_even_after_the_original_has_gone(keep):
    with mg.swap():
        y = mg.ones(256, 256, requires_grad=True).exp()
        loss = y.sum()
    y.data.zero_()
    if not keep:
        del y
    with pytest.raises(mg.GraphError, match="changed in place"):
        loss.backward()


def test_a_function_gets_back_what_it_saved():
    class Square(mg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, None)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    w = mg.ones(256, 256, requires_grad=True)
    with mg.MemoryTape() as tape, mg.swap():
        Square.apply(w * 3).sum().backward()
    assert moves(tape) == [1, 1] and (w.grad == 18).all()


@pytest.mark.cpu_only
def test_the_file_goes_with_its_last_value(tmp_path, files):
    _, loss = network("mlp")
    with mg.swap(tmp_path):
        for i in range(3):  # a whole training loop inside one block must not fill the disk
            value = loss()
            assert [file.closed for file in files] == [True] * i + [False]
            value.backward()
        loss()  # and never backward
    assert len(files) == 4 and all(file.closed for file in files) and not any(tmp_path.iterdir())


@pytest.mark.cpu_only
def test_a_full_disk_is_a_clear_error_and_the_next_step_runs(tmp_path, monkeypatch):
    class SmallDisk(io.BytesIO):
        def write(self, data):
            if self.tell() >= 1_200_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: 1_200_000 - self.tell()])  # a short write comes first

    model, loss = network("mlp")
    _, right = step(model, loss)
    disk, before = SmallDisk(), mg.memory_allocated()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", lambda **options: disk)
        with pytest.raises(OSError, match="512 KiB .* No space left .* Make room") as caught:
            mg.swap(tmp_path)(loss)()
    assert caught.value.errno == errno.ENOSPC and disk.tell() == 1_200_000
    del caught
    gc.collect()
    assert disk.closed and mg.memory_allocated() <= before
    assert np.array_equal(step(model, mg.swap(tmp_path)(loss))[1], right)
    assert not any(tmp_path.iterdir())


@pytest.mark.cpu_only
def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere.*another `directory`"):
        mg.swap(tmp_path / "nowhere")(network("mlp")[1])()
