"""The methods of `Model` for intervals, tests and diagnostics."""

from typing import Any

import pandas as pd

from logitkit.errors import warn
from logitkit.fitted.fitted import Fitted
from logitkit.inference.account import Summary
from logitkit.inference.anova import likelihood_ratio_tests
from logitkit.inference.collinearity import inflation_factors
from logitkit.inference.conditions import warn_if_robust
from logitkit.inference.contrasts import contrast_table, joint_test
from logitkit.inference.effect import effect_table
from logitkit.inference.goodness import goodness_of_fit_table
from logitkit.inference.influence import dfbetas_table, influence_table
from logitkit.inference.intervals import confidence_intervals, usual_method
from logitkit.inference.marginal import marginal_effects_table
from logitkit.inference.odds import OddsRatios, interval_name, odds_ratio_table
from logitkit.inference.prediction import probability_intervals
from logitkit.inference.proportional_odds import proportional_odds_table
from logitkit.inference.summary import describe


class InferenceMethods:
    _fitted: Fitted

    # Coefficients

    def summary(self, level: float = 0.95) -> Summary:
        """Return the coefficient table and the facts of the fit, as text."""
        return Summary.of(describe(self._fitted, level))

    def conf_int(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Return intervals for the coefficients: ``"wald"``, the default, or ``"profile"``."""
        fitted, chosen = self._fitted, "wald" if method is None else method
        table = confidence_intervals(fitted, level, chosen)
        if method == "profile":
            warn_if_robust(fitted, "A profile interval")
        elif method is None and usual_method(fitted) == "profile":
            warn(
                "These are Wald intervals, while the summary of this Firth fit shows profile "
                "intervals, which are more accurate. Pass method='profile' or method='wald'."
            )
        table.attrs["interval"] = interval_name(fitted, level, chosen)
        return table

    def odds_ratios(self, level: float = 0.95, method: str | None = None) -> OddsRatios:
        """Return the odds ratios, with baselines and counts. The table's `save` lays it out.

        `method` is ``"wald"`` or ``"profile"``; by default, that of `summary`. A model that has no
        intervals, such as a lasso, then gets NaN for them, and the table's notes say why.
        """
        table = odds_ratio_table(self._fitted, level, method)
        if method == "profile":
            warn_if_robust(self._fitted, "A profile interval")
        return table

    def contrast(self, contrasts: Any, level: float = 0.95) -> pd.DataFrame:
        """Estimate linear combinations of the coefficients, with Wald tests and intervals.

        Pass a dict of weights such as ``{"a": 1, "b": -1}``, the name of a coefficient or term,
        or a list of these. With several classes, a coefficient's name is ``(class, column)``.
        """
        return contrast_table(self._fitted, contrasts, level)

    # Tests

    def wald_test(self, contrasts: Any) -> "pd.Series[float]":
        """Test that all the `contrasts`, given as for `contrast`, are zero: df, chi2, p."""
        return joint_test(self._fitted, contrasts)

    def anova(self) -> pd.DataFrame:
        """Test each term that is not within an interaction, by the likelihood ratio: df, lr, p.

        With robust errors, `wald` and `wald_p` are the Wald test that uses them.
        """
        table = likelihood_ratio_tests(self._fitted)
        warn_if_robust(self._fitted, "The `p` of `anova`", "`wald` and `wald_p`")
        return table

    def goodness_of_fit(self, groups: int = 10) -> pd.DataFrame:
        """Return the Hosmer-Lemeshow test and, for grouped counts, Pearson's and the deviance's."""
        table = goodness_of_fit_table(self._fitted, groups)
        warn_if_robust(self._fitted, "`goodness_of_fit`")
        return table

    def proportional_odds_test(self) -> pd.DataFrame:
        """Test that an ordinal model's slopes are equal at all cutpoints, jointly and by term."""
        table = proportional_odds_table(self._fitted)
        warn_if_robust(self._fitted, "`proportional_odds_test`")
        return table

    # Probabilities

    def predict_interval(
        self, data: Any, level: float = 0.95, *, offset: Any = None, unseen: str = "error"
    ) -> pd.DataFrame:
        """Return each row's `probability` of the event, with a confidence interval for it.

        The interval is `log_odds` give or take a multiple of `se`, turned into probabilities.
        With several classes each row appears once per `class`. A row that the training
        data does not determine gets NaN and a warning. See also `predict_proba`.
        """
        return probability_intervals(self._fitted, data, level, offset, unseen)

    def marginal_effects(self, level: float = 0.95, *, discrete: bool = False) -> pd.DataFrame:
        """Return each variable's average effect on the probability, with delta-method errors.

        That is the derivative for a number, and the change from the baseline for a level or a
        boolean. With `discrete`, a column of zeros and ones gets the change from 0 to 1.
        """
        return marginal_effects_table(self._fitted, level, discrete)

    def effect(self, variable: str, values: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Return the mean probability if every training row had each of `values` of `variable`.

        By default those are its levels, or up to 25 values over its range. A model that has no
        intervals gets NaN for them, and the table's notes say why.
        """
        return effect_table(self._fitted, variable, values, level)

    # Diagnostics

    @property
    def aliased_with(self) -> dict[str, list[str]]:
        """For each aliased column, the earlier columns of which it is a combination."""
        return {name: list(parts) for name, parts in self._fitted.facts.aliased.items()}

    def vif(self) -> pd.DataFrame:
        """Return each term's generalised variance inflation factor `gvif`, and its `df`."""
        return inflation_factors(self._fitted)

    def influence(self) -> pd.DataFrame:
        """Return each row's leverage, Cook's distance, and Pearson and deviance residuals."""
        return influence_table(self._fitted)

    def dfbetas(self) -> pd.DataFrame:
        """Return how far each row raises each coefficient, in model-based standard errors."""
        return dfbetas_table(self._fitted)
