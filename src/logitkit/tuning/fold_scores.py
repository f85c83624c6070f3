"""Fit a path to the training rows of one fold, and score it on the held-out rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError, Notice
from logitkit.estimators.estimator import Parameterisation
from logitkit.evaluation.losses import accuracy, auc, brier, log_loss
from logitkit.evaluation.scored import truth_of
from logitkit.families.family import Family
from logitkit.fitted.predictor import Predictor
from logitkit.inference.sampling.independent import Fold
from logitkit.problem.data import Data
from logitkit.problem.labels import find_label
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.problem import build_problem
from logitkit.tuning.path import fit_alphas

# Each metric's function, and 1 if lower is better or -1 if higher is.
METRICS = {
    "log_loss": (log_loss, 1),
    "brier": (brier, 1),
    "accuracy": (accuracy, -1),
    "auc": (auc, -1),
}
# The linear predictors of many alphas are computed at once, up to this many numbers.
MOST_NUMBERS = 20_000_000


class FoldScores(NamedTuple):
    scores: Floats  # one for each alpha
    weight: float  # the total weight of the rows that were scored
    left_out: int  # how many held-out rows could not be scored
    notices: list[Notice]


@dataclass(frozen=True)
class FoldScorer:
    options: Options
    family: Family
    alphas: Floats
    metric: str
    class_weights: Floats  # for each class of `family`

    @classmethod
    def of(
        cls, rows: Observations, options: Options, family: Family, alphas: Floats, metric: str
    ) -> "FoldScorer":
        """Held-out rows need the fit's class weights too.

        Without them, a fit that remembers its rows would win by predicting the commonest class.
        """
        given, class_weights = options.class_weight, np.ones(len(family.classes))
        if isinstance(given, Mapping):
            for label, weight in given.items():
                class_weights[find_label("class_weight", label, family.classes)] = weight
        elif given is not None:
            truth = truth_of(rows, family)
            class_weights /= np.bincount(truth.classes, truth.weights)
        return cls(options, family, alphas, metric, class_weights)

    def score(self, fold: Fold) -> FoldScores:
        (train, test), family = fold, self.family
        unscored = FoldScores(np.zeros(len(self.alphas)), 0.0, test.rows, [])
        present = np.unique(truth_of(train, family).classes) if train.rows else np.empty(0, int)
        if len(present) < 2 or not test.rows:
            return unscored
        train, test = (_with_offsets_of(present, part) for part in fold)
        problem = build_problem(Data.of(train, self._options_for(present)))
        path, notices = fit_alphas(problem, self.alphas)
        predictors = [path[index]._fitted.predictor for index in range(len(path))]
        if family.is_stratified:
            found = _conditional_scores(predictors, test)
        else:
            found = self._scores(predictors, test, self.class_weights[present])
        return (found or unscored)._replace(notices=notices)

    def _options_for(self, present: Integers) -> Options:
        """A fold may lack a class, and an option that names it would be refused."""
        labels, weights = [self.family.classes[k] for k in present], self.options.class_weight
        if isinstance(weights, Mapping):
            weights = dict(zip(labels, self.class_weights[present].tolist(), strict=True))
        return replace(
            self.options, family=self.family.name, order=labels, class_weight=weights, is_refit=True
        )

    def _scores(
        self, predictors: list[Predictor], test: Observations, class_weights: Floats
    ) -> FoldScores | None:
        truth = truth_of(test, predictors[0].family)
        known = truth.take(truth.classes >= 0)
        if not len(known.rows):
            return None
        measure, weights = METRICS[self.metric][0], known.weights * class_weights[known.classes]
        rows = slice(None) if np.array_equal(known.rows, np.arange(test.rows)) else known.rows
        scores = [
            measure(known.classes, predictor.probabilities(linear[rows], None), weights)
            for predictor, linear in zip(
                predictors, _linear_predictors(predictors, test), strict=True
            )
        ]
        if np.isnan(scores).any():
            return None
        left_out = len(truth.rows) - len(known.rows)
        return FoldScores(np.array(scores), float(weights.sum()), left_out, [])


def _with_offsets_of(classes: Integers, rows: Observations) -> Observations:
    """Where each class has an offset, keep those of `classes`."""
    if rows.offset is None or rows.offset.ndim == 1:
        return rows
    return replace(rows, offset=rows.offset[:, classes])


def _linear_predictors(predictors: list[Predictor], rows: Observations) -> Iterator[Floats]:
    """Yield those of each predictor in turn. Stacking them saves encoding the rows for each."""
    count, width = predictors[0].coef.shape
    batch = max(1, MOST_NUMBERS // (count * max(rows.rows, width)))
    for first in range(0, len(predictors), batch):
        some = predictors[first : first + batch]
        stacked = some[0].products(rows.features, np.vstack([one.coef for one in some]), "baseline")
        for linear in np.hsplit(stacked, len(some)):
            yield linear if rows.offset is None else linear + rows.offset.reshape(rows.rows, -1)


def _conditional_scores(predictors: list[Predictor], test: Observations) -> FoldScores | None:
    """Minus the conditional log-likelihood of the held-out strata, for each of their rows.

    Each alpha's linear predictor is a column of one problem, whose loss is taken with a
    coefficient of 1 on that column alone.
    """
    family = predictors[0].family
    linear = np.hstack(list(_linear_predictors(predictors, test)))
    rows = replace(test, features=linear, formula=None, offset=None, cluster=None, imputed=[])
    options = Options(strata=test.strata, trials=test.trials, order=family.classes, is_refit=True)
    if test.trials is None:
        options = replace(options, order=None, event=family.classes[family.event or 0])
    try:
        problem = build_problem(Data.of(rows, options))
    except DataError:  # no held-out stratum has both outcomes
        return None
    objective = Parameterisation.of(problem).objective(problem.layout.positions)
    units = problem.layout.to_design(np.eye(len(predictors)))
    losses, weight = [objective.evaluate(unit).loss for unit in units], float(test.counts().sum())
    return FoldScores(np.array(losses) / weight, weight, 0, [])
