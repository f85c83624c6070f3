"""The methods of `Model` for intervals, tests and diagnostics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from logitkit.lazy import LazyModule, pd
from logitkit.model.base import ModelBase

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from logitkit.display import summary
    from logitkit.display.margins import Margins
    from logitkit.display.odds_table import OddsRatios
    from logitkit.display.subgroups import Subgroups
    from logitkit.inference import (
        anova,
        conditions,
        effects,
        goodness,
        influence,
        intervals,
        probabilities,
    )
    from logitkit.inference import contrasts as wald
else:
    summary = LazyModule("logitkit.display.summary")
    conditions = LazyModule("logitkit.inference.conditions")
    anova, wald, effects, goodness, influence, intervals, probabilities = (
        LazyModule(f"logitkit.inference.{name}")
        for name in "anova contrasts effects goodness influence intervals probabilities".split()  # noqa: SIM905
    )


class InferenceMethods(ModelBase):
    # Coefficients

    @property
    def se(self) -> Any:
        """Standard errors, shaped like `coef`. NaN for a coefficient that has no valid one."""
        conditions.require_errors(self._fitted)
        return self._fitted.like_coef(self._fitted.standard_errors())

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the coefficients, followed by any cutpoints."""
        conditions.require_errors(self._fitted)
        return self._fitted.covariance_table()

    def summary(self, level: float = 0.95) -> summary.Summary:
        """Return the coefficient table and the facts of the fit, as text."""
        return summary.Summary.of(summary.describe(self._fitted, level))

    def conf_int(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Return intervals for the coefficients.

        `method` is ``"wald"`` or ``"profile"``; by default, that of `summary`. Under
        separation, the profile interval of an unidentified coefficient is ``-inf`` to ``inf``.
        """
        table = intervals.interval_table(self._fitted, level, method)
        return self._result(table, "Intervals of the coefficients", level=level)

    def odds_ratios(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        crude: bool = False,
        labels: Mapping[str, str] | None = None,
        per: Mapping[str, float | str] | None = None,
        at: Mapping[str, Sequence[Any]] | None = None,
    ) -> OddsRatios:
        """Return the odds ratios, with baselines and counts. The table's `save` lays it out.

        `method` is ``"wald"`` or ``"profile"``; by default, that of `summary`. A model that has no
        intervals, such as a lasso, then gets NaN for them, and the table's notes say why.

        With no keyword there is a row for each coefficient. With any, a spline or other curve has
        one row, between its quartiles, and the columns `term_p` and `nonlinear_p` are added.
        The counts `n` and `events` include weights and trials. An interaction has no counts.

        Args:
            crude: Whether to add the ratios of each variable alone, fitted to the same rows.
            labels: Names for a reader, as in ``{"trt": "Treatment", "trt[2]": "Placebo"}``.
            per: Units other than 1, as in ``{"age": 10}`` or ``{"age": "10 years"}``.
            at: A reference value and one to compare with it, as in ``{"bili": (1, 4)}``.
        """
        from logitkit.display.odds_table import odds_ratios
        from logitkit.inference.study import OddsRequest

        return odds_ratios(self._fitted, OddsRequest(level, method, crude, per, at), labels)

    def contrast(self, contrasts: Any, level: float = 0.95) -> pd.DataFrame:
        """Estimate linear combinations of the coefficients, with Wald tests and intervals.

        Pass a dict of weights such as ``{"a": 1, "b": -1}``, the name of a coefficient or term,
        or a list of these. With several classes, a coefficient's name is ``(class, column)``.
        """
        table = wald.contrast_table(self._fitted, contrasts, level)
        return self._result(table, "Contrasts", level=level)

    def delta_method(self, function: Callable[[Any], Any], level: float = 0.95) -> pd.DataFrame:
        """Estimate any smooth `function` of `coef`, with a Wald interval and a test that it is 0.

        An LD50 is ``lambda b: -b["Intercept"] / b["dose"]``. The function may also return a list
        or a dict of numbers. For an ordinal model, the cutpoints follow the coefficients.
        """
        from logitkit.display.margins import function_table
        from logitkit.inference.joint import function_of_coefficients

        return function_table(function_of_coefficients(self._fitted, function, level), level)

    # Tests

    def wald_test(self, contrasts: Any) -> pd.Series[float]:
        """Test that all the `contrasts`, given as for `contrast`, are zero: df, chi2, p.

        Where `anova` has `f` and `df_denominator`, so has this.
        """
        return wald.joint_test(self._fitted, contrasts)

    def anova(self) -> pd.DataFrame:
        """Test each term that is not within an interaction, by the likelihood ratio: df, lr, p.

        With clusters, overdispersion, smooths or no likelihood, they are Wald's: df, f,
        df_denominator, p. A plain sandwich named in `cov` leaves `p` as in R, and adds its own
        test as `wald_p`. The tests of a Firth fit keep the full model's penalty, as in R's logistf.
        """
        return self._result(anova.term_tests(self._fitted), "Tests of the terms", index="term")

    @property
    def smooths(self) -> pd.DataFrame | None:
        """A row for each curve of the ``s()`` terms, or None if the model has none.

        `edf` is its effective degrees of freedom, of which a straight line has 1. `chi2`, on `df`
        degrees of freedom, and `p` test whether it is flat.
        """
        if not self._fitted.facts.smooths:
            return None
        from logitkit.inference.smooths import smooth_table

        return self._result(smooth_table(self._fitted), "Smooths", index="term")

    def goodness_of_fit(self, groups: int = 10) -> pd.DataFrame:
        """Return the Hosmer-Lemeshow test and, for grouped counts, Pearson's and the deviance's."""
        table = goodness.goodness_of_fit_table(self._fitted, groups)
        return self._result(table, "Goodness of fit", index="test")

    def proportional_odds_test(self) -> pd.DataFrame:
        """Test that an ordinal model's slopes are equal at all cutpoints, jointly and by term."""
        table = goodness.proportional_odds_table(self._fitted)
        return self._result(table, "Tests of proportional odds", index="term")

    # Probabilities

    def predict_interval(
        self,
        data: Any,
        level: float = 0.95,
        *,
        offset: Any = None,
        unseen: str = "error",
        random: str | None = None,
    ) -> pd.DataFrame:
        """Return each row's `probability` of the event, with a confidence interval for it.

        The interval is `log_odds` give or take a multiple of `se`, turned into probabilities.
        With several classes each row appears once per `class`. A row that the training
        data does not determine gets NaN and a warning. See also `predict_proba`.

        With ``unseen="baseline"``, a new level gets the baseline's interval, which does not allow
        for the level being new.
        """
        table = probabilities.probability_intervals(
            self._fitted, data, level, offset, unseen, random
        )
        return self._result(table, level=level, estimate="probability", index="row")

    def margins(
        self,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        *,
        scale: str = "probability",
        over: str = "rows",
        level: float = 0.95,
        data: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Margins:
        """Return the mean prediction with some variables set to chosen values, or within groups.

        The table has a row for each combination, and has `pairwise`, `delta_method` and `plot`.
        The last variable varies fastest, and a group without data has no row.

        Args:
            at: Values to set in every training row, as in ``{"age": [40, 60], "sex": None}``. None
                stands for all of a category's levels, or up to 25 values over a number's range.
            by: Variables whose own values divide the rows. ``"cut(age, [50])"`` cuts a number.
            scale: ``"probability"`` or ``"log-odds"``: what is averaged. With several classes, the
                log-odds are those of each class against the rest.
            over: ``"rows"``, or ``"balanced"`` for a grid in which the levels of each other
                category count equally, and other numbers and any offset are at their means.
            data: The table that was fitted, for any of `by` that is not in the model.
            labels: Names for a reader, as for `odds_ratios`.
        """
        from logitkit.display.margins import Margins
        from logitkit.inference.margins import margins_table

        found = margins_table(self._fitted, at, by, scale, over, level, data)
        return Margins.from_found(found, scale).with_format(labels=labels)

    def marginal_effects(
        self,
        level: float = 0.95,
        *,
        variables: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        discrete: bool = False,
        scale: str = "difference",
        data: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Margins:
        """Return the average effect on the probability of each of `variables`, by default all.

        That is the derivative for a number, and the change from the baseline for a level or a
        boolean. With `discrete`, a column of zeros and ones gets the change from 0 to 1.

        With ``scale="ratio"`` the estimates are adjusted risk ratios: the mean probability at a
        level over that at the baseline, at 1 over that at 0, or for any other number with one unit
        added over that as observed. Their intervals and tests are on the log scale.

        `at`, `by`, `data` and `labels` are as for `margins`. With either of the first two, the
        table has the columns `variable` and `level` in place of an index of names.
        """
        from logitkit.display.margins import Margins
        from logitkit.inference.margins import effects_table

        where: dict[str, Any] = {"variables": variables, "at": at, "by": by, "data": data}
        found = effects_table(self._fitted, level, discrete, scale, **where)
        return Margins.from_found(found, scale).with_format(labels=labels)

    def effect(self, variable: str, values: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Return the mean probability if every training row had each of `values` of `variable`.

        By default those are its levels, or up to 25 values over its range. A model that has no
        intervals gets NaN for them, and the table's notes say why.
        """
        table = effects.effect_table(self._fitted, variable, values, level)
        return self._result(
            table, level=level, estimate="probability", keys=("value",), values_of=variable
        )

    def subgroups(
        self,
        treatment: str,
        by: str | Sequence[str],
        level: float = 0.95,
        *,
        data: Any = None,
        labels: Mapping[str, str] | None = None,
        per: float | str | None = None,
        differences: bool = False,
    ) -> Subgroups:
        """Return the treatment's odds ratio overall and within the subgroups of each of `by`.

        The table has each arm's events and totals and `p_interaction`, and can `save` and `plot`
        itself. The ratios are adjusted for the model's other terms. A number with more than six
        values is cut at its median, unless written as ``"cut(age, [50, 65])"`` or ``"C(site)"``.
        `data` is the table that was fitted, for any of `by` that the model has not kept. `labels`
        are as for `odds_ratios`.

        A treatment with more than two values is a measured exposure, whose ratios are `per` so many
        units. With `differences`, the table also has risk differences, and `p_additive` to test
        whether they vary.
        """
        from logitkit.display.subgroups import Subgroups
        from logitkit.inference.subgroups import SubgroupRequest, subgroup_table

        asked = SubgroupRequest(level, per, differences)
        return Subgroups.of(subgroup_table(self._fitted, treatment, by, data, asked, labels))

    # Diagnostics

    @property
    def aliased_with(self) -> dict[str, list[str]]:
        """For each aliased column, the earlier columns of which it is a combination."""
        return {name: list(parts) for name, parts in self._fitted.facts.aliased.items()}

    def vif(self) -> pd.DataFrame:
        """Return each term's generalised variance inflation factor `gvif`, and its `df`.

        In a multinomial model, a term's factor covers its coefficients in all the classes.
        """
        return self._result(
            influence.inflation_factors(self._fitted), "Variance inflation", index="term"
        )

    def influence(self) -> pd.DataFrame:
        """Return each row's leverage, Cook's distance, and Pearson and deviance residuals.

        With weights or trials, a row's leverage and squared residuals are the sums over the
        individuals that it counts. With several classes, the residuals have no sign.
        """
        return self._result(influence.influence_table(self._fitted), index="row")

    def dfbetas(self) -> pd.DataFrame:
        """Return how far each row raises each coefficient, in model-based standard errors."""
        return self._result(
            influence.dfbetas_table(self._fitted), index="row", has_named_columns=True
        )
