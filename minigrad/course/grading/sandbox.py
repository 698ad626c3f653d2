"""Run Python in the system's own sandbox: bubblewrap on Linux, and sandbox-exec on macOS.

It can read Python and the course, and write in one folder. It has no network.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import minigrad

SEATBELT = """(version 1) (deny default) (import "system.sb")
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem)
(allow signal (target same-sandbox))
(allow file-read* file-map-executable {readable})
(allow file-read* file-write* {folder})"""


def python(folder: Path) -> list[str]:
    """The command that starts Python, where it can write only in `folder`."""
    program = Path(sys.executable).resolve()
    prefixes = {"/", "/usr", "/usr/local", sys.prefix, sys.base_prefix, str(program.parents[1])}
    # No prefix whole, and not all of sys.path: a checkout is on that, with the solutions in it.
    readable = [Path(each, name) for each in prefixes for name in ("lib", "lib64", "pyvenv.cfg")]
    readable += [Path(each) for each in sys.path if each.endswith("-packages")]
    readable += [
        Path(minigrad.__file__).parent,
        Path("/etc/ld.so.cache"),
        Path("/etc/alternatives"),
    ]
    if sys.platform == "darwin":
        readable += [Path(sys.base_prefix), Path(sys.executable).parent]
        profile = SEATBELT.format(readable=_subpaths(*readable), folder=_subpaths(folder))
        return ["/usr/bin/sandbox-exec", "-p", profile, sys.executable]
    (folder / "tmp").mkdir()
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
    command += ["--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"]
    command += ["--bind", str(folder / "tmp"), "/tmp", "--bind", str(folder), str(folder)]
    for path in sorted([*readable, program]):
        command += ["--ro-bind-try", str(path), str(path)]
    if program != Path(sys.executable):  # a virtual environment's link
        command += ["--symlink", str(program), sys.executable]
    return [*command, "--remount-ro", "/", sys.executable]


def environment(folder: Path) -> dict[str, str]:
    """Its variables, which hold none of the instructor's tokens."""
    return {
        "HOME": str(folder),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)),
        "TMPDIR": str(folder),
        "USER": "student",
    }


def require() -> None:
    """Raise unless a sandbox starts here, and hides a file that lies outside its folder."""
    with tempfile.TemporaryDirectory() as name, tempfile.NamedTemporaryFile() as outside:
        folder = Path(name).resolve()
        trial = f"import os, minigrad; assert not os.access({outside.name!r}, os.R_OK), 'it leaks'"
        try:
            command = [*python(folder), "-c", trial]
            done = subprocess.run(command, cwd=folder, env=environment(folder), capture_output=True)
            if done.returncode == 0:
                return
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        except FileNotFoundError:
            cause = "bubblewrap is not installed"
    raise OSError(
        f"no sandbox can be had, so nothing was run: {cause}. On Linux, or in WSL on Windows, use "
        "`sudo apt install bubblewrap` or `conda install -c conda-forge bubblewrap`; it needs user "
        "namespaces. Or pass --no-sandbox, to run the students' code with all your rights."
    )


def _subpaths(*paths: Path) -> str:
    return " ".join(f"(subpath {json.dumps(str(p.resolve()), ensure_ascii=False)})" for p in paths)
