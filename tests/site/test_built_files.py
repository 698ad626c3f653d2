"""The built book, as files: its links, its predictions, its API reference and its solutions."""

import functools
import inspect
import json
import os
import re
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

import minigrad as mg
from minigrad import course, viz

ROOT = Path(__file__).parents[2]


@functools.cache
def parse(path):
    """A page's article, without the menus around it."""
    article = re.search("<article.*</article>", path.read_text(encoding="utf-8"), re.S)
    plain = re.sub(r'<span class="\w{1,3}">([^<]*)</span>', r"\1", article[0])  # quicker to parse
    return BeautifulSoup(plain, "html.parser")


@functools.cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]+)"', Path(path).read_text(encoding="utf-8")))


def cells(path):
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


def test_no_link_is_broken(html):
    broken, checked = [], 0
    files = {str(path) for path in html.rglob("*") if path.is_file()}
    for path in html.rglob("*.html"):
        if "_static" in path.parts:
            continue
        text = path.read_text(encoding="utf-8")
        for link in set(re.findall(r'<(?:a|img|link|script)\b[^>]*\b(?:href|src)="([^"]*)"', text)):
            url = urlsplit(link)
            if url.scheme:
                continue
            target = os.path.normpath(path.parent / (unquote(url.path) or path.name))
            if target not in files or url.fragment and unquote(url.fragment) not in anchors(target):
                broken.append(f"{path.relative_to(html)}: {link}")
            checked += 1
    assert not broken
    assert checked > 1000


@pytest.mark.parametrize("lesson", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_each_prediction_is_in_view_and_its_code_output_and_explanation_are_folded(html, lesson):
    article = parse(html / "notebooks" / f"{lesson.stem}.html")
    predictions = article.select("p.predict")
    asked = sum("".join(cell["source"]).count("**Predict.**") for cell in cells(lesson))
    assert len(predictions) == asked >= 2
    for prediction in predictions:
        assert not prediction.find_parent("details"), prediction.text
        fold = prediction.find_next(class_="cell").find_parent("details", class_="answer")
        assert fold and not fold.has_attr("open"), prediction.text
        assert fold.find(class_="cell_output"), prediction.text
        assert fold.find("p", recursive=False) or fold.find("ul"), prediction.text
    for fold in article.select("details:is(.answer, .asserts)"):
        assert "Try it." not in fold.text


@pytest.mark.parametrize(
    ("lesson", "words"),
    [
        ("05_checkpoints", r"\sqrt{n}"),  # in a formula on a line of its own: the derivation
        ("14_attention_and_logits", "class TiledAttention"),
        ("16_your_pytorch_model", "../book/your_model.html"),
    ],
)
def test_what_a_lesson_goes_on_to_teach_is_not_folded(html, lesson, words):
    parts = parse(html / "notebooks" / f"{lesson}.html").select("div.math, pre, a")
    found = [part for part in parts if words in part.get("href", part.text)]
    assert any(not part.find_parent("details") for part in found)


def test_no_assert_gives_a_prediction_away(html):
    article = parse(html / "notebooks/04_accumulation.html")
    asserts = [cell for cell in article.select(".cell") if cell.text.lstrip().startswith("assert")]
    after = [cell for cell in asserts if cell.find_parent("section").find(class_="predict")]
    assert len(after) > 3 and all(cell.find_parent("details") for cell in after)


def test_every_lesson_is_in_the_menu_with_its_figures_and_its_exercises(html):
    menu = re.findall(r'toctree-l\d.*?href="(.*?)"', (html / "book/index.html").read_text("utf-8"))
    lessons = sorted(ROOT.glob("notebooks/*.ipynb"))
    assert len(lessons) == 16
    for lesson in lessons:
        assert f"../notebooks/{lesson.stem}.html" in menu
        assert f"../notebooks/exercises/{lesson.stem}.html" in menu
        outputs = [output for cell in cells(lesson) for output in cell.get("outputs", [])]
        stored = sum("image/png" in output.get("data", {}) for output in outputs)
        shown = parse(html / "notebooks" / f"{lesson.stem}.html").select(".cell_output img")
        assert len(shown) == stored, lesson.name


def public_names(module, prefix):
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from public_names(value, f"{prefix}.{name}")
        else:
            yield f"{module.__name__}.{name}"


def test_the_reference_has_every_public_name(html):
    inventory = zlib.decompress((html / "objects.inv").read_bytes().split(b"\n", 4)[4]).decode()
    documented = {line.split()[0] for line in inventory.splitlines()}
    wanted = {name for root in (mg, viz, course) for name in public_names(root, root.__name__)}
    wanted |= {"minigrad.Tensor.backward", "minigrad.Tensor.sum", "minigrad.Tape.peak"}
    assert len(wanted) > 100
    assert not wanted - documented
    assert "minigrad.Tensor.retain_grad" not in documented  # it exists only to raise an error


def prose_of(element):
    not_prose = {"pre", "code", "script", "style", "math", "sig"}  # tags and classes
    for child in element.children:
        if child.name is None:
            yield child.get_text()
        elif not not_prose & {child.name, *child.get("class", [])}:
            yield from prose_of(child)


def test_no_markup_shows_through(html, pages):
    for name in pages:
        prose = "".join(prose_of(parse(html / name)))
        assert not re.findall(r"(?:`|\*\*|:::|\$\S).{0,40}", prose), name


def test_no_page_names_the_machine_that_built_it(html, pages):
    for name in pages:
        assert str(ROOT) not in (html / name).read_text(encoding="utf-8"), name


SOLUTION = "chain rule once"  # from a comment in the last solution of lesson 4
ANSWER = "Four teeth, each a quarter as high"  # from the instructor's guide


def holders(folder, text):
    """The files that hold a text, counting those inside a wheel or a zip."""
    found = set()
    for path in filter(Path.is_file, folder.rglob("*")):
        contents = [path.read_bytes()]
        if path.suffix in (".whl", ".zip"):
            with zipfile.ZipFile(path) as archive:
                contents = [archive.read(name) for name in archive.namelist()]
        if any(text.encode() in content for content in contents):
            found.add(path.relative_to(folder).as_posix())
    return found


def test_solutions_and_answers_are_in_their_folds_and_nowhere_else(html, folded):
    for text, page in [
        (SOLUTION, "notebooks/exercises/04_accumulation.html"),
        (ANSWER, "book/instructors.html"),
    ]:
        assert holders(html, text) == ({page} if folded else set())
        for place in parse(html / page).find_all(string=re.compile(text)):
            assert place.find_parent("details", class_="solution")


def test_omitted_leaves_out_the_solutions_and_the_instructors_answers(published):
    assert SOLUTION in (ROOT / "notebooks/solutions/04_accumulation.ipynb").read_text("utf-8")
    assert ANSWER in (ROOT / "book/instructors.md").read_text("utf-8")
    for folder in (published / "html", published / "colab"):
        assert not holders(folder, SOLUTION) | holders(folder, ANSWER)
    guide = parse(published / "html/book/instructors.html").get_text()
    assert "Class 2" in guide and "Right answer" not in guide
    index = (published / "html/searchindex.js").read_text("utf-8")
    assert '"teeth"' not in index and '"homework"' in index


def test_an_unknown_setting_lists_the_known_ones(extensions):
    from exercise_solutions import ConfigError, check_setting

    with pytest.raises(ConfigError, match='"folded" or "omitted"'):
        check_setting(None, SimpleNamespace(exercise_solutions="hidden"))


def test_each_exercise_has_its_solution_if_the_book_shows_them(html, folded):
    for path in ROOT.glob("notebooks/exercises/*.ipynb"):
        answers = sum(c["metadata"].get("nbgrader", {}).get("solution", 0) for c in cells(path))
        solutions = parse(html / "notebooks/exercises" / f"{path.stem}.html").select(".solution")
        assert answers and len(solutions) == answers * folded, path.name
        for solution in solutions:
            assert not solution.has_attr("open")
            assert not re.search("NotImplementedError|BEGIN SOLUTION", solution.get_text())


def test_the_front_page_example_runs_and_saves_memory(capsys):
    text = (ROOT / "book/index.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], {})
    peaks = re.findall(r"peak ([\d.]+) (\w+)", capsys.readouterr().out)
    plain, planned = (float(n) * {"MiB": 1, "GiB": 1024}[unit] for n, unit in peaks)
    assert planned < 0.6 * plain
