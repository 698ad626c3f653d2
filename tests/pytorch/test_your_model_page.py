"""The page about this package."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "book" / "your_model.md"


def test_its_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(blocks) == 2
    exec("\n".join(blocks), {})
