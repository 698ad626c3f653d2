"""Replaces each `<!-- card: JOB -->` in a page by what `make gpu` last measured in that job."""

from __future__ import annotations

import re

from sphinx.application import Sphinx

from minigrad.course import card

PLACE = re.compile(r"<!-- card: (\w+) -->")


def described(job: str) -> str:
    return f"{card.table(job)}\n\n<small>{card.read(job)['software']}</small>"


def fill_in_tables(app: Sphinx, page: str, source: list[str]) -> None:
    source[0], count = PLACE.subn(lambda place: described(place[1]), source[0])
    if count:
        app.env.note_dependency(str(card.FILE))


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", fill_in_tables)
    return {"parallel_read_safe": True}
