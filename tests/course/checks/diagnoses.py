"""Tell each known wrong answer its fault, and list the messages that none of them is told.

    python tests/course/checks/diagnoses.py        # or some lessons: ... 4 6

The checks are imported with a stamp, one private character, in each message of their source. So a
message counts only if that very piece of source reaches a student: not if it is merely built, is
one of several guesses, or reads like another.
"""

import ast
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

FIRST_STAMP = 0xF0000
STAMP = re.compile("[\U000f0000-\U000ffffd]")


class Stamper(ast.NodeTransformer):
    """Stamps each string that ends a sentence, or has four words."""

    def __init__(self):
        self.file, self.messages = "", {}  # for each stamp: its file, its line and its text

    def stamp(self, text, line):
        is_sentence = re.search(r"[\w`)][.?](\s|$)", text)
        if not is_sentence and len(re.findall(r"(?<!\S)[A-Za-z]\S+", text)) < 4:
            return text
        # A phrase may serve as a key, so equal phrases in one file must stay equal.
        same = (
            s for s, (file, _, other) in self.messages.items() if (file, other) == (self.file, text)
        )
        stamp = not is_sentence and next(same, None) or chr(FIRST_STAMP + len(self.messages))
        self.messages.setdefault(stamp, (self.file, line, text))
        return stamp + text

    def visit_Constant(self, node):
        if isinstance(node.value, str):
            node.value = self.stamp(node.value, node.lineno)
        return node

    def visit_JoinedStr(self, node):
        parts = (part.value if isinstance(part, ast.Constant) else "_" for part in node.values)
        text = "".join(parts)
        node.values = [p if isinstance(p, ast.Constant) else self.visit(p) for p in node.values]
        if is_message := text.strip("_. ") and STAMP.match(self.stamp(text, node.lineno)):
            node.values.insert(0, ast.copy_location(ast.Constant(is_message[0]), node))
        return node

    def visit_Expr(self, node):
        return node if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Call(self, node):
        name = getattr(node.func, "id", "")
        if name == "Exercise":  # whose title is no message
            node.keywords = [self.visit(keyword) for keyword in node.keywords]
            return node
        names_no_cause = name in ("ValueError", "TypeError", "Ambiguous")
        return node if names_no_cause else self.generic_visit(node)


def stamp_the_checks():
    """Import the checks from now on with stamps. Return the messages, which grow as they load."""
    stamper, get_code = Stamper(), SourceFileLoader.get_code

    def get_stamped_code(loader, name):
        if not name.startswith(("minigrad.course.checks.", "minigrad.course.checking.")):
            return get_code(loader, name)
        stamper.file = Path(loader.path).name
        return compile(stamper.visit(ast.parse(loader.get_source(name))), loader.path, "exec")

    SourceFileLoader.get_code = get_stamped_code
    from minigrad.course import checks

    stamper.file = "errors.toml"
    for number, error in enumerate(checks.ERRORS, start=1):
        error["means"] = stamper.stamp(error["means"], number)
    return stamper.messages


def main(lessons):
    messages = stamp_the_checks()
    from course_files import answer, known

    from minigrad.course.checking.exercise import find

    told, faults = set(), []
    for change in known("wrong"):
        if lessons and change["exercise"].split(".")[0] not in lessons:
            continue
        exercise = find(change["exercise"])
        mark = exercise.mark(answer(exercise, change=change))
        for line in mark.lines:
            told.update(STAMP.findall(line.partition("Either: ")[0]))
        said = STAMP.sub("", " ".join(mark.lines))
        if change["says"] not in said or mark.points != change.get("points", 0):
            faults.append(f"{change} got {mark.points} and was told: {said}")
    for stamp, (file, line, text) in messages.items():
        if stamp not in told and (not lessons or file.startswith(("lesson", "project"))):
            faults.append(f"{file}:{line}: no known answer is told: {text}")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    sys.exit(main(sys.argv[1:]))
