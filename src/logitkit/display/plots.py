"""`Plots`, which `model.plot` returns. Matplotlib is imported when the first one is drawn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.display.bin_plots import draw_bins
from logitkit.display.boundary import Scene, draw_boundary
from logitkit.display.canvas import (
    GREY,
    GUIDE,
    MOST_POINTS,
    SIZE,
    axes,
    caption,
    colour,
    legend,
    legend_below,
    literal,
    next_colour,
    sample,
    split_by_class,
    stripe,
    thinned,
)
from logitkit.display.curve_plot import draw_curve
from logitkit.display.forest import draw_forest
from logitkit.display.names import Labels, Names
from logitkit.display.odds_table import readable_table
from logitkit.display.prediction_plots import draw_calibration, draw_decision_curve, in_sample_title
from logitkit.display.random_effects import draw_caterpillar
from logitkit.errors import DataError, UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.inference.effects import effect_table
from logitkit.inference.influence import influence_table
from logitkit.inference.odds import Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.evaluation.metrics import Evaluation

MOST_LEVELS = 40
LABELLED_ROWS = 3
MOST_NUMBERED_CLASSES = 12
MOST_NAMED_CLASSES = 30
UNIT = (-0.02, 1.02)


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

        `labels`, `per` and `at` are as for `Model.odds_ratios`.
        """
        fitted, request = self._model("odds_ratios"), Request(level, per=per, at=at, tests=None)
        return draw_forest(readable_table(fitted, request, Names(fitted, labels)), level, ax)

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

        Keywords are for `effect`, and `labels` is as for `odds_ratios`.
        """
        return draw_effect(self._model("effect"), variable, ax, **options)

    def bins(self, variable: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The event rate, share of rows and weight of evidence of each bin of a variable."""
        return draw_bins(self._model("bins"), variable, ax)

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
        return draw_influence(influence_table(self._model("influence")), ax)

    def imputations(self, variable: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The mean of a variable's imputed values at each iteration of each chain.

        Chains that have settled cross each other and show no trend. Without `variable`, the
        figure has a panel for each of the 12 with the most gaps, and the first is returned.
        """
        from logitkit.display.chains import draw_imputations

        return draw_imputations(self._model("imputations"), variable, ax)

    def cost(self, *, label: str | None = None, ax: Axes | None = None) -> Axes:
        """The cost at each iteration; for a perceptron, the mistakes in each epoch.

        `label` names the curve in the legend, so that several fits can share one `ax`.
        """
        if self._fitted and self._fitted.facts.imputation:
            raise UnavailableError("A pooled model is many fits, so it has no one cost curve.")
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
        return draw_confusion(self._evaluate(data, y, options), ax)

    def roc(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Recall against the false positive rate; with more classes, each against the rest."""
        return draw_roc(self._evaluate(data, y, options), ax)

    def precision_recall(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Precision against recall; with more classes, each against the rest."""
        return draw_precision_recall(self._evaluate(data, y, options), ax)

    def calibration(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """The observed share against the predicted probability: a smooth curve with its band.

        For two classes, circles are up to ten groups of rows, and below are the histograms of the
        probabilities of events and of non-events.
        """
        self._model("calibration")
        return draw_calibration(self._evaluate(data, y, options), ax)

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
        return draw_decision_curve(self._evaluate(data, y, options), ax, thresholds, label)

    def thresholds(
        self, data: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Precision, recall, F1 and accuracy at every threshold of a binary model."""
        self._model("thresholds")
        return draw_thresholds(self._evaluate(data, y, options), ax)

    def __repr__(self) -> str:
        return f"<logitkit plots: {', '.join(name for name in dir(self) if name[0] != '_')}>"


def draw_effect(
    fitted: Fitted,
    variable: str,
    ax: Axes | None,
    values: Any = None,
    level: float = 0.95,
    labels: Labels | Names | None = None,
) -> Axes:
    """Draw `effect_table`: a curve with a band for a number, and a point with a bar per level."""
    levels = fitted.predictor.encoder.levels.get(variable, []) if fitted.predictor.encoder else []
    if values is None and len(levels) > MOST_LEVELS:  # each level takes a pass over the rows
        values = levels[:MOST_LEVELS]
    names = labels if isinstance(labels, Names) else Names(fitted, labels)
    table = effect_table(fitted, variable, values, level)
    if not levels and values is None and set(table["value"]) == {0, 1}:
        levels = [0, 1]
        table["value"] = [names.sides(variable)[int(value)] for value in table["value"]]
    elif levels:
        table["value"] = [names.level(variable, value) for value in table["value"]]
    if "class" in table:
        table["class"] = [names.outcome(label) for label in table["class"]]
    parts, variable = split_by_class(table), names.term(variable)
    largest = float(np.nanmax(table[["probability", "upper"]]))
    limits = np.array(UNIT) * (1.2 * largest if 0 < largest < 0.4 else 1.0)  # if rare
    probability = "Probability"
    if fitted.family.has_threshold:
        probability = literal(f"Probability of {names.event}", 36, 2)
    title = f"Effect of {literal(variable, 24 if levels else 34).lstrip()}"
    if levels or table["value"].dtype.kind not in "iufMm":
        count = min(len(parts[0][1]), MOST_LEVELS)
        _draw_levels(ax := axes(ax, (SIZE[0], max(SIZE[1], levels_height(count)))), parts, count)
        title += f"\n{count} of {len(levels):,} levels" * (count < len(levels))
        caption(ax, title, probability).set(xlim=limits)
    else:
        _draw_curves(ax := axes(ax), parts)
        caption(ax, title, literal(variable, 46, 2), probability).set(ylim=limits)
    legend_below(ax)
    return ax


def _draw_curves(ax: Axes, parts: list[tuple[str | None, pd.DataFrame]]) -> None:
    from matplotlib.dates import ConciseDateFormatter

    for index, (name, part) in enumerate(parts):
        values = (part := part.sort_values("value"))["value"].to_numpy()
        if values.dtype.kind == "m":
            values = values / np.timedelta64(1, "D")  # the model reads a duration as days
        ax.fill_between(values, part["lower"], part["upper"], color=colour(index), alpha=0.18, lw=0)
        ax.plot(values, part["probability"], color=colour(index), label=name)
    if values.dtype.kind in "iuf":
        ax.locator_params(axis="x", nbins=6)
    else:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]


def _draw_levels(ax: Axes, parts: list[tuple[str | None, pd.DataFrame]], count: int) -> None:
    for index, (name, part) in enumerate(parts):
        part, places = part[:count], np.arange(count) + 0.6 * ((index + 0.5) / len(parts) - 0.5)
        ax.hlines(places, part["lower"], part["upper"], color=colour(index))
        ax.plot(part["probability"], places, "o", color=colour(index), markersize=5, label=name)
    stripe(ax, range(count))
    ax.locator_params(axis="x", nbins=5)
    names = [literal(value, 20, 2 if count <= 8 else 1) for value in part["value"]]
    ax.set_yticks(range(count), names, fontsize="small" if count > 8 else "medium")
    ax.set_ylim(count - 0.5, -0.5)


def levels_height(count: int) -> float:
    """The inches that a plot of so many levels needs."""
    return 1.3 + 0.18 * min(count, MOST_LEVELS)


def draw_influence(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """`table` is from `Model.influence`."""
    hat, residual, cooks = (table[name].to_numpy(float) for name in ("hat", "deviance", "cooks"))
    usable = np.flatnonzero(np.isfinite(hat + residual + cooks))
    if not len(usable):
        raise UnavailableError("No row has a finite influence on this model.")
    ranked = usable[np.argsort(-cooks[usable])]
    leading, rest = np.split(ranked, [MOST_POINTS // 8])
    shown = np.r_[leading, rest[sample(len(rest), MOST_POINTS - MOST_POINTS // 8)]]
    relative = cooks / (cooks[ranked[0]] or 1.0)
    # When many rows are about as influential, large circles would merge into a blot.
    sizes = 5 + relative * min(220, 6_000 / max(relative[shown].sum(), 1))

    ax = axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    named, others = np.split(shown, [LABELLED_ROWS])
    for rows, ink, alpha in ((others, colour(0), 0.35), (named, colour(1), 0.7)):
        ax.scatter(hat[rows], residual[rows], sizes[rows], color=ink, alpha=alpha, linewidths=0)
    ax.margins(0.1)
    (left, right), (bottom, top), height = ax.get_xlim(), ax.get_ylim(), np.inf
    arrow = {"arrowstyle": "-", "color": GREY, "linewidth": 0.7}
    box = {"facecolor": ax.get_facecolor(), "alpha": 0.75, "linewidth": 0, "pad": 0.5}
    for row in sorted(named, key=lambda row: -residual[row]):
        x, y = hat[row], residual[row]
        height = min(y, height - 0.055 * (top - bottom))  # labels stay a line apart
        side, align = (1, "left") if x < (left + right) / 2 else (-1, "right")
        name, place = literal(table.index[row], 16), (x + side * 0.06 * (right - left), height)
        label = ax.annotate(name, (x, y), place, arrowprops=arrow, bbox=box)
        label.set(ha=align, va="center", fontsize="small")
    ax.locator_params(axis="x", nbins=5)
    title = "Influence (area: Cook's distance)"
    if len(shown) < len(usable):
        title += f"\nThe top {len(leading)} and a sample of {len(usable):,} rows"
    return caption(ax, title, "Leverage", "Deviance residual")


def draw_roc(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _usable_curves(evaluation.curve)
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], **GUIDE)
    for label, curve in curves:
        x, y = curve["false_positive_rate"].to_numpy(), curve["recall"].to_numpy()
        area = np.trapezoid(y, x)
        name = f"AUC {evaluation.auc:.3f}" if label is None else f"{label} (AUC {area:.3f})"
        ax.plot(*thinned(x, y), color=next_colour(ax), label=name)
    legend(ax, "lower right")
    ax.set(xlim=UNIT, ylim=UNIT)
    title = in_sample_title("ROC curve", evaluation)
    return caption(ax, title, "False positive rate", "True positive rate (recall)")


def draw_precision_recall(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _usable_curves(evaluation.curve)
    ax = axes(ax)
    for label, curve in curves:
        curve = curve.dropna(subset="precision")
        recall, precision = curve["recall"].to_numpy(), curve["precision"].to_numpy()
        name = f"Average precision {evaluation.average_precision:.3f}" if label is None else label
        points = thinned(np.r_[0, recall], np.r_[precision[:1], precision])
        ax.plot(*points, drawstyle="steps-pre", color=next_colour(ax), label=name)
        if label is None:  # flagging every row has the precision of chance
            ax.axhline(precision[-1], **GUIDE)
    legend(ax, "lower left" if evaluation.average_precision > 0.45 else "upper right")
    ax.set(xlim=UNIT, ylim=UNIT)
    return caption(ax, in_sample_title("Precision and recall", evaluation), "Recall", "Precision")


def draw_thresholds(evaluation: Evaluation, ax: Axes | None) -> Axes:
    if evaluation.threshold is None:
        raise UnavailableError(
            "No threshold decides these predictions: only a binary model has one. Use `plot.roc` "
            "or `plot.confusion`."
        )
    ((_, curve),) = _usable_curves(evaluation.curve)
    curve = curve[curve["threshold"].between(0, 1)]
    ax = axes(ax)
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1", "accuracy": "Accuracy"}
    for index, (column, name) in enumerate(names.items()):
        points = thinned(curve["threshold"].to_numpy(), curve[column].to_numpy())
        ax.plot(*points, drawstyle="steps-post", color=colour(index), label=name)
    ax.axvline(evaluation.threshold, **GUIDE)
    ax.set(ylim=UNIT)
    legend_below(ax, handlelength=1.2)
    return caption(ax, in_sample_title("Choice of threshold", evaluation), "Threshold")


def draw_confusion(evaluation: Evaluation, ax: Axes | None) -> Axes:
    from matplotlib.colors import LinearSegmentedColormap

    table = evaluation.confusion
    counts = table.to_numpy(float)
    totals = evaluation._counts.sum(axis=1, keepdims=True)  # a survey's shares are weighted
    # Shading by share of the row keeps a rare class visible.
    shares = evaluation._counts / np.where(totals > 0, totals, 1)
    size = len(counts)
    ax = axes(ax, (5.6, 4.6) if size <= 6 else (7.5, 6.5))
    shades = LinearSegmentedColormap.from_list("share", ["#f3f7fb", "#00507f"])
    edges = np.arange(size + 1) - 0.5
    mesh = ax.pcolormesh(edges, edges, shares, cmap=shades, vmin=0, vmax=1, edgecolors="white")
    mesh.set(linewidth=1.5 * (size <= MOST_NUMBERED_CLASSES), rasterized=size > MOST_NAMED_CLASSES)
    ax.set_ylim(size - 0.5, -0.5)
    if size <= MOST_NUMBERED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            text, share = f"{count:,.0f}" if count >= 100 else f"{count:.3g}", shares[row, column]
            text, font = (f"{text}\n{share:.0%}", "medium") if size <= 4 else (text, "x-small")
            ink = "white" if share > 0.6 else "black"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=font)
    else:
        ax.figure.colorbar(mesh, ax=ax, label="Share of the observed class")
    places = range(0, size, -(-size // MOST_NAMED_CLASSES))
    labels = [table.index[place] for place in places]
    is_crowded = len(labels) > 3 and len(labels) * max(len(str(name)) for name in labels) > 36
    width, lines = (32 // max(size, 2), 3) if size <= 3 else (16, 1)
    names = [literal(name, width, lines) for name in labels]
    font = "medium" if size <= 6 else "small"
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, names, fontsize=font, **(slant if is_crowded else {}))
    ax.set_yticks(places, names, fontsize=font)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return caption(ax, in_sample_title("Confusion matrix", evaluation), "Predicted", "Observed")


def _usable_curves(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    rates = [name for name in ("recall", "false_positive_rate") if name in table]
    usable = [
        (name, part) for name, part in split_by_class(table) if len(part.dropna(subset=rates))
    ]
    if not usable:
        raise UnavailableError("A curve needs rows of two classes, but these are all of one.")
    return usable
