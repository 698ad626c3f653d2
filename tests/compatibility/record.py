"""Write down what a release stores, for `test_released.py` to hold later code to.

Run it once, in a checkout of the release, and commit the new folder:

    python tests/compatibility/record.py tests/compatibility/COMMIT

A release's folder is never edited or recorded again.
"""

import contextlib
import csv
import io
import json
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import models, nn, optim
from minigrad.course.commands.cli import main

COMMANDS = "lab", "grade", "demo", "doctor", "advise"


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"--[a-z][a-z-]*", text.getvalue())))


def every_layer():
    """A network with one of each layer that takes images or features."""
    return nn.Sequential(
        nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2),
        nn.AvgPool2d(2), nn.Flatten(), nn.Linear(12, 6), nn.BatchNorm1d(6), nn.GELU(),
        nn.LayerNorm(6), nn.Tanh(), nn.Dropout(0.25), nn.Identity(), nn.Sigmoid(),
    )  # fmt: skip


def later_layers():
    """A network with one of each layer that `every_layer` lacks."""
    return nn.Sequential(
        nn.ConvTranspose2d(2, 4, 2), nn.GroupNorm(2, 4), nn.LeakyReLU(0.2, inplace=True),
        nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(2), nn.ReLU(inplace=True), nn.Flatten(),
        nn.RMSNorm(16), nn.SiLU(), nn.Softmax(1), nn.LogSoftmax(1),
    )  # fmt: skip


def training_run():
    """All that a run saves in order to resume, by name."""
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    scaler = mg.GradScaler()
    merge = mg.GradientMerge(optimizer, k_steps=4, scheduler=scheduler, scaler=scaler)
    names = "model", "optimizer", "scheduler", "scaler", "merge"
    return dict(zip(names, (model, optimizer, scheduler, scaler, merge)))


def go_on(run):
    """Six micro-batches, which end inside a window, and then the first layer's weight."""
    for _ in range(6):
        run["merge"].backward((run["model"](mg.randn(2, 4)) ** 2).mean())
    return run["model"][0].weight.tolist()


def stored_run(folder):
    """A run that stopped inside a window, as a nested state; and a tape."""
    run = training_run()
    go_on(run)
    state = {name: part.state_dict() for name, part in run.items()}
    mg.save(state | {"rng": mg.get_rng_state()}, folder / "run.safetensors")
    resumed = go_on(run)
    with mg.MemoryTape() as tape:
        mg.checkpoint(run["model"], mg.randn(64, 4)).sum().backward()
    tape.save(folder / "tape.json")
    return {"resumed": resumed, "tape": [tape.peak, tape.rise, tape.peak_of("activation")]}


def train(model, x, optimizer):
    optimizer.zero_grad()
    (model(x) ** 2).mean().backward()
    optimizer.step()


def stored_things(folder):
    """A weights file, and a pickle of tensors, modules and an optimizer, with their results."""
    mg.manual_seed(0)
    images, ids = mg.randn(4, 2, 8, 8), mg.randint(7, (2, 4))
    sizes = {"vocab_size": 7, "context": 4, "layers": 1, "width": 4, "heads": 2}
    things = {
        "layers": (every_layer(), images),
        "resnet": (models.resnet18(3, width=1, in_channels=2), images),
        "gpt": (models.gpt(**sizes), ids),
        "bert": (models.bert_base(**sizes), ids),
        "llama": (models.llama(**sizes), ids),
        "later layers": (later_layers(), images),
    }
    model = things["layers"][0]
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    train(model, images, optimizer)
    results = {name: net.eval()(x).tolist() for name, (net, x) in things.items()}
    mg.save(model.state_dict(), folder / "weights.safetensors")
    things["optimizer"] = optimizer
    things["losses"] = nn.CrossEntropyLoss(ignore_index=1), nn.MSELoss(reduction="sum")
    things["later losses"] = nn.NLLLoss(), nn.BCELoss(reduction="sum"), nn.BCEWithLogitsLoss()
    things["containers"] = nn.ModuleDict({"a": nn.ModuleList([nn.Embedding(3, 2, padding_idx=0)])})
    things["bfloat16"] = mg.tensor([1.5, 3e38]).bfloat16()
    things["tensors"] = [
        mg.tensor([1.5, -2.0], requires_grad=True),
        mg.arange(6).reshape(2, 3).T,
        mg.tensor(np.float16(0.5)),
        mg.zeros(10**6, 10**6, device="meta"),
    ]
    (folder / "things.pickle").write_bytes(pickle.dumps(things))
    train(model, images, optimizer)
    return results | {"layers, an update later": model(images).tolist()}


def solved(path):
    """The code cells of a solved exercise notebook, by their ids."""
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return {c["id"]: "".join(c["source"]) for c in cells if c["cell_type"] == "code"}


def graded(cells, folder):
    """The rows of `grades.csv` for one student who handed in these cells."""
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [blank | {"id": id, "source": source} for id, source in cells.items()]
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (folder / "sent").mkdir()
    (folder / "sent" / "student.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    options = ["--seed", "7", *["--no-sandbox"] * (sys.platform == "win32")]
    main(["grade", str(folder / "sent"), "--output", str(folder / "marks"), *options])
    with (folder / "marks" / "grades.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def record(folder):
    folder.mkdir(exist_ok=True)
    answers = {path.stem: solved(path) for path in sorted(Path("notebooks/solutions").iterdir())}
    with tempfile.TemporaryDirectory() as scratch:
        grades = graded(answers["04_accumulation"], Path(scratch))
    tables = {
        "flags": {command: flags(command) for command in COMMANDS},
        "results": stored_things(folder) | stored_run(folder),
        "answers": answers,
        "grades": dict(enumerate(grades)),
    }
    for name, table in tables.items():
        rows = ",\n".join(f"{json.dumps(str(k))}: {json.dumps(v)}" for k, v in table.items())
        (folder / f"{name}.json").write_text(f"{{\n{rows}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
