"""The page about this package."""

import re
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[2] / "book" / "your_model.md"
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
RECIPES = [block for block in BLOCKS if "save_memory" in block]


def test_its_examples_run():
    exec("\n".join(block for block in BLOCKS if block not in RECIPES), {})


@pytest.mark.slow
@pytest.mark.filterwarnings("error:`save_memory`")
@pytest.mark.parametrize(
    "recipe", RECIPES, ids=["loop", "Trainer", "Accelerate", "Lightning", "DDP"]
)
def test_each_recipe_trains_and_recomputes(recipe, tmp_path, monkeypatch):
    from test_trainers import ROWS, collate, llama, loader, mgt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, calls = llama().eval(), []  # as `from_pretrained` gives it
    model.model.layers[0].input_layernorm.register_forward_hook(lambda *call: calls.append(None))
    names = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.5), "mgt": mgt}
    names |= {"loader": loader(), "dataset": ROWS, "collate": collate}
    if "Distributed" in recipe:
        torch.distributed.init_process_group("gloo", f"file://{tmp_path}/s", rank=0, world_size=1)
    try:
        exec(recipe, names)
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    assert len(calls) == 2 * len(loader())
    with torch.no_grad():
        assert model(**collate(ROWS[:24])).loss < llama()(**collate(ROWS[:24])).loss
