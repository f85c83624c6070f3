"""The methods of `Model` for intervals, tests and diagnostics."""

from typing import Any

import pandas as pd

from logitkit.inference.anova import likelihood_ratio_tests
from logitkit.inference.collinearity import inflation_factors
from logitkit.inference.conditions import warn_if_robust
from logitkit.inference.effect import effect_table
from logitkit.inference.influence import dfbetas_table, influence_table
from logitkit.inference.intervals import confidence_intervals
from logitkit.inference.marginal import marginal_effects_table
from logitkit.inference.odds import OddsRatios, odds_ratio_table
from logitkit.inference.summary import Summary, summarise
from logitkit.results.fitted import Fitted


class InferenceMethods:
    _fitted: Fitted

    # Coefficients

    def summary(self, level: float = 0.95) -> Summary:
        """Return the coefficient table and the facts of the fit, as text."""
        return summarise(self._fitted, level)

    def conf_int(self, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """Return intervals for the coefficients, by the ``"wald"`` or ``"profile"`` method."""
        table = confidence_intervals(self._fitted, level, method)
        if method == "profile":
            warn_if_robust(self._fitted, "A profile interval")
        return table

    def odds_ratios(self, level: float = 0.95, method: str | None = None) -> OddsRatios:
        """Return the odds ratios, with baseline levels and counts. Its `save` writes it for a paper.

        `method` is ``"wald"`` or ``"profile"``; by default, that of `summary`. A model that has no
        intervals, such as a lasso, then gets NaN for them, and the table's notes say why.
        """
        table = odds_ratio_table(self._fitted, level, method)
        if method == "profile":
            warn_if_robust(self._fitted, "A profile interval")
        return table

    # Tests

    def anova(self) -> pd.DataFrame:
        """Test each term that is not within an interaction, by the likelihood ratio: df, lr, p."""
        table = likelihood_ratio_tests(self._fitted)
        warn_if_robust(self._fitted, "`anova`")
        return table

    # Probabilities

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
