"""Unpack a file, and tell its format from its first bytes."""

import io
import os
import re
import shutil
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import pyarrow as pa

from logitkit.errors import DataError
from logitkit.tables.request import ReadOptionError
from logitkit.text import option, preview

# A zip archive is refused if it would unpack to more than this.
UNPACKED_BYTES = 2_000_000_000
# The format is told from this much of a file. An ARFF file can start with pages of comments.
_HEAD_BYTES = 65_536
# The first bytes of a zip archive, and so of an xlsx or ods workbook.
_ZIP = b"PK\x03\x04"
# Compression is told from the first bytes, since a pipe has no name. The keys are Arrow's names.
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY", "zstd": rb"\x28\xb5\x2f\xfd"}

# The first bytes of each binary format that is read. A file's name does not tell its format: .dta
# and .dat are used for text too, and a pipe has no name.
_READ = {
    "parquet": rb"PAR1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "sav": rb"\$FL[23]",
    "por": rb"(?s).{40}ASCII SPSS PORT FILE",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
# JSON, XML, HTML, ARFF, PDF, RTF and Git LFS pointers are text, but would be misread as tables.
_OTHER_TEXT = re.compile(
    rb'\s*+(\{\s*"[^"\n]*"\s*:|\[\s*[{\[]|<[?!]|(?i:<html|<table)|%PDF-|\{\\rtf|version https:)'
    rb"|(?:\s*+%[^\n]*+)*+\s*+(?i:@relation)\s"
)


def not_a_table() -> ReadOptionError:
    """Build the one refusal for every format that is not read."""
    return ReadOptionError(
        "It is not a table in a format that logitkit reads: text such as CSV, a workbook, Parquet, "
        "SPSS, Stata or SAS. Save it as one of those, or load it in Python and pass the result. If "
        f"it is text in another encoding, name that, as in {option('encoding', 'cp1251')}."
    )


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, compressed or not."""
    if (compression := _compression(path)) is None:
        return path.open("rb")
    return io.BufferedReader(pa.input_stream(str(path), compression))


def _compression(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(8)
    return next((name for name, start in _COMPRESSIONS.items() if re.match(start, head)), None)


def format_of(path: Path, is_text: bool) -> str:
    """Return "text" or a key of `_READ`. `is_text` says that the user gave the layout of text."""
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    kind = next((kind for kind, start in _READ.items() if re.match(start, head)), "text")
    if kind == "text" and not is_text and _OTHER_TEXT.match(head):
        raise not_a_table()
    if kind != "text" and (compression := _compression(path)):
        raise DataError(f"It is compressed with {compression}, but is not text. Unpack it first.")
    return "parquet" if kind == "text" and path.suffix.lower() == ".parquet" else kind


def regular_file(path: str | os.PathLike[str], stack: ExitStack) -> Path:
    """Return `path`, or a copy of the table in a pipe or a zip archive, which `stack` removes."""
    file, from_stdin = Path(os.path.expanduser(path)), os.fspath(path) == "-"
    if from_stdin or file.is_fifo():  # a pipe can be read only once
        pipe = sys.stdin.buffer if from_stdin else stack.enter_context(file.open("rb"))
        file = Path(stack.enter_context(TemporaryDirectory()), "table")
        with file.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    with file.open("rb") as start:
        if start.read(len(_ZIP)) != _ZIP:
            return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    if sum(part.file_size for part in archive.infolist()) > UNPACKED_BYTES:
        raise DataError(f"It unpacks to over {UNPACKED_BYTES:,} bytes. Unpack it, or save as CSV.")
    names = archive.namelist()
    if any(name in ("[Content_Types].xml", "mimetype") or name[:3] == "xl/" for name in names):
        return file  # An archive with these entries is a workbook, and is read as it is.
    # macOS adds hidden files to an archive.
    names = [name for name in names if name.rpartition("/")[2][:1] not in ("", ".")]
    if len(names) != 1:
        raise DataError(
            f"It is a zip archive of {preview(names) or 'nothing'}. Unpack it, and name the file "
            "that holds the table."
        )
    try:
        return Path(archive.extract(names[0], stack.enter_context(TemporaryDirectory())))
    except RuntimeError as error:  # The archive has a password, or a rare kind of compression.
        raise DataError(f"This zip archive must be unpacked first: {error}.") from error
