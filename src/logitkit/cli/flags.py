"""Groups of flags that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from logitkit.errors import DataError
from logitkit.problem.options import DECLARED, Declaration, Options

if TYPE_CHECKING:
    from logitkit.tables.options import ReadOptions

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A text, xlsx, Parquet, SPSS, Stata, SAS or LIBSVM file; - for standard input.",
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by `fit -o`.")]
Unseen = Annotated[
    Literal["error", "missing", "baseline"],
    typer.Option(help="What to do with a level not seen at fitting."),
]


def flag(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False
    )


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter of `command` as flags of their own."""
    parameters = inspect.signature(command).parameters.values()
    groups = {one.name: one.annotation for one in parameters if is_dataclass(one.annotation)}
    spread = [one for one in parameters if one.name not in groups]
    for group in groups.values():
        spread += inspect.signature(group).parameters.values()  # type: ignore[arg-type]

    @functools.wraps(command)
    def regroup(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})  # type: ignore[operator]
        command(**values)

    vars(regroup)["__signature__"] = inspect.Signature(
        [one.replace(kind=one.KEYWORD_ONLY) for one in spread]
    )
    regroup.__annotations__ = {one.name: one.annotation for one in spread}
    return regroup


def refuse_overwriting(output: Path | None, *inputs: str | Path) -> None:
    for source in map(Path, inputs):
        if output and output.is_file() and source.is_file() and output.samefile(source):
            raise DataError(
                f"The output would replace the input {str(source)!r}. Choose another name."
            )


FILE = "Reading the file (all worked out from it unless given)"


@dataclass(frozen=True)
class FileFlags:
    delimiter: Annotated[str | None, flag(FILE, "One character, or 'tab'.")] = None
    decimal: Annotated[str | None, flag(FILE, "The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, flag(FILE, "Such as utf-8 or cp1252.")] = None
    sheet: Annotated[str | None, flag(FILE, "A workbook's sheet, by name or number.")] = None
    header_row: Annotated[int | None, flag(FILE, "The row of column names; 0 for none.")] = None
    na: Annotated[
        list[str] | None, flag(FILE, "One more spelling of a missing value. Repeatable.")
    ] = None
    levels: Annotated[
        list[str] | None, flag(FILE, "A spelling such as NA that is a real value. Repeatable.")
    ] = None
    text: Annotated[list[str] | None, flag(FILE, "A column to keep as text. Repeatable.")] = None
    skip_footer: Annotated[int | None, flag(FILE, "How many rows at the end are not data.")] = None
    date_format: Annotated[str | None, flag(FILE, "Such as %d/%m/%Y.")] = None
    names: Annotated[
        str | None, flag(FILE, "The columns of a file without a header.", metavar="A,B,C")
    ] = None

    def options(self) -> "ReadOptions":
        from logitkit.tables.options import ReadOptions

        return ReadOptions(**vars(self))


def _model_flag(name: str, declared: Declaration, default: Any) -> tuple[str, Any, Any]:
    """Turn the declaration of an option of `fit` into the field of a flag."""
    takes: Any = declared.flag
    metavar = takes if isinstance(takes, str) else "A,B,C" if takes is list else None
    kind = Literal[declared.choices] if declared.choices else str if metavar else takes
    annotation = Annotated[kind | None, flag("The model", declared.help, metavar=metavar)]
    return name, annotation, None if name == "progress" else default


ModelFlags: Any = make_dataclass(
    "ModelFlags",
    [_model_flag(name, one, getattr(Options, name)) for name, one in DECLARED.items() if one.flag],
)


def model_keywords(flags: ModelFlags) -> dict[str, Any]:
    """The flags as keywords of `fit`. Progress is shown by default on a terminal."""
    lists = (name for name, text in vars(flags).items() if text and DECLARED[name].flag is list)
    keywords = vars(flags) | {n: [w.strip() for w in getattr(flags, n).split(",")] for n in lists}
    return keywords | {
        "progress": sys.stderr.isatty() if flags.progress is None else flags.progress
    }
