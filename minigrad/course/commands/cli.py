"""The `minigrad` command. A subcommand is imported when it runs, so extras stay optional."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from minigrad.errors import how_to_install


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    cut = arguments.index("--") if arguments[:1] == ["lab"] and "--" in arguments else None
    parser = _parser()
    options = parser.parse_args(arguments[:cut])
    options.jupyter = arguments[cut + 1 :] if cut else []
    if options.command is None:
        parser.print_help()
        return 0
    module = "grading.run" if options.command == "grade" else f"commands.{options.command}"
    try:
        return importlib.import_module(f"minigrad.course.{module}").run(options) or 0
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        extra = "pytorch" if options.command in ("advise", "tape") else "course"
        status, cause = 1, f"this needs {package}. {how_to_install(extra)}"
    except (OSError, ValueError, ImportError) as error:
        status, cause = 1, str(error)
    except KeyboardInterrupt:
        status, cause = 130, "interrupted"
    print(f"minigrad {options.command}: {cause}", file=sys.stderr)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="minigrad", description="A course on where training memory goes."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, more: str = "") -> Callable:
        added = commands.add_parser(name, help=summary, description=f"{summary}. {more}")
        return added.add_argument

    add = command(
        "lab",
        "Lay out the lessons and blank exercises, and open JupyterLab",
        "No file that you have changed is overwritten. Options after -- go to JupyterLab.",
    )
    add("folder", nargs="?", **_option(Path, "minigrad-lessons", "FOLDER", "where your copy goes"))
    add("--lesson", type=int, default=1, metavar="N", help="the lesson to open (default: 1)")
    add("--with-outputs", action="store_true", help="keep the lessons' outputs, as for slides")
    add("--no-open", action="store_true", help="lay out the notebooks, and stop")

    add = command(
        "grade",
        "Mark exercise notebooks, and write a CSV and feedback",
        "The students' code runs in a sandbox, with none of your files and no network.",
    )
    add("submissions", type=Path, metavar="SUBMISSIONS", help="a zip, a folder, or one notebook")
    add("--output", **_option(Path, "grades", "FOLDER", "for grades.csv and feedback/"))
    add("--overwrite", action="store_true", help="replace the results of an earlier run")
    add("--lesson", type=int, metavar="N", help="mark this lesson only, or with 17 the project")
    add("--seed", type=_at_least(0), metavar="N", help="your private seed (default: a new one)")
    add("--depth", type=_at_least(0), metavar="N", help="of the students' folders: 2 for sections")
    add("--no-sandbox", action="store_true", help="run the students' code with all your rights")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    add("--jobs", **_option(_at_least(1), min(cores or 1, 8), "N", "notebooks to run at once"))
    add("--timeout", **_option(_at_least(1), 30, "SECONDS", "for a notebook, and for each check"))
    add("--max-size", **_option(_at_least(1), 20, "MB", "refuse larger files, other than zips"))

    add = command("demo", "Print the course's three results, and draw a memory tape")
    add("--output", **_option(Path, "memory_tape.png", "FILE", "for the figure"))

    add = command(
        "advise",
        "Say how to train a Hugging Face language model on a card of a given size",
        "It reads only the model's config, and needs no GPU.",
    )
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    add("--gpu", metavar="NAME", help="such as T4 or 4090 (default: by --memory, or the one here)")
    add("--memory", metavar="SIZE", help="the card's memory, such as 16GiB")
    add("--tokens", type=_at_least(2), metavar="N", help="in a sequence (default: all that fit)")
    add("--batch", type=_at_least(1), default=1, metavar="N", help="sequences in each update")
    add("--lora", type=_at_least(1), metavar="RANK", help="freeze the weights, and train adapters")
    add("--lora-modules", nargs="+", metavar="NAME", help="or all-linear (default: PEFT's choice)")
    formats = ["float32", "bfloat16", "float16"]
    add("--weights", choices=[*formats, "nf4"], help="(default: float32, or LoRA's --precision)")
    add("--precision", choices=formats, help="of autocast (default: that of the weights)")
    add("--optimizer", choices=["AdamW", "AdamW8bit", "SGD"], default="AdamW")
    add("--reserve", metavar="SIZE", help="to leave free (default: by the allocator's rules)")

    add = command("tape", "Run a PyTorch script for two updates, and show its memory")
    add("--output", type=Path, default="memory_tape.html", help="the page (default: %(default)s)")
    add("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and then its own arguments")

    command("doctor", "Report versions and the device, and why a GPU is unusable")
    return parser


def _option(kind: Callable, default: object, metavar: str, meaning: str) -> dict:
    meaning += " (default: %(default)s)"
    return {"type": kind, "default": default, "metavar": metavar, "help": meaning}


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return parse
