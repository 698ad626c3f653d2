"""Runs the reader's code as a notebook would."""

import ast
import codeop
import linecache
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

Statement = Callable[[], None]


class Notebook:
    """A new `__main__`, in which cells run."""

    def __init__(self) -> None:
        sys.modules["__main__"] = main = ModuleType("__main__")
        self.names = vars(main)
        self._compile = codeop.Compile()  # it remembers `from __future__ import ...`

    def statements(self, name: str, source: str) -> list[Statement]:
        """A cell's statements, each ready to run. If the last has a value, it displays it."""
        filename = f"[{name}]"  # not <name>, whose lines `inspect` does not always look up
        source = textwrap.dedent(source.replace("\xa0", " ").replace("\ufeff", ""))  # as pasted
        linecache.cache[filename] = (len(source), None, f"{source}\n".splitlines(True), filename)
        nodes = ast.parse(source, filename).body
        return [partial(self._run, node, filename, node is nodes[-1]) for node in nodes]

    def _run(self, node: ast.stmt, filename: str, is_last: bool) -> None:
        displays = is_last and isinstance(node, ast.Expr)
        tree: Any = ast.Interactive([node]) if displays else ast.Module([node], [])
        exec(self._compile(tree, filename, "single" if displays else "exec"), self.names)
        if isinstance(node, ast.FunctionDef):
            # Before Python 3.14, a wrong name in an annotation leaves the function undefined.
            function = self.names.pop(node.name)
            getattr(function, "__annotations__", None)
            self.names[node.name] = function
