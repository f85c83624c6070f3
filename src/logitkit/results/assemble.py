"""Put estimates together as a fitted model, and give the warnings that it calls for."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from logitkit.choices import AnyPrior, Firth, Shrinking
from logitkit.design.block import Block
from logitkit.design.explicit import Explicit
from logitkit.errors import ConvergenceWarning, DataWarning, SeparationWarning
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.options import PER_ROW, Options, column_names
from logitkit.fitting.parameters import Parameterisation
from logitkit.fitting.problem import Problem
from logitkit.results.doubts import extra_classes, row_numbers, sampling_weights, surprising_roles
from logitkit.results.fitted import Facts, Fitted, Separated
from logitkit.results.predictor import Predictor
from logitkit.results.training import Training
from logitkit.results.wording import describe_penalty, describe_separation, describe_shortfall
from logitkit.separation.signs import FINITE
from logitkit.solve.loop import Stopping
from logitkit.solve.plan import solve
from logitkit.text import preview

Notice = tuple[type[Warning], str]


def assemble(
    problem: Problem, options: Options, estimates: list[Estimate], null_loss: float | None = None
) -> tuple[Fitted, list[Notice]]:
    layout, limits = problem.layout, [part.maximum.limit for part in estimates]
    reported = np.concatenate([part.mapping.report(part.solution.parameters) for part in estimates])
    split = len(reported) - estimates[0].mapping.likelihood.extra
    scores = sum(part.mapping.likelihood.scores for part in estimates)
    shape = scores, len(layout.positions)
    predictor = Predictor(
        problem.outcome,
        problem.encoder,
        layout.intercept,
        reported[:split].reshape(shape),
        reported[split:],
        offset=None if options.offset is None else tuple(column_names(options.offset)),
        positional=problem.formula is None,
        null_direction=estimates[0].null_direction,
    )
    aliased = _aliased(problem, estimates[0])
    notices: list[Notice] = []
    separation = None
    if any(limits):
        size = len(reported) // len(estimates)
        direction = np.concatenate(
            [limit.direction if limit else np.zeros(size) for limit in limits]
        )
        predictor = replace(
            predictor,
            direction=direction[:split].reshape(shape),
            cutpoint_direction=direction[split:],
        )
        status = np.concatenate(
            [limit.status if limit else np.full(size, FINITE, object) for limit in limits]
        )
        rows = max(limit.rows for limit in limits if limit)
        complete = all(limit and limit.rows == problem.source.rows for limit in limits)
        kind = "complete" if complete else "quasi-complete"
        separation = Separated(kind, rows, [str(verdict) for verdict in status])
        notices.append((SeparationWarning, describe_separation(problem, estimates, separation)))
    if aliased:
        notices.append((DataWarning, _describe_aliased(aliased, problem)))
    converged = all(part.solution.converged and part.maximum.is_proven for part in estimates)
    if not converged and not (separation and not all(part.maximum.is_proven for part in estimates)):
        endless = any(part.is_endless for part in estimates)
        notices.append(
            (
                SeparationWarning if endless else ConvergenceWarning,
                describe_shortfall(estimates, options),
            )
        )

    weights = sampling_weights(problem, options)
    cautions = [
        *(problem.encoder.cautions if problem.encoder else ()),
        extra_classes(problem.outcome, options),
        row_numbers(problem),
        weights if problem.has_fractional_weights else None,
    ]
    notices += [(DataWarning, caution) for caution in cautions if caution]
    notes = [message for _, message in notices]
    notes += [
        note for note in (surprising_roles(problem, options), weights) if note and note not in notes
    ]
    if problem.imputed:
        notes.append(
            f"Missing values of {preview(problem.imputed)} were imputed once and then treated as "
            "observed, so intervals are too narrow and p-values too small."
        )
    if options.class_weight is not None:
        notes.append(
            "Class weights were applied. Probabilities, standard errors and the log-likelihood "
            "are those of the reweighted data, not of the data as observed."
        )
    if null_loss is None:
        null_loss = sum(find_null_loss(part.mapping.problem) for part in estimates)
    facts = Facts(
        formula=problem.formula,
        method=_method(options),
        penalty=describe_penalty(options),
        covariance=options.covariance,
        nobs=problem.rows,
        sum_weights=problem.sum_weights,
        rank=sum(part.rank for part in estimates),
        loglik=problem.constant - sum(part.solution.loss for part in estimates),
        null_loglik=problem.constant - null_loss,
        saturated_loglik=problem.constant + problem.saturated,
        converged=converged,
        history=_history(estimates, float(problem.totals.sum())),
        dropped=problem.dropped,
        aliased=aliased,
        columns={
            option: ", ".join(column_names(given))
            for option in PER_ROW
            if (given := getattr(options, option)) is not None
        },
        notes=notes,
        separation=separation,
        class_weighted=options.class_weight is not None,
        labels=problem.labels,
    )
    return Fitted(predictor, facts, Training.of(problem, options, estimates)), notices


def give(notices: list[Notice], stacklevel: int = 3) -> None:
    for category, message in notices:
        warnings.warn(message, category, stacklevel=stacklevel)


def _method(options: Options) -> str:
    penalty = options.penalty
    if isinstance(penalty, Shrinking) and options.shrinks:
        return "lasso" if penalty.l1_ratio else "ridge"
    if isinstance(penalty, Firth):
        return "firth"
    return "prior" if isinstance(penalty, AnyPrior) else "likelihood"


def _aliased(problem: Problem, estimate: Estimate) -> dict[str, list[str]]:
    found = estimate.aliased
    if (unidentified := estimate.maximum.unidentified) is not None:
        places = np.flatnonzero(unidentified.reshape(-1, len(problem.layout.positions)).any(axis=0))
        found = {int(place): [] for place in places}
    names = problem.names() if found else []
    return {names[place]: [names[part] for part in parts] for place, parts in found.items()}


def _describe_aliased(aliased: dict[str, list[str]], problem: Problem) -> str:
    constant = [name for name, parts in aliased.items() if not parts]
    if problem.outcome.family == "conditional" and constant:
        others = {name: parts for name, parts in aliased.items() if parts}
        return (
            f"No coefficient can be estimated for {preview(constant, 12)}: a conditional model "
            "compares rows within a stratum, and a column that never varies within one, such as "
            "a matching variable, is already adjusted for."
            + (f" {_describe_aliased(others, problem)}" if others else "")
        )
    examples = [
        f"{name!r} follows from {preview(parts, 4)}" for name, parts in aliased.items() if parts
    ]
    return (
        f"No coefficient can be estimated for {preview(list(aliased), 12)}: aliased columns add "
        "nothing that the others do not hold"
        + (f" ({'; '.join(examples[:3])})." if examples else ".")
    )


def _history(estimates: list[Estimate], total: float) -> list[float]:
    histories = [part.solution.history for part in estimates]
    steps = range(max(map(len, histories)))
    return [
        sum(history[min(step, len(history) - 1)] for history in histories) / total for step in steps
    ]


def find_null_loss(problem: Problem) -> float:
    """The loss of the best model without predictors, which keeps any offset."""
    layout, totals, family = problem.layout, problem.totals, problem.outcome.family
    if problem.mean_offset is None and family != "conditional":
        has_base_rates = layout.intercept or family == "ordinal"
        return float(
            -xlogy(totals, totals / totals.sum() if has_base_rates else 1 / len(totals)).sum()
        )
    ones = replace(
        layout,
        width=1,
        positions=layout.positions[: layout.intercept],
        centre=layout.centre[:0],
        spread=layout.spread[:0],
        factors=(),
    )
    mapping = Parameterisation(replace(problem, source=problem.source.map(_only_ones)), ones)
    return solve(mapping.objective(ones.positions), ones, mapping.start(), Stopping(1e-4)).loss


def _only_ones(block: Block) -> Block:
    return replace(block, design=Explicit(np.ones((block.design.rows, 1))))
