"""List the files in a folder or a zip, as if each zip in it were a folder."""

import os
import re
import unicodedata
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

Parts = tuple[str, ...]
MOST_FILES, MOST_GB, DEEPEST = 20_000, 2, 3  # for one zip; all zips together may hold twice that
CLUTTER = re.compile(  # what tools leave behind. Any other name may be a student's, dot or no dot.
    r"(?i)__macosx|__pycache__|site-packages|thumbs\.db|desktop\.ini|\._.*|\.git[a-z]*|\.\w+_cache"
    r"|\.(ds_store|ipynb_checkpoints|virtual_documents|venv|idea|vscode|trash.*|handout)"
)
EMPTY = "the folder holds no notebook"


@dataclass(frozen=True)
class File:
    """A file that was sent, or an empty folder. Without a `path`, `fault` says why it has none."""

    parts: Parts  # the names of its folders and zips, and then its own
    path: Path | None = None
    fault: str = ""

    def __str__(self) -> str:
        return "/".join(self.parts)

    @cached_property
    def is_notebook(self) -> bool:
        """Whether it is named as a notebook, or starts as one does."""
        if re.search(r"(?i)\.ipynb(\.txt|\.json| ?\(\d+\))?$", self.parts[-1]):
            return True
        if self.path:
            with suppress(OSError), self.path.open("rb") as opened:
                start = opened.read(4096).replace(b"\0", b"")  # which leaves ASCII, even of UTF-16
                return bool(re.match(rb'(?s)[^\w<]*\{.*"(cell_type|nbformat|kernelspec)"', start))
        return False


class Lister:
    """Lists files, and unpacks zips into `scratch`, under names that no zip has chosen."""

    def __init__(self, scratch: Path, max_size: int, skip: set[Path]) -> None:
        self.scratch, self.max_size, self.skip = scratch, max_size, skip
        self.unpacked = 0.0  # as a multiple of what one zip may hold

    def files(self, root: Path) -> list[File]:
        """What a folder or a zip holds, at any depth. Any other file is listed alone."""
        if not root.exists():
            raise ValueError(f"{root} does not exist. Name the submissions' folder or zip.")
        alone = root.is_file() and root.suffix.lower() != ".zip" and not zipfile.is_zipfile(root)
        found = list(self._entry(root.resolve(), (_as_text(root.name),) if alone else (), 0))
        above = {file.parts[:end] for file in found for end in range(len(file.parts))}
        found = [file for file in found if file.fault != EMPTY or file.parts not in above]
        if faults := [file.fault for file in found if not file.parts]:
            raise ValueError(f"{root}: {faults[-1]}.")
        return sorted(set(found), key=lambda file: file.parts)

    def _entry(self, path: Path, parts: Parts, zips_above: int) -> Iterator[File]:
        """What lies at a path. That is never nothing: it may be a student."""
        suffix = Path(parts[-1]).suffix.lower() if parts else ".zip"
        if path.is_symlink():  # it could lead to another's work, or to the solutions
            yield File(parts, fault="a link, which is not followed. Put a copy in its place")
        elif not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
            yield File(parts, fault="you have no permission to read it")
        elif path.is_dir():
            yield File(parts, fault=EMPTY)
            for each in path.iterdir():
                if not CLUTTER.fullmatch(each.name) and each not in self.skip:
                    yield from self._entry(each, (*parts, _as_text(each.name)), zips_above)
        elif not (size := path.stat().st_size):
            yield File(parts, path if path.is_file() else None, "the file is empty")
        # Content alone will not do: a .docx or an .npz is a zip too.
        elif suffix == ".zip" or suffix in ("", ".ipynb") and zipfile.is_zipfile(path):
            yield from self._zip(path, parts, zips_above)
        elif suffix in (".gz", ".tar", ".tgz", ".7z", ".rar"):
            yield File(parts, fault="an archive, but not a zip: unpack it, and grade again")
        else:
            yield self._too_large(parts, size) or File(parts, path)

    def _zip(self, path: Path, parts: Parts, zips_above: int) -> Iterator[File]:
        try:  # the names in the class's own zip are the students', so must not come out garbled
            archive = zipfile.ZipFile(path, metadata_encoding=None if parts else "utf-8")
        except UnicodeDecodeError:
            yield File(parts, fault="its names are not in UTF-8. Unpack it, and name the folder")
            return
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
            yield File(parts, fault="the zip is damaged or cut short. Download it again")
            return
        with archive:
            yield File(parts, fault=EMPTY)
            wanted = {}
            for member in archive.infolist():
                names = re.split(r"[/\\]", _as_text(member.filename))
                kept = list(takewhile(lambda name: not CLUTTER.fullmatch(name), names))
                place = (*parts, *(name for name in kept if name not in ("", ".", "..")))
                if kept != names or names[-1] in ("", ".", ".."):
                    yield File(place, fault=EMPTY)
                elif too_large := self._too_large(place, member.file_size):
                    yield too_large
                else:
                    wanted[member] = place
            if fault := self._reserve(list(wanted), zips_above):
                yield File(parts, fault=f"{fault}. Unpack this one, and grade again")
                return
            for member, place in wanted.items():
                try:
                    with archive.open(member) as source:
                        content = source.read(member.file_size)
                except Exception as error:  # each method of compression has errors of its own
                    cause = "the zip has a password" if member.flag_bits & 1 else error
                    yield File(place, fault=f"cannot be unpacked: {cause}")
                else:
                    copy = self.scratch / uuid.uuid4().hex
                    copy.write_bytes(content)
                    yield from self._entry(copy, place, zips_above + 1)

    def _reserve(self, members: list[zipfile.ZipInfo], zips_above: int) -> str:
        """Count what a zip says that it holds, or else say which limit it passes."""
        gigabytes = sum(member.file_size for member in members) / 10**9
        share = max(len(members) / MOST_FILES, gigabytes / MOST_GB)
        if zips_above == DEEPEST:
            return f"zips lie more than {DEEPEST} deep"
        if share > 1 or self.unpacked + share > 2:
            return f"a zip may hold {MOST_FILES:,} files and {MOST_GB} GB, and all zips twice that"
        self.unpacked += share
        return ""

    def _too_large(self, parts: Parts, size: int) -> File | None:
        if size <= self.max_size * 10**6 or parts[-1].lower().endswith(".zip"):
            return None
        cause = f"too large: {size / 10**6:.1f} MB, and the limit is {self.max_size} MB"
        return File(parts, fault=f"{cause}. Clear its outputs, or raise --max-size")


def _as_text(name: str) -> str:
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())
