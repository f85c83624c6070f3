"""`select`: choose a model's terms one at a time, by AIC or BIC."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, get_args

from logitkit.errors import DataError, emit_warnings, require_one_of
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.selection import Action, Criterion, Direction, Selection, Step
from logitkit.formula import parse
from logitkit.formula.column_coding import Term
from logitkit.model import Model
from logitkit.problem.data import Data, open_data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.progress import progress_line
from logitkit.text import closest, option, preview
from logitkit.threads import parallel
from logitkit.tuning.candidates import Candidates, Score, Terms
from logitkit.tuning.selectable import check_data, check_fit, check_options, selection_notes

# Criteria that differ by less than this are tied, and then the earlier candidate wins.
TIE = 1e-7
# A candidate is fitted unless the bound on its criterion loses by more than this, which is far
# more than the rounding error of a bound.
SAFETY = 0.01


def select(
    formula: Any,
    data: Any = None,
    criterion: Criterion = "aic",
    direction: Direction = "backward",
    keep: str | Iterable[str] = (),
    **keywords: Any,
) -> Model:
    """Choose among the terms of `formula` stepwise, as R's `stepAIC` does, and fit those chosen.

    Each step drops or adds the whole term that lowers the criterion most. A term stays while an
    interaction contains it. Every candidate is fitted to the rows that are complete for the whole
    formula. The model has no p-values or intervals, since those would ignore the selection, and its
    `validate` selects again in each resample. Other keywords are those of `fit`.

    Args:
        criterion: ``"aic"`` or ``"bic"``, as in `Model.aic` and `Model.bic`.
        direction: ``"backward"`` and ``"both"`` start from the whole formula, and ``"forward"``
            from the intercept and `keep`.
        keep: Terms that must stay. A variable's name stands for its main effects.
    """
    require_one_of("criterion", criterion, get_args(Criterion))
    require_one_of("direction", direction, get_args(Direction))
    names = [keep] if isinstance(keep, str) else () if keep is None else keep
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise DataError(f"`keep` takes the names of terms, as in ['age', 'sex'], not {keep!r:.80}.")
    options = Options.from_keywords(keywords)
    check_options(options)
    with parallel(options.threads):
        opened = open_data(formula, data, options)
        check_data(opened)
        whole = fit_data(opened)
        check_fit(whole)
        fitted = _Search(criterion, direction, names).run(whole, options.progress)
    emit_warnings(fitted.notices)
    return Model(fitted)


@dataclass(frozen=True)
class _Search:
    criterion: Criterion
    direction: Direction
    keep: Sequence[str]

    def run(self, whole: Fitted, progress: bool = False) -> Fitted:
        """Select among the terms of the `whole` model, and fit those chosen."""
        candidates = Candidates.of(whole)
        terms, kept = candidates.terms, _kept_terms(whole, candidates.terms, self.keep)
        charge = 2.0 if self.criterion == "aic" else math.log(whole.facts.sum_weights)

        def value(score: Score) -> float:
            return charge * score.rank - 2 * score.loglik

        current = kept if self.direction == "forward" else frozenset(range(len(terms)))
        score = candidates.score(current)
        steps = [Step("start", "", score.rank, value(score))]
        with progress_line(progress, "Selecting") as report:
            while True:
                if report:
                    report(f"step {len(steps)}")
                neighbours = self._neighbours(terms, current, kept)
                if (best := _best(candidates, current, neighbours, value)) == current:
                    break
                (place,), score = best ^ current, candidates.score(best)
                action: Action = "dropped" if best < current else "added"
                steps.append(Step(action, terms[place].name, score.rank, value(score)))
                current = best

        names = [terms[place].name for place in sorted(kept)]
        selection = Selection(self.criterion, self.direction, len(terms), names, steps)
        chosen = candidates.fit(current)
        notes = [*chosen.facts.notes, *selection_notes(whole)]
        facts = replace(chosen.facts, selected=True, selection=selection, notes=notes)
        formula = whole.require_rows("`select`").formula

        def select_again(sample: Observations, options: Options) -> Fitted:
            """The `sample` has the formula of the chosen model, but every column of the whole."""
            with parallel(options.threads):
                return self.run(fit_data(Data.of(replace(sample, formula=formula), options)))

        return replace(chosen, facts=facts, relearn=select_again)

    def _neighbours(self, terms: list[Term], current: Terms, kept: Terms) -> list[Terms]:
        """The models one step away: drops first, and each kind in the order of the formula."""
        absent = frozenset(range(len(terms))) - current
        drops = [] if self.direction == "forward" else sorted(current - kept)
        adds = [] if self.direction == "backward" else sorted(absent)
        crossed = [terms[place].factors for place in current if len(terms[place].factors) > 1]
        drops = [at for at in drops if not any(terms[at].factors < other for other in crossed)]
        adds = [at for at in adds if not _within(terms, at, absent)]
        return [current ^ {place} for place in drops + adds]


def _within(terms: list[Term], place: int, others: Iterable[int]) -> set[int]:
    """Those of the `others` that the interaction at `place` contains."""
    factors = terms[place].factors
    return {at for at in others if terms[at].factors < factors} if len(factors) > 1 else set()


def _best(
    candidates: Candidates, current: Terms, neighbours: list[Terms], value: Callable[[Score], float]
) -> Terms:
    """The model of the next step, which is the `current` one if no neighbour is better."""
    own = candidates.score(current)
    ceilings = candidates.ceilings(current, neighbours)
    floors = [-math.inf if ceiling is None else value(ceiling) for ceiling in ceilings]
    values, least = {current: value(own)}, value(own)
    for floor, terms in sorted(zip(floors, neighbours, strict=True), key=lambda pair: pair[0]):
        if floor > least + SAFETY:
            break
        values[terms] = value(candidates.score(terms))
        least = min(least, values[terms])
    tried = [terms for terms in neighbours if terms in values]
    # A term that is wholly aliased changes nothing. R drops the last such term before any other.
    if idle := [one for one in tried if one < current and candidates.score(one).rank == own.rank]:
        return idle[-1]
    tried = [current, *(one for one in tried if candidates.score(one).rank != own.rank)]
    least = min(values[terms] for terms in tried)
    return next(terms for terms in tried if values[terms] <= least + TIE)


def _kept_terms(whole: Fitted, terms: list[Term], names: Sequence[str]) -> Terms:
    """The terms named, those with random slopes, and all that their interactions contain."""
    kept = {place for name in names for place in _named(terms, name)}
    encoder = whole.predictor.encoder
    formula = encoder.recipe.formula if encoder else None
    for spec in formula.random if formula else ():
        slopes = {name for part, _ in spec.parts for name in part.structure(()).variables}
        crossed = {frozenset(term) for part, _ in spec.parts for term in part.structure(()).terms}
        for place, term in enumerate(terms):
            is_main = len(term.factors) == 1 and not slopes.isdisjoint(term.variables)
            kept |= {place} if is_main or term.factors in crossed else set()
    return frozenset(kept.union(*(_within(terms, place, range(len(terms))) for place in kept)))


def _named(terms: list[Term], name: str) -> list[int]:
    """The terms that one entry of `keep` stands for."""
    mains = [at for at, one in enumerate(terms) if len(one.factors) == 1]
    found = [at for at, term in enumerate(terms) if term.name == name]
    if found := found or [at for at in mains if terms[at].variables == (name,)]:
        return found
    places = {term.factors: at for at, term in enumerate(terms)}
    with suppress(DataError, KeyError):  # it may be spelled otherwise, as b:a or a * b
        written = parse(f"`the response` ~ {name}").structure(()).terms
        if found := [places[frozenset(term)] for term in written]:
            return found
    known = [term.name for term in terms]
    close = closest(name, known)
    hint = f"Did you mean {close!r}?" if close else f"It has {preview(known, 12) or 'none'}."
    raise DataError(f"{option('keep')} names {name!r}, which is no term of the formula. {hint}")
