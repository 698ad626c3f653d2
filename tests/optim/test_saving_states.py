"""What `save` and `load` cost and refuse, and resumes that once could differ."""

import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from engine_helpers import traced_rise

import minigrad as mg
from minigrad import optim

pytest.importorskip("safetensors")
pytestmark = pytest.mark.cpu_only


def test_a_loaded_state_is_freed_at_once(tmp_path):
    before = mg.memory_allocated()
    mg.save({"a": [{"b": mg.ones(100)}]}, tmp_path / "state")
    assert mg.load(tmp_path / "state")["a"][0]["b"].sum().item() == 100
    assert mg.memory_allocated() == before


@pytest.mark.parametrize("extra", [{}, {"epoch": 1}])
def test_saving_copies_nothing(tmp_path, extra):
    state = {str(i): mg.ones(2**20) for i in range(8)} | extra
    mg.save({"warm": mg.ones(1)}, tmp_path / "state")
    assert traced_rise(lambda: mg.save(state, tmp_path / "state")) < 2**20


def test_a_view_is_saved_by_its_values(tmp_path):
    x = mg.arange(6).reshape(2, 3)
    views = {"T": x.T, "row": x[1], "one": x[1, 1], "wide": x[0].expand(2, 3)}
    mg.save(views, tmp_path / "views")
    assert all(mg.equal(y, views[name]) for name, y in mg.load(tmp_path / "views").items())


def test_a_state_beyond_the_limits_is_refused(tmp_path):
    deep, loop = [], []
    loop.append(loop)
    for _ in range(500):
        deep = [deep]
    for value in deep, loop, [0.5] * 5_000_000:
        with pytest.raises(ValueError, match="in a tensor"):
            mg.save({"value": value}, tmp_path / "state")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="it needs SIGKILL")
def test_the_draft_of_a_killed_save_is_tidied_once_nobody_can_be_writing_it(tmp_path):
    script = "import os, minigrad as mg; os.fsync = lambda f: os.kill(os.getpid(), 9)\n"
    subprocess.run([sys.executable, "-c", script + "mg.save({'w': mg.ones(9)}, 'a')"], cwd=tmp_path)
    (left,) = tmp_path.iterdir()
    (tmp_path / "mine.part").touch()
    mg.save({"w": mg.ones(1)}, tmp_path / "b")
    assert left.exists()
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    mg.save({"w": mg.ones(1)}, tmp_path / "b")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "mine.part"]


@pytest.mark.parametrize("number", [np.float32, np.float64])
@pytest.mark.parametrize(
    "make",
    [
        lambda w, n: optim.SGD([w], n(0.1), n(0.9), n(0.1), n(0.01)),
        lambda w, n: optim.AdamW([w], n(0.1), (n(0.8), n(0.9)), n(1e-3), n(0.1)),
    ],
)
def test_numpys_numbers_as_settings_resume_to_the_bit(tmp_path, make, number):
    def train(stop_at):
        mg.manual_seed(0)
        w = mg.randn(100, requires_grad=True)
        optimizer = make(w, number)
        parts = [optimizer, optim.lr_scheduler.StepLR(optimizer, 1, number(0.9))]
        for step in range(6):
            if step == stop_at:
                mg.save({"parts": [part.state_dict() for part in parts]}, tmp_path / "run")
                for part, state in zip(parts, mg.load(tmp_path / "run")["parts"]):
                    part.load_state_dict(state)
            w.grad = mg.randn(100)
            for part in parts:
                part.step()
        return w.tolist()

    assert train(stop_at=2) == train(stop_at=None)


def test_a_dataset_that_adds_noise_resumes_as_the_book_says():
    class Noisy(mg.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, i):
            return i + mg.randn(1)

    def epoch(done):
        loader = mg.utils.data.DataLoader(Noisy(), 2, shuffle=True, seed=3)
        for batch in itertools.islice(loader, done, None):
            yield (batch * mg.rand(1)).tolist(), mg.get_rng_state()

    whole = list(epoch(0))
    mg.set_rng_state(whole[1][1])
    assert list(epoch(2)) == whole[2:]
