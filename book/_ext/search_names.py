"""The names under which the search should find a page first. _static/search.js looks them up.

A page's names are its title, each glossary term whose entry links to it, and the synonyms in
book/_synonyms.yml. A term leads to the section of that page which is about it.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)

GLOSSARY = "book/glossary"


@dataclass
class Topic:
    names: list[str]
    places: list[tuple[str, str]]  # each a page and an anchor, the best first


def glossary_topics(app: Sphinx) -> Iterator[Topic]:
    glossary = app.env.get_and_resolve_doctree(GLOSSARY, app.builder)
    for entry in glossary.findall(nodes.definition_list_item):
        terms = list(entry.findall(nodes.term))
        links = [link["refuri"] for link in entry.findall(nodes.reference) if "refuri" in link]
        names = [term.astext() for term in terms]
        places = [_place(link) for link in links if ".html" in link and "://" not in link]
        places = [(page, anchor or _section(app, page, names)) for page, anchor in places]
        yield Topic(names, [*places, (GLOSSARY, "#" + terms[0]["ids"][0])])


def _place(link: str) -> tuple[str, str]:
    page, anchor = link.split(".html")
    return posixpath.normpath(posixpath.join(posixpath.dirname(GLOSSARY), page)), anchor


def _section(app: Sphinx, page: str, names: list[str]) -> str:
    """The anchor of the first section that has a name in its heading, or else in bold."""
    named = re.compile("|".join(rf"\b{re.escape(name)}s?\b" for name in names), re.IGNORECASE)
    tree = app.env.get_doctree(page)
    for words in [*tree.findall(nodes.title), *tree.findall(nodes.strong)]:
        if named.search(words.astext()):
            while not isinstance(words, nodes.section):
                words = words.parent
            return "" if words.parent is tree else "#" + words["ids"][0]
    return ""


def topics(app: Sphinx) -> list[Topic]:
    pages = {
        page: Topic([title.astext().lstrip("0123456789. ")], [(page, "")])
        for page, title in app.env.titles.items()
        if not page.startswith(("book/api/", "notebooks/exercises/"))
    }
    terms = {topic.names[0]: topic for topic in glossary_topics(app)}
    known = pages | terms
    synonyms = Path(app.srcdir, "book", "_synonyms.yml").read_text(encoding="utf-8")
    for key, names in yaml.safe_load(synonyms).items():
        if key in known:
            known[key].names += names
        else:
            logger.warning(f"_synonyms.yml: {key!r} is no page, and begins no glossary entry.")
    return [*pages.values(), *terms.values()]  # of two that fit alike, the first is listed first


def add_to_search(app: Sphinx, page: str, *context: Any) -> None:
    if page == "search":
        data = json.dumps([asdict(topic) for topic in topics(app)])
        app.add_js_file(None, body=f"const TOPICS = {data};")
        app.add_js_file("search.js", loading_method="defer")  # so, after Sphinx's own scripts


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("html-page-context", add_to_search)
    return {"parallel_read_safe": True}
