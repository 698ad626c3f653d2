"""book/pytorch.md is true: its code runs, its names exist, and PyTorch differs as it says."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import minigrad as mg

torch = pytest.importorskip("torch")
PAGE = (Path(__file__).parents[2] / "book" / "pytorch.md").read_text(encoding="utf-8")
pytestmark = pytest.mark.cpu_only


def test_the_loop_runs_in_both_and_the_window_in_pytorch():
    loop, window = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    exec(loop, {"torch": mg})
    exec(loop + window, {"torch": torch})


def test_the_subset_is_in_both_and_lists_every_method():
    subset = PAGE.split("## The subset")[1].split("\n## ")[0]
    listed = set()
    for owner, names in re.findall(r"^\| `([\w.]+)`[^|]*\|(.*)\|$", subset, re.M):
        listed |= {f"{owner}.{name}".removeprefix("mg.") for name in re.findall(r"`(.+?)`", names)}
    for name in listed:
        attrgetter(name)(mg), attrgetter(name)(torch)
    assert {
        f"Tensor.{name}" for name in dir(mg.Tensor) if name[0] != "_" and hasattr(mg.Tensor, name)
    } <= listed


def test_a_method_is_a_function_wherever_pytorch_has_one():
    methods = [name for name in dir(mg.Tensor) if name[0] != "_" and hasattr(mg.Tensor, name)]
    expected = [name for name in methods if inspect.isroutine(getattr(torch, name, None))]
    assert "tanh" in expected and not [name for name in expected if not hasattr(mg, name)]


def test_pytorch_has_the_tools_that_we_point_to():
    import torch._functorch.config
    import torch.utils.checkpoint

    names = re.findall(r"`torch\.([\w.]+)", PAGE)
    assert len(names) > 15
    for name in names:
        attrgetter(name)(torch)


def change_through_data(lib):
    w = lib.ones(1, requires_grad=True)
    loss = (w * w).sum()
    w.data.mul_(5)
    try:
        loss.backward()
    except mg.GraphError:
        return "raises"
    return w.grad.item()


def misshapen_key(lib):
    model = lib.nn.Linear(1, 1)
    with pytest.raises(RuntimeError):
        model.load_state_dict({"weight": lib.full((1, 1), 7.0), "bias": lib.ones(2)})
    return model.weight.item() == 7


def snapshot_before_an_update(lib):
    w = lib.ones(1)
    before = w.numpy()
    w += 1
    return before[0]


def every_label_ignored(lib):
    return str(lib.nn.functional.cross_entropy(lib.ones(1, 2), lib.tensor([-100])).item())


@pytest.mark.parametrize(
    ("case", "theirs", "ours"),
    [
        (change_through_data, 10, "raises"),
        (misshapen_key, True, False),
        (snapshot_before_an_update, 2, 1),
        (every_label_ignored, "nan", "0.0"),
    ],
)
def test_a_deliberate_difference(case, theirs, ours):
    assert (case(torch), case(mg)) == (theirs, ours)
