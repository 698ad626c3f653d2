"""Writing a file so that a failure loses nothing."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ABANDONED = 600  # seconds without a write, after which a draft is no running save's


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which replaces `path` if the block ends well, and else is deleted."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in. Make it first.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    for left in path.parent.glob(".minigrad-*.part"):  # by a save that was killed
        with suppress(OSError):
            if max(p.stat().st_mtime for p in (left, *left.iterdir())) < time.time() - ABANDONED:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(".part", ".minigrad-", path.parent) as folder:
        (draft := Path(folder, "draft")).touch()
        permissions = (path if path.exists() else draft).stat().st_mode  # private stays private
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(permissions)
        draft.replace(path)


def write_whole(path: str | os.PathLike[str], contents: bytes) -> None:
    """Write a file whole or not at all: if the write fails, an earlier file is untouched."""
    with draft_of(path) as draft:
        draft.write_bytes(contents)
