"""A reader's file, as editors really save it."""

import codecs
import gzip
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minigrad.course.text import load_passages, read_text

TEXT = "Zoë’s café opened at 9.\n\n\tIt cost £5, or 六 yuan. 🙂\nThe end"
BY_CHARACTER = SimpleNamespace(encode=lambda text: SimpleNamespace(ids=list(map(ord, text))))
SAVED_AS = {
    "utf-8": [b"", codecs.BOM_UTF8],
    "utf-16-le": [codecs.BOM_UTF16_LE],
    "utf-16-be": [codecs.BOM_UTF16_BE],
    "utf-32-le": [codecs.BOM_UTF32_LE],
    "utf-32-be": [codecs.BOM_UTF32_BE],
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "my café notes.txt"

    def save(data):
        path.write_bytes(data)
        return path

    return save


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding, bom", [(e, b) for e in SAVED_AS for b in SAVED_AS[e]])
def test_every_encoding_and_line_ending_reads_the_same(saved, encoding, bom, ending):
    assert read_text(saved(bom + (TEXT + "\n").replace("\n", ending).encode(encoding))) == TEXT


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), st.data())
def test_any_script_survives(saved, text, data):
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    assert read_text(saved(text.encode(encoding))) == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["Жили были дед да баба", "一行目です。\n二行目です。"])
def test_utf_16_with_no_mark_must_be_named(saved, text, encoding):
    with pytest.raises(ValueError, match="name its encoding"):
        read_text(saved(text.encode(encoding)))
    assert read_text(saved(text.encode(encoding)), encoding) == text


def test_split_accents_joined_files_and_an_end_of_file_mark(saved):
    split = unicodedata.normalize("NFD", TEXT + "\n").encode("utf-8-sig")
    assert read_text(saved(split + split + b"\x1a")) == f"{TEXT}\n{TEXT}"


def test_what_an_editor_does_not_show_is_dropped(saved):
    pasted = "\x1b[32m" + TEXT.replace(" ", "\xa0").replace("\n", " \n") + "\x1b[0m"
    assert read_text(saved(pasted.encode())) == TEXT


def test_an_old_encoding_is_never_guessed(saved):
    path = saved("one\r\ntwo\r\ncafé".encode("cp1252"))
    with pytest.raises(ValueError, match='it is not Unicode.*encoding="cp1252"'):
        read_text(path)
    assert read_text(path, encoding="cp1252") == "one\ntwo\ncafé"
    with pytest.raises(LookupError, match="unknown encoding"):
        read_text(path, encoding="windows")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("café", "cp1252"), ("Жили были!", "cp1251"), ("これです。", "shift_jis")],
)
def test_an_old_encoding_is_not_taken_for_utf_16(saved, text, encoding):
    data = text.encode(encoding)
    assert data.decode("utf-16-le")  # it could be read so, as nonsense
    with pytest.raises(ValueError, match="name its encoding"):
        read_text(saved(data))
    assert read_text(saved(data), encoding) == text


@pytest.mark.parametrize("text", ["BMW makes cars", "a+AGE-b ~{<:~}", "|--+--| " * 99 + "|é"])
def test_text_that_looks_like_something_else_is_read(saved, text):
    assert read_text(saved(text.encode())) == text


def test_with_its_encoding_named_a_damaged_file_is_told_the_place(saved):
    with pytest.raises(ValueError, match="utf-16.*position .* truncated"):
        read_text(saved(TEXT.encode("utf-16")[:-1]), encoding="utf-16")


BAD = {
    "no bytes": (b"", "is empty"),
    "blanks": (b" \r\n\t\n", "is empty"),
    "only a mark": (codecs.BOM_UTF16_LE, "is empty"),
    "pdf": (b"%PDF-1.7\nwords", "PDF"),
    "rtf": (b"{\\rtf1\\ansi words}", "RTF"),
    "docx": (b"PK\x03\x04\x14\x00", "Word"),
    "gzip": (gzip.compress(TEXT.encode(), mtime=0), "is not plain text"),
    "noise": (np.random.default_rng(0).bytes(5000), "is not plain text"),
    "a stray zero": (b"some plain\x00 words in one line.", r"it holds .\\x00"),
    "a stray zero in cp1252": (
        "un thé\x00 et un café, pour deux.".encode("cp1252"),
        "is not plain text",
    ),
    "png": (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "is not plain text"),
    "zeros": (bytes(1000), "is not plain text"),
    "small integers": (np.arange(90, dtype="<u2").tobytes(), "is not plain text"),
    "cut short": (TEXT.encode("utf-16")[:-1], "name its encoding"),
    "huge": (b"word " * 2_000_001, "the most is 10,000,000"),
}


@pytest.mark.parametrize("kind", BAD)
def test_what_is_not_text_is_named(saved, kind):
    data, says = BAD[kind]
    with pytest.raises(ValueError, match=f"my café notes.txt.*{says}"):
        read_text(saved(data))


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo.txt"):
        read_text(tmp_path / "typo.txt")
    with pytest.raises(OSError, match=tmp_path.name):
        read_text(tmp_path)


def test_a_text_that_is_too_short_is_told_how_long_to_be(saved):
    with pytest.raises(ValueError, match="too short: it makes 89 tokens.* need 90"):
        load_passages(saved(b"x" * 89), BY_CHARACTER, tokens=8)
    with pytest.raises(ValueError, match="1 token or more"):
        load_passages(saved(b"x" * 89), BY_CHARACTER, tokens=0)


@pytest.mark.parametrize("length", [90, 99, 200])
def test_passages_cover_the_text_and_keep_its_end_apart(saved, length):
    first = ord("一")
    text = "".join(chr(first + i) for i in range(length))
    passages, seen = load_passages(saved(text.encode()), BY_CHARACTER, tokens=8), []
    for held_out in (False, True):
        ((x, y),) = passages.batches(3000, count=1, held_out=held_out)
        assert x.shape == (3000, 8) and (np.diff(x) == 1).all() and (y == x + 1).all()
        seen.append(np.union1d(x, y) - first)
    assert np.concatenate(seen).tolist() == list(range(length))
    assert len(seen[1]) == length // 10
