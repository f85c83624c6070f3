"""Say what a fit did, and what went wrong with it, in the user's terms."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.arrays import Floats
from logitkit.choices import AnyPrior, ElasticNet, Firth, Ridge, Shrinking
from logitkit.design.block import Block
from logitkit.errors import plural, preview
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.options import Options
from logitkit.fitting.problem import Problem, class_roles
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.results.fitted import Separated
from logitkit.separation.signs import EITHER, FALLS, FINITE, RISES, UNDETERMINED
from logitkit.sources.base import larger

MOST_SUSPECTS = 12
MOST_FINDINGS = 3


def describe_penalty(options: Options) -> str:
    penalty = options.penalty
    if isinstance(penalty, Firth):
        return "Firth" + (
            ", with the intercept corrected (FLIC)" if penalty.correct_intercept else ""
        )
    if isinstance(penalty, AnyPrior):
        shape = {1.0: "Cauchy", np.inf: "normal"}.get(penalty.df, f"Student t ({penalty.df:g} df)")
        words = f"{shape} prior, scale {penalty.scale:g} (intercept {penalty.intercept_scale:g})"
    elif isinstance(penalty, Shrinking) and options.shrinks:
        kind = (
            f"elastic net, l1_ratio {penalty.l1_ratio:g}"
            if isinstance(penalty, ElasticNet)
            else ("ridge" if isinstance(penalty, Ridge) else "lasso")
        )
        words = f"{kind}, alpha {penalty.alpha:.4g}" + (
            "" if penalty.factors is None else " with factors"
        )
    else:
        return "none"
    return words + (
        ", on standardised columns" if penalty.standardize else ", on the columns as given"
    )


def describe_shortfall(estimates: list[Estimate], options: Options) -> str:
    distance = max(part.solution.distance for part in estimates)
    how_far = f", about {distance:.2g} standard errors away" if np.isfinite(distance) else ""
    if any(part.is_endless for part in estimates):
        return (
            "Gradient descent stopped short, and always will: the classes are separated, so there "
            "is no optimum and the weights grow without end. Add penalty=lk.Ridge(0.01)."
        )
    if options.solver:
        return (
            f"Gradient descent stopped short of the optimum after {options.solver.iterations:,} "
            f"iterations{how_far}. Change the learning rate or the iterations, or leave out "
            "`solver`."
        )
    if not all(part.maximum.is_proven for part in estimates):
        return (
            "Some rows are fitted with a probability very near 0 or 1, and separation could be "
            "neither shown nor ruled out, so the fit has not converged. Add penalty=lk.Ridge(0.01)."
        )
    iterations = max(len(part.solution.history) for part in estimates) - 1
    remedy = (
        "Raise `max_iter`."
        if options.max_iter
        else "Raise `tol`, add a penalty or drop near-duplicate columns."
    )
    done = plural(iterations, "iteration")
    return f"The fit did not converge: it stopped after {done}{how_far}. {remedy}"


def describe_separation(problem: Problem, estimates: list[Estimate], separation: Separated) -> str:
    outcome = problem.outcome
    findings = [line for part in estimates if part.maximum.limit for line in _findings(part)]
    exhaustive = all(part.maximum.limit.is_exhaustive for part in estimates if part.maximum.limit)
    cause = (
        "; ".join(findings[:MOST_FINDINGS]) or f"a combination of columns predicts {outcome.name}"
    )
    sentences = [f"{separation.kind.capitalize()} separation: {cause}."]
    if separation.rows:
        count = f"{separation.rows:,} of {plural(problem.rows, 'row')}"
        count = count if exhaustive else f"At least {count}"
        sentences.append(
            f"{count} can be predicted perfectly, so the likelihood has no finite maximum."
        )
    else:
        sentences.append(
            "Some classes can be ruled out with certainty, so the likelihood has no finite maximum."
        )

    names, status = problem.names(), np.array(separation.status)
    if outcome.family in ("multinomial", "one-vs-rest"):
        names = [f"{name} for {label}" for label in outcome.classes for name in names]
    names = names + [f"cutpoint {k + 1}" for k in range(len(status) - len(names))]
    fates = {
        RISES: "Going to +inf",
        FALLS: "Going to -inf",
        EITHER: "Not identified, even in sign",
        UNDETERMINED: "Left undetermined, as the problem is too large to examine each",
    }
    for fate, words in fates.items():
        if len(places := np.flatnonzero(status == fate)):
            sentences.append(f"{words}: {preview([names[place] for place in places])}.")
    if problem.encoder is None and not len(problem.layout.centre):  # sparse, such as word counts
        remedy = f"penalty=lk.Ridge({1 / problem.totals.sum():.1g}, standardize=False)"
    elif len(names) > min(problem.rows, DENSE_COEFFICIENTS // 5):
        remedy = "penalty=lk.Ridge(0.01)"
    elif outcome.family in ("ordinal", "conditional"):
        remedy = "penalty=lk.StudentTPrior()"
    else:
        remedy = "penalty=lk.Firth()"
    return " ".join([*sentences, f"For finite estimates, refit with {remedy}."])


def _findings(estimate: Estimate) -> Iterator[str]:
    """Find single columns or levels that settle the class of some rows by themselves."""
    problem, limit = estimate.mapping.problem, estimate.maximum.limit
    assert limit is not None
    outcome, layout = problem.outcome, problem.layout
    width = len(layout.positions)
    moving = limit.status[: len(limit.status) - estimate.mapping.likelihood.extra] != FINITE
    suspects = list(_suspects(problem, moving.reshape(-1, width).any(axis=0)))[:MOST_SUSPECTS]
    if outcome.family == "conditional" or not suspects:
        return
    combinations = layout.to_design(np.array([combination for *_, combination in suspects])).T
    classes = [outcome.classes[k] for k in np.argsort(class_roles(outcome, outcome.classes))]
    # Both signs of each suspect, so that only upper ends need to be looked at.
    combinations = np.hstack([combinations, -combinations])
    tops = problem.source.reduce(partial(_tops, combinations, len(classes)), larger)
    ranked = np.sort(tops, axis=0)
    slack = 1e-12 * np.abs(tops).max(axis=0)
    above, at_top = problem.source.reduce(
        partial(_counts, combinations, ranked[-2] + slack, ranked[-1] - slack)
    )
    for place, (name, level, _) in enumerate(suspects):
        for side, sign in ((place, 1), (place + len(suspects), -1)):
            is_flag = (
                above[side] == at_top[side] and abs(ranked[-1, side] - ranked[-2, side] - 1) < 1e-9
            )
            if level is not None and sign < 0:
                continue
            # Some class has the single most extreme row of any column, which is not separation.
            opposite = -tops[tops[:, side].argmax(), (side + len(suspects)) % len(slack)]
            if above[side] and opposite >= ranked[-2, side] - slack[side]:
                rows = (
                    f"{name} = {level}"
                    if level is not None
                    else (
                        f"{name} = {sign * ranked[-1, side] + 0:.10g}"
                        if is_flag
                        else f"{name} {'>' if sign > 0 else '<'} {sign * ranked[-2, side] + 0:.10g}"
                    )
                )
                count = (
                    f"all {above[side]:,} rows with {rows} have"
                    if above[side] > 1
                    else f"the one row with {rows} has"
                )
                yield f"{count} {outcome.name} = {classes[tops[:, side].argmax()]}"
            elif level is not None and (lacking := tops[:, side] < 0.5).any():
                absent = classes[lacking.argmax()]
                yield f"no row with {name} = {level} has {outcome.name} = {absent}"


def _suspects(problem: Problem, moving: Floats) -> Iterator[tuple[str, object, Floats]]:
    """Yield a variable, its level if it is a category, and its column as a sum of model columns."""
    names, intercept = problem.names(), problem.layout.intercept
    described: dict[int, tuple[str, object]] = {}

    def unit(places: object, value: float = 1.0) -> Floats:
        combination = np.zeros(len(names))
        combination[places] = value  # type: ignore[call-overload]
        return combination

    for term in problem.encoder.terms if problem.encoder else []:
        if term.levels is not None and term.level_positions is not None and problem.encoder:
            places = np.array(term.level_positions) - (len(problem.encoder.names) - len(names))
            coded = places[np.array(term.level_positions) >= 0]
            variable = term.variables[0] if len(term.variables) == 1 else term.name
            described |= {
                place: (variable, level) for place, level in zip(places, term.levels, strict=True)
            }
            if len(coded) < len(places) and moving[coded].all() and (not intercept or moving[0]):
                baseline = unit(coded, -1.0)
                if intercept:
                    baseline[0] = 1.0
                    yield variable, term.levels[list(term.level_positions).index(-1)], baseline
    for place in np.flatnonzero(moving[intercept:])[:MOST_SUSPECTS] + intercept:
        name, level = described.get(int(place), (names[place], None))
        yield name, level, unit(place)


def _members(block: Block, index: int) -> "np.ndarray[tuple[int], np.dtype[np.bool_]]":
    response = block.response
    return (
        (response > 0 if index else response < 1)
        if response.dtype.kind == "f"
        else response == index
    )


def _tops(combinations: Floats, classes: int, block: Block) -> Floats:
    values = block.design.scores(combinations)
    return np.array(
        [values[_members(block, k)].max(axis=0, initial=-np.inf) for k in range(classes)]
    )


def _counts(
    combinations: Floats, second: Floats, top: Floats, block: Block
) -> tuple[Floats, Floats]:
    values = block.design.scores(combinations)
    return (values > second).sum(axis=0), (values >= top).sum(axis=0)
