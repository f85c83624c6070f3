"""The groups of flags that commands share."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, is_dataclass, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from logitkit.choices import (
    AnyPenalty,
    ElasticNet,
    Firth,
    Lasso,
    NormalPrior,
    Ridge,
    StudentTPrior,
)
from logitkit.errors import DataError, missing_extra
from logitkit.problem.options import DECLARED, Declaration, Options

if TYPE_CHECKING:
    from logitkit.tables.request import ReadOptions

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
        from logitkit.tables.request import ReadOptions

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


PANEL = "Penalties and priors"
Name = Literal["ridge", "lasso", "elastic-net", "firth", "normal", "student-t"]

_SHRINKING = ("alpha", "standardize", "factors")
_KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "ridge": (Ridge, _SHRINKING),
    "lasso": (Lasso, _SHRINKING),
    "elastic-net": (ElasticNet, (*_SHRINKING, "l1_ratio")),
    "firth": (Firth, ("correct_intercept",)),
    "normal": (NormalPrior, ("scale", "standardize")),
    "student-t": (StudentTPrior, ("df", "scale", "standardize")),
}


@dataclass(frozen=True)
class PenaltyFlags:
    penalty: Annotated[Name | None, flag(PANEL, "None by default.")] = None
    alpha: Annotated[
        float | None, flag(PANEL, "Its strength. Left out, cross-validation chooses it.")
    ] = None
    l1_ratio: Annotated[float | None, flag(PANEL, "The elastic net's share of lasso (0.5).")] = None
    standardize: Annotated[
        bool | None,
        flag(
            PANEL, "Penalise standardised columns (the default).", "--standardize/--no-standardize"
        ),
    ] = None
    factors: Annotated[
        list[str] | None,
        flag(PANEL, "Scale one column's penalty. Repeatable.", "--factor", metavar="NAME=NUMBER"),
    ] = None
    scale: Annotated[float | None, flag(PANEL, "The prior's scale (2.5).")] = None
    df: Annotated[float | None, flag(PANEL, "The Student t prior's degrees of freedom (1).")] = None
    correct_intercept: Annotated[
        bool | None, flag(PANEL, "Refit the intercept after Firth (FLIC).", "--correct-intercept")
    ] = None

    @property
    def needs_tuning(self) -> bool:
        return self.penalty in ("ridge", "lasso", "elastic-net") and self.alpha is None

    def build(self) -> AnyPenalty | None:
        kind, allowed = _KINDS.get(self.penalty or "", (None, ()))
        given = {
            name: value
            for name, value in vars(self).items()
            if value is not None and name != "penalty"
        }
        for name in given.keys() - allowed:
            users = " or ".join(key for key, (_, names) in _KINDS.items() if name in names)
            raise DataError(
                f"--{name.replace('_', '-').removesuffix('s')} needs --penalty {users}."
            )
        if "factors" in given:
            given["factors"] = dict(map(_factor, given["factors"]))
        return kind and kind(**({"alpha": 1.0} if self.needs_tuning else {}) | given)  # type: ignore[no-any-return]

    def path_keywords(self) -> dict[str, Any]:
        penalty = self.build()
        if not isinstance(penalty, Ridge | Lasso | ElasticNet) or self.alpha is not None:
            raise DataError("A path is for --penalty ridge, lasso or elastic-net, without --alpha.")
        return {
            "l1_ratio": penalty.l1_ratio,
            "standardize": penalty.standardize,
            "factors": penalty.factors,
        }


def _factor(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name.strip(), float(number)
    except ValueError:
        raise DataError(f"--factor takes NAME=NUMBER, such as age=0, not {text!r}.") from None


TUNING = "Cross-validation (when --alpha is left out)"


@dataclass(frozen=True)
class TuningFlags:
    folds: Annotated[str | None, flag(TUNING, "How many (5), or a column of fold labels.")] = None
    groups: Annotated[
        str | None, flag(TUNING, "Keep rows with one label in one fold.", metavar="COLUMN")
    ] = None
    metric: Annotated[
        Literal["log_loss", "brier", "accuracy", "auc"] | None, flag(TUNING, "log_loss by default.")
    ] = None
    choose: Annotated[
        Literal["min", "1se"] | None, flag(TUNING, "The best alpha, or the simplest near it.")
    ] = None
    seed: Annotated[int | None, flag(TUNING, "For sharing out the rows (0).")] = None

    def keywords(self) -> dict[str, Any]:
        folds = int(self.folds) if self.folds and self.folds.isdecimal() else self.folds
        return {
            name: value
            for name, value in (vars(self) | {"folds": folds}).items()
            if value is not None
        }


PANEL = "Large data"


@dataclass(frozen=True)
class StreamFlags:
    stream: Annotated[
        bool, flag(PANEL, "Read in chunks. DATA may be a folder or a quoted pattern.", "--stream")
    ] = False
    scheduler: Annotated[
        str | None, flag(PANEL, "Stream on the Dask cluster at this address.", metavar="ADDRESS")
    ] = None
    workers: Annotated[
        int | None, flag(PANEL, "Stream on this many local Dask workers.", metavar="N")
    ] = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.workers is not None:
            raise DataError("--scheduler joins a cluster and --workers starts one. Give only one.")
        if self.workers is not None and self.workers < 1:
            raise DataError(f"--workers must be at least 1, not {self.workers}.")

    @property
    def uses_dask(self) -> bool:
        return self.scheduler is not None or self.workers is not None

    @property
    def streams(self) -> bool:
        return self.stream or self.uses_dask

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Yield the Dask client that the flags ask for, or None."""
        if not self.uses_dask:
            yield None
            return
        try:
            from distributed import Client, LocalCluster
        except ImportError:
            raise missing_extra("--workers" if self.workers else "--scheduler", "dask") from None
        connect: Any = Client
        start: Any = LocalCluster
        with ExitStack() as stack:
            cluster = self.scheduler
            if cluster is None:
                # A worker would log bad input with a traceback, before it is reported here.
                local = start(
                    n_workers=self.workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    # Even without a dashboard, it would ask for port 8787 and warn if refused.
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.CRITICAL,
                )
                cluster = stack.enter_context(local)
            try:
                client = stack.enter_context(connect(cluster))
            except (OSError, ValueError) as error:
                raise DataError(
                    f"Cannot reach a Dask scheduler at {cluster!r} ({error}). Give the address "
                    "that `dask scheduler` printed when it started."
                ) from None
            yield client
