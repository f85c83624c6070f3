"""Choose the encoding of a text file, and refuse text that the choice has garbled."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit

from logitkit.tables.formats import not_a_table, open_bytes
from logitkit.tables.request import ReadOptionError
from logitkit.text import option

# The encoding that is assumed for a file that is not Unicode. Nearly any bytes are valid in it.
WESTERN = "windows-1252"
# The encoding is chosen from this many bytes at the start of a file, extended to the end of a line.
_SAMPLE_BYTES = 16_000_000
# A file is taken to be binary if it has a NUL among this many of its first characters.
_START_CHARACTERS = 24
# In each column, at most this many distinct cells that are not ASCII are checked for garbling.
_EXAMINED_CELLS = 1_000
# Symbols of Windows-1252 that no Western word holds, such as the currency sign and lone accents.
_RARE = r"[\xa4\xa6\xa8\xac\xaf\xb6\xb8\u0192\u02c6\u02dc]"
# Patterns that appear when another code page is read as Windows-1252, but not in Western text.
_GARBLED = re.compile(
    # A word of two or more characters, which has an accented letter and no plain one.
    r"(?<![A-Za-z\x80-\uffff])(?=[\x80-\uffff]*[À-ÖØ-öø-ÿ])[^\0-\x7f\xa0«»“”„]{2,}(?![A-Za-z])"
    # Four characters in a row that are not ASCII.
    r"|[^\0-\x7f\xa0€£]{4}"
    # A rare symbol against a letter, or another symbol inside a word.
    rf"|{_RARE}[^\W\d]|[^\W\d]{_RARE}|[a-z][³¹¼¾±¿][a-z]"
)


def find_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        start, end = file.read(_SAMPLE_BYTES), file.readline(_SAMPLE_BYTES)
    # `readline` can stop partway through a UTF-16 or UTF-32 newline. The newline's remaining bytes
    # are zeros, so zeros are added to complete it.
    sample = b"".join([start, end, bytes(4 - (len(start) + len(end)) % 4)])
    found = UnicodeDammit(sample, user_encodings=["utf-8", WESTERN])
    encoding = found.original_encoding or ""
    first = (found.unicode_markup or "")[:_START_CHARACTERS]
    # UnicodeDammit reports an encoding other than Unicode or Windows-1252 only as a guess, so such
    # a file is refused, as a binary file is.
    if not encoding.startswith(("utf-", WESTERN)) or "\0" in first.rstrip("\0"):
        raise not_a_table()
    return encoding


def encoding_advice() -> str:
    return (
        f"The file is not Unicode, so it was read as {WESTERN}. If it has another encoding, name "
        f"it, as in {option('encoding', 'gbk')} for Chinese or {option('encoding', 'cp1251')} for "
        "Russian."
    )


def refuse_garbled(cells: pa.Array | pa.ChunkedArray) -> None:
    """Refuse `cells` that were decoded as `WESTERN` by default, if the result looks garbled."""
    others = pc.unique(cells.filter(pc.invert(pc.string_is_ascii(cells))))
    for cell in filter(_GARBLED.search, others[:_EXAMINED_CELLS].to_pylist()):
        raise ReadOptionError(
            f"The text {cell[:40]!r} looks garbled. {encoding_advice()} If the text is right, pass "
            f"{option('encoding', 'cp1252')}."
        )
