"""Makes `pytest --nbval` judge a notebook of exercises by its checks, and not by its saved outputs.

pytest loads this file wherever the course is installed. It leaves every other notebook alone.
"""

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, Any]:
    """Change the tests that nbval has made of a notebook's cells. The file is not touched."""
    report = yield
    if type(collector).__name__ == "IPyNbFile" and report.result:
        _judge_by_checks(collector, report.result)
    return report


def _judge_by_checks(file: Any, tests: list[Any]) -> None:
    from nbformat.v4 import new_code_cell
    from nbval.kernel import CURRENT_ENV_KERNEL_NAME

    from minigrad.course.checking.exercise import exercises
    from minigrad.course.grading.notebook import CHECK, cells_of, named_lessons

    code = "\n".join(test.cell.source for test in tests)
    lessons = named_lessons(cells_of(file.nb)) if "minigrad" in code else []
    if not lessons:
        return
    file.nb.metadata.kernelspec = {"name": CURRENT_ENV_KERNEL_NAME}  # hers may not exist here
    for test in tests:
        test.cell.update(outputs=[], execution_count=None)  # so nbval compares nothing
    for exercise in (each for lesson in lessons for each in exercises(lesson)):
        if exercise.id not in CHECK.findall(code):  # to delete a check is not to pass it
            source = f'from minigrad.course import check\ncheck("{exercise.id}", {exercise.answer})'
            about = {"cell": new_code_cell(source), "options": defaultdict(bool)}
            name, number = f"Cell {len(tests)}", len(tests)
            tests.append(type(tests[0]).from_parent(file, name=name, cell_num=number, **about))
