"""The commands that fit a model: `fit`, `path`, `screen` and `demo`."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import logitkit as lk
from logitkit.cli import flags, governance
from logitkit.cli.flags import File, Given, PaperFlags, check_outputs, flag, with_groups
from logitkit.cli.headers import formula_from_flags
from logitkit.cli.margins import MarginOutputs
from logitkit.cli.output import model_as_json
from logitkit.cli.paper import PaperOutputs, print_trial_tables, trial_columns, trial_tables
from logitkit.errors import DataError, missing_extra, naming, warn
from logitkit.problem.options import DECLARED, Options
from logitkit.tables.request import ReadOptions
from logitkit.text import Spelling, numbered_rows, printable
from logitkit.threads import parallel

if TYPE_CHECKING:
    from logitkit.formula import Formula

_FORMULA = typer.Argument(metavar="FORMULA", help='Such as "y ~ a + b". A LIBSVM file takes none.')


@with_groups
def fit(
    data: flags.Data,
    formula: Annotated[str | None, _FORMULA] = None,
    *,
    output: Annotated[File, flag("Save the model here, as JSON.", "--output", "-o")] = None,
    report: Annotated[File, flag("Write a report on the model here: .html or .docx.")] = None,
    odds_ratios: Annotated[
        File, flag("Write odds ratios here: .docx, .xlsx, .md, .tex, .html or .csv.")
    ] = None,
    as_json: Annotated[bool, flag("Print the results as one JSON object.", "--json")] = False,
    refit: Annotated[bool, flag("Fit the chosen terms again, unpenalised.", "--refit")] = False,
    bins: governance.Bins = None,
    save_bins: Annotated[File, flag("Write the learned bins here, as JSON to edit.")] = None,
    shrink: Annotated[
        Literal["bootstrap", "heuristic"] | None,
        flag("Shrink the coefficients of the saved model, by this estimate of their overfitting."),
    ] = None,
    costs: flags.Costs = None,
    random: flags.Random = None,
    headers: flags.HeaderFlags,
    options: flags.ModelFlags,
    penalty: flags.PenaltyFlags,
    tuning: flags.TuningFlags,
    selecting: flags.SelectionFlags,
    imputing: flags.ImputationFlags,
    trial: flags.TrialFlags,
    averaging: flags.MarginFlags,
    writing: PaperFlags,
    streaming: flags.StreamFlags,
    reading: flags.FileFlags,
) -> None:
    """Fit a model and print its summary."""
    margins = MarginOutputs(averaging)
    outputs = [output, report, odds_ratios, trial.get("subgroups"), trial.get("subgroup_plot")]
    outputs += [*margins.paths, save_bins]
    check_outputs(outputs, data, *governance.files_among(bins))
    edits = governance.read_bins(bins)
    flags.check_model_name(output)
    if headers:
        if formula:
            raise DataError(f"Give either a formula or --{next(iter(headers))}, not both.")
        formula, implied = formula_from_flags(headers)
        options = implied | options
        print(f"Formula: {printable(formula)}", file=sys.stderr)
    if shrink and not output:
        raise DataError("--shrink changes only the saved model, so it needs --output.")
    matrix = flags.parse_costs(costs)
    if output and formula and not random:
        _refuse_unchosen_labels(formula, options.get("absorb"))
    paper = PaperOutputs(writing, odds_ratios, report, trial, tuning.get("seed", 0))
    tunes, keywords = flags.needs_tuning(penalty), model_keywords(options)
    keywords |= flags.imputation_keywords(imputing, tuning, options)
    if (numbering := imputing.get("pool")) and (tunes or streaming or not formula):
        raise DataError(
            "--pool is not implemented for LIBSVM files, streams or cross-validation. Give a "
            "formula, leave out --stream, and pass --alpha with a penalty."
        )
    direction = selecting.pop("select", None)
    if selecting and not direction:
        raise DataError(f"--{next(iter(selecting))} needs --select backward, forward or both.")
    if direction and (tunes or numbering):
        raise DataError(
            "--select needs AIC or BIC, which are undefined for a penalised or a pooled model. "
            f"Leave out either it or {'--penalty' if tunes else '--pool'}."
        )
    shape = flags.path_keywords(penalty) if tunes else {"penalty": flags.build_penalty(**penalty)}
    if "validate" in writing and not tunes:
        tuning.pop("seed", None)
    if tuning and not tunes:
        raise DataError(
            f"--{next(iter(tuning))} needs --penalty ridge, lasso, elastic-net or group-lasso, "
            "without --alpha."
        )
    if streaming and tunes:
        raise DataError(
            "Choosing the penalty's strength by cross-validation is not implemented for a stream. "
            "Pass --alpha, which you can choose on a sample of the data."
        )
    if tuning.get("folds", "").isdecimal():
        tuning["folds"] = int(tuning["folds"])
    labels = tuple(one for one in map(tuning.get, ("folds", "groups")) if isinstance(one, str))
    settings = Options(**keywords, reserved=(numbering,) if numbering else labels)
    settings = replace(
        settings, reserved=(*settings.reserved, *trial_columns(trial), *margins.columns)
    )
    # Standard errors read the rows again, so a cluster stays up until all is written.
    with _opened(data, formula, settings, reading, streaming, outputs) as (first, second):
        if tunes:
            tuned = lk.cross_validate(first, second, **shape, **tuning, **keywords)
            print(tuned, file=sys.stderr)
            model = tuned.model
        elif numbering:
            model = lk.pool(_fit_each(first, second, numbering, shape | keywords))
        elif direction:
            model = lk.select(first, second, direction=direction, **selecting, **shape, **keywords)
        else:
            model = lk.fit(first, second, **shape, **keywords)
        model = model.refit() if refit else model
        model = model if edits is None else model.refit(bins=edits)
        if save_bins:
            governance.write_bins(model.bins, save_bins)
        model = model.with_random(random) if random else model
        model = model if matrix is None else model.with_costs(matrix)
        if output and shrink:
            (shrunken := model.recalibrate(slope=shrink)).save(output)
            print(shrunken._fitted.facts.notes[-1], file=sys.stderr)
        elif output:
            model.save(output)
        paper.write_table(model)
        tables = trial_tables(model, second, trial, paper)
        averages = margins.tables(model, second, paper.labels)
        if as_json:
            print(model_as_json(model, tables | averages))
        else:
            paper.print_summary(model, in_words=bool(headers))
            if tables:
                print_trial_tables(model, tables, paper.labels)
            for table in averages.values():
                print(f"\n{table!r}")
        paper.write_report(model, subgroups=tables.get("subgroups"))


def _refuse_unchosen_labels(formula: str, absorb: list[str] | None) -> None:
    """Saving would be refused after the fit, which may take long, so say so before it."""
    from logitkit.model.group_labels import choice_needed

    if absorb:
        raise choice_needed(flags.split_list(",".join(absorb)))
    if "|" in formula and (groupings := parse_from_shell(formula).random):
        raise choice_needed([one.name for one in groupings])


def parse_from_shell(formula: str) -> "Formula":
    """Parse a formula that has been through a shell."""
    from logitkit.formula import parse

    # Double quotes would not have let these through, and advice must fit the quotes in use.
    Spelling.in_single_quotes = bool(re.search(r'[`"$]', formula))
    if re.search(r"[~+] +\+|[~+]  +- ", formula):
        raise DataError(
            f"The formula {formula!r} lacks a term between two signs. Inside double quotes, a "
            "shell runs and removes a `quoted name`: put single quotes around the formula. If "
            "nothing is missing, delete the spare sign or space."
        )
    return parse(formula)


@with_groups
def path(
    data: flags.Data,
    formula: Annotated[str | None, _FORMULA] = None,
    *,
    alphas: Annotated[int, flag("How many strengths to try.")] = 100,
    options: flags.ModelFlags,
    penalty: flags.PenaltyFlags,
    streaming: flags.StreamFlags,
    reading: flags.FileFlags,
) -> None:
    """Print, as CSV, the coefficients at each strength of a penalty (the lasso by default)."""
    from logitkit.tables.writers import write_frame

    keywords, shape = model_keywords(options), flags.path_keywords({"penalty": "lasso"} | penalty)
    with _opened(data, formula, Options(**keywords), reading, streaming) as (first, second):
        table = lk.fit_path(first, second, alphas=alphas, **shape, **keywords).coef
    if table.columns.nlevels > 1:
        table.columns = [f"{column[1]} for {column[0]}" for column in table.columns]
    write_frame(table.reset_index(allow_duplicates=True))


def _fit_each(formula: str, table: Any, numbering: str, keywords: Given) -> Iterator[Any]:
    """Fit each completed data set of a long table."""
    if table[numbering].isna().any():
        raise DataError(f"Column {numbering!r} must say which data set every row belongs to.")
    sets = dict(list(table.drop(columns=numbering).groupby(table[numbering], observed=True)))
    gaps = {label: int(rows.isna().sum().sum()) for label, rows in sets.items()}
    for label in (0, "0"):  # as mice and Stata number the original
        if gaps.get(label, 0) > min(gaps.values()):
            warn("Data set 0 has missing values, so it is taken for the original and left out.")
            del sets[label]
    if len(sets) < 2 or 2 * len(sets) > len(table):
        raise DataError(
            f"Column {numbering!r} must number two or more completed data sets, but it gives "
            f"{len(sets):,} for {len(table):,} rows."
        )
    for label, rows in sets.items():
        # Pooling gives each warning once.
        with naming(f"data set {label}"), warnings.catch_warnings(action="ignore"):
            model = lk.fit(formula, rows, **keywords)
        yield model


@with_groups
def screen(
    data: flags.Data,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "default ~ ."')],
    *,
    event: Annotated[str | None, flag(DECLARED["event"].help, metavar="LABEL")] = None,
    weights: Annotated[str | None, flag(DECLARED["weights"].help, metavar="COLUMN")] = None,
    trials: Annotated[str | None, flag(DECLARED["trials"].help, metavar="COLUMN")] = None,
    cluster: Annotated[str | None, flag(DECLARED["cluster"].help, metavar="COLUMN")] = None,
    detail: Annotated[bool, flag("Give a row for each bin.", "--detail")] = False,
    reading: flags.FileFlags,
) -> None:
    """Print, as CSV, the variables in order of their information value."""
    from logitkit.tables.writers import write_frame

    keywords: Given = {"event": event, "weights": weights, "trials": trials, "cluster": cluster}
    keywords = {name: one for name, one in keywords.items() if one is not None}
    with _opened(data, formula, Options(**keywords), reading, {}) as (first, second):
        if not isinstance(first, str):
            raise DataError("A LIBSVM file has no named variables to screen. Convert it to CSV.")
        write_frame(lk.screen(first, second, detail=detail, **keywords).reset_index())


def demo(
    report: Annotated[Path, flag("Write the report here, as HTML.")] = Path("penguins-report.html"),
) -> None:
    """Fit a model to the Palmer penguins, test it on other penguins, and write a report."""
    print("Can a penguin's sex be told from its measurements?")
    credit = "Gorman, Williams and Fraser 2014; Horst, Hill and Gorman 2020"
    print(f"Data: Palmer penguins ({credit}), CC0.\n")
    train, test = lk.split(lk.datasets.penguins().dropna(), "sex")
    model = lk.fit("sex ~ species + bill_length_mm + bill_depth_mm + I(body_mass_g / 100)", train)
    model.summary().account.show()
    held_out = model.evaluate(test)
    print(
        f"\nOn {held_out.nobs} penguins held out from the fit: accuracy {held_out.accuracy:.1%}, "
        f"AUC {held_out.auc:.3f}."
    )
    model.report(report, test)
    print(f"Open {printable(str(report))} in a browser for the full report.")


def model_keywords(given: Given) -> Given:
    """Return the flags as keywords of `fit`. Progress is shown by default on a terminal."""
    given = flags.with_survey(given)
    if "bounds" in given:
        given = given | {"bounds": flags.read_bounds(given["bounds"])}
    lists = [name for name in given if DECLARED[name].flag is list]
    split = {name: flags.split_list(",".join(given[name])) for name in lists}
    return {"progress": sys.stderr.isatty()} | given | split


@contextmanager
def _opened(
    data: str,
    formula: str | None,
    options: Options,
    reading: Given,
    streaming: Given,
    outputs: Sequence[File] = (),
) -> Iterator[tuple[Any, Any]]:
    """Yield the two leading arguments of `fit`, and then close any cluster."""
    from logitkit.problem.observations import column_request
    from logitkit.tables.read import is_libsvm, read_libsvm, read_whole

    if is_libsvm(data):
        if streaming:
            raise DataError(
                "Streaming is not implemented for LIBSVM files. Convert the file to Parquet, or "
                "read it whole."
            )
        if formula and formula.partition("~")[2].strip() != ".":
            raise DataError("A LIBSVM file has no column names. Leave out the formula.")
        yield read_libsvm(data)
        return
    if formula is None:
        raise DataError(
            'Say what to fit, with a formula such as "y ~ a + b" or, in `logitkit fit`, with '
            "--outcome and --predictor. `logitkit describe` lists a file's columns."
        )
    parsed = parse_from_shell(formula)
    if not streaming:
        wanted = column_request(parsed, None, options)
        with parallel(options.threads):
            whole = read_whole(data, wanted, ReadOptions(**reading))
        # A report names an unusual row by its index.
        whole.frame.index = whole.rows
        with numbered_rows(whole.rows):
            yield formula, whole.frame
        return
    files = lk.scan(data, **reading)  # first, since a cluster is slow to start
    check_outputs(outputs, *files._paths)
    with _dask_client(streaming.get("scheduler"), streaming.get("workers")) as client:
        yield formula, replace(files, _client=client)


def _dask_client(scheduler: str | None, workers: int | None) -> Any:
    """Return a context that gives the client that the flags ask for, or None."""
    if scheduler is None and workers is None:
        return nullcontext()
    if scheduler is not None and workers is not None:
        raise DataError("--scheduler joins a cluster and --workers starts one. Give only one.")
    if workers is not None and workers < 1:
        raise DataError(f"--workers must be at least 1, not {workers}.")
    try:
        import distributed
    except ImportError:
        raise missing_extra("--workers" if workers else "--scheduler", "dask") from None
    connect: Any = distributed.Client
    if workers:
        return connect(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, it would ask for port 8787 and warn if refused.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,  # or a worker would log bad input with a traceback
        )
    try:
        return connect(scheduler)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot reach a Dask scheduler at {scheduler!r} ({error}). Give the address that "
            "`dask scheduler` printed when it started."
        ) from None
