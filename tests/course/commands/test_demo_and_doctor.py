import re
from argparse import Namespace
from importlib import metadata

import numpy as np
import pytest
from matplotlib.image import imread

import minigrad as mg
from minigrad.course.commands import demo, doctor
from minigrad.errors import DeviceError, how_to_install


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


def test_the_demo_shows_the_three_results(tmp_path, capsys):
    pytest.importorskip("sklearn")
    demo.run(Namespace(output=tmp_path / "tape.png"))
    text = capsys.readouterr().out

    assert text.isascii()  # whatever the console's encoding
    cleared, never, large, merged, undivided = numbers(r"accuracy (\d+)%", text)
    assert cleared > 90 and never < 50 and merged == large > 90 and undivided < 50
    divided, forgot = numbers(r"off by (\S+)", text)
    assert divided < 1e-5 and forgot > 0.1
    assert numbers(r"slope (\S+)", text) == pytest.approx([1, 0.5], abs=0.05)
    assert "bitwise equal" in text and 0.5 < numbers(r"at most (\S+)", text)[0] <= 1
    assert imread(tmp_path / "tape.png").std() > 0.1


@pytest.mark.parametrize(
    ("name", "words"),
    [("tape.txt", "ends in .png"), ("", "ends in .png"), ("a/b.png", "no folder")],
)
def test_the_demo_refuses_a_bad_file_before_it_starts(name, words, tmp_path, capsys):
    with pytest.raises((ValueError, OSError), match=words):
        demo.run(Namespace(output=tmp_path / name))
    assert not capsys.readouterr().out


@pytest.fixture
def report(monkeypatch):
    """The doctor's report on one line, on a machine with no GPU and the given builds of CuPy."""
    real = mg.device

    def device(name):
        if name == "cuda":
            raise DeviceError("the backend's reason and cure")
        return real(name)

    def run(builds=(), variable="cpu"):
        monkeypatch.setenv("MINIGRAD_DEVICE", variable)
        monkeypatch.setattr(metadata, "packages_distributions", lambda: {"cupy": builds})
        return " ".join(doctor.report().split())

    monkeypatch.setattr(mg, "device", device)
    return run


def test_the_doctor_gives_versions_the_device_and_why_not_cuda(report):
    text = report()
    assert f"numpy {np.__version__}" in text and "cuda the backend's reason and cure" in text
    assert "will run on cpu (set by MINIGRAD_DEVICE). A trial gradient there is right." in text


def test_the_doctor_names_the_extra_for_a_missing_package(report, monkeypatch):
    monkeypatch.setitem(doctor.EXTRAS, "course", ("the lessons", ("numpy", "no-such-package")))
    assert f"lacks no-such-package, for the lessons. {how_to_install('course')}" in report()


def test_the_doctor_spots_two_builds_of_cupy(report):
    assert "overwrite each other" in report(["cupy-cuda12x", "cupy-cuda13x"])
    assert "overwrite each other" not in report(["cupy-cuda13x"])


def test_the_doctor_survives_a_bad_device_setting(report):
    assert "Unknown device 'gpu' in MINIGRAD_DEVICE" in report(variable="gpu")
    assert "no values to train on" in report(variable="meta")
