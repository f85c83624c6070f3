"""Rows of two predictors, and where a classifier changes its mind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import logit

from logitkit.arrays import Floats, Integers
from logitkit.display.plots.canvas import (
    MOST_POINTS,
    axes,
    caption,
    colour,
    legend_below,
    literal,
    sample,
)
from logitkit.errors import DataError
from logitkit.families.family import Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 400
MARKERS = "o^sDvP"
DASHES = ("--", ":", "-.", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)))
# Stands in for the infinite log-odds of a separated model, which contours cannot take.
CERTAIN = 1e6


@dataclass(frozen=True)
class Scene:
    names: Sequence[str]
    classes: Sequence[Label]
    points: Floats  # rows x 2
    truth: Integers  # each row's place in `classes`
    # Points to one score per class, of which the largest wins; or to the log-odds of `event`.
    score: Callable[[Floats], Floats]
    is_smooth: bool  # whether the scores can be interpolated between points
    event: int | None
    thresholds: Sequence[float]  # probabilities of the event, at which to draw lines


def draw_boundary(scene: Scene, ax: Axes | None) -> Axes:
    usable = np.isfinite(scene.points).all(axis=1)
    if not usable.any():
        raise DataError("No row has a label and a value for both predictors.")
    points, truth = scene.points[usable], scene.truth[usable]
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 1.0)
    x, y = np.linspace(low - margin, high + margin, GRID).T
    scores = scene.score(np.column_stack([np.tile(x, GRID), np.repeat(y, GRID)]))
    scores = np.clip(scores, -CERTAIN, CERTAIN).reshape(GRID, GRID, -1)

    ax = axes(ax, (5.6, 4.8))
    shown = _draw_points(ax, points, truth, scene.classes)
    plane = _Plane(ax, x, y, scene.is_smooth)
    if scene.event is None:
        _draw_classes(plane, scores)
    else:
        _draw_thresholds(plane, scores[..., 0], scene.event, scene.thresholds)
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    legend_below(ax, markerscale=1.5)
    title = "Decision boundary" + (f", {shown:,} of {len(points):,} rows" * (shown < len(points)))
    return caption(ax, title, literal(scene.names[0], 50, 2), literal(scene.names[1], 36, 2))


def _draw_points(ax: Axes, points: Floats, truth: Integers, classes: Sequence[Label]) -> int:
    shown = 0
    for index, label in enumerate(classes):
        own = points[truth == index]
        # Classes keep their proportions, but a rare one does not vanish.
        own = own[sample(len(own), max(100, MOST_POINTS * len(own) // len(points)))]
        shown += len(own)
        ax.scatter(
            own[:, 0],
            own[:, 1],
            22 if len(points) <= 500 else 10,
            color=colour(index),
            alpha=0.7,
            marker=MARKERS[index % len(MARKERS)],
            linewidths=0,
            label=literal(label, 24),
            zorder=2,
        )
    return shown


@dataclass(frozen=True)
class _Plane:
    """Draws where a *lead*, given on the grid of `x` and `y`, is above zero."""

    ax: Axes
    x: Floats
    y: Floats
    is_smooth: bool

    def shade(self, lead: Floats, ink: str) -> None:
        if (lead > 0).any():
            levels = [0, 4 * CERTAIN]
            self.ax.contourf(
                self.x, self.y, self._even(lead), levels, colors=[ink], alpha=0.1, zorder=0
            )

    def trace(self, lead: Floats, style: Any = "-", label: str | None = None) -> None:
        ink = self.ax.title.get_color()  # which also shows in a dark style
        if (lead > 0).any() and (lead < 0).any():
            self.ax.contour(
                self.x,
                self.y,
                self._even(lead),
                [0],
                colors=[ink],
                linestyles=[style],
                linewidths=1.2,
                zorder=3,
            )
        if label:
            self.ax.plot([], [], color=ink, linestyle=style, linewidth=1.2, label=label)

    def _even(self, lead: Floats) -> Floats:
        """A lead that jumps would give a staircase for a straight line."""
        return lead if self.is_smooth else np.asarray(gaussian_filter(np.sign(lead), 2.0))


def _draw_thresholds(
    plane: _Plane, log_odds: Floats, event: int, thresholds: Sequence[float]
) -> None:
    # The threshold nearest one half is the one that gets a solid line and divides the colours.
    main = min(thresholds, key=lambda threshold: abs(threshold - 0.5))
    plane.shade(log_odds - logit(main), colour(event))
    plane.shade(logit(main) - log_odds, colour(1 - event))
    dashes = cycle(DASHES)
    for threshold in sorted(set(thresholds)):
        style = "-" if threshold == main else next(dashes)
        plane.trace(log_odds - logit(threshold), style, f"p = {threshold:.3g}")


def _draw_classes(plane: _Plane, scores: Floats) -> None:
    second, first = np.moveaxis(np.sort(scores, axis=2)[..., -2:], 2, 0)
    for index in range(scores.shape[2]):
        own = scores[..., index]
        lead = own - np.where(own == first, second, first)
        plane.shade(lead, colour(index))
        if index:  # each edge of the first class is another's too
            plane.trace(lead)
