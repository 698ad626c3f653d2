"""Test and measure minigrad on a GPU, and record the figures for the book and the lessons.

    python benchmarks/gpu.py                   # every job; `make gpu` does the same
    python benchmarks/gpu.py suite --no-limit  # some jobs, for as long as they take
    python benchmarks/gpu.py --profile GPT     # where a step's time goes

It runs from a clone, and needs NumPy, CuPy and pytest. With PyTorch for CUDA, it times that too.
Each job has a process of its own, and so the whole card, and is stopped at its time limit.
A job that finishes replaces its entry in minigrad/course/card.json, unless the device is emulated
or the sizes are `--small`. The exit status is 1 if a job failed or was stopped.
"""

import argparse
import importlib
import math
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from gpu_jobs.common import Settings, card_name, is_emulated, software  # noqa: E402
from gpu_jobs.workloads import TIMED  # noqa: E402

import minigrad as mg  # noqa: E402

# Each job's title, and its limit in seconds. Together, the limits are under 8 minutes.
JOBS = {
    "suite": ("The tests", 170),
    "pool": ("The tape against CuPy's pool", 60),
    "results": ("The course's three results", 20),
    "times": ("Step times", 60),
    "batches": ("The largest ResNet-50 batch that runs", 100),
    "torch_memory": ("`minigrad.pytorch` against PyTorch's allocator", 60),
}
TIME_TO_REPORT = 10  # a job that can stop early aims to end this many seconds before its limit


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default, all")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to test this script")
    parser.add_argument("--no-limit", action="store_true", help="let each job run to its end")
    parser.add_argument("--profile", choices=TIMED, help="profile this workload, and run no job")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()!r}: choose from {', '.join(JOBS)}")
    return options


def describe_machine(small: bool) -> None:
    try:
        mg.device("cuda")
    except mg.DeviceError as error:
        sys.exit(f"{error}\nThis Python is {sys.executable}.")
    if is_emulated():
        print("**There is no GPU here. The device is emulated on a CPU, so times mean nothing.**")
    else:
        print(f"**{card_name()}**")
    print(software())
    if small:
        print("These are the tiny sizes of `--small`.")


def run_here(job: str, options: argparse.Namespace) -> bool:
    seconds = math.inf if options.no_limit else JOBS[job][1] - TIME_TO_REPORT
    settings = Settings(options.small, deadline=time.monotonic() + seconds)
    if job != "suite":  # which chooses its own
        mg.set_default_device("cuda")
    return importlib.import_module(f"gpu_jobs.{job}").run(settings)


def child_command(options: argparse.Namespace) -> list[str]:
    command = [sys.executable, __file__, "--child"]
    if options.small:
        command.append("--small")
    if options.no_limit:
        command.append("--no-limit")
    return command


def run_in_a_child(job: str, options: argparse.Namespace) -> bool:
    title, limit = JOBS[job]
    print(f"\n### {title}\n")
    timeout = None if options.no_limit else limit
    try:
        return subprocess.call([*child_command(options), job], timeout=timeout) == 0
    except subprocess.TimeoutExpired:
        print(f"\nStopped after {limit} s.")
        return False


def run_jobs(options: argparse.Namespace) -> bool:
    # Even the card's name comes from a child, since a CUDA context here would hold its memory.
    if subprocess.call(child_command(options)) != 0:
        return False
    failed = [job for job in options.jobs or JOBS if not run_in_a_child(job, options)]
    if failed:
        names = " ".join(failed)
        print(f"\n**Failed or unfinished: {names}.** To run them again with no time limit:")
        print(f"`python benchmarks/gpu.py {names} --no-limit`")
    return not failed


def main() -> None:
    options = parse_arguments()
    sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)  # rows outlive a stopped job
    if options.profile:
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # CUDA reads it once, as it starts
        describe_machine(options.small)
        mg.set_default_device("cuda")
        importlib.import_module("gpu_jobs.profile").run(options.profile, options.small)
    elif options.child and not options.jobs:
        describe_machine(options.small)
    elif options.child:
        sys.exit(0 if run_here(options.jobs[0], options) else 1)
    else:
        sys.exit(0 if run_jobs(options) else 1)


if __name__ == "__main__":
    main()
