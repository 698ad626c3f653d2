"""A tape's JSON file, which is also what the viewer draws. book/viewer.md describes the format."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from minigrad.memory.files import write_whole

FORMAT, VERSION = "minigrad-tape", 1

# Each table's columns, in the order of the fields of `Kernel` and of `Lifetime`.
TABLES: dict[str, dict[str, type]] = {
    "kernels": {"op": str, "phase": str, "work": int},
    "lifetimes": {
        "kind": str, "op": str, "module": str, "bytes": int,
        "born": int, "freed": int, "holder": str, "recomputed": bool,
    },
}  # fmt: skip


class _Damage(Exception):
    """What is wrong with the content of a file."""


def to_data(tape: Any) -> dict[str, Any]:
    """The content of a tape's file. Each text is stored once, and columns hold its position."""
    positions: dict[str, int] = {}

    def column(rows: Sequence[Any], name: str, holds: type) -> list[int]:
        values = [getattr(row, name) for row in rows]
        if holds is str:
            return [positions.setdefault(text, len(positions)) for text in values]
        return [int(value) for value in values]

    tables = {}
    for table, columns in TABLES.items():
        rows = getattr(tape, table)
        tables[table] = {name: column(rows, name, holds) for name, holds in columns.items()}
    header = {"format": FORMAT, "version": VERSION, "limit": tape.limit}
    return header | {"strings": list(positions)} | tables


def write(tape: Any, path: str | os.PathLike[str]) -> None:
    """Write the file in ASCII, which no editor's choice of encoding can garble."""
    write_whole(path, json.dumps(to_data(tape), separators=(",", ":")).encode() + b"\n")


def read(path: str | os.PathLike[str], kinds: Collection[str]) -> tuple[list, list, int | None]:
    """The rows of a file's kernels and of its lifetimes, and its limit, all checked."""
    data = _parse(Path(path).expanduser())
    try:
        if (version := _whole(data.get("version"), '"version"', least=1)) > VERSION:
            raise ValueError(
                f"{path} is a tape of version {version}, and this minigrad reads up to version "
                f"{VERSION}. Upgrade minigrad to open it."
            )
        kernels, lifetimes = _rows(data, "kernels"), _rows(data, "lifetimes")
        _check_sense(kernels, lifetimes, kinds)
        limit = None if data.get("limit") is None else _whole(data["limit"], '"limit"')
    except _Damage as damage:
        raise ValueError(f"{path} is damaged: {damage}. Save the tape again.") from None
    return kernels, lifetimes, limit


def _parse(path: Path) -> dict[str, Any]:
    wanted = 'Give a file that `tape.save("name.json")` wrote.'
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. {wanted}")
    if path.suffix.lower() == ".html":
        raise ValueError(f"{path} is a page, to open in a browser. {wanted}")
    try:
        data = json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. {wanted} If it is one, use UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is cut short, damaged or not JSON ({error}). {wanted}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f'{path} is JSON, but not a tape: it lacks "format": "{FORMAT}". {wanted}')
    return data


def _rows(data: dict[str, Any], table: str) -> list[tuple]:
    strings = data.get("strings")
    if not isinstance(strings, list) or not all(isinstance(text, str) for text in strings):
        raise _Damage('"strings" is not a list of texts')
    columns = []
    for name, holds in TABLES[table].items():
        where = f'"{name}" in "{table}"'
        values = data[table].get(name) if isinstance(data.get(table), dict) else None
        if not isinstance(values, list):
            raise _Damage(f"it lacks the list {where}")
        numbers = [_whole(value, where) for value in values]
        if holds is str and numbers and max(numbers) >= len(strings):
            raise _Damage(f'{where} holds {max(numbers)}, which is past the end of "strings"')
        columns.append([strings[n] if holds is str else holds(n) for n in numbers])
    if len({len(column) for column in columns}) > 1:
        raise _Damage(f'the lists in "{table}" differ in length')
    return list(zip(*columns))


def _whole(value: Any, where: str, least: int = 0) -> int:
    """A whole number, which a program that resaves JSON may have written as 4096.0 or 1e21."""
    if isinstance(value, int | float) and least <= value < 1e100 and value == int(value):
        return int(value)
    raise _Damage(f"{where} holds {json.dumps(value):.40}, not a whole number from {least} up")


def _check_sense(kernels: list[tuple], lifetimes: list[tuple], kinds: Collection[str]) -> None:
    if not kernels:
        raise _Damage('"kernels" is empty, though every tape has a tick 0')
    total = 0
    for number, (kind, _, _, nbytes, born, freed, _, _) in enumerate(lifetimes):
        if kind not in kinds:
            raise _Damage(f"buffer {number} is of the unknown kind {kind!r:.40}")
        if not born <= freed <= len(kernels):
            raise _Damage(f"buffer {number} lives from tick {born} to {freed}, of {len(kernels)}")
        total += nbytes
    if total >= 2**63:
        raise _Damage("its buffers have more bytes than 64 bits can count")
