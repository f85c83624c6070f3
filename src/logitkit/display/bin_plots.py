"""The plot of a variable's bins."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logitkit.display.canvas import GREY, SIZE, axes, caption, colour, literal
from logitkit.display.names import Names
from logitkit.errors import DataError, UnavailableError
from logitkit.evaluation.screening import binned_names
from logitkit.fitted.fitted import Fitted
from logitkit.formula.levels import MISSING_LEVEL
from logitkit.text import preview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BINS = 30  # more would not fit on a page


def binned_variables(fitted: Fitted) -> dict[str, str]:
    """Name each factor that has bins: by its column, unless that is binned in several ways."""
    if (encoder := fitted.predictor.encoder) is None:
        return {}
    factors = [encoder.structure.factors[name] for name in encoder.structure.binned]
    return dict(zip(binned_names(factors), encoder.structure.binned, strict=True))


def bins_height(count: int) -> float:
    """The inches that a plot of so many bins needs."""
    return 1.3 + (0.38 if count <= 10 else 0.2) * min(count, MOST_BINS)


def draw_bins(fitted: Fitted, variable: str | None, ax: Axes | None) -> Axes:
    """A bar for the event rate of each bin, beside its share of the rows and its evidence."""
    from matplotlib.ticker import PercentFormatter

    encoder, known = fitted.predictor.encoder, binned_variables(fitted)
    if not (encoder and known):
        raise UnavailableError(
            "This model has no bins. Write cut(), bin() or woe() in its formula."
        )
    variable = next(iter(known)) if variable is None and len(known) == 1 else variable
    if (bins := encoder.state.bins.get(known.get(str(variable), str(variable)))) is None:
        problem = "Say which bins to draw" if variable is None else f"{variable!r} has no bins"
        raise DataError(f"{problem}. Choose one of {preview(known, 12)}.")
    if bins.events is None or bins.woe is None:
        raise UnavailableError(
            "The event rate of each bin is counted only for a binary model of rows in memory. "
            "Use `plot.effect` or `odds_ratios`."
        )
    shown = np.sort(np.argsort(-bins.counts, kind="stable")[:MOST_BINS])
    if bins.is_category and len(shown) > 10:
        shown = shown[np.argsort(bins.woe[shown], kind="stable")]
    rates, shares = bins.events / bins.counts, bins.counts / bins.counts.sum()
    # Special codes and missing values are outside any trend.
    intervals = bins.places[: len(bins.edges) + 1]
    is_usual = [
        bins.labels[at] != MISSING_LEVEL if bins.is_category else at in intervals for at in shown
    ]
    count = len(shown)
    ax = axes(ax, (SIZE[0], bins_height(count)))
    ax.barh(range(count), rates[shown], 0.7, color=[colour(0) if on else GREY for on in is_usual])
    ax.axvline(float(rates @ shares), color="black", linestyle=":", linewidth=1)
    names = [literal(bins.labels[at], 22, 2 if count <= 10 else 1) for at in shown]
    ax.set_yticks(range(count), names, fontsize="small")
    ax.set(ylim=(count - 0.5, -0.5), xlim=(0, 1.05 * rates[shown].max()))
    ax.locator_params(axis="x", nbins=4)
    ax.xaxis.set_major_formatter(PercentFormatter(1.0))
    rows = [(at, f"{shares[k]:.1%}", f"{bins.woe[k]:+z.2f}") for at, k in enumerate(shown)]
    for place, *texts in [(-0.5, "Rows", "WoE"), *rows]:
        for offset, text in zip((36, 72), texts, strict=True):
            ax.annotate(
                text,
                (1, place),
                (offset, 0),
                ax.get_yaxis_transform(),
                "offset points",
                ha="right",
                va="bottom" if place < 0 else "center",
                fontsize="small",
            )
    title = f"Bins of {literal(variable, 24).lstrip()}\n"
    title += f"Information value {bins.information_values.sum():.3f}"
    title += f"\nThe {count} largest of {len(rates):,}" * (count < len(rates))
    rate = literal(f"Rate of {Names(fitted).event}", 30)
    return caption(ax, title, f"{rate}\n(dotted: in all rows)")
