"""`minigrad doctor`: what is installed, which device the lessons will use, and what to fix."""

import os
import platform
from importlib import metadata

import minigrad as mg
from minigrad.errors import DeviceError, how_to_install

# For each extra: what it is for, and the packages that show whether it is there.
EXTRAS = {
    "course": ("the lessons", ("jupyterlab", "nbclient", "nbval", "scikit-learn")),
    "pretrained": ("pretrained models", ("huggingface-hub", "safetensors", "tokenizers")),
    "mpi": ("lesson 12's two workers", ("mpi4py",)),
    "pytorch": ("lesson 16 and `minigrad advise`", ("torch", "transformers")),
    "book": ("building the book", ("jupyter-book",)),
}


def run(options: object) -> None:
    """Print the report."""
    print(report())


def report() -> str:
    """Versions and devices, with the cause and the cure of whatever is missing."""
    rows = {
        "minigrad": _version("minigrad-course") or "not installed; running from its source",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "engine": _packages(("numpy", "matplotlib"), "figures", "course"),
        **{name: _packages(needs, use, name) for name, (use, needs) in EXTRAS.items()},
        "cuda": _cuda(),
        "device": _device(),
    }
    # Unwrapped, so that a command can be copied whole.
    return "\n".join(f"{name:<12}{text}" for name, text in rows.items())


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _packages(names: tuple[str, ...], use: str, extra: str) -> str:
    versions = {name: _version(name) for name in names}
    if missing := [name for name, version in versions.items() if version is None]:
        return f"lacks {', '.join(missing)}, for {use}. {how_to_install(extra)}"
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _cuda() -> str:
    builds = sorted(set(metadata.packages_distributions().get("cupy", ())))
    found = ", ".join(f"{name} {_version(name)}" for name in builds)
    if sum(name.startswith("cupy-cuda") for name in builds) > 1:
        found += " (they overwrite each other: uninstall all, then install one)"
    try:
        mg.device("cuda")
    except DeviceError as error:
        return f"{found}. {error}" if found else str(error)
    return f"{found or 'CuPy'} runs a kernel and a matrix product on the GPU."


def _device() -> str:
    try:
        device = mg.device("auto")
    except DeviceError as error:
        return f"The lessons will not start until MINIGRAD_DEVICE is changed or unset. {error}"
    chosen = " (set by MINIGRAD_DEVICE)" if os.environ.get("MINIGRAD_DEVICE") else ""
    if device == "meta":
        return f"meta{chosen}, which has no values to train on. Unset it for the lessons."
    with device:
        x = mg.tensor(3.0, requires_grad=True)
        with mg.enable_grad():
            (x * x).backward()
    check = "is right" if x.grad.item() == 6 else f"is wrong: {x.grad.item()} where 6 is due"
    return f"The lessons will run on {device}{chosen}. A trial gradient there {check}."
