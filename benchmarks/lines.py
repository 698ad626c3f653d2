"""Count the package's lines of code: no blank lines, comments or docstrings.

python benchmarks/lines.py
"""

from __future__ import annotations

import ast
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "minigrad"


def code_lines(path: Path) -> int:
    text = path.read_text(encoding="utf-8")
    docstrings = {
        number
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
    lines = enumerate(map(str.strip, text.splitlines()), start=1)
    return sum(1 for n, line in lines if line and line[0] != "#" and n not in docstrings)


def count() -> Counter[str]:
    """The lines of each folder, without those of the folders in it."""
    parts: Counter[str] = Counter()
    for path in PACKAGE.rglob("*.py"):
        folder = path.parent.relative_to(PACKAGE.parent)
        parts[f"{folder.as_posix()}/"] += code_lines(path)
    return parts


if __name__ == "__main__":
    print("| Part | Lines of code |\n|---|--:|")
    for part, lines in [*sorted(count().items()), ("the whole package", count().total())]:
        print(f"| {part} | {lines:,} |")
