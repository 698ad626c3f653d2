"""Programs and files made with a release keep working. `record.py` wrote down what it had."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from record import every_layer, flags, go_on, graded, train, training_run

import minigrad as mg

HERE = Path(__file__).parent
RELEASES = "c9270ce", "ad95998"
LATEST = RELEASES[-1]


def table(release, name):
    return json.loads((HERE / release / f"{name}.json").read_text(encoding="utf-8"))


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.mark.parametrize(("command", "released"), table(LATEST, "flags").items())
def test_the_command_keeps_its_flags(command, released):
    assert set(released) <= set(flags(command))


@pytest.fixture
def things(release):
    if release != "c9270ce":
        pytest.importorskip("ml_dtypes")
    return pickle.loads((HERE / release / "things.pickle").read_bytes())


def assert_gives(values, release, name):
    np.testing.assert_allclose(values, table(release, "results")[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*.pickle")), ids=lambda p: p.parent.name)
def test_a_pickle_opens_in_a_process_that_has_imported_nothing(path):
    pytest.importorskip("ml_dtypes")
    script = "import pickle, sys; print(len(pickle.load(sys.stdin.buffer)))"
    assert int(subprocess.check_output([sys.executable, "-c", script], input=path.read_bytes()))


def test_pickled_models_give_the_same_results_and_still_train(things, release):
    names = things.keys() & table(release, "results").keys()
    assert len(names) >= 4
    for name in names:
        model, x = things[name]
        assert_gives(model(x).numpy(), release, name)
        assert repr(model)
        model.train()(x).sum().backward()
        assert all(p.grad.shape == p.shape for p in model.parameters())


def test_a_pickled_optimizer_makes_the_same_next_update(things, release):
    model, x = things["layers"]
    train(model, x, things["optimizer"])
    assert_gives(model(x).numpy(), release, "layers, an update later")


def test_pickled_tensors_and_losses_keep_their_settings(things):
    leaf, transposed, half, huge = things["tensors"]
    assert (leaf.tolist(), leaf.requires_grad, leaf.dtype) == ([1.5, -2], True, mg.float32)
    assert transposed.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (half.item(), half.dtype) == (0.5, mg.float16)
    assert (huge.shape, huge.device) == ((10**6, 10**6), "meta")
    cross_entropy, mse = things["losses"]
    assert cross_entropy(mg.tensor([[0.0, 0], [9, 0]]), mg.tensor([0, 1])).item() == pytest.approx(
        np.log(2)
    )
    assert mse(leaf, mg.zeros(2)).item() == 6.25


@pytest.mark.parametrize("release", [LATEST])
def test_the_later_losses_containers_and_bfloat16_open(things):
    nll, bce, with_logits = things["later losses"]
    assert nll(mg.tensor([[-1.0, -2.0]]), mg.tensor([1])).item() == 2
    assert bce(mg.full((2,), 0.5), mg.ones(2)).item() == pytest.approx(2 * np.log(2))
    assert with_logits(mg.zeros(2), mg.ones(2)).item() == pytest.approx(np.log(2))
    assert things["containers"]["a"][0](mg.tensor([0])).tolist() == [[0, 0]]
    assert things["bfloat16"].dtype == mg.bfloat16 and things["bfloat16"][0].item() == 1.5


def test_a_saved_run_resumes_inside_its_window():
    pytest.importorskip("safetensors")
    run, state = training_run(), mg.load(HERE / LATEST / "run.safetensors")
    for name, part in run.items():
        part.load_state_dict(state[name])
    mg.set_rng_state(state["rng"])
    assert_gives(go_on(run), LATEST, "resumed")


def test_a_tape_file_gives_the_same_peaks():
    tape = mg.Tape.load(HERE / LATEST / "tape.json")
    assert [tape.peak, tape.rise, tape.peak_of("activation")] == table(LATEST, "results")["tape"]


def test_a_weights_file_loads_and_is_written_the_same(things, release, tmp_path):
    pytest.importorskip("safetensors")
    model = every_layer().eval()
    model.load_state_dict(mg.load(HERE / release / "weights.safetensors"))
    assert_gives(model(things["layers"][1]).numpy(), release, "layers")
    mg.save(model.state_dict(), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (
        HERE / release / "weights.safetensors"
    ).read_bytes()


def released_answers():
    """Each notebook's answers, once for each release in which they differ."""
    earlier = {}
    for release in RELEASES:
        for notebook, cells in table(release, "answers").items():
            if cells != earlier.get(notebook):
                marks = [pytest.mark.slow] if earlier else []
                yield pytest.param(notebook, cells, id=f"{release}-lesson{notebook}", marks=marks)
        earlier = table(release, "answers")


@pytest.mark.parametrize(("notebook", "cells"), list(released_answers()))
def test_answers_that_were_right_are_right(notebook, cells, capsys):
    namespace = {"__name__": "__main__"}
    for id, source in cells.items():
        exec(source, namespace)
        printed = capsys.readouterr().out
        if id.endswith("-check"):
            assert ": passed, " in printed.splitlines()[0], printed
    today = Path(__file__).parents[2] / "notebooks" / "exercises" / f"{notebook}.ipynb"
    ids = {cell["id"] for cell in json.loads(today.read_text(encoding="utf-8"))["cells"]}
    assert set(cells) <= ids


def test_grades_csv_keeps_its_columns_and_marks(release, tmp_path):
    pytest.importorskip("nbclient")
    (row,), (released,) = (
        graded(table(release, "answers")["04_accumulation"], tmp_path),
        table(release, "grades").values(),
    )
    assert [column for column in row if column in released] == list(released)
    assert {column: row[column] for column in released} == released
