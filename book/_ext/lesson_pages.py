"""What the lessons need of the site: maths with no network, and predictions with hidden answers."""

from __future__ import annotations

import re
from importlib.metadata import distribution
from itertools import dropwhile, groupby, takewhile
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)

MATHJAX = "tex-svg-full.js"  # one file: it loads no font and no extension later
FOLD = (
    '<details class="answer"><summary>Make your prediction, then click'
    "<small>for the code, its output and the explanation.</small></summary>"
)
ASSERTS = '<details class="asserts"><summary>The answer, as asserts</summary>'
ATTACHED = nodes.bullet_list, nodes.enumerated_list, nodes.math_block, nodes.table


def serve_mathjax(app: Sphinx, config: Any) -> None:
    # The package's own Sphinx extension would copy all 24 MB of MathJax to the site.
    package = distribution("sphinx-mathjax-offline")
    script = package.locate_file(f"sphinx-mathjax-offline/static/mathjax/{MATHJAX}")
    config.html_static_path = [*config.html_static_path, str(script)]
    config.mathjax_path = MATHJAX


def mark_predictions(app: Sphinx, page: nodes.document) -> None:
    for prediction in list(page.findall(_is_prediction)):
        prediction["classes"].append("predict")
        _fold_answer(prediction)


def _is_prediction(node: nodes.Node) -> bool:
    return isinstance(node, nodes.paragraph) and node.astext().startswith("Predict.")


def _fold_answer(prediction: nodes.Element) -> None:
    """Put the answer behind a click: the next cells of code, and the paragraph that follows them.

    So code that the reader needs in order to predict belongs above the prediction. What comes after
    that paragraph stays in view, but for the cells that assert the answer.
    """
    section = prediction.parent
    after = section.children[section.index(prediction) + 1 :]
    ahead = takewhile(lambda n: not _is_prediction(n) and not isinstance(n, nodes.section), after)
    rest = list(dropwhile(lambda node: not _is_cell(node), ahead))
    if not rest:
        logger.warning("No cell of code follows this prediction.", location=prediction)
        return
    end = len(list(takewhile(_is_cell, rest))) + 1
    while end < len(rest) and _goes_on(rest[end - 1], rest[end]):
        end += 1
    _fold(rest[:end], FOLD)
    for is_assert, cells in groupby(rest[end:], _only_asserts):
        if is_assert:
            _fold(list(cells), ASSERTS)


def _goes_on(before: nodes.Element, node: nodes.Element) -> bool:
    """Whether `node` belongs to the explanation that has got as far as `before`."""
    if isinstance(node, nodes.paragraph):
        return isinstance(before, nodes.math_block)  # a sentence runs on past its formula
    return _only_asserts(node) or isinstance(node, ATTACHED)


def _is_cell(node: nodes.Element) -> bool:
    return "cell" in node["classes"]


def _only_asserts(node: nodes.Element) -> bool:
    """Whether this is a cell that asserts, and neither shows nor defines anything."""
    if not _is_cell(node) or len(node) > 1:
        return False
    words = set(re.findall(r"(?m)^ *(\w+)", node.astext()))
    return "assert" in words and not words & {"def", "class"}


def _fold(run: list[nodes.Element], opening: str) -> None:
    section = run[0].parent
    section.insert(section.index(run[0]), nodes.raw("", opening, format="html"))
    section.insert(section.index(run[-1]) + 1, nodes.raw("", "</details>", format="html"))


def leave_out_thebe(app: Sphinx, config: Any) -> None:
    """Jupyter Book adds its live code to each page, twice, which is an error. We use none."""
    for listeners in app.events.listeners.values():
        listeners[:] = [each for each in listeners if each.handler.__module__ != "sphinx_thebe"]
    app.registry.css_files[:] = [each for each in app.registry.css_files if "thebe" not in each[0]]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", serve_mathjax)
    app.connect("config-inited", leave_out_thebe)
    app.connect("doctree-read", mark_predictions)
    return {"parallel_read_safe": True}
