"""The flags that commands share. Groups of them are derived from what the library declares."""

import functools
import inspect
import os
import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, fields
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from logitkit import choices
from logitkit.errors import DataError
from logitkit.problem import survey
from logitkit.problem.options import DECLARED
from logitkit.tables.atomic import check_target, replaces_input
from logitkit.tables.request import ReadOptions

# The flags of a group that the user gave, by their names in Python.
Given = dict[str, Any]
File = Path | None
# The endings of the files that a user may have meant to write, in place of a saved model.
_NOT_MODELS = (
    *(".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".docx", ".doc", ".pdf", ".html"),
    *(".htm", ".md", ".tex", ".png", ".svg", ".sql", ".onnx"),
)


def flag(help: str, *spellings: str, **details: Any) -> Any:
    return typer.Option(*spellings, help=help, **details)


def _group(panel: str, **flags: tuple[Any, ...]) -> dict[str, Any]:
    """Build Typer's annotation for each of `flags`, which is (value, help, *spellings).

    The value is a type, a tuple of choices, or the placeholder that the help shows for text.
    """
    annotations = {}
    for name, (takes, *words) in flags.items():
        metavar = takes if isinstance(takes, str) else None
        kind: Any = Literal[takes] if isinstance(takes, tuple) else str if metavar else takes
        details = flag(*words, metavar=metavar, rich_help_panel=panel, show_default=False)
        annotations[name] = Annotated[kind | None, details]
    return annotations


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the flags of each group among the parameters of `command`, and collect them."""
    own = dict(inspect.signature(command).parameters)
    grouped = [name for name, one in own.items() if Given in get_args(one.annotation)]
    groups = {name: get_args(own.pop(name).annotation)[1] for name in grouped}
    for group in groups.values():
        for name, annotation in group.items():
            keyword = inspect.Parameter.KEYWORD_ONLY
            own[name] = inspect.Parameter(name, keyword, default=None, annotation=annotation)

    @functools.wraps(command)
    def collect(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = {key: one for key in group if (one := values.pop(key)) is not None}
        command(**values)

    vars(collect)["__signature__"] = inspect.Signature(list(own.values()))
    collect.__annotations__ = {name: one.annotation for name, one in own.items()}
    return collect


def check_outputs(outputs: Iterable[File], *inputs: str | Path | None) -> None:
    """Refuse, before any work, an output that would replace an input or another output."""
    targets = list(filter(None, outputs))
    for place, target in enumerate(targets):
        for path in filter(None, inputs):
            if _is_same_file(target, path):
                raise replaces_input(target)
        if target.resolve() in map(Path.resolve, targets[:place]):
            raise DataError(f"Two outputs both name {str(target)!r}. Give each its own file.")
        if target.expanduser().is_dir():
            raise DataError(f"Cannot write {str(target)!r}: it is a folder.")
        check_target(target)


def check_model_name(path: File) -> None:
    """Refuse a name that promises a table or a document, which a saved model is not."""
    if path and path.suffix.lower() in _NOT_MODELS:
        raise DataError(
            f"--output saves the model, as JSON, so it needs a name such as 'model.json', not "
            f"{str(path)!r}. For results to read, use --odds-ratios or --report; for scored rows, "
            "`logitkit predict`."
        )


def _is_same_file(target: Path, source: str | Path) -> bool:
    try:
        # A shell may have opened the file as standard input.
        read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
        return stat.S_ISREG(read.st_mode) and os.path.samestat(read, target.expanduser().stat())
    except (OSError, ValueError):  # one of the two is absent
        return False


def split_list(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


_FORMATS = "A text, xlsx, Parquet, SPSS, Stata, SAS or LIBSVM file; - for standard input."
Data = Annotated[str, typer.Argument(metavar="DATA", help=_FORMATS)]

Random = Annotated[
    Literal["group", "zero", "average"] | None,
    flag(
        "With random effects, what to predict by: a known group's own effect, zero, or the average "
        "over the groups. Saving needs it, since only group keeps the groups' labels."
    ),
]

_READING = {
    one.name: (one.metadata["flag"], one.metadata["help"], "--" + one.name.replace("_", "-"))
    for one in fields(ReadOptions)
}
FileFlags = Annotated[Given, _group("Reading the file (worked out unless given)", **_READING)]

_HEADERS = _group(
    "In place of a formula (write each header as it stands in the file)",
    outcome=("COLUMN", "The column to explain."),
    predictor=(list[str], "A column that may explain it. Repeatable; by default, all the others."),
    baseline=(list[str], "NAME=LEVEL makes a column a category, compared with that level."),
)
HeaderFlags = Annotated[Given, _HEADERS]

_MODEL = {
    name: (list[str], f"{one.help} Repeat it, or use commas.")
    if one.flag is list
    else (tuple(one.choices) or one.flag, one.help)
    for name, one in DECLARED.items()
    if one.flag
}
_SURVEY: dict[str, tuple[Any, str]] = {
    "survey_weights": ("COLUMN", "Sampling weights."),
    "survey_strata": ("COLUMN", "The strata of the first stage."),
    "psu": ("COLUMN", "The primary sampling units; by default, the rows."),
    "fpc": ("COLUMN", "Each stratum's population count of units, or its sampling fraction."),
    "subset": ("CONDITION", "The rows to analyse: a column, or such as 'age >= 20'."),
    "replicates": ("A,B,C", "Replicate weights: their columns, or a pattern such as 'rep*'."),
    "replicate_scale": ("NUMBER", "Multiplies their sum of squares: such as 0.05 or 4/80."),
    "lonely_psu": (survey.LONELY_PSU, "For a stratum with one unit; fail by default."),
}
_BOUNDS = (
    list[str],
    "NAME=LOW:HIGH limits a column or term, as in age=0: or bmi=-1:1. LOW:HIGH alone limits every "
    "slope. Repeatable.",
)
ModelFlags = Annotated[
    Given, _group("The model", **_MODEL, bounds=_BOUNDS) | _group("Survey design", **_SURVEY)
]

_PENALTIES: dict[str, Any] = {
    "ridge": choices.Ridge,
    "lasso": choices.Lasso,
    "elastic-net": choices.ElasticNet,
    "group-lasso": choices.GroupLasso,
    "firth": choices.Firth,
    "normal": choices.NormalPrior,
    "student-t": choices.StudentTPrior,
}


def _penalties_with(name: str) -> dict[str, Any]:
    """Map each penalty that has the setting `name` to the field that declares it."""
    return {key: one for key, of in _PENALTIES.items() for one in fields(of) if one.name == name}


def _setting(name: str, help: str) -> tuple[type, str]:
    declared = next(iter(_penalties_with(name).values()))
    default = "" if declared.default is MISSING else f" By default {declared.default}."
    return declared.type, help + default


_SETTINGS = {
    "alpha": "Its strength. Left out, cross-validation chooses it.",
    "l1_ratio": "The elastic net's share of lasso.",
    "standardize": "Penalise standardised columns.",
    "scale": "The prior's scale.",
    "df": "The Student t prior's degrees of freedom.",
    "correct_intercept": "Refit the intercept after Firth (FLIC).",
}
_PENALTY = _group(
    "Penalties and priors",
    penalty=(tuple(_PENALTIES), "None by default."),
    **{name: _setting(name, help) for name, help in _SETTINGS.items()},
    factors=(list[str], "NAME=NUMBER scales one column's penalty. Repeatable.", "--factor"),
)
PenaltyFlags = Annotated[Given, _PENALTY]

_TUNING = _group(
    "Cross-validation (when --alpha is left out)",
    folds=(str, "How many (5), or a column of fold labels."),
    groups=("COLUMN", "Keep rows with one label in one fold."),
    metric=(("log_loss", "brier", "accuracy", "auc"), "log_loss by default."),
    choose=(("min", "1se"), "The best alpha, or the simplest near it."),
    seed=(int, "For folds, multiple imputation and --validate (0)."),
)
TuningFlags = Annotated[Given, _TUNING]

_SELECTION = _group(
    "Stepwise selection",
    select=(("backward", "forward", "both"), "Choose the terms stepwise, in this direction."),
    criterion=(("aic", "bic"), "aic by default."),
    keep=(list[str], "A term that must stay. Repeatable."),
)
SelectionFlags = Annotated[Given, _SELECTION]

_IMPUTATION = _group(
    "Multiple imputation",
    imputations=(int, "Impute the predictors' gaps this many times, and pool the fits."),
    auxiliary=("A,B,C", "Other columns that help to predict the missing values."),
    iterations=(int, "Of each chain; by default 10, or more until they settle."),
    pool=("COLUMN", "For data imputed elsewhere: the column that numbers its completed sets."),
)
ImputationFlags = Annotated[Given, _IMPUTATION]

_PAPER = _group(
    "The table of odds ratios, and the report",
    crude=(bool, "Add the ratio of each variable alone.", "--crude"),
    labels=(list[str], "A name for a reader, as 'trt=Treatment' or 'trt[2]=Placebo'.", "--label"),
    per=(list[str], "A unit other than 1, as age=10 or 'age=10 years'."),
    at=(list[str], "A reference value and those to compare with it, as bili=1,4."),
    decimals=(int, "How many decimals the table gives."),
    title=("TEXT", "The title of the table and of the report."),
    identify=(bool, "Name groups and influential rows in the report.", "--identify"),
    validate=(int, "Correct the report for optimism, with this many bootstrap samples."),
)
PaperFlags = Annotated[Given, _PAPER]

_TRIAL = _group(
    "Trials",
    risk_ratios=(bool, "Also give each variable's adjusted risk ratio.", "--risk-ratios"),
    treatment=("COLUMN", "The variable whose effect is given by subgroup."),
    by=(list[str], "A column that defines subgroups, or such as 'cut(age, [65])'. Repeatable."),
    risk_differences=(bool, "Also give each subgroup's risk difference.", "--risk-differences"),
    subgroups=(Path, "Write the subgroup table here: .docx, .xlsx, .md, .tex, .html or .csv."),
    subgroup_plot=(Path, "Write its forest plot here: .png, .svg or .pdf."),
)
TrialFlags = Annotated[Given, _TRIAL]

_MARGINS = _group(
    "Margins and effects",
    margins=(list[str], "Set a variable in every row, as sex or age=40,60. Repeatable."),
    effects=(list[str], "Give this variable's effect there, and not probabilities. Repeatable."),
    within=(list[str], "Average within the groups of this column. Repeatable."),
    balanced=(bool, "Count the levels of other categories equally.", "--balanced"),
    pairwise=(("holm", "tukey", "bonferroni", "none"), "Compare every pair, adjusted in this way."),
    margins_table=(Path, "Write the last table here: .docx, .xlsx, .md, .tex, .html or .csv."),
    margins_plot=(Path, "Write their plot here: .png, .svg or .pdf."),
)
MarginFlags = Annotated[Given, _MARGINS]

_SCALE = _group(
    "The scorecard",
    points=(float, "The score at --odds (600)."),
    odds=(float, "The odds against the event at that score (50)."),
    pdo=(float, "The points that double those odds (20)."),
    against=(("best", "average"), "What reason codes compare a variable's points with."),
)
ScaleFlags = Annotated[Given, _SCALE]

_STREAMING = _group(
    "Large data",
    stream=(bool, "Read in chunks. DATA may be a folder or a quoted pattern.", "--stream"),
    scheduler=("ADDRESS", "Stream on the Dask cluster at this address."),
    workers=(int, "Stream on this many local Dask workers."),
)
StreamFlags = Annotated[Given, _STREAMING]


def with_survey(given: Given) -> Given:
    """Replace the flags of a survey's design, if there are any, with the `Survey`."""
    names = {flag: name for name, flag in survey.FLAG_NAMES.items()}
    design = {names.get(flag, flag): one for flag, one in given.items() if flag in _SURVEY}
    if "," in (replicates := design.get("replicates", "")) and "{" not in replicates:
        design["replicates"] = split_list(replicates)
    if scale := design.get("scale"):
        try:
            numbers = [float(Fraction(one) if "/" in one else one) for one in scale.split(",")]
        except (ValueError, ArithmeticError):
            raise DataError(
                f"--replicate-scale takes such as 0.05 or 4/80, not {scale!r}."
            ) from None
        design["scale"] = numbers if len(numbers) > 1 else numbers[0]
    others = {flag: one for flag, one in given.items() if flag not in _SURVEY}
    return others | ({"survey": survey.Survey(**design)} if design else {})


def imputation_keywords(given: Given, tuning: Given, options: Given) -> Given:
    """Return the `missing` that --imputations asks for, which takes the seed out of `tuning`."""
    settings = {name: one for name, one in given.items() if name not in ("imputations", "pool")}
    if "imputations" not in given:
        for name in settings:
            raise DataError(f"--{name} needs --imputations.")
        return {}
    for name in {"missing", "pool"} & {*options, *given}:
        raise DataError(f"--imputations and --{name} both deal with missing values. Give only one.")
    if "auxiliary" in settings:
        settings["auxiliary"] = split_list(settings["auxiliary"])
    seed = tuning.pop("seed", 0)
    return {"missing": choices.MultipleImputation(given["imputations"], seed=seed, **settings)}


def needs_tuning(given: Mapping[str, Any]) -> bool:
    """Say whether the flags name a penalty that has a strength, but leave the strength out."""
    return given.get("penalty") in _penalties_with("alpha") and "alpha" not in given


def build_penalty(penalty: str | None = None, **settings: Any) -> Any:
    """Return the penalty that the flags describe, or None."""
    for name in settings:
        if penalty not in (kinds := _penalties_with(name)):
            typed = name.replace("_", "-").removesuffix("s")
            raise DataError(f"--{typed} needs --penalty {' or '.join(kinds)}.")
    if "factors" in settings:
        settings["factors"] = dict(map(_factor, settings["factors"]))
    return penalty and _PENALTIES[penalty](**settings)


def path_keywords(given: Given) -> Given:
    """Return the penalty's flags as keywords of `fit_path` and `cross_validate`."""
    if not needs_tuning(given):
        raise DataError(
            "A path is for --penalty ridge, lasso, elastic-net or group-lasso, without --alpha."
        )
    penalty = build_penalty(alpha=1.0, **given)
    shape = {name: getattr(penalty, name) for name in ("l1_ratio", "standardize", "factors")}
    return shape | {"grouped": isinstance(penalty, choices.GroupLasso)}


def read_bounds(texts: list[str]) -> Any:
    """Turn each ``NAME=LOW:HIGH`` into `bounds`. With no name it is for all slopes."""
    bounds = {}
    for text in texts:
        name, _, limits = text.rpartition("=")
        try:
            lower, upper = (float(one) if one.strip() else None for one in limits.split(":"))
        except ValueError:
            raise DataError(
                f"--bounds takes NAME=LOW:HIGH, such as age=0: or bmi=-1:1, not {text!r}."
            ) from None
        bounds[name.strip()] = lower, upper
    return bounds[""] if list(bounds) == [""] else bounds


def _factor(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name.strip(), float(number)
    except ValueError:
        raise DataError(f"--factor takes NAME=NUMBER, such as age=0, not {text!r}.") from None


_COSTS = "Such as false_positive=1,false_negative=5, or a row per observed class: '0,1;5,0'."
Costs = Annotated[str | None, flag(f"The costs of mistakes. {_COSTS}", metavar="COSTS")]


def parse_costs(text: str | None) -> Any:
    """Return the value of --costs as `Model.decide` takes it."""
    if text is None:
        return None
    try:
        if "=" in text:
            pairs = (part.split("=") for part in text.split(","))
            return {name.strip(): float(number) for name, number in pairs}
        return [[float(number) for number in row.split(",")] for row in text.split(";")]
    except ValueError:
        raise DataError(f"Cannot read --costs {text!r}. {_COSTS}") from None
