"""Make the students' blank exercises from the solutions.

In a checkout, `python -m minigrad.course.commands.blanks [LESSON ...]` gives the cells of each
notebook in notebooks/solutions their nbgrader metadata, runs it to store its outputs, and writes
the blank copy to notebooks/exercises.
"""

import argparse
import copy
import os
import re
from collections import Counter
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

from minigrad.course.checking.exercise import find

SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n.*?^ *### END SOLUTION$", re.MULTILINE | re.DOTALL)
STUB = r"\1# YOUR CODE HERE\n\1raise NotImplementedError()"  # what nbgrader itself leaves
HEADING = re.compile(r"^## Exercise (\d+\.\d+)", re.MULTILINE)
CHECK = re.compile(r'^check\("(\d+\.\d+)", ', re.MULTILINE)
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
LANGUAGE = {"name": "python", "pygments_lexer": "ipython3"}
FIGURE = "Two memory tapes on the same axes: the answer's beside the target's."


def labelled(solution: NotebookNode) -> NotebookNode:
    """A copy with steady cell ids and nbgrader's metadata, which follow from the cells' text."""
    notebook = copy.deepcopy(solution)
    notebook.nbformat_minor = 5
    notebook.metadata = nbformat.from_dict({"kernelspec": KERNEL, "language_info": LANGUAGE})
    section, seen = "intro", Counter[str]()
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and (heading := HEADING.search(cell.source)):
            section = "ex" + heading[1].replace(".", "_")
        if cell.source == "progress()":
            section = "end"
        role, call = "text", CHECK.search(cell.source)
        if cell.cell_type == "code":
            role = "answer" if SOLUTION.search(cell.source) else "check" if call else "given"
        name = f"{section}-{role}"
        seen[name] += 1
        cell.id = name if seen[name] == 1 else f"{name}-{seen[name]}"
        grading = {
            "grade": role == "check",
            "grade_id": cell.id,
            "locked": role != "answer",
            "schema_version": 3,
            "solution": role == "answer",
            "task": False,
        }
        if role == "check" and call:
            grading["points"] = find(call[1]).points
        metadata: dict[str, object] = {"nbgrader": grading}
        if "tags" in cell.metadata:
            metadata["tags"] = cell.metadata.tags
        if any("image/png" in output.get("data", {}) for output in cell.get("outputs", [])):
            metadata["mystnb"] = cell.metadata.get("mystnb", {"image": {"alt": FIGURE}})
        cell.metadata = nbformat.from_dict(metadata)
    return notebook


def blank(solution: NotebookNode) -> NotebookNode:
    """The student's copy: no solutions and no outputs."""
    notebook = labelled(solution)
    for cell in notebook.cells:
        cell.source = SOLUTION.sub(STUB, cell.source)
        if re.search("(BEGIN|END) SOLUTION", cell.source):
            raise ValueError(
                f"Cell {cell.id} has a stray marker. Put `### BEGIN SOLUTION` and "
                "`### END SOLUTION` in pairs, each on a line of its own."
            )
        cell.metadata.pop("mystnb", None)
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def main() -> None:
    """Run the solutions named on the command line, and write them and their blank copies."""
    solutions = Path(__file__).parents[3] / "notebooks" / "solutions"  # only a checkout has them
    paths = {int(path.name[:2]): path for path in sorted(solutions.glob("[0-9][0-9]_*.ipynb"))}
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("lessons", nargs="*", type=int, help="by number (default: all)")
    lessons = parser.parse_args().lessons or list(paths)
    if not lessons or set(lessons) - set(paths):
        parser.error(f"{solutions} has the lessons {list(paths)}. Choose from a checkout's")
    os.environ["MINIGRAD_DEVICE"] = "cpu"
    for path in (paths[lesson] for lesson in lessons):
        solution = labelled(nbformat.read(path, as_version=4))
        NotebookClient(solution, record_timing=False, coalesce_streams=True).execute()
        for cell in solution.cells:
            said = "".join(output.get("text", "") for output in cell.get("outputs", []))
            if cell.metadata.nbgrader.grade and ": passed, " not in said:
                parser.exit(1, f"A solution in {path.name} fails its check.\n{said}")
        nbformat.write(labelled(solution), path)
        nbformat.write(blank(solution), solutions.parent / "exercises" / path.name)
        print(f"wrote solutions/{path.name} and exercises/{path.name}")


if __name__ == "__main__":
    main()
