"""The files that a student gets: the lessons, the blank exercises and the glossary.

The stored lessons are written for the book. A student's copy has no links to pages that only the
book has, and gives no prediction away: it has no outputs, and each answer is behind a click.
"""

import json
import re
from typing import Any

from minigrad.course.checking.exercise import notebook_folder

GLOSSARY_LINK = re.compile(r"\]\((?:\.\./)+book/glossary\.md[^)]*\)")
BOOK_LINK = re.compile(r"\[([^]]+)\]\((?:\.\./)+(book/[^)#]+)[^)]*\)")
PREDICT = "**Predict.**"
ANSWER = re.compile(r"(.*?)\s*(?=^#+ |^\*\*Predict\.|\Z)", re.DOTALL | re.MULTILINE)
FOLDED = """<details class="answer">
<summary>Make your prediction and run the cell above. Then click here for the explanation.</summary>

{}

</details>"""
CHECKS = "# This cell checks the answer. Run it, or click to read it.\n"


def handout(outputs: bool = False) -> dict[str, bytes]:
    """Each file's path in the student's folder, and its content. `outputs` keeps the lessons'."""
    source = notebook_folder()
    files = {}
    for path in sorted(source.glob("*.ipynb")):
        files[path.name] = _lesson(path.read_text(encoding="utf-8"), outputs).encode()
    for path in sorted(source.glob("exercises/*.ipynb")):
        files[f"exercises/{path.name}"] = path.read_bytes()
    glossary = (source.parent / "book" / "glossary.md").read_text(encoding="utf-8")
    return files | {"glossary.md": _plain_glossary(glossary).encode()}


def _lesson(text: str, outputs: bool) -> str:
    notebook = json.loads(text)
    if not outputs:
        _fold_answers(notebook["cells"])
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            prose = GLOSSARY_LINK.sub("](glossary.md)", "".join(cell["source"]))
            prose = prose.replace("[install the course](../book/install.md)", "install the course")
            prose = BOOK_LINK.sub(r"\1 (`\2` in the repository)", prose)
            cell["source"] = prose.splitlines(keepends=True)
        elif cell["cell_type"] == "code" and (not outputs or _has_viewer(cell)):
            cell.update(outputs=[], execution_count=None)
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _has_viewer(cell: dict[str, Any]) -> bool:
    """A stored viewer is of no use in a copy: Jupyter runs no script from another computer."""
    return any("text/html" in output.get("data", {}) for output in cell["outputs"])


def _fold_answers(cells: list[dict[str, Any]]) -> None:
    """Fold the prose that follows each prediction's result, and the asserts that repeat it."""
    stage = None
    for cell in cells:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            if stage == "run" and (answer := ANSWER.match(source)) and answer[1]:
                cell["source"] = FOLDED.format(answer[1]) + source[answer.end(1) :]
                stage = "explained"
            if PREDICT in source:
                stage = "asked"
            elif re.search(r"^#+ ", source, re.MULTILINE):
                stage = None
        elif cell["outputs"]:
            stage = "run" if stage in ("asked", "run") else None
        elif stage in ("run", "explained") and "assert " in source and "def " not in source:
            cell["source"] = (CHECKS + source).splitlines(keepends=True)
            cell["metadata"]["jupyter"] = {"source_hidden": True}  # all but the first line


def _plain_glossary(text: str) -> str:
    """The book's glossary without Sphinx's markup, which JupyterLab would show as code."""
    introduction, entries = text.removesuffix("```\n").split("```{glossary}\n")
    paragraphs = []
    for entry in entries.strip().split("\n\n"):
        lines = entry.splitlines()
        terms = ", ".join(line for line in lines if not line.startswith(" "))
        meaning = " ".join(line.strip() for line in lines if line.startswith(" "))
        paragraphs.append(f"**{terms}**: {meaning}")
    plain = introduction + "\n\n".join(paragraphs) + "\n"
    plain = re.sub(r"\{term\}`([^`<]+?)(?: <[^>]*>)?`", r"*\1*", plain)
    plain = re.sub(r"\[([^]]+)\]\((\w+\.md)[^)]*\)", r"\1 (`book/\2` in the repository)", plain)
    return plain.replace("](../notebooks/", "](")
