"""Read the names that learning platforms give to the entries of an export."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import yaml

from minigrad.course.grading.files import File

# lastfirst_LATE_123456_7890123_work.ipynb: the student's id, then the upload's
CANVAS = re.compile(
    r"(?P<flag>LATE_)?(?P<name>anon_[A-Za-z\d]{5}|[^A-Z ]*?)(?P<late>_LATE|_late)?"
    r"(?:_(?P<id>[1-9]\d*)|(?<=anon_.{5}))_(?:(?P<upload>\d+)_(?P<own>.+\..+)|(?:text|link)\.html)"
)
# First Last_4006831_assignsubmission_file/work.ipynb, or with _ in place of the folder
MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+_?(?P<own>.*)")
# Homework 4_username_attempt_2025-03-01-23-59-00_work.ipynb, and a receipt that ends in -00.txt
BLACKBOARD = re.compile(
    r"(?P<id>.+_(?P<name>.+?))_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<own>.+)|\.txt)"
)
# 5101-880 - First Last - Sep 9, 2025 926 PM/work.ipynb, or with " - " in place of the folder
BRIGHTSPACE = re.compile(
    r"(?P<id>\d+)-\d+ - (?P<name>.+?) - (?P<time>[^-]*\d{4}.*?)(?: - (?P<own>.+))?"
)
GRADESCOPE = "submission_metadata.yml"  # says who sent each folder, such as submission_9001
OWN_FILES = GRADESCOPE, "index.html", "grades.csv"  # which platforms put beside the students'


@dataclass(frozen=True)
class Label:
    """Whose an entry is."""

    name: str
    id: str = ""  # tells apart two students of one name
    own: str = ""  # the entry's name as the student had it, if the platform has changed that
    attempt: str = ""  # the same for the files of one attempt, where the platform tells them apart
    order: int = 0  # higher is later
    note: str = ""


def label(entry: str) -> Label | None:
    """What an entry's name says, if a platform made it."""
    if match := MOODLE.fullmatch(entry):
        return Label(match["name"], match["id"] or "", match["own"])
    if match := BLACKBOARD.fullmatch(entry) or BRIGHTSPACE.fullmatch(entry):
        time = match["time"]
        return Label(match["name"], match["id"], match["own"] or "", time, _order(time))
    if match := CANVAS.fullmatch(entry):
        # Canvas calls a second upload of helper.py "helper-1.py", which nothing could import.
        own, id = re.sub(r"-\d+\.py$", ".py", match["own"] or ""), match["id"] or ""
        late = "Canvas marks it as late." if match["late"] or match["flag"] else ""
        return Label(match["name"] or id, id, own, order=int(match["upload"] or 0), note=late)
    return None


def labels(entries: Mapping[str, File]) -> dict[str, list[Label]]:
    """By name, the labels of a folder's entries: one for each student, since Gradescope has groups.

    `entries` has the first file of each.
    """
    found = {name: each for name in entries if (each := label(name))}
    # No two of Canvas's uploads have one number, as hw_4_2025_ana.ipynb and hw_4_2025_bo.ipynb do.
    uploads = Counter(each.order for each in found.values() if each.order and not each.attempt)
    # Blackboard's title and its username may both have a `_`. The receipt has "(username)".
    usernames = {
        each.id: username
        for name, each in found.items()
        if each.attempt and not each.own and name.endswith(".txt")
        for username in re.findall(r"\(([^()]+)\)", _text(entries[name]))
        if each.id.endswith(f"_{username}")
    }
    return _gradescope(entries.get(GRADESCOPE)) | {
        name: [replace(each, name=usernames.get(each.id, each.name))]
        for name, each in found.items()
        if uploads[each.order] < 2
    }


def _gradescope(metadata: File | None) -> dict[str, list[Label]]:
    if metadata is None:
        return {}
    try:
        return {
            entry: [
                Label(each[":name"], each.get(":sid") or each.get(":email", ""), attempt=entry)
                for each in about.get(":submitters") or []
            ]
            for entry, about in yaml.load(_text(metadata), yaml.BaseLoader).items()
        }
    except (yaml.YAMLError, AttributeError, LookupError, TypeError):
        cause = metadata.fault or "it is not as Gradescope writes it. Export the submissions again"
        raise ValueError(f"The students' names cannot be read from {metadata}: {cause}.") from None


def _order(time: str) -> int:
    """A time as a number, or 0 if it is in a language that we do not read."""
    padded = re.sub(r" (\d{3} [AP]M)", r" 0\1", time)  # or 126 PM would be read as 12:06
    for form in "%Y-%m-%d-%H-%M-%S", "%b %d, %Y %I%M %p", "%d %B, %Y %I%M %p":
        with suppress(ValueError):
            return int(datetime.strptime(padded, form).strftime("%Y%m%d%H%M%S"))
    return 0


def _text(file: File) -> str:
    return file.path.read_text(encoding="utf-8", errors="replace") if file.path else ""
