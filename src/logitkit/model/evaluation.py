"""The methods of `Model` for judging predictions and acting on them."""

from logitkit.results.fitted import Fitted


class EvaluationMethods:
    _fitted: Fitted
