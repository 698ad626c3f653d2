"""What `make gpu` measured on a real card, and a clock for your own device.

card.json has an entry for each job of benchmarks/gpu.py. An entry names its own card, since one
run may leave some jobs out.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import minigrad as mg

__all__ = ["read", "seconds", "table"]

FILE = Path(__file__).with_name("card.json")


def read(job: str) -> dict[str, Any]:
    """One job's "card", "software", "about" and "rows". `rows[label][column]` is a figure.

    The jobs are "suite", "pool", "results", "times", "batches" and "torch_memory".
    """
    return json.loads(FILE.read_text(encoding="utf-8"))[job]


def table(job: str) -> str:
    """One job's figures as Markdown, under a line that says what was measured, and on what."""
    entry = read(job)
    columns = list(next(iter(entry["rows"].values())))
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    for label, figures in entry["rows"].items():
        lines.append([label, *(x if isinstance(x, str) else f"{x:,}" for x in figures.values())])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"**{entry['card']}.** {entry['about']}\n\n{body}"


def seconds(step: Callable[[], object], repeats: int = 5) -> float:
    """The time that `step()` takes on your device: the best of some runs, after one to warm up.

    A GPU is still working when Python has moved on, so we wait for it before reading the clock.
    """
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        step()
        if mg.device("auto") == "cuda":
            mg.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])
