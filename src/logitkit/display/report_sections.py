"""What each section of the report shows. The words and layout are in ``templates/report.html``."""

import base64
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr

from logitkit.display import forest, formatting, prediction_plots
from logitkit.display.canvas import LONGEST_LEGEND, RESIZABLE, sample, tidy
from logitkit.display.diagnostic_plots import draw_chains, draw_influence, most_missing
from logitkit.display.effect_plots import binned_variables, draw_bins, draw_curve, draw_effect
from logitkit.display.evaluation_text import (
    TITLES,
    certainty_notes,
    interval_notes,
    interval_texts,
    validation_notes,
)
from logitkit.display.names import Names, row_name
from logitkit.display.paper import PaperTable
from logitkit.display.prediction_plots import draw_drift, draw_validation
from logitkit.display.random_effects import draw_caterpillar
from logitkit.display.scorecard import paper_table
from logitkit.display.subgroups import draw_subgroups, lay_out, plot_size
from logitkit.display.summary import MOST_ROWS, MOST_WITH_ZEROS
from logitkit.errors import LogitkitError, LogitkitWarning, UnavailableError, warn
from logitkit.evaluation.metrics import Evaluation
from logitkit.evaluation.monitoring import MODERATE, SCORE, stability
from logitkit.evaluation.rows import Reader, Request
from logitkit.evaluation.scorecard import Card
from logitkit.evaluation.scored import Scored, describe_dropped
from logitkit.evaluation.validation import Validation
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import curved_variables
from logitkit.inference.anova import likelihood_ratio_tests, wald_tests
from logitkit.inference.conditions import (
    refuse,
    require_likelihood,
    require_overlap,
    require_probabilities,
    rows_of,
    why_no_intervals,
    why_no_probability_intervals,
)
from logitkit.inference.crossing import Crossing
from logitkit.inference.effects import marginal_effects_table
from logitkit.inference.goodness import proportional_odds_table
from logitkit.inference.influence import inflation_factors, influence_table
from logitkit.inference.random_effects import RandomSummary
from logitkit.inference.study import OddsRequest, named_steps
from logitkit.inference.terms import model_terms
from logitkit.text import plural, preview

PICTURE_SIZE = (4.7, 3.7)  # small enough that its text is legible when a phone shrinks it
MOST_VECTOR_POINTS = 100  # as vectors, thousands of points would take megabytes
# The browser sets the text, and has fonts for every script. The same model gives the same file.
PICTURE_STYLE: dict[Any, str] = {"svg.fonttype": "none", "svg.hashsalt": "logitkit"}
MOST_EFFECTS, MOST_BINNED = 8, 16
# Each curve averages over the rows 25 times, and a sample of this many cells gives the same one.
MOST_CELLS, FEWEST_ROWS = 300_000, 200
# Rows times squared coefficients, summed over the passes: a few seconds of work.
MOST_WORK, PASSES_PER_FIT = 2e10, 6
PASSES_WITH_GROUPS = 20  # as many ordinary passes as one with random effects is worth
MOST_RISK_CELLS = 2e8  # rows times coefficients times levels: likewise
NO_ROWS = "This needs the training rows, which a model that was loaded or streamed does not hold."
TOO_SLOW = "It would take too long for a model and data of this size."
# Copies of training rows are declared if new rows would agree so well with less chance than this.
BY_CHANCE = 1e-4
# The measures of a validation that depend on the threshold.
BY_THRESHOLD = ["accuracy", "precision", "recall", "f1"]
ADVICE = re.compile(r"(?<=\.) (?=(?:Refit|Fit|Use|Pass|Say|See|Remove) |`)")


def attempt(part: Callable[..., Any], *given: Any, errors: Any = UnavailableError) -> Any:
    """Return a part of the page, or the error that says why this model does not have it."""
    try:
        return part(*given)
    except errors as reason:
        return reason


def plainly(reason: object) -> str:
    """The reader can do nothing with a method's name, or with advice on what to call instead."""
    return re.sub(r"^`\w+`", "This", ADVICE.split(str(reason))[0])


def _picture(draw: Callable[..., object], *given: Any, size: Any = PICTURE_SIZE) -> str:
    """Draw without pyplot, so that no display is needed and no figure stays open."""
    from matplotlib import rc_context, style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with style.context("default"), rc_context(PICTURE_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained", label=RESIZABLE)
        draw(*given, ax := tidy(figure.add_subplot()))
        for collection in ax.collections:
            if len(np.asarray(collection.get_offsets())) > MOST_VECTOR_POINTS:
                collection.set_rasterized(True)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(image, format="svg", dpi=200, metadata=blank)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def ratios(fitted: Fitted, table: pd.DataFrame) -> dict[str, Any]:
    meaning, *notes = table.attrs["notes"][: table.attrs["own_notes"]]
    notes, whole = list(map(plainly, notes)), table
    if fitted.estimator.is_sparse and len(table) > MOST_WITH_ZEROS:
        is_kept = table["odds_ratio"] != 1
        if removed := int((~is_kept & ~table["is_baseline"]).sum()):
            notes.append(f"Not listed: {plural(removed, 'ratio')} that the penalty set to 1.")
        table = table[is_kept | (table["is_baseline"] & table["term"].isin(table["term"][is_kept]))]
    shown, terms = forest.strongest(table, MOST_ROWS), model_terms(fitted)
    # The example is the clearest ratio of a number that is in no other term.
    uses = Counter(variable for term in terms for variable in term.variables)
    plain = [term.name for term in terms if term.variables == (term.name,) and uses[term.name] == 1]
    examples = shown[shown.index.isin(plain)] if shown.index.nlevels == 1 else shown.iloc[:0]
    examples = examples[examples["comparison"] == ""]
    examples = examples[examples["odds_ratio"].between(0, math.inf, inclusive="neither")]
    examples = examples.iloc[forest.strength_order(examples)[:1]]
    is_infinite = whole["odds_ratio"].isin([0, math.inf]).any()
    words = {"meaning": meaning, "notes": notes, "examples": examples, "is_infinite": is_infinite}
    return {"shown": shown, "total": len(table), **words}


def curves(
    fitted: Fitted, odds: pd.DataFrame, request: OddsRequest, names: Names
) -> dict[str, Any]:
    """Draw the curves, or of too many those with the clearest effects."""
    curved = curved_variables(fitted.predictor.encoder)
    ranked = [term for term in odds["term"].iloc[forest.strength_order(odds)] if term in curved]
    chosen = sorted([*dict.fromkeys(ranked)][:MOST_EFFECTS], key=curved.index)
    references = {name: next(iter(values)) for name, values in (request.at or {}).items()}
    draws = {name: partial(draw_curve, reference=references.get(name)) for name in chosen}
    return {
        name: attempt(_picture, draw, fitted, name, names, errors=LogitkitError)
        for name, draw in draws.items()
    }


def validated(fitted: Fitted, validation: Validation) -> dict[str, Any]:
    scores, notes = validation.scores, [*validation_notes(validation)]
    if validation.threshold not in (None, fitted.predictor.threshold):
        scores = scores.drop(BY_THRESHOLD, errors="ignore")
        notes.append(
            "Measures of its decisions are left out: it was validated at another threshold."
        )
    scores = scores.rename(index=TITLES)
    return {
        "result": validation,
        "rows": [
            [name, *(f"{x:z.3f}" if math.isfinite(x) else "–" for x in row)]
            for name, row in scores.iterrows()
        ],
        "notes": notes,
        "picture": attempt(_picture, draw_validation, validation),
    }


def performance(
    fitted: Fitted, evaluate: Callable[..., Any], data: Any, y: Any, unseen: str, by: Any
) -> dict[str, Any]:
    facts = fitted.facts
    if data is None and y is None and fitted.family.has_probabilities and not fitted.has_rows:
        raise UnavailableError(
            "The model does not hold the rows it was fitted to, and no others were supplied to "
            "test it on."
        )
    if data is not None and y is None and by is None:
        sources = Reader.of(fitted, Request()).sources
        if not isinstance(data, pd.DataFrame):
            raise UnavailableError("The rows supplied came without their outcomes.")
        if absent := [name for name in sources if name not in data or data[name].isna().all()]:
            raise UnavailableError(f"The rows supplied have no outcomes in {preview(absent)}.")
    with warnings.catch_warnings(record=True, action="always") as caught:
        evaluation: Evaluation = evaluate(data, y, unseen=unseen)
    for found in caught:
        warn(str(found.message), found.category)
    # The training rows must not be called held out just because they were passed again.
    own = evaluate() if fitted.has_rows and not evaluation.in_sample else None
    if not evaluation.in_sample and evaluation.nobs == facts.nobs:
        loss = own.log_loss if own else -facts.loglik / facts.sum_weights
        evaluation.in_sample = math.isclose(evaluation.log_loss, loss, rel_tol=1e-6, abs_tol=1e-12)
    names = ["confusion", "roc", "calibration", "precision_recall"]
    names += ["thresholds", "decision_curve"] if fitted.family.has_threshold else []
    draws = {name: getattr(prediction_plots, f"draw_{name}") for name in names}
    about_auc = [] if math.isnan(evaluation.auc) else interval_notes(evaluation)
    return {
        "evaluation": evaluation,
        "reused": _reused_rows(own._rows, evaluation._rows)
        if own and not evaluation.in_sample
        else 0,
        "warnings": [one.message for one in caught if issubclass(one.category, LogitkitWarning)],
        "intervals": interval_texts(evaluation, 3, percent=True),
        "bands": evaluation.bands if fitted.family.has_threshold else None,
        "segments": None if by is None else evaluate(data, y, unseen=unseen, by=by),
        "notes": [*about_auc, *certainty_notes(evaluation)],
        "dropped": evaluation.dropped and describe_dropped(evaluation.dropped),
        "pictures": {name: attempt(_picture, draws[name], evaluation) for name in names},
    }


def _reused_rows(training: Scored, supplied: Scored) -> int:
    """How many of the supplied rows are evidently copies of training rows.

    A copy has a probability that just one training row has. New rows can too, if the variables take
    few values, but then many of their outcomes differ from that row's.
    """
    own, keys = (rows.probabilities[:, 0].round(12) for rows in (training, supplied))
    is_single = ~pd.Index(own).duplicated(keep=False)
    places = pd.Index(own[is_single]).get_indexer(pd.Index(keys))
    matched = np.flatnonzero(places >= 0)
    classes = training.truth.classes[is_single][places[matched]]
    differing = int((supplied.truth.classes[matched] != classes).sum())
    expected = (1 - supplied.probabilities[matched, classes]).sum()  # to differ, if all were new
    return len(matched) - differing if pdtr(differing, expected) < BY_CHANCE else 0


def scorecard(fitted: Fitted, card: Card | None, names: Names) -> PaperTable | None:
    """Unless one was given, only a model with `bin` or `woe` shows one, if it can have one."""
    encoder = fitted.predictor.encoder
    if card is None and encoder and any(x.reads_outcome for x in encoder.structure.binned.values()):
        with suppress(UnavailableError):
            card = Card.of(fitted, 600, 50, 20, None)
    return None if card is None else paper_table(card, rounded=False, reader=names)


def bins(fitted: Fitted, names: Names) -> dict[str, Any]:
    """Draw the bins of each variable or, of too many, those of most information value."""
    learned = fitted.predictor.encoder.state.bins if fitted.predictor.encoder else {}
    binned = binned_variables(fitted)
    counted = {name: learned[key] for name, key in binned.items() if learned[key].woe is not None}
    ranked = sorted(counted, key=lambda name: -counted[name].information_values.sum())
    pictures = {name: _picture(draw_bins, fitted, name, names) for name in ranked[:MOST_BINNED]}
    return {"pictures": pictures, "total": len(counted)}


def drift(fitted: Fitted, data: Any, unseen: str, names: Names) -> dict[str, Any]:
    """The score, and then the variables that moved most."""
    unseen = "missing" if unseen == "error" else unseen  # new levels are part of the drift
    table, shares = stability(fitted, Request(data, unseen=unseen), None)
    notes = list(map(plainly, table.attrs["notes"]))
    table = pd.concat([table[:1], table[1:].sort_values("psi", ascending=False, kind="stable")])
    moved = table["psi"] >= MODERATE
    drawn = table.index[(moved | (np.arange(len(table)) < 2)) & table["psi"].notna()]
    shown = {name: names.term(name) for name in table.index[1:]} | {SCORE: "The model's score"}
    pictures = {
        shown[name]: _picture(draw_drift, shown[name], shares.loc[name])
        for name in drawn[:MOST_EFFECTS]
    }
    table = table.rename(index=shown)
    shifts = {"moved": int(moved.sum()), "large": table.index[table["shift"] == "large"].tolist()}
    return {"table": table, "notes": notes, "pictures": pictures, **shifts}


def proportional_odds(fitted: Fitted) -> pd.DataFrame | None:
    classes = len(fitted.family.classes)
    if not (fitted.family.has_cumulative_logits and classes > 2):
        return None
    _require_affordable(fitted, passes=2 * classes)
    return proportional_odds_table(fitted)


def effects(fitted: Fitted, odds: pd.DataFrame, names: Names) -> dict[str, Any]:
    """Draw all variables that matter or, of too many, those with the clearest effects."""
    require_probabilities(fitted, "This")
    refuse(None if fitted.has_rows else NO_ROWS)
    if (classes := len(fitted.family.classes)) > LONGEST_LEGEND:
        raise UnavailableError(f"There are too many classes to tell apart: {classes:,}.")
    uses = {term.name: term.variables for term in model_terms(fitted)}
    sources = odds["sources"].iloc[forest.strength_order(odds)]
    ranked = (name for terms in sources for term in terms for name in uses[term])
    chosen = list(dict.fromkeys(ranked))[:MOST_EFFECTS]
    most = max(MOST_CELLS // len(fitted.shown), FEWEST_ROWS)
    if fitted.facts.nobs > most:
        fitted = _sampled(fitted, most)
    pictures = {}
    for name in sorted(chosen, key=fitted.predictor.variables.index):
        # A term may be undefined for some of the values, which is a `DataError`.
        pictures[name] = attempt(_picture, draw_effect, fitted, name, names, errors=LogitkitError)
    return {"pictures": pictures, "rows": min(fitted.facts.nobs, most)}


def _sampled(fitted: Fitted, size: int) -> Fitted:
    """The same model, with a sample in place of its training rows."""
    if imputations := fitted.imputations:
        members = [_sampled(member, size) for member in fitted.members()]
        return replace(fitted, imputations=replace(imputations, fit=members.__getitem__))
    training = fitted.require_training("This")
    rows = rows_of(fitted, training, "This")
    problem = replace(training.problem, observations=rows.take(sample(rows.rows, size)))
    return replace(fitted, _training=replace(training, problem=problem), cache={**fitted.cache})


def imputation(fitted: Fitted, names: Names) -> dict[str, Any]:
    """What the missing values cost, and a picture of the chains of the variables with most gaps."""
    table, completed = fitted.pooling_table(), fitted.imputations and fitted.imputations.completed
    assert table is not None
    owners = {fitted.predictor.names[j]: t.name for t in model_terms(fitted) for j in t.positions}
    worst = table["fmi"].groupby(table.index.get_level_values(-1).map(owners)).max()
    drawn = most_missing(completed, MOST_EFFECTS) if completed else []
    return {
        "table": worst.dropna().sort_values(ascending=False, kind="stable").to_frame(),
        "pictures": {name: _picture(draw_chains, completed, name, names) for name in drawn},
    }


def groups(fitted: Fitted, identify: bool) -> dict[str, Any] | None:
    if fitted.predictor.random is None:
        return None
    require_overlap(fitted, "This")
    components = fitted.predictor.random.components
    drawn = [
        (one, column)
        for one in components
        for column, sd in zip(one.slopes.names, one.sd, strict=True)
        if sd and one.known
    ]
    draw = partial(draw_caterpillar, identify=identify)
    pictures = {
        (one.name, column): _picture(draw, fitted, one.name, column, 0.95)
        for one, column in drawn[:MOST_EFFECTS]
    }
    return {"components": components, "icc": RandomSummary(fitted).icc, "pictures": pictures}


def risk_ratios(fitted: Fitted, request: OddsRequest, names: Names) -> dict[str, Any] | None:
    predictor = fitted.predictor
    if not (fitted.family.has_threshold and fitted.has_rows and predictor.variables):
        return None
    refuse(why_no_probability_intervals(fitted))
    if predictor.encoder and any(one.is_woe for one in predictor.encoder.structure.binned.values()):
        return None  # every level would get the p-value of its term's single coefficient
    levels = predictor.encoder.levels if predictor.encoder else {}
    values = sum(len(levels.get(name, (0, 1))) for name in predictor.variables)
    passes = values * (fitted.imputations.m if fitted.imputations else 1)
    passes *= PASSES_WITH_GROUPS if predictor.random else 1
    if values > MOST_ROWS or passes * fitted.facts.nobs * len(fitted.shown) > MOST_RISK_CELLS:
        raise UnavailableError(TOO_SLOW)
    # The same comparisons as the odds ratios make.
    steps = named_steps(fitted, request)
    for name in set(curved_variables(predictor.encoder)) - steps.keys():
        steps[name] = Crossing(fitted, name).usual_steps(name)
    table = marginal_effects_table(fitted, 0.95, False, "ratio", steps)
    named = {
        step.key: row_name(names.term(name), step.words)
        for name, own in steps.items()
        for step in own
    }
    cells = [
        [
            named.get(str(key)) or names.column(str(key)),
            formatting.format_estimate(*row[["estimate", "lower", "upper"]]),
            formatting.format_p_value(row["p"]),
        ]
        for key, row in table.iterrows()
    ]
    # The first note defines a risk ratio, as the page does.
    return {"rows": cells, "notes": table.attrs["notes"][1:] if table["p"].isna().any() else []}


def subgroups(table: pd.DataFrame | None, names: Names) -> dict[str, Any] | None:
    if table is None:
        return None
    table = table.copy()
    table.attrs["labels"] = table.attrs.get("labels", {}) | names.labels
    width, height = plot_size(table)
    picture = _picture(draw_subgroups, table, size=(width, max(height, PICTURE_SIZE[1])))
    return {"table": lay_out(table)[0], "picture": picture}


def _require_affordable(fitted: Fitted, passes: int, or_firth: bool = False) -> None:
    refuse(None if fitted.has_rows else NO_ROWS)
    require_likelihood(fitted, "This", or_firth=or_firth)  # the better reason, if both apply
    passes *= PASSES_WITH_GROUPS if fitted.predictor.random else 1
    if passes * fitted.facts.nobs * max(len(fitted.shown), 10) ** 2 > MOST_WORK:
        raise UnavailableError(TOO_SLOW)


def term_tests(fitted: Fitted, terms: int) -> pd.DataFrame:
    refuse(why_no_intervals(fitted))
    if fitted.prefers_wald:
        return wald_tests(fitted).sort_values("p", kind="stable")
    _require_affordable(fitted, PASSES_PER_FIT * terms, or_firth=True)
    tests = likelihood_ratio_tests(fitted)
    return tests.sort_values(["p", "lr"], ascending=[True, False], kind="stable")


def inflation(fitted: Fitted) -> pd.DataFrame:
    factors = inflation_factors(fitted).dropna()
    # The root puts a term of several columns on the scale of a single one.
    factors = factors.assign(each=factors["gvif"] ** (1 / factors["df"].clip(lower=1)))
    return factors.sort_values("each", ascending=False, kind="stable")


def influence(fitted: Fitted, identify: bool) -> dict[str, Any]:
    _require_affordable(fitted, passes=0 if fitted.predictor.random else 1)
    table = influence_table(fitted)
    picture = _picture(partial(draw_influence, identify=identify), table)
    return {"largest": table["cooks"].max(), "picture": picture}
