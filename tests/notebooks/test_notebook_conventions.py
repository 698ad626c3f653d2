"""What nbval cannot see. Notebooks are read as plain JSON, so these tests need no Jupyter."""

import ast
import itertools
import json
import re
import symtable
from collections import Counter
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
CORE = [path for path in LESSONS if int(path.name[:2]) <= 5]
MACHINE = re.compile(
    r"/(home|Users|root|tmp|work|var|opt|usr)/|[A-Z]:\\Users|site-packages|0x[0-9a-f]{8}"
)
READS_A_FIGURE = re.compile(
    r"\b(bars?|bands?|curves?|panels?|hills?|teeth|arrows?|box(es)?|picture|diagram|hatched)\b"
    r"|\b[Tt]he (top|bottom|tape gets)\b(?! instead)"
)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=[path.stem for path in paths])


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def cells(path, kind=None):
    return [cell for cell in read(path)["cells"] if kind in (None, cell["cell_type"])]


def source(cell):
    return "".join(cell["source"])


def prose(path):
    return "\n\n".join(map(source, cells(path, "markdown")))


def slide_type(cell):
    return cell["metadata"]["slideshow"]["slide_type"]


def slides(path):
    """The cells of each slide."""
    found = []
    for cell in cells(path):
        if slide_type(cell) in ("slide", "subslide"):
            found.append([])
        if slide_type(cell) not in ("notes", "skip"):
            found[-1].append(cell)
    return found


def has_figure(cell):
    kinds = {kind for output in cell.get("outputs", []) for kind in output.get("data", {})}
    return bool(kinds & {"image/png", "text/html"})


def test_the_lessons_are_numbered_without_a_gap():
    numbers = [int(path.name[:2]) for path in LESSONS]
    assert numbers == list(range(1, 17))


@each(LESSONS)
def test_it_was_run_once_from_the_top_without_errors_or_warnings(path):
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    for cell in code:
        assert "execution" not in cell["metadata"]  # timings
        for output in cell["outputs"]:
            assert output["output_type"] != "error" and output.get("name") != "stderr"
    assert read(path)["metadata"]["kernelspec"]["name"] == "python3"
    assert path.stat().st_size < 10**6


@each(LESSONS)
def test_it_has_the_shape_of_a_lesson(path):
    text = re.sub(r"```.*?```", "", prose(path), flags=re.DOTALL)
    assert re.findall(r"^# (\d+)\. ", text, re.MULTILINE) == [str(int(path.name[:2]))]
    assert "?" in text.split("\n## ")[0]  # it opens with a question
    assert len(re.findall(r"^\*\*Predict\.\*\*", text, re.MULTILINE)) >= 2
    headings = re.findall(r"^## (.*)", text, re.MULTILINE)
    assert headings[-3:] == ["What to remember", "The same in PyTorch", "Sources"]
    code = list(map(source, cells(path, "code")))
    assert 'mg.set_default_device("auto")' in code[0]
    assert sum("assert " in cell for cell in code) >= 3


@each(LESSONS)
def test_each_figure_is_shown_once_and_has_alt_text(path):
    total = 0
    for cell in cells(path, "code"):
        data = [output.get("data", {}) for output in cell["outputs"]]
        pictures = ["".join(item["image/png"]) for item in data if "image/png" in item]
        alt = cell["metadata"].get("mystnb", {}).get("image", {}).get("alt", "")
        assert (len(alt) > 30) == bool(pictures), source(cell)
        assert len(set(pictures)) == len(pictures)
        total += len(pictures)
    assert total


@each(LESSONS)
def test_nothing_stored_belongs_to_one_machine(path):
    for cell in cells(path):
        outputs = cell.get("outputs", [])
        printed = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs]
        for text in (cell["source"], *printed):
            assert not MACHINE.search("".join(text)), "".join(text)


@each(LESSONS)
def test_its_links_lead_somewhere(path):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[^)]*\)", prose(path))
    assert links and [link for link in links if not (FOLDER / link).exists()] == []


@each(CORE)
def test_a_core_lesson_is_a_slide_show_that_keeps_its_answers_back(path):
    found = [(cell, slide_type(cell)) for cell in cells(path)]
    shown = [(cell, kind) for cell, kind in found if kind not in ("notes", "skip")]
    assert shown[0][1] == "slide"
    unset = set()  # the slides never run a skipped cell, so they must need nothing from it
    for cell in cells(path, "code"):
        if slide_type(cell) in ("notes", "skip"):
            assert "assert " in source(cell)
            unset |= names(cell, ast.Store)
        else:
            assert not unset & names(cell, ast.Load), source(cell)
    asking = False
    for cell, kind in shown:
        assert kind in ("slide", "subslide", "fragment", "-")
        assert (kind == "slide") == (cell["cell_type"] == "markdown" and source(cell)[0] == "#")
        asking = "**Predict.**" in source(cell) or (asking and kind == "-")
        assert not (asking and cell.get("outputs")), source(cell)


@each(CORE)
def test_a_figure_shares_its_slide_with_the_prose_that_reads_it(path):
    figures = set()
    for slide in slides(path):
        drawn = {cell["id"] for cell in slide if has_figure(cell)}
        recalled = {cell["metadata"]["slideshow"].get("recall") for cell in slide} - {None}
        assert recalled <= figures, "only an earlier figure can be shown again"
        figures |= drawn
        for cell in slide:
            statements = source(cell).split("**Predict.**")[0]  # a question is about what will come
            if cell["cell_type"] == "markdown" and READS_A_FIGURE.search(statements):
                assert drawn or recalled, source(cell)


@each(CORE)
def test_the_prose_after_a_result_waits_for_it(path):
    for slide in slides(path):
        for cell, following in itertools.pairwise(slide):
            if cell.get("outputs") and following["cell_type"] == "markdown":
                assert slide_type(following) == "fragment", source(following)


@each(CORE)
def test_no_assert_stands_between_a_prediction_and_its_answer(path):
    asking = False
    for cell in cells(path):
        asking = asking or "**Predict.**" in source(cell)
        if asking and cell["cell_type"] == "code":
            assert "assert " not in source(cell), source(cell)
            asking = not cell["outputs"]


@each(CORE)
def test_every_assert_says_what_it_expected(path):
    nodes = [node for cell in cells(path, "code") for node in ast.walk(ast.parse(source(cell)))]
    assert [ast.unparse(n) for n in nodes if isinstance(n, ast.Assert) and n.msg is None] == []


@each(LESSONS[:7])
def test_a_name_that_passes_between_cells_is_set_in_only_one(path):
    """Or rerunning one cell would change what another shows."""
    code = cells(path, "code")
    setters = Counter(name for cell in code for name in names(cell, ast.Store))
    passed = {name for cell in code for name in names(cell, ast.Load) - names(cell, ast.Store)}
    assert not [name for name in passed if setters[name] > 1]


@each(LESSONS[:7])
def test_a_cell_for_trying_values_cannot_fail_an_assert_here_or_later(path):
    code = cells(path, "code")
    (place,) = [i for i, cell in enumerate(code) if "try" in cell["metadata"].get("tags", [])]
    assert "assert" not in source(code[place])
    changed = names(code[place], ast.Store)
    for cell in code[place + 1 :]:
        changed -= names(cell, ast.Store)
        assert not changed & names(cell, ast.Load), source(cell)


def names(cell, use):
    """The notebook's variables that a cell sets (`ast.Store`) or reads (`ast.Load`)."""
    table = symtable.symtable(source(cell), "cell", "exec")
    if use is ast.Store:
        return {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned()}
    tables = [table]
    for table in tables:
        tables += table.get_children()
    symbols = [symbol for table in tables for symbol in table.get_symbols()]
    return {s.get_name() for s in symbols if s.is_global() and s.is_referenced()}


@each(LESSONS)
def test_it_says_how_to_install_the_course_before_any_code(path):
    top = itertools.takewhile(lambda cell: cell["cell_type"] == "markdown", cells(path))
    text = "".join(map(source, top))
    assert "book/install.md" in text and "`minigrad lab`" in text and "glossary.md" in text


@each([path for path in LESSONS if int(path.name[:2]) <= 7])
def test_the_same_in_pytorch_runs(path):
    """Each of these stands alone, and asserts what it claims. Later lessons' are fragments."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    section = prose(path).split("## The same in PyTorch")[1]
    (code,) = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert "assert " in code
    exec(code, {})
