"""Say what a fit did, and what went wrong with it, in the user's terms."""

import numpy as np

from logitkit.choices import AnyPrior, ElasticNet, Firth, Ridge, Shrinking
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.options import Options
from logitkit.fitting.problem import Problem
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.results.causes import findings_of
from logitkit.results.fitted import Separated
from logitkit.separation.signs import EITHER, FALLS, RISES, UNDETERMINED
from logitkit.text import plural, preview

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
    findings = [line for part in estimates if part.maximum.limit for line in findings_of(part)]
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
