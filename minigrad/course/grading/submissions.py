"""Work out who sent which files, by one rule.

Each entry of the class's folder is one student's: a folder, a zip or a file. All that is in it is
theirs, however deep. The entry's name is the student's, or is read as its platform wrote it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import commonprefix

from minigrad.course.checking.exercise import notebook_folder
from minigrad.course.grading import platforms
from minigrad.course.grading.files import EMPTY, File, Parts
from minigrad.course.grading.platforms import Label


@dataclass(eq=False)
class Submission:
    """One notebook, or what a student sent in place of one."""

    file: File
    student: str
    label: Label = Label("")
    sent: dict[File, Parts] = field(default_factory=dict)  # all of the attempt, by their own paths


def discover(files: list[File], whole: str, depth: int | None) -> list[Submission]:
    """At least one submission for each entry that lies `depth` down in a folder called `whole`."""
    depth = _depth(files) if depth is None else depth
    attempts: dict[tuple[str, str, str], dict[File, Label]] = defaultdict(dict)
    for file, label in _labelled(files, whole, depth):
        attempts[label.name, label.id, label.attempt][file] = label
    namesakes = Counter(name for name, _ in {key[:2] for key in attempts})
    found = []
    for (name, id, _), theirs in attempts.items():
        student = f"{name} ({id})" if id and namesakes[name] > 1 else name
        sent = {file: (label.own, *file.parts[depth:]) for file, label in theirs.items()}
        # With no notebook, the row goes to the file that best says why.
        instead = min(theirs, key=lambda file: (file.fault in ("", EMPTY), not theirs[file].own))
        for file in [file for file in theirs if file.is_notebook] or [instead]:
            found.append(Submission(file, student, theirs[file], sent))
    return sorted(
        found, key=lambda each: (each.student.casefold(), each.student, -each.label.order)
    )


def _depth(files: list[File]) -> int:
    """How far down the students' entries lie: 1, and 1 more for each lone folder around them.

    A folder is a student's, and is not looked through, if a platform named it, or if its notebooks
    all have the names that the course gave them.
    """
    given = {"minigrad-lessons", *(path.name for path in notebook_folder().rglob("*"))}
    notebooks = [file for file in files if file.is_notebook]
    depth = 0
    while not (notebooks and all(given.issuperset(file.parts[depth:]) for file in notebooks)):
        depth += 1
        entry = files[0].parts[:depth]
        is_lone_folder = all(file.parts[:-1][:depth] == entry for file in files)
        if not is_lone_folder or platforms.label(entry[-1]):
            break
    return depth


def _labelled(files: list[File], whole: str, depth: int) -> Iterator[tuple[File, Label]]:
    """Each file with the label of its entry, but for the platform's own."""
    folders: dict[Parts, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        place = file.parts[:depth] or (whole,)
        folders[place[:-1]][place[-1]].append(file)
    shared = len(commonprefix(list(folders)))
    for above, entries in folders.items():
        named = platforms.labels({entry: held[0] for entry, held in entries.items()})
        for entry in named.keys() - entries.keys():  # Gradescope lists them, with no folder
            entries[entry] = [File((*above, entry), fault="no file was attached")]
        for entry, held in entries.items():
            if entry not in platforms.OWN_FILES:
                name = "/".join([*above[shared:], _stem(entry, held[0])])
                for label in named.get(entry) or [Label(name, own=entry)]:
                    yield from ((file, label) for file in held)


def _stem(entry: str, file: File) -> str:
    """An entry's name less its extension, which a folder called ann.doe has not."""
    is_other_file = file.parts[-1] == entry and file.fault != EMPTY and not file.is_notebook
    return re.sub(r"\.\w{2,4}$" if is_other_file else r"(?i)\.(ipynb.*|zip)$", "", entry) or entry
