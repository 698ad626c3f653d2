"""`minigrad tape`: run a PyTorch script under the memory tape, and say what fills its peak."""

import os
import runpy
import sys
import traceback
from argparse import Namespace
from pathlib import Path
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from minigrad.pytorch import MemoryTape
from minigrad.pytorch.wording import CURES, parts_of_peak

OUT_OF_MEMORY = "out of memory", "can't allocate memory", "not enough memory"  # PyTorch's words


def run(options: Namespace) -> int:
    """Return the exit status: 0, or 1 if the script failed."""
    script, updated = options.script[0], set[Any]()
    if not Path(script).is_file():
        raise ValueError(f"there is no file {script}. Give the path of a Python script.")
    output = options.output.resolve()  # the script may change the folder
    if output.suffix.lower() not in (".html", ".json") or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}. Name an .html or .json in a folder that exists.")

    def stop_at_second_update(optimizer: Any, *call: Any) -> None:
        """The first makes the optimizer's state, so only the second shows the usual peak."""
        if optimizer in updated:
            tape.__exit__()
            report(tape, "The script was stopped after its second update.", output)
            os._exit(0)  # an exception would let a `finally` block save over trained weights
        updated.add(optimizer)

    sys.argv = options.script
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    ending, status = "The script ended before a second update, which may need more.", 0
    try:
        with MemoryTape() as tape, register_optimizer_step_post_hook(stop_at_second_update):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as error:
        if error.code or len(tape.kernels) == 1:  # it failed, or it only printed its help
            raise
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != script:
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)
        if not (isinstance(error, MemoryError) or any(w in str(error) for w in OUT_OF_MEMORY)):
            return 1
        ending, status = "The script ran out of memory. The request that failed is not shown.", 1

    if not tape.peak:
        raise ValueError(f"{script} made no PyTorch tensor in this process, so there is no tape.")
    report(tape, ending, output)
    return status


def report(tape: MemoryTape, ending: str, output: Path) -> None:
    """Print the peak and its cure, and save the tape."""
    largest = next(iter(parts_of_peak(tape)))
    print(f"\n{ending}\n{tape.explain()}")
    print(f"To shrink the {largest.removeprefix('the ')}, {CURES[largest]}.")
    tape.save(output)
    print(f"The whole tape is in {output}", flush=True)
