"""Repeat a pooled model's imputation: on resamples, or for terms that its formula lacks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.choices import MultipleImputation
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.imputations import Imputations
from logitkit.fitted.pooled import mean_predictor, table_fitter
from logitkit.fitted.refit import with_terms, written_terms
from logitkit.fitted.stacked import stacked_rows
from logitkit.formula.expression import Factor
from logitkit.formula.frame_reader import FrameReader
from logitkit.imputation.tables import ITERATIONS, Completed, impute, model_variables
from logitkit.lazy import cached_property
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.text import in_formula

# A refit needs only estimates, not their errors, and the estimates hardly vary once they are
# averaged over this many imputations.
REFIT_IMPUTATIONS = 10
# A held-out row's probability is averaged over this many imputations, so that the noise of imputing
# hardly affects calibration.
SCORING_IMPUTATIONS = 20
# Imputed values are recognised by differing between the completed tables. With fewer tables than
# this, many imputed categories agree by chance and would pass for observed values.
FEWEST_COMPARED = 5
# If more than this share of a column differs between tables, their rows are in different orders.
MOST_DIFFERING = 0.8


@dataclass(frozen=True)
class Reimputation:
    # These rows still have their missing values. The `positions` of a resample are indices into
    # them.
    rows: Observations
    options: Options
    settings: MultipleImputation

    def fit(self, sample: Observations, options: Options) -> Fitted:
        """Impute a resample and average its fits. The result predicts, but has no errors."""
        completed = self._impute(sample, options)
        settings = completed.settings
        imputations = Imputations[Fitted](settings.m, completed.table, completed.options)
        predictors, notices = [], []
        for fitted in map(table_fitter(imputations), range(settings.m)):
            predictors.append(fitted.predictor)
            notices += fitted.notices
        predictor = mean_predictor(predictors)
        return Fitted(predictor, fitted.facts, notices=notices, imputations=imputations)

    def _impute(self, sample: Observations, options: Options) -> Completed:
        settings = replace(self.settings, m=min(self.settings.m, REFIT_IMPUTATIONS))
        return impute(Data.of(sample, options), settings)

    def stacked(self, train: Observations, test: Observations) -> tuple[Observations, Observations]:
        """Complete both parts of a fold several times. No outcome of `test` bears on either."""
        completed, held_out = self._impute(train, self.options), list(self.as_new_rows(test))
        return (
            stacked_rows(completed.table, completed.settings.m, self.options),
            stacked_rows(held_out.__getitem__, len(held_out), self.options),
        )

    def as_new_rows(self, test: Observations) -> Iterator[Observations]:
        """Complete some of the rows several times, in ways that owe nothing to any outcome."""
        for number in range(SCORING_IMPUTATIONS):
            features = self._blind.table(number).features
            places = test.positions
            yield replace(test, features=features if places is None else features.take(places))

    @cached_property
    def _blind(self) -> Completed:
        settings = replace(self.settings, m=SCORING_IMPUTATIONS)
        data = Data.of(self.rows, replace(self.options, is_refit=True))
        return impute(data, settings, blind=True, splits_rows=False)


def settled(completed: Completed) -> MultipleImputation:
    """The settings with the iterations that were needed, so that no resample has to find those."""
    settings = completed.settings
    iterations = settings.iterations or max(completed.means.shape[2], ITERATIONS[0])
    return replace(settings, iterations=iterations)


def before_imputation(fitted: Fitted, cluster: Any) -> tuple[Observations, Reimputation | None]:
    """Return a pooled model's rows with their gaps and, if there are any, the way to fill them.

    `cluster` is None, or labels the rows of all the completed tables in turn.
    """
    imputations = fitted.imputations
    assert imputations is not None
    if completed := imputations.completed:
        rows, has_gaps, settings = completed.rows, bool(completed.variables), settled(completed)
    else:
        (rows, has_gaps), settings = _blank_where_tables_differ(imputations), MultipleImputation()
    rows = replace(rows, cluster=None if cluster is None else cluster[: rows.rows], positions=None)
    return rows, Reimputation(rows, imputations.options, settings) if has_gaps else None


def imputed_for_subgroups(
    fitted: Fitted, treatment: str, by: Sequence[Factor], columns: Mapping[str, Any]
) -> Fitted:
    """Return the model with tables that keep the treatment's interactions with the subgroups.

    Imputing for a formula without them pulls the subgroups' effects together. `columns` holds the
    variables that the model's rows lack. A model that needs no new tables is returned as it is.
    """
    imputations = fitted.imputations
    if not (imputations and (completed := imputations.completed)):
        return fitted
    if completed.gaps.keys().isdisjoint([treatment, *(one.variables[0] for one in by)]):
        return fitted
    rows, crossed = completed.rows, [f"{in_formula(treatment)} * {one.written}" for one in by]
    wider = replace(rows, features=rows.features.assign(**columns))
    wider = with_terms(fitted, wider, [*written_terms(fitted), *crossed])
    data = Data.of(wider, replace(imputations.options, is_refit=True))
    again = impute(data, completed.settings, splits_rows=False)

    def table(number: int) -> Observations:
        return replace(rows, features=again.table(number).features.drop(columns=list(columns)))

    tables = Imputations[Fitted](imputations.m, table, imputations.options)
    return replace(fitted, imputations=replace(tables, fit=table_fitter(tables)))


def _blank_where_tables_differ(imputations: Imputations[Fitted]) -> tuple[Observations, bool]:
    """Find the gaps of data that was imputed elsewhere."""
    first = imputations.table(0)
    names = model_variables(first, imputations.options) if first.is_table else []
    frame = first.features.rename(columns=str) if names else pd.DataFrame()
    differs = {name: np.zeros(first.rows, bool) for name in names}
    is_aligned = first.is_table
    for table in imputations.tables():
        is_aligned &= np.array_equal(table.response, first.response)
        for name in names:
            both = pd.concat([frame[name], FrameReader(table.features).series(name)])
            ours, theirs = pd.factorize(both)[0].reshape(2, -1)
            differs[name] |= ours != theirs
    differs = {name: mask for name, mask in differs.items() if mask.any()}
    is_aligned &= all(mask.mean() <= MOST_DIFFERING for mask in differs.values())
    if not is_aligned or imputations.m < FEWEST_COMPARED:
        raise UnavailableError(
            "`validate` must impute each resample anew, since imputed values were made from their "
            f"rows' outcomes. To find the gaps it needs {FEWEST_COMPARED} or more tables, "
            "with named columns and the same rows and responses in the same order. Fit the data "
            "that has the gaps with missing=lk.MultipleImputation(), and validate that model."
        )
    blanked = {name: frame[name].mask(mask) for name, mask in differs.items()}
    return replace(first, features=frame.assign(**blanked)), bool(differs)
