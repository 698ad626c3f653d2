"""The repository's address and the Colab links, from the variables that GitHub Actions sets.

With an address, pages show their `{only} repository` parts, with the address in place of
REPOSITORY_URL. On github.com they also show their `{only} colab` parts.

Colab opens notebooks from GitHub, but not from a site. The repository's own notebooks will not do:
they show their answers, and do not install minigrad. So the build writes the content of a branch
for Colab, in `_build/colab`, and .github/workflows/pages.yml pushes it.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.errors import ConfigError

GITHUB = "https://github.com"
COLAB = "https://colab.research.google.com/github"
BRANCH = "colab-notebooks"
# For each extra, what shows that a notebook's code needs it. Colab has a CuPy of its own.
EXTRAS = {"mpi": "distributed", "pretrained": "pretrained", "pytorch": "import torch"}


def address() -> str:
    """The repository's address, or "" if the environment names none."""
    name = os.environ.get("GITHUB_REPOSITORY", "")
    if name and not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        raise ConfigError(f"GITHUB_REPOSITORY is {name!r}. Set it to OWNER/NAME, or unset it.")
    return name and f"{os.environ.get('GITHUB_SERVER_URL', GITHUB)}/{name}"


def colab_link(app: Sphinx, notebook: str) -> str:
    """The address that opens a notebook of the handout in Colab, or "" if there is none."""
    url = app.config.repository_address
    if not url.startswith(f"{GITHUB}/"):
        return ""
    return f"{COLAB}{url.removeprefix(GITHUB)}/blob/{BRANCH}/{notebook}"


def write_colab_branch(app: Sphinx, handout: Path, wheel: Path) -> None:
    """The wheel, and the handout with a cell that installs it at the top of each notebook."""
    folder = Path(app.outdir).parent / "colab"
    shutil.rmtree(folder, ignore_errors=True)
    if not app.tags.has("colab"):
        return
    shutil.copytree(handout, folder)
    shutil.copy(wheel, folder)
    url = f"{app.config.repository_address}/raw/{BRANCH}/{wheel.name}"
    for path in folder.rglob("*.ipynb"):
        notebook = json.loads(path.read_text(encoding="utf-8"))
        code = "".join("".join(c["source"]) for c in notebook["cells"] if c["cell_type"] == "code")
        extras = ",".join(["weights", *(extra for extra, sign in EXTRAS.items() if sign in code)])
        if 'device("auto")' in code:  # the others would only use up the reader's time on a GPU
            notebook["metadata"].update(accelerator="GPU", colab={"gpuType": "T4"})
        notebook["cells"].insert(0, _install_cell(f"minigrad-course[{extras}] @ {url}"))
        path.write_text(json.dumps(notebook, indent=1), encoding="utf-8")


def _install_cell(requirement: str) -> dict[str, Any]:
    # Not the `course` extra: that would install JupyterLab over Colab's own server.
    source = (
        "# Run this cell first, and again in each new runtime. It installs the course.\n"
        f'%pip install --quiet "{requirement}" scikit-learn'
    )
    blank = {"metadata": {}, "outputs": [], "execution_count": None}
    return {"cell_type": "code", "id": "install-on-colab", "source": source, **blank}


def configure(app: Sphinx, config: Any) -> None:
    if url := config.repository_address:
        app.tags.add("repository")
        config.html_theme_options.update(
            repository_url=url, repository_provider="github", use_repository_button=True
        )
    if colab_link(app, ""):
        app.tags.add("colab")


def fill_in_address(app: Sphinx, page: str, source: list[str]) -> None:
    source[0] = source[0].replace("REPOSITORY_URL", app.config.repository_address)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_config_value("repository_address", address(), "env")
    app.connect("config-inited", configure)
    app.connect("source-read", fill_in_address)
    return {"parallel_read_safe": True}
