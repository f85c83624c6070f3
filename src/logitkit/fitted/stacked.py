"""One penalised fit to all the completed tables at once, so that all keep the same terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from logitkit.errors import DataError
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.imputations import Imputations
from logitkit.fitted.pooled import imputation_facts, learned_encoders
from logitkit.imputation.tables import Completed
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem, build_problem
from logitkit.text import option


def stacked_rows(table: Callable[[int], Observations], m: int, options: Options) -> Observations:
    """The `m` tables as one, with their own weights: shares of those would pass for a survey's."""
    rows = Imputations[Fitted](m, table, options).stacked()
    weights = table(0).weights
    return replace(rows, weights=None if weights is None else np.tile(weights, m))


@dataclass(frozen=True)
class Stack:
    """The tables of `completed`, one below the other."""

    completed: Completed

    def problem(self) -> Problem:
        """Penalties are on the mean loss, so a strength means the same as for one table."""
        completed, m = self.completed, self.completed.settings.m
        if completed.rows.strata is not None:
            raise DataError(
                "Tuning a penalty under multiple imputation is not implemented for a conditional "
                f"model. Pass {option('missing', 'impute')}, or choose the strength and use `fit`."
            )
        # Knots, bins and rare levels depend on counts of rows, so one table decides them.
        first = completed.table(0)
        encoder = build_problem(Data.of(first, completed.options)).encoder
        data = Data.of(stacked_rows(completed.table, m, completed.options), completed.options)
        return build_problem(replace(data, encoders={None: encoder} if encoder else {}))

    def as_pooled(self, fitted: Fitted, nobs: int) -> Fitted:
        """Describe a fit to the `problem` as that of the `nobs` rows that were imputed."""
        completed, facts, m = self.completed, fitted.facts, self.completed.settings.m
        options, predictor = fitted.require_options(""), fitted.predictor

        def member(number: int) -> Fitted:
            """The model's own coefficients, with the rows of one table to average over."""
            data = Data.of(completed.table(number), options)
            alone = fit_data(replace(data, encoders=learned_encoders(predictor)))
            return replace(alone, predictor=predictor, facts=facts)

        facts = replace(
            facts,
            nobs=nobs,
            sum_weights=facts.sum_weights / m,
            loglik=facts.loglik / m,
            null_loglik=facts.null_loglik / m,
            saturated_loglik=facts.saturated_loglik / m,
            class_counts=facts.class_counts and [count / m for count in facts.class_counts],
            history=[],
            dispersion=None,
            imputation=replace(imputation_facts(completed), is_stacked=True),
        )
        tables = Imputations(m, completed.table, options, member, completed)
        return Fitted(predictor, facts, notices=fitted.notices, imputations=tables)
