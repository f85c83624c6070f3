"""Groups of flags that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from logitkit.errors import DataError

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


MODEL = "The model"
Family = Literal["binary", "multinomial", "one-vs-rest", "ordinal", "conditional"]


@dataclass(frozen=True)
class ModelFlags:
    family: Annotated[Family | None, flag(MODEL, "By default it follows from the response.")] = None
    event: Annotated[
        str | None, flag(MODEL, "The class that a binary model is about.", metavar="LABEL")
    ] = None
    reference: Annotated[
        str | None, flag(MODEL, "The class to compare the others with.", metavar="LABEL")
    ] = None
    order: Annotated[str | None, flag(MODEL, "The classes, lowest first.", metavar="A,B,C")] = None
    weights: Annotated[
        str | None, flag(MODEL, "How many times each row occurred.", metavar="COLUMN")
    ] = None
    offset: Annotated[
        str | None, flag(MODEL, "A known part of the log-odds.", metavar="COLUMN")
    ] = None
    trials: Annotated[
        str | None, flag(MODEL, "Group sizes, when the response counts events.", metavar="COLUMN")
    ] = None
    strata: Annotated[
        str | None, flag(MODEL, "Matched sets, for a conditional model.", metavar="COLUMN")
    ] = None
    cluster: Annotated[str | None, flag(MODEL, "Groups of related rows.", metavar="COLUMN")] = None
    cov: Annotated[
        Literal["model", "HC0", "HC1", "HC3", "cluster"] | None,
        flag(MODEL, "The kind of standard errors."),
    ] = None
    missing: Annotated[
        Literal["drop", "error", "impute"], flag(MODEL, "For incomplete rows; drop by default.")
    ] = "drop"
    intercept: Annotated[bool, flag(MODEL, "Whether the model has an intercept.")] = True
    class_weight: Annotated[
        Literal["balanced"] | None, flag(MODEL, "Give every class the same total weight.")
    ] = None
    tol: Annotated[
        float | None, flag(MODEL, "Distance from the optimum allowed, in standard errors.")
    ] = None
    max_iter: Annotated[int | None, flag(MODEL, "The most iterations to try.")] = None
    threads: Annotated[int | None, flag(MODEL, "By default, all cores.")] = None
    progress: Annotated[
        bool | None, flag(MODEL, "By default, shown on a terminal.", "--progress/--no-progress")
    ] = None

    def keywords(self) -> dict[str, Any]:
        order = self.order and [label.strip() for label in self.order.split(",")]
        progress = sys.stderr.isatty() if self.progress is None else self.progress
        return vars(self) | {"order": order, "progress": progress}
