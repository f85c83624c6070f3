"""The commands that fit a model: `fit`, `path` and `demo`."""

import re
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import logitkit as lk
from logitkit.cli.flags import (
    Data,
    FileFlags,
    ModelFlags,
    PenaltyFlags,
    StreamFlags,
    TuningFlags,
    model_keywords,
    refuse_overwriting,
    with_groups,
)
from logitkit.cli.output import model_as_json, print_summary
from logitkit.errors import DataError, warn
from logitkit.text import printable

Formula = Annotated[
    str | None,
    typer.Argument(metavar="FORMULA", help='Such as "y ~ a + b". A LIBSVM file takes none.'),
]


@with_groups
def fit(
    data: Data,
    formula: Formula = None,
    *,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the model here, as JSON.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write a report on the model here, as HTML.")
    ] = None,
    odds_ratios: Annotated[
        Path | None, typer.Option(help="Write the odds-ratio table here: .md, .tex, .html or .csv.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the results as one JSON object.")
    ] = False,
    model_flags: ModelFlags,
    penalty_flags: PenaltyFlags,
    tuning_flags: TuningFlags,
    stream_flags: StreamFlags,
    file_flags: FileFlags,
) -> None:
    """Fit a model and print its summary."""
    targets = [target for target in (output, report, odds_ratios) if target]
    for place, target in enumerate(targets):
        refuse_overwriting(target, data)
        if target.resolve() in map(Path.resolve, targets[:place]):
            raise DataError(f"Two outputs both name {str(target)!r}. Give each its own file.")
    keywords, tuning, penalty = (
        model_keywords(model_flags),
        tuning_flags.keywords(),
        penalty_flags.build(),
    )
    if tuning and not penalty_flags.needs_tuning:
        raise DataError(
            f"--{next(iter(tuning))} needs --penalty ridge, lasso or elastic-net, without --alpha."
        )
    if stream_flags.streams and penalty_flags.needs_tuning:
        raise DataError(
            "Choosing the penalty's strength by cross-validation needs the rows in memory. Pass "
            "--alpha, which you can choose on a sample of the data."
        )
    labelling = tuple(
        tuning[name] for name in ("folds", "groups") if isinstance(tuning.get(name), str)
    )
    # Standard errors read the rows again, so a cluster stays up until all is written.
    with ExitStack() as stack:
        if stream_flags.streams:
            first, second = _scan(data, formula, file_flags, stream_flags, stack, tuple(targets))
        else:
            first, second = _read(data, formula, keywords, file_flags, labelling)
        if penalty_flags.needs_tuning:
            shape = penalty_flags.path_keywords()
            tuned = lk.cross_validate(first, second, **shape, **tuning, **keywords)
            print(tuned, file=sys.stderr)
            model = tuned.model
        else:
            model = lk.fit(first, second, penalty=penalty, **keywords)
        if output:
            model.save(output)
        if odds_ratios:
            model.odds_ratios().save(odds_ratios)
        if as_json:
            print(model_as_json(model))
        else:
            print_summary(model.summary())
        if report:
            model.report(report)


@with_groups
def path(
    data: Data,
    formula: Formula = None,
    *,
    alphas: Annotated[int, typer.Option(help="How many strengths to try.")] = 100,
    model_flags: ModelFlags,
    penalty_flags: PenaltyFlags,
    stream_flags: StreamFlags,
    file_flags: FileFlags,
) -> None:
    """Print, as CSV, the coefficients at each strength of a penalty (the lasso by default)."""
    import pandas as pd

    from logitkit.tables.writers import write_frame

    keywords = model_keywords(model_flags)
    shape = replace(penalty_flags, penalty=penalty_flags.penalty or "lasso").path_keywords()
    with ExitStack() as stack:
        if stream_flags.streams:
            first, second = _scan(data, formula, file_flags, stream_flags, stack)
        else:
            first, second = _read(data, formula, keywords, file_flags)
        table = lk.fit_path(first, second, alphas=alphas, **shape, **keywords).coef
    if isinstance(table.columns, pd.MultiIndex):
        table.columns = [f"{name} for {label}" for label, name in table.columns]
    write_frame(table.reset_index(allow_duplicates=True))


def _required(formula: str | None) -> str:
    if formula is None:
        raise DataError(
            'Give the file and then a formula, as in: logitkit fit data.csv "y ~ a + b"'
        )
    if re.search(r"[~+] +\+", formula):
        warn(
            "The formula has a + with no term before it. Inside double quotes, a shell runs and "
            "removes a `quoted name`: put single quotes around the formula."
        )
    return formula


def _scan(
    data: str,
    formula: str | None,
    file_flags: FileFlags,
    stream_flags: StreamFlags,
    stack: ExitStack,
    outputs: tuple[Path | None, ...] = (),
) -> tuple[Any, Any]:
    """Return the two leading arguments of a streamed `fit`. `stack` is to close any cluster."""
    from logitkit.tables.read import is_libsvm
    from logitkit.tables.scan import scan

    files = scan(data, **vars(file_flags))  # first, since a cluster is slow to start
    if is_libsvm(data):
        raise DataError(
            "A LIBSVM file cannot be streamed. Convert it to Parquet, or read it whole."
        )
    for output in outputs:
        refuse_overwriting(output, *files._paths)
    return _required(formula), replace(files, _client=stack.enter_context(stream_flags.client()))


def _read(
    data: str,
    formula: str | None,
    keywords: dict[str, Any],
    flags: FileFlags,
    others: tuple[str, ...] = (),
) -> tuple[Any, Any]:
    """Return the two leading arguments of `fit`."""
    from logitkit.formula import parse
    from logitkit.problem.observations import column_request
    from logitkit.problem.options import Options
    from logitkit.tables.read import as_frame, is_libsvm, read_libsvm

    if is_libsvm(data):
        if formula and formula.partition("~")[2].strip() != ".":
            raise DataError("A LIBSVM file has no column names. Leave out the formula.")
        return read_libsvm(data)
    formula = _required(formula)
    wanted = column_request(parse(formula), None, Options(**keywords, reserved=others))
    return formula, as_frame(data, wanted, flags.options())


FORMULA = "sex ~ species + bill_length_mm + bill_depth_mm + I(body_mass_g / 100)"
CREDIT = "Palmer penguins (Gorman, Williams and Fraser 2014; Horst, Hill and Gorman 2020), CC0."


def demo(
    report: Annotated[Path, typer.Option(help="Write the report here, as HTML.")] = Path(
        "penguins-report.html"
    ),
) -> None:
    """Fit a model to the Palmer penguins, test it on other penguins, and write a report."""
    print("Can a penguin's sex be told from its measurements?")
    print(f"Data: {CREDIT}\n")
    train, test = lk.split(lk.datasets.penguins().dropna(), "sex")
    model = lk.fit(FORMULA, train)
    print_summary(model.summary())
    held_out = model.evaluate(test)
    print(
        f"\nOn {held_out.nobs} penguins held out from the fit: accuracy {held_out.accuracy:.1%}, "
        f"AUC {held_out.auc:.3f}."
    )
    model.report(report, test)
    print(f"Open {printable(str(report))} in a browser for the full report.")
