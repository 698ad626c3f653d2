"""The API reference: a page for each public module, written from its `__all__` at every build."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx
from sphinx.ext.autodoc.mock import _MockObject, mock
from sphinx.util import logging

from minigrad import Tensor

logger = logging.getLogger(__name__)

TENSOR_PAGE = """minigrad.Tensor
===============

A method that has no description here means what PyTorch's of the same name does.

.. currentmodule:: minigrad

.. autoclass:: Tensor
   :members:
   :inherited-members:
   :undoc-members:
   :member-order: groupwise
   :exclude-members: {missing}
"""


def public_modules(roots: Iterable[str]) -> dict[str, ModuleType]:
    """The roots, and every module that an `__all__` leads to, by the names that users write."""
    found = {name: importlib.import_module(name) for name in roots}
    waiting = list(found)
    while waiting:
        parent = waiting.pop()
        for name in found[parent].__all__:
            if inspect.ismodule(value := getattr(found[parent], name)):
                found[f"{parent}.{name}"] = value
                waiting.append(f"{parent}.{name}")
    return found


def groups(module: ModuleType) -> dict[str, list[str]]:
    """`__all__` under the headings that the comments inside it give; "" if there are none."""
    listing = re.search(r"^__all__ = \[(.*?)\]", inspect.getsource(module), re.M | re.S)
    heading, heading_of = "", {}
    for comment, name in re.findall(r'# (.+)|"(\w+)"', listing[1] if listing else ""):
        heading = comment or heading
        heading_of[name] = heading
    found: dict[str, list[str]] = {}
    for name in module.__all__:
        found.setdefault(heading_of.get(name, ""), []).append(name)
    return found


def entry(name: str, value: Any) -> str:
    """The reStructuredText that documents one name of the current module."""
    if callable(value) and not value.__doc__:
        logger.warning(f"{value.__module__}.{name} is public, so it needs a docstring.")
    if inspect.isroutine(value):
        return f".. autofunction:: {name}"
    if not inspect.isclass(value):
        shown = repr(value)
        return f".. py:data:: {name}" + (f"\n   :value: {shown}" if len(shown) < 60 else "")
    if name == "Tensor":
        return ":class:`Tensor` and its methods have a page of their own."
    inherits = issubclass(value, Exception) or value.__bases__[0].__module__.startswith("minigrad")
    return f".. autoclass:: {name}\n   :members:" + ("\n   :show-inheritance:" if inherits else "")


def page(title: str, module: ModuleType) -> str:
    parts = [f"{title}\n{'=' * len(title)}", f".. automodule:: {module.__name__}"]
    if title != module.__name__:
        parts.append(f"Write ``{title}``, or import from ``{module.__name__}``.")
    for heading, names in groups(module).items():
        values = {name: getattr(module, name) for name in names}
        parts += [f"{heading}\n{'-' * len(heading)}"] if heading else []
        if below := [f":doc:`{title}.{n}`" for n, v in values.items() if inspect.ismodule(v)]:
            parts.append(f"Modules: {', '.join(below)}.")
        parts += [entry(n, v) for n, v in values.items() if not inspect.ismodule(v)]
    return "\n\n".join(parts) + "\n"


def write_pages(app: Sphinx, config: Any) -> None:
    folder = Path(app.srcdir, "book", "api")
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.rst"):
        old.unlink()
    # Some of PyTorch's names are on Tensor only to raise an error that says they are missing.
    missing = ", ".join(name for name in vars(Tensor) if not hasattr(Tensor, name))
    tensor_page = TENSOR_PAGE.format(missing=missing)
    (folder / "minigrad.Tensor.rst").write_text(tensor_page, encoding="utf-8")
    # A stand-in for PyTorch spares a download of gigabytes. Annotations need it to take a `|`.
    _MockObject.__or__ = _MockObject.__ror__ = lambda self, other: self
    with mock(["torch"]):
        modules = public_modules(config.api_roots)
    for title, module in modules.items():
        (folder / f"{title}.rst").write_text(page(title, module), encoding="utf-8")


def from_markdown(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list) -> None:
    """The docstrings put code in single backticks, and mean |x| as it stands."""

    def translate(match: re.Match) -> str:
        if match[0] == "|":
            return "\\|"
        return f"``{match[1]}``" + ("\\ " + match[2] if match[2] else "")

    blocks = "\n".join(lines).split("\n\n")
    for i, block in enumerate(blocks):
        if not block.lstrip().startswith(">>>"):
            blocks[i] = re.sub(r"(?<!`)`([^`]+)`(?!`)([\w(\[]?)|\|", translate, block)
    lines[:] = "\n\n".join(blocks).split("\n")
    if what in ("attribute", "property") and lines[0]:
        lines[0] = f": {lines[0]}"  # or napoleon takes all before a colon for the type


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_config_value("api_roots", [], "env")
    app.connect("config-inited", write_pages)
    app.connect("autodoc-process-docstring", from_markdown, priority=100)  # before napoleon
    return {"parallel_read_safe": True}
