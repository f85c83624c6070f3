"""The methods of `Model` for judging predictions and acting on them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, overload

from logitkit.arrays import Array
from logitkit.errors import DataError, UnavailableError, require_number
from logitkit.lazy import LazyModule, pd
from logitkit.model.base import ModelBase

if TYPE_CHECKING:
    from logitkit.display import agreement
    from logitkit.display import evaluation_text as text
    from logitkit.evaluation import (
        decisions,
        explanation,
        held_out,
        metrics,
        monitoring,
        recalibration,
        rows,
        validation,
    )
else:
    text = LazyModule("logitkit.display.evaluation_text")
    agreement = LazyModule("logitkit.display.agreement")
    held_out = LazyModule("logitkit.evaluation.held_out")
    recalibration = LazyModule("logitkit.evaluation.recalibration")
    decisions, explanation, metrics, monitoring, rows, validation = (
        LazyModule(f"logitkit.evaluation.{name}")
        for name in ("decisions", "explanation", "metrics", "monitoring", "rows", "validation")
    )


class _EvaluateOptions(TypedDict, total=False):
    threshold: float | None
    costs: Any
    weights: Any
    trials: Any
    offset: Any
    unseen: str
    cluster: Any
    independent: str | None
    strata: Any


class EvaluationMethods(ModelBase):
    @overload
    def evaluate(
        self,
        data: Any = None,
        y: Any = None,
        *,
        by: None = None,
        **options: Unpack[_EvaluateOptions],
    ) -> "metrics.Evaluation": ...

    @overload
    def evaluate(
        self,
        data: Any = None,
        y: Any = None,
        *,
        by: Any,
        approve: Any = None,
        reference: Any = None,
        **options: Unpack[_EvaluateOptions],
    ) -> "pd.DataFrame": ...

    def evaluate(
        self,
        data: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        threshold: float | None = None,
        costs: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "error",
        cluster: Any = None,
        independent: str | None = None,
        by: Any = None,
        approve: Any = None,
        reference: Any = None,
        strata: Any = None,
    ) -> Any:
        """Measure the predictions for a table that holds the response, or for `X` and `y`.

        With no data, the training rows are used. Rows that cannot be scored are left out and
        counted. A label that is not one of `classes` is an error.

        Args:
            data: A table or `X`.
            y: The labels or the name of their column, if not as at fitting.
            weights: A column name, an array or a number; by default, the column used at fitting.
                A model that had weights needs them here, and 1 counts each row once. `trials`
                works in the same way.
            threshold: As for `predict`.
            costs: Predict the class of least expected cost instead, as `decide` does.
            offset: As for `predict_proba`, and so is `unseen`.
            cluster: Groups of related rows, for the intervals: a column name or an array. By
                default, the fit's clusters, random-effect groups or survey design.
            independent: For the intervals, in place of those: ``"rows"`` if each row was sampled
                on its own, whatever its weight, or ``"individuals"`` if each of those that the
                weights and trials count was.
            by: A column, a list of columns, or a label for each row. The result is then a table
                of the measures, with a row for each segment.
            approve: With `by`, the class whose prediction means approval. The table then has each
                group's `approval_rate`, its `ratio` to that of the `reference` group, and its
                error rates, all with limits. Rows without an outcome count for the first two.
            reference: That group's label; by default, the largest group.
            strata: As for `predict_proba`. A conditional model is measured within its strata, and
                a fractional one by the errors of its shares, so each has measures of its own.
        """
        request = rows.Request(
            data,
            y,
            weights,
            trials,
            offset,
            unseen,
            cluster=cluster,
            by=by,
            independent=independent,
            strata=strata,
        )
        if approve is not None or reference is not None:
            from logitkit.display.approvals import Approvals
            from logitkit.evaluation.approvals import by_prediction

            table = by_prediction(self._fitted, request, approve, reference, threshold, costs)
            return Approvals.of_model(table, self._fitted)
        if self._fitted.family.why_no_classifier:
            found = agreement.Agreement(self._fitted, request, threshold, costs)
            if by is None:
                return found
            return self._result(agreement.by_segment(found), "Performance by segment")
        scored = rows.model_rows(self._fitted, request, "`evaluate`")
        if by is not None:
            table = monitoring.by_segment(self._fitted.predictor, scored, threshold, costs)
            return self._result(table, "Performance by segment")
        return text.PrintedEvaluation(self._fitted.predictor, scored, threshold, costs)

    @property
    def threshold(self) -> float | None:
        """The probability from which a binary model predicts the event; 0.5 unless changed."""
        predictor = self._fitted.predictor
        return predictor.threshold if predictor.family.has_threshold else None

    def choose_threshold(
        self,
        data: Any = None,
        y: Any = None,
        *,
        by: str | None = None,
        costs: Any = None,
        recall: float | None = None,
        precision: float | None = None,
        weights: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> float:
        """Return the threshold that best meets one aim on some rows, given as to `evaluate`.

        The model does not change; `with_threshold` gives one that uses the result.

        Args:
            by: ``"youden"`` (the default) for the most recall minus false positive rate, or
                ``"f1"``.
            costs: The least total cost, for ``{"false_positive": 1, "false_negative": 5}``.
            recall: The highest threshold with at least this recall.
            precision: The most recall with at least this precision.
        """
        decisions.require_binary(self._fitted.family)
        request = rows.Request(data, y, weights, trials, offset, unseen)
        scored = rows.model_rows(self._fitted, request, "`choose_threshold`")
        return decisions.best_threshold(self._fitted.family, scored, by, costs, recall, precision)

    def with_threshold(self, threshold: float) -> Self:
        """Return a copy of this binary model that predicts with `threshold`, and saves it."""
        decisions.require_binary(self._fitted.family)
        require_number("threshold", threshold, 0, 1)
        return self._with(predictor=replace(self._fitted.predictor, threshold=float(threshold)))

    @property
    def costs(self) -> "pd.DataFrame | None":
        """The cost of each observed class (rows) and predicted class, from `with_costs`."""
        matrix, classes = self._fitted.predictor.costs, self._fitted.family.classes
        observed, predicted = (pd.Index(classes, name=name) for name in ("observed", "predicted"))
        return None if matrix is None else pd.DataFrame(matrix.copy(), observed, predicted)

    def with_costs(self, costs: Any) -> Self:
        """Return a copy that predicts the class of least expected cost, and saves the `costs`.

        They are given as to `decide`. A binary model gets the threshold that they imply. Every
        evaluation of the copy has a `total_cost`. A later `with_threshold` changes the decisions,
        and the costs still price them.
        """
        return self._with(predictor=decisions.with_costs(self._fitted.predictor, costs))

    def decide(
        self, data: Any, costs: Any = None, *, offset: Any = None, unseen: str = "error"
    ) -> Array:
        """Return each row's class of least expected cost; by default, for the model's own `costs`.

        `costs` has a row per observed class and a column per predicted one: a DataFrame labelled
        with the classes, or an array in the order of `classes`. For two classes it may also be
        ``{"false_positive": 1, "false_negative": 5}``.
        """
        predictor = self._fitted.predictor
        if (costs := predictor.costs if costs is None else costs) is None:
            raise DataError("Pass `costs`, or give the model its own with `with_costs`.")
        decisions.require_classifier(predictor.family)
        probabilities = predictor.probabilities(*predictor.linear_predictors(data, offset, unseen))
        return decisions.least_cost_labels(predictor, probabilities, costs)

    def stability(
        self,
        data: Any,
        *,
        against: Any = None,
        detail: bool = False,
        weights: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "missing",
    ) -> "pd.DataFrame":
        """Return the population stability index `psi` of the `score`, and of each variable.

        That is the sum over bins of ``(actual - expected) * log(actual / expected)``, for the
        shares of the rows of `data` and of the training rows. `data` needs no response. The other
        columns are the `shift` in words, and the shares that are `missing` and `unseen`.

        Args:
            against: Other rows to compare with, in place of the training rows.
            detail: Give each bin's `expected` and `actual` share and its part of `psi` instead.
            weights: As for `evaluate`, and so are `trials` and `offset`.
            unseen: How a row with a new level is scored. By default it gets no score.
        """
        request = rows.Request(data, None, weights, trials, offset, unseen)
        table, bins = monitoring.stability(self._fitted, request, against)
        return self._result(bins if detail else table, "Population stability")

    def recalibrate(
        self,
        data: Any = None,
        y: Any = None,
        *,
        event_rate: float | None = None,
        oversampled: bool = False,
        slope: Any = None,
        weights: Any = None,
        trials: Any = None,
        offset: Any = None,
        unseen: str = "error",
        cluster: Any = None,
        independent: str | None = None,
    ) -> Self:
        """Return a copy of this binary model, with its intercept moved to another event rate.

        The mean probability of the training rows becomes `event_rate`. With `data`, given as to
        `evaluate`, that of those rows does; the rate is by default their own. If the training rows
        were drawn by their class, pass `oversampled`: the change is then the log-odds of
        `event_rate` less those of the training rate. Like a loaded model, the copy has no rows.
        An intercept that is estimated from outcomes gets their sampling error, for which `cluster`
        and `independent` are as in `evaluate`.

        `slope` first multiplies all the coefficients by one number, which leaves them no standard
        errors. It is True to estimate that from `data`; ``"bootstrap"``, ``"heuristic"`` or the
        result of `validate` to shrink the model by its own overfitting; or the number itself.
        """
        with suppress(UnavailableError, DataError):
            self._prepare_to_save()
        request = rows.Request(
            data, y, weights, trials, offset, unseen, cluster=cluster, independent=independent
        )
        return self._with(
            recalibration.recalibrate(self._fitted, event_rate, oversampled, slope, request)
        )

    def propensity_weights(self, data: Any, target: str = "all") -> "pd.Series[float]":
        """For a model of who is treated: a weight for each row that balances the groups.

        Each group then resembles the `target`: ``"all"`` the rows, the ``"treated"`` ones, or the
        ``"overlap"`` of the groups. A row that cannot be scored gets NaN.
        """
        from logitkit.evaluation.propensity import propensity_weights

        return propensity_weights(self._fitted, data, target)

    def validate(
        self,
        method: str | None = None,
        *,
        resamples: int | None = None,
        groups: Any = None,
        seed: int = 0,
        progress: bool = False,
    ) -> "text.PrintedValidation":
        """Estimate the measures on new rows from the training rows alone, by fitting again.

        Each resample repeats all that was learned from the rows: coefficients, standardising,
        imputation, knots, bins, levels, a cross-validated penalty and a lasso's selection. An edit
        of the bins cannot be repeated, so such a model is refused unless `method` is named.

        Args:
            method: ``"bootstrap"`` to correct for optimism, or ``"cv"`` to cross-validate. By
                default the bootstrap, unless the model is flexible enough to fool it.
            resamples: How many bootstrap samples (200) or folds (10). If cross-validation is
                chosen for you, ten folds are drawn as often as this many fits allow.
            groups: A label per row, or a column name; by default the fit's `cluster`. Rows with
                one label are drawn, or held out, together.
            seed: The same seed gives the same result.
            progress: Whether to show progress on standard error.
        """
        run = held_out if self._fitted.family.why_no_classifier else validation
        result = run.validate(self._fitted, method, resamples, groups, seed, progress)
        return text.PrintedValidation(**vars(result))

    def explain(
        self, data: Any, *, against: Any = None, offset: Any = None, unseen: str = "error"
    ) -> "pd.DataFrame":
        """Return each variable's contribution to each row's log-odds, which are their sum.

        The first column, ``(baseline)``, is the log-odds of the average training row, or of the
        average row of the table `against`. The others say how far each variable moves a row from
        there. With an equation per class, the columns are labelled by class and then by variable.

        The average training row is weighted as in the fit, and is saved with the model. Each row of
        `against` counts once. Variables that aliasing ties together share a column. The column
        ``(separation)`` is infinite where a separated model is certain, and elsewhere is the sum
        over the coefficients that are not finite.
        """
        return explanation.explain(self._fitted, data, against, offset, unseen)

    def reasons(
        self,
        data: Any,
        top: int = 3,
        *,
        direction: str = "both",
        wording: Mapping[str, str] | None = None,
        against: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> "pd.DataFrame":
        """List each row's `top` largest contributions from `explain`.

        With `direction` ``"up"`` or ``"down"``, only those that raise or lower the log-odds count.
        The columns are `rank`, `variable` and `contribution`, indexed by row. With an equation
        per class, the reasons are those for the predicted `class`. `wording` has a text for some
        variables, and adds the column `reason`.
        """
        return explanation.reasons(
            self._fitted, data, top, direction, against, offset, unseen, wording
        )
