"""The methods of `Model` for plots and the report."""

from logitkit.results.fitted import Fitted


class DisplayMethods:
    _fitted: Fitted
