"""Model files: JSON with a format number, written whole or not at all."""

import json
import os
from pathlib import Path
from typing import Any

from logitkit import __version__
from logitkit.errors import DataError
from logitkit.limits import MODEL_FILE_BYTES
from logitkit.tables.atomic import replacing

KIND = "logitkit model"
FORMAT = 1
_BLOCK_BYTES = 1 << 20


def write_model_file(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    header = {"kind": KIND, "format_version": FORMAT, "written_by": f"logitkit {__version__}"}
    # One line per part keeps the file readable without a line for every number.
    lines = (
        f" {json.dumps(key)}: {json.dumps(part, allow_nan=False)}"
        for key, part in (header | content).items()
    )
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > MODEL_FILE_BYTES:
        raise DataError(
            f"The model file would be larger than the limit of {MODEL_FILE_BYTES:,} bytes."
        )
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_model_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    name = repr(str(path))
    try:
        content = json.loads(_read_within_limit(Path(path).expanduser(), name))
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read the model file {name}: {error.strerror}.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(
            f"{name} is damaged, or is not a model file: it is not valid JSON ({error})."
        ) from None
    if not isinstance(content, dict) or content.get("kind") != KIND:
        raise DataError(f"{name} is not a logitkit model file.")
    version = content.get("format_version")
    if type(version) is not int or version < 1:
        raise DataError(f"The model file {name} is damaged: it has no format version.")
    if version > FORMAT:
        raise DataError(
            f"{name} has format version {version}, from a newer logitkit. This one reads up to "
            f"version {FORMAT}; upgrade logitkit to open it."
        )
    return content


def _read_within_limit(path: Path, name: str) -> bytearray:
    too_large = DataError(
        f"{name} is larger than the {MODEL_FILE_BYTES:,} bytes that a model file may be."
    )
    if path.stat().st_size > MODEL_FILE_BYTES:
        raise too_large
    with path.open("rb") as file:
        content = bytearray(file.read(_BLOCK_BYTES))
        # A large table, given by mistake, need not be read to its end to be refused.
        is_object = content.lstrip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff").startswith(b"{")
        # A pipe has no size to check beforehand.
        while is_object and len(content) <= MODEL_FILE_BYTES and (block := file.read(_BLOCK_BYTES)):
            content += block
    if len(content) > MODEL_FILE_BYTES:
        raise too_large
    return content
