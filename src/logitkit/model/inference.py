"""The methods of `Model` for intervals, tests and diagnostics."""

import pandas as pd

from logitkit.inference.intervals import confidence_intervals
from logitkit.inference.summary import Summary, summarise
from logitkit.results.fitted import Fitted


class InferenceMethods:
    _fitted: Fitted

    def summary(self, level: float = 0.95) -> Summary:
        """Return the coefficient table and the facts of the fit, as text."""
        return summarise(self._fitted, level)

    def conf_int(self, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """Return intervals for the coefficients, by the ``"wald"`` or ``"profile"`` method."""
        return confidence_intervals(self._fitted, level, method)
