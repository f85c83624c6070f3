"""Unpack a file, tell its format from its first bytes, and name formats that are not read."""

import gzip
import os
import re
import shutil
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

from logitkit.errors import DataError
from logitkit.text import preview

UNPACKED_BYTES = 2_000_000_000
_HEAD_BYTES = 65_536  # an ARFF file can start with pages of comments
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"

# Names do not tell the format: .dta and .dat are used for text too, and a pipe has no name.
_READ = {
    "parquet": rb"PAR1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "sav": rb"\$FL[23]",
    "por": rb"(?s).{40}ASCII SPSS PORT FILE",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_SAVE = "Save the table as CSV"
_COPY = f"Copy its table to a spreadsheet. {_SAVE}"
_FETCH = "If it was downloaded, fetch the raw file instead. Otherwise use pandas.read_html"
_UNPACK = "Unpack it first"
_LOAD = "Load it in Python with {}, and pass the result or save it as CSV".format


_R_DATA = "an R data file (rds or RData)", 'In R, load it and run write.csv(table, "table.csv")'
_NOT_READ = {
    rb"(RD[ABX][23]\n|[XB]\n\x00)|A\n[23]\n\d{6}\n": _R_DATA,
    rb"(?i)(?:\s*+%[^\n]*+)*+\s*+@relation\s": ("a Weka ARFF file", _LOAD("scipy.io.arff")),
    rb"\s*+\{[^\n]*\}\s*\n\s*+\{": ("JSON Lines", _LOAD("pandas.read_json(path, lines=True)")),
    rb'\s*(\{\s*"[^"\n]*"\s*:|\[\s*[{\[])': ("JSON", _LOAD("pandas.read_json")),
    rb"(?i)\s*<(!doctype html|html|table)[\s>]": ("an HTML page", _FETCH),
    rb"\s*<\?xml\s": ("XML", _LOAD("pandas.read_xml")),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", _LOAD("scipy.io.loadmat")),
    rb"\x89HDF": ("an HDF5 file", _LOAD("pandas.read_hdf or h5py")),
    rb"CDF[\x01\x02\x05]": ("a NetCDF file", _LOAD("xarray.open_dataset")),
    rb"ARROW1|FEA1": ("a Feather (Arrow IPC) file", _LOAD("pandas.read_feather")),
    rb"\xff{4}": ("an Arrow IPC stream", _LOAD("pyarrow.ipc.open_stream(path).read_all()")),
    rb"ORC[\x00-\x1f]": ("an ORC file", _LOAD("pandas.read_orc")),
    rb"Obj\x01": ("an Avro file", _LOAD("polars.read_avro")),
    rb"SQLite format 3": ("a SQLite database", _LOAD("pandas.read_sql")),
    rb"(?s).{8}DUCK.\x00": ("a DuckDB database", _LOAD("duckdb.connect")),
    rb"(?s).{4}Standard (Jet|ACE) DB": ("an Access database", _SAVE),
    rb"\x80[\x02-\x05]": ("a Python pickle", _LOAD("pandas.read_pickle, if you trust it")),
    rb"\x93NUMPY": ("a NumPy array (npy)", _LOAD("numpy.load")),
    rb"%PDF-": ("a PDF document", _COPY),
    rb"\{\\rtf": ("an RTF document", _COPY),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("a picture", _SAVE),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the data with: git lfs pull"),
    rb"7z\xbc\xaf": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a": ("a RAR archive", _UNPACK),
    rb"(?s).{257}ustar[\x00 ]": ("a tar archive", _UNPACK),
    rb"BZh\d1AY": ("compressed with bzip2", _UNPACK),
    rb"\xfd7zXZ": ("compressed with xz", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
}
# These share their first bytes with workbooks or compressed text, so only the name tells them.
_BY_SUFFIX = {
    (".rds", ".rda", ".rdata"): _R_DATA,
    (".doc", ".docx"): ("a Word document", _COPY),
    (".odt", ".ppt", ".pptx"): ("a document", _COPY),
    (".numbers",): ("an Apple Numbers file", _SAVE),
    (".npz",): ("a NumPy archive (npz)", _LOAD("numpy.load")),
    (".omv", ".jasp"): ("a jamovi or JASP file", _SAVE),
}


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, gzipped or not."""
    return cast(IO[bytes], gzip.open(path)) if _starts_with(path, _GZIP) else path.open("rb")


def format_of(path: Path, is_text: bool) -> str:
    """Return "text" or a key of `_READ`. `is_text` says that the user gave the layout of text."""
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    kind = next((kind for kind, start in _READ.items() if re.match(start, head)), "text")
    found = [named for ends, named in _BY_SUFFIX.items() if path.suffix.lower() in ends]
    if kind == "text" and not is_text:
        found += [named for start, named in _NOT_READ.items() if re.match(start, head)]
    elif kind != "text" and _starts_with(path, _GZIP):
        found.append(("compressed with gzip, but is not text", _UNPACK))
    if found:
        raise DataError("It is {}, which logitkit does not read. {}.".format(*found[0]))
    return "parquet" if kind == "text" and path.suffix.lower() == ".parquet" else kind


def regular_file(path: str | os.PathLike[str], stack: ExitStack) -> Path:
    """Return `path`, or a copy of the table in a pipe or a zip archive, which `stack` removes."""
    file, from_stdin = Path(os.path.expanduser(path)), os.fspath(path) == "-"
    if from_stdin or file.is_fifo():  # a pipe can be read only once
        pipe = sys.stdin.buffer if from_stdin else stack.enter_context(file.open("rb"))
        file = Path(stack.enter_context(TemporaryDirectory()), "table")
        with file.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    if not _starts_with(file, _ZIP) or any(file.suffix.lower() in ends for ends in _BY_SUFFIX):
        return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    if sum(part.file_size for part in archive.infolist()) > UNPACKED_BYTES:
        raise DataError(f"It unpacks to over {UNPACKED_BYTES:,} bytes. Unpack it, or save as CSV.")
    names = archive.namelist()
    if any(name in ("[Content_Types].xml", "mimetype") or name[:3] == "xl/" for name in names):
        return file  # a workbook
    # macOS adds hidden files to an archive.
    names = [name for name in names if name.rpartition("/")[2][:1] not in ("", ".")]
    if len(names) != 1:
        raise DataError(
            f"It is a zip archive of {preview(names) or 'nothing'}. Unpack it, and name the file "
            "that holds the table."
        )
    try:
        return Path(archive.extract(names[0], stack.enter_context(TemporaryDirectory())))
    except RuntimeError as error:  # a password, or a rare kind of compression
        raise DataError(f"This zip archive must be unpacked first: {error}.") from error


def _starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature
