"""`Plots`, which `model.plot` returns: it fetches what each picture shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from logitkit.display.plots import fit, performance
from logitkit.display.plots.boundary import Scene, draw_boundary
from logitkit.display.plots.forest import draw_forest
from logitkit.display.plots.naming import describe_event
from logitkit.errors import UnavailableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.model import Model


class Plots:
    """The plots of a model or a baseline classifier.

    Each draws on `ax`, or else on a new pyplot figure, and returns the axes. Those that take
    `data` and `y` read them as `evaluate` does, and pass it any other keywords, such as `weights`.
    """

    def __init__(self, classifier: Any, scene: Callable[[Any, Any, Any], Scene]) -> None:
        self._classifier, self._scene = classifier, scene

    def _model(self, plot: str) -> Model:
        if not hasattr(self._classifier, "predict_proba"):
            raise UnavailableError(
                f"`plot.{plot}` needs a logistic model, and this classifier gives no "
                "probabilities. It has `plot.boundary`, `confusion`, `roc` and `cost`."
            )
        model: Model = self._classifier
        return model

    def odds_ratios(self, level: float = 0.95, *, ax: Axes | None = None) -> Axes:
        """A forest of the odds ratios and their intervals; of more than 120, the strongest."""
        return draw_forest(self._model("odds_ratios").odds_ratios(level), level, ax)

    def effect(self, variable: str, *, ax: Axes | None = None, **options: Any) -> Axes:
        """The probability as one variable changes, with its band. Keywords are for `effect`."""
        model = self._model("effect")
        encoder = model._fitted.predictor.encoder
        levels = encoder.levels.get(variable, []) if encoder else []
        if len(levels) > fit.MOST_LEVELS:  # each level takes a pass over the rows
            options.setdefault("values", levels[: fit.MOST_LEVELS])
        event = describe_event(model._fitted) if model._fitted.family.has_threshold else None
        return fit.draw_effect(model.effect(variable, **options), variable, event, len(levels), ax)

    def influence(self, *, ax: Axes | None = None) -> Axes:
        """Each row's residual against its leverage, with the three most influential named."""
        return fit.draw_influence(self._model("influence").influence(), ax)

    def cost(self, *, label: str | None = None, ax: Axes | None = None) -> Axes:
        """The cost at each iteration; for a perceptron, the mistakes in each epoch.

        `label` names the curve in the legend, so that several fits can share one `ax`.
        """
        return fit.draw_cost(self._classifier.history, label, ax)

    def boundary(
        self,
        data: Any = None,
        y: Any = None,
        thresholds: float | Sequence[float] | None = None,
        *,
        ax: Axes | None = None,
    ) -> Axes:
        """The rows of a classifier with two numeric predictors, and the regions of its classes.

        A binary model gets a line at each probability in `thresholds`, or else at its own
        threshold. Any offset is taken as 0.
        """
        return draw_boundary(self._scene(data, y, thresholds), ax)

    def confusion(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Counts by observed and predicted class, shaded by their share of the observed class."""
        return performance.draw_confusion(self._classifier.evaluate(data, y, **options), ax)

    def roc(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Recall against the false positive rate; with more classes, each against the rest."""
        return performance.draw_roc(self._classifier.evaluate(data, y, **options), ax)

    def precision_recall(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Precision against recall; with more classes, each against the rest."""
        return performance.draw_precision_recall(self._classifier.evaluate(data, y, **options), ax)

    def calibration(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """The observed share against the predicted probability, in up to ten groups of rows."""
        evaluation = self._model("calibration").evaluate(data, y, **options)
        return performance.draw_calibration(evaluation, ax)

    def thresholds(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Precision, recall, F1 and accuracy at every threshold of a binary model."""
        evaluation = self._model("thresholds").evaluate(data, y, **options)
        return performance.draw_thresholds(evaluation, ax)

    def __repr__(self) -> str:
        return f"<logitkit plots: {', '.join(name for name in dir(self) if name[0] != '_')}>"
