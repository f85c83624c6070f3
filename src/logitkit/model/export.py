"""The methods of `Model` for scoring outside Python."""

from logitkit.results.fitted import Fitted


class ExportMethods:
    _fitted: Fitted
