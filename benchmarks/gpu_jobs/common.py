"""What the jobs share."""

import gc
import json
import platform
import sys
import time
from typing import Any, NamedTuple

from minigrad.course import card

MIB = 2**20


class Settings(NamedTuple):
    small: bool
    deadline: float  # on the clock of `time.monotonic`

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def record(self, job: str, about: str, rows: dict[str, dict[str, Any]]) -> None:
        """Replace this job's entry in card.json, if it ran at full size on a real card."""
        if self.small or is_emulated():
            return
        entries = json.loads(card.FILE.read_text(encoding="utf-8"))
        entries[job] = {"card": card_name(), "software": software(), "about": about, "rows": rows}
        whole = card.FILE.with_suffix(".part")  # a job can be stopped at any moment
        whole.write_text(json.dumps(entries, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
        whole.replace(card.FILE)


def card_name() -> str:
    from cupy.cuda import runtime

    return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()


def software() -> str:
    import cupy

    cuda = cupy.cuda.runtime.runtimeGetVersion() // 1000
    torch = f"PyTorch {sys.modules['torch'].__version__}, " if "torch" in sys.modules else ""
    python = f"Python {platform.python_version()} on {platform.system()}"
    return f"CuPy {cupy.__version__} for CUDA {cuda}, {torch}{python}."


def is_emulated() -> bool:
    return "cupy_on_cpu" in sys.modules and sys.modules["cupy_on_cpu"].is_installed()


def empty_the_pool() -> None:
    """Give the card back whatever no array is using."""
    import cupy

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |")


def header(*columns: str) -> None:
    row(*columns)
    row("---", *["--:"] * (len(columns) - 1))
