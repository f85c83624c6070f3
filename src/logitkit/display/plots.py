"""`Plots`, which `model.plot` returns. Matplotlib is imported when the first one is drawn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from logitkit.display import prediction_plots
from logitkit.display.bins import draw_bins
from logitkit.display.boundary import Scene, draw_boundary
from logitkit.display.canvas import Axes, axes, caption, legend, literal, next_colour
from logitkit.display.diagnostic_plots import draw_influence
from logitkit.display.effect_plots import draw_curve, draw_effect
from logitkit.display.forest import draw_forest
from logitkit.display.forest_rows import forest_table
from logitkit.display.imputations import draw_imputations
from logitkit.display.names import Labels, Names
from logitkit.display.random_effects import draw_caterpillar
from logitkit.display.residual_plots import draw_residuals
from logitkit.errors import DataError, UnavailableError, require_count
from logitkit.evaluation.metrics import Evaluation
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.inference.conditions import refuse
from logitkit.inference.influence import influence_table
from logitkit.inference.study import OddsRequest


class Plots:
    """The plots of a model or a baseline classifier.

    Each draws on `ax`, or else on a new pyplot figure, and returns the axes. Those that take
    `data` and `y` read them as `evaluate` does, and pass it any other keywords, such as `weights`.
    """

    def __init__(
        self, classifier: Any, scene: Callable[..., Scene], fitted: Fitted | None = None
    ) -> None:
        """The `classifier` has `evaluate` and `history`. Only a logistic model has `fitted`."""
        self._classifier, self._scene, self._fitted = classifier, scene, fitted

    def _model(self, plot: str) -> Fitted:
        if self._fitted is None:
            raise UnavailableError(
                f"`plot.{plot}` needs a logistic model, and this classifier gives no "
                "probabilities. It has `plot.boundary`, `confusion`, `roc` and `cost`."
            )
        return self._fitted

    def _evaluate(self, data: Any, y: Any, options: dict[str, Any]) -> Evaluation:
        if options.get("by") is not None:
            raise DataError("A plot takes no `by`. Draw each segment's rows on the same `ax`.")
        evaluation: Evaluation = self._classifier.evaluate(data, y, **options)
        return evaluation

    def odds_ratios(
        self,
        level: float = 0.95,
        *,
        labels: Labels | None = None,
        per: Mapping[str, float | str] | None = None,
        at: Mapping[str, Sequence[Any]] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A forest of the odds ratios and their intervals; of more than 120, the strongest.

        The strongest have the smallest p-values or, without p-values, are furthest from 1.
        `labels`, `per` and `at` are as for `Model.odds_ratios`.
        """
        fitted, request = self._model("odds_ratios"), OddsRequest(level, per=per, at=at, tests=None)
        return draw_forest(fitted, forest_table(fitted, request, Names(fitted, labels)), level, ax)

    def curve(
        self,
        variable: str,
        reference: Any = None,
        *,
        values: Any = None,
        level: float = 0.95,
        labels: Labels | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The odds ratio of a number against a `reference` value, with a band and a rug.

        By default that is its median, and the `values` run from its 1st to its 99th percentile.
        """
        fitted = self._model("curve")
        return draw_curve(fitted, variable, Names(fitted, labels), ax, reference, values, level)

    def effect(self, variable: str, *, ax: Axes | None = None, **options: Any) -> Axes:
        """The probability as one variable changes, with its band.

        A number that enters the model only by its logarithm gets a log axis. At most 40 levels are
        drawn. Keywords are for `effect`, and `labels` is as for `odds_ratios`.
        """
        fitted, labels = self._model("effect"), options.pop("labels", None)
        return draw_effect(fitted, variable, Names(fitted, labels), ax, **options)

    def nomogram(
        self,
        *,
        labels: Labels | None = None,
        at: Mapping[str, Sequence[Any]] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Axes from which to read each variable's points, and the probability of their total.

        It is for a binary or ordinal model. A number runs from about its 1st to its 99th
        percentile, or over its values in `at`. Where two numbers interact, one has an axis at each
        of a few values of the other, which `at` also sets. `labels` is as for `odds_ratios`.
        """
        from logitkit.display.nomogram import draw_nomogram

        fitted = self._model("nomogram")
        return draw_nomogram(fitted, Names(fitted, labels), at, ax)

    def bins(
        self, variable: str | None = None, *, labels: Labels | None = None, ax: Axes | None = None
    ) -> Axes:
        """The event rate, share of rows and weight of evidence of each bin of a variable."""
        fitted = self._model("bins")
        return draw_bins(fitted, variable, Names(fitted, labels), ax)

    def random_effects(
        self,
        group: str | None = None,
        column: str | None = None,
        level: float = 0.95,
        *,
        ax: Axes | None = None,
    ) -> Axes:
        """Each group's effect and interval, in order; by default the first grouping's first."""
        return draw_caterpillar(self._model("random_effects"), group, column, level, ax)

    def influence(self, *, ax: Axes | None = None) -> Axes:
        """Each row's residual against its leverage, with the three most influential named."""
        return draw_influence(influence_table(self._model("influence")), ax, identify=True)

    def residuals(
        self,
        variable: str | None = None,
        *,
        bins: int | None = None,
        labels: Labels | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The mean residual in `bins` of the training rows, by their prediction or a `variable`.

        A right model leaves about 1 bin in 20 outside the band, and no curve among the others.
        """
        if bins is not None:
            require_count("bins", bins, 2)
        fitted = self._model("residuals")
        return draw_residuals(fitted, variable, bins, Names(fitted, labels), ax)

    def imputations(self, variable: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The mean of a variable's imputed values at each iteration of each chain.

        Chains that have settled cross each other and show no trend. Without `variable`, the
        figure has a panel for each of the 12 with the most gaps, and the first is returned.
        """
        return draw_imputations(self._model("imputations"), variable, ax)

    def cost(self, *, label: str | None = None, ax: Axes | None = None) -> Axes:
        """The cost at each iteration; for a perceptron, the mistakes in each epoch.

        `label` names the curve in the legend, so that several fits can share one `ax`.
        """
        if self._fitted:
            refuse(parts_of(self._fitted).why_no("history"))
        history = self._classifier.history
        column = "mistakes" if "mistakes" in history else "cost"
        if column not in history or not len(history):
            raise UnavailableError("This fit took no iterations, so it has no cost curve.")
        ax, values, step = axes(ax), history[column], history.index.name or "iteration"
        last, marker = f"{values.iloc[-1]:,.4g}", "o" if len(values) <= 40 else None
        name = f"Last: {last}" if label is None else f"{literal(label, 30)} (last: {last})"
        ax.plot(values, color=next_colour(ax), marker=marker, markersize=4, label=name)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        legend(ax, "upper right")
        return caption(ax, f"{column.title()} per {step}", step.title(), column.title())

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
        return prediction_plots.draw_confusion(self._evaluate(data, y, options), ax)

    def roc(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Recall against the false positive rate; with more classes, each against the rest."""
        return prediction_plots.draw_roc(self._evaluate(data, y, options), ax)

    def precision_recall(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Precision against recall; with more classes, each against the rest."""
        return prediction_plots.draw_precision_recall(self._evaluate(data, y, options), ax)

    def calibration(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """The observed share against the predicted probability: a smooth curve with its band.

        For two classes, circles are up to ten groups of rows, and below are the histograms of the
        probabilities of events and of non-events. Each histogram has its own scale.
        """
        self._model("calibration")
        return prediction_plots.draw_calibration(self._evaluate(data, y, options), ax)

    def decision_curve(
        self,
        data: Any = None,
        y: Any = None,
        *,
        thresholds: Sequence[float] | None = None,
        label: str | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Axes:
        """The net benefit of acting on a binary model, beside treating all rows and none.

        `label` names the curve in the legend, so that several models can share one `ax`.
        """
        self._model("decision_curve")
        evaluation = self._evaluate(data, y, options)
        return prediction_plots.draw_decision_curve(evaluation, ax, thresholds, label)

    def thresholds(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Precision, recall, F1 and accuracy at every threshold of a binary model."""
        self._model("thresholds")
        return prediction_plots.draw_thresholds(self._evaluate(data, y, options), ax)

    def __repr__(self) -> str:
        return f"<logitkit plots: {', '.join(name for name in dir(self) if name[0] != '_')}>"
