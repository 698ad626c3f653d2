"""A reader's own text file, however it was saved, as passages to fine-tune on."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

__all__ = ["Passages", "load_passages", "read_text"]

_MAX_BYTES = 10_000_000
_MIN_PASSAGES = 10
_UNICODE = ["utf_8", "utf_16", "utf_32"]  # almost any bytes would pass for the older ones
_NOT_PROSE = re.compile(r"\A%PDF-|\A\{\\rtf|[\x00-\x08\x0e-\x1f]")
_INVISIBLE = re.compile(r"\ufeff|\x1b\[[0-9;]*m|\x1a\Z")  # BOMs, colours, and DOS's end of file


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """The text of a file, with "\\n" for every line ending and no byte order mark.

    UTF-8 is recognised, as are UTF-16 and UTF-32 by their byte order marks. Name any other
    encoding, as in `encoding="cp1252"`. A file that is empty or not text raises `ValueError`.
    """
    path = Path(path).expanduser()
    if (size := path.stat().st_size) > _MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and the most is {_MAX_BYTES:,}. Give a part.")
    data = path.read_bytes()
    # There is no threshold, since a table or a poem is text however untidy it looks.
    found = charset_normalizer.from_bytes(data, cp_isolation=_UNICODE, threshold=math.inf).best()
    text = _normalize(data.decode(encoding) if encoding else str(found))
    if (stray := _NOT_PROSE.search(text)) or (found is None and not encoding):
        cause = f"it holds {stray[0]!r}" if stray else "it is not Unicode"
        raise ValueError(
            f"{path} is not plain text: {cause}. If it is a PDF, RTF or Word document, or damaged, "
            "save its words as plain text, in UTF-8. Otherwise name its encoding: on Windows in "
            'western Europe and America, that is usually `encoding="cp1252"`.'
        )
    if not text:
        raise ValueError(f"{path} is empty, or holds only blanks. Give a file with text in it.")
    return text


def _normalize(text: str) -> str:
    """Write line endings, spaces and accents in one way, since a tokenizer tells ways apart."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\xa0", " "))
    return "\n".join(line.rstrip() for line in re.split(r"\r{0,2}\n|\r", text)).strip()


@dataclass(frozen=True, repr=False)
class Passages:
    """A text's token ids, on the host: nine tenths to train on, and the end held out."""

    training: np.ndarray
    held_out: np.ndarray
    tokens: int  # in a passage

    def batches(
        self, size: int, count: int, seed: int = 0, held_out: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`count` batches of passages that start anywhere: ids, and the id that follows each."""
        ids, rng = self.held_out if held_out else self.training, np.random.default_rng(seed)
        for _ in range(count):
            starts = rng.integers(len(ids) - self.tokens, size=(size, 1))
            rows = ids[starts + np.arange(self.tokens + 1)]
            yield rows[:, :-1], rows[:, 1:]

    def __repr__(self) -> str:
        return (
            f"Passages({len(self.training):,} tokens to train on, {len(self.held_out):,} held out)"
        )


def load_passages(
    path: str | os.PathLike[str], tokenizer: Any, tokens: int = 128, encoding: str | None = None
) -> Passages:
    """Read a file with `read_text`, and turn it into ids with one of `models.tokenizer`'s."""
    if not isinstance(tokens, int | np.integer) or tokens < 1:
        raise ValueError(f"A passage has 1 token or more, not {tokens!r}.")
    ids = np.array(tokenizer.encode(read_text(path, encoding)).ids, np.int64)
    if len(ids) < (least := _MIN_PASSAGES * (tokens + 1)):
        raise ValueError(
            f"{path} is too short: it makes {len(ids):,} tokens, and {_MIN_PASSAGES} passages of "
            f"{tokens} need {least:,}, or about {least * 3 // 4:,} English words. Give a longer "
            "text, or lower `tokens`."
        )
    cut = len(ids) - len(ids) // _MIN_PASSAGES
    return Passages(ids[:cut], ids[cut:], tokens)
