"""Plots of a penalty's strength: what it does to coefficients and to held-out scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from logitkit.display.canvas import GREY, Axes, axes, caption, colour, legend, literal

# This many coefficients of a path get a colour and a name.
MOST_NAMED = 10
# More lines than this would merge into a block.
MOST_DRAWN = 500
STRENGTH = "Penalty strength, alpha (log scale)"
METRICS = {"log_loss": "Log-loss", "brier": "Brier score", "accuracy": "Accuracy", "auc": "AUC"}


def draw_path(slopes: pd.DataFrame, nonzero: Sequence[int], ax: Axes | None) -> Axes:
    """`slopes` has a row per alpha, and a column per coefficient that is not an intercept."""
    ax = axes(ax, (7.4, 4.4))
    order = np.argsort(slopes.index)
    alphas, values = slopes.index.to_numpy()[order], np.nan_to_num(slopes.to_numpy()[order])
    # Rank coefficients by how many strengths leave them non-zero, and then by size.
    ranked = np.lexsort((-np.abs(values).max(axis=0), -np.count_nonzero(values, axis=0)))
    ranked = ranked[values[:, ranked].any(axis=0)]
    marker = "o" if len(alphas) < 5 else None
    ax.axhline(0, color=GREY, linewidth=0.8)
    named, others = [], []
    if len(unnamed := ranked[MOST_NAMED:MOST_DRAWN]):
        others = ax.plot(alphas, values[:, unnamed], color=GREY, alpha=0.35, lw=0.7, marker=marker)
        shown = "" if len(ranked) <= MOST_DRAWN else f" of {len(ranked) - MOST_NAMED:,}"
        others[0].set_label(f"{len(unnamed):,}{shown} others")
    for index, place in enumerate(ranked[:MOST_NAMED]):
        key = slopes.columns[place]
        name = literal(": ".join(map(str, key)) if isinstance(key, tuple) else key, 30)
        named += ax.plot(alphas, values[:, place], color=colour(index), marker=marker, label=name)
    handles = named + others[:1]  # the others are drawn first, to lie behind, but listed last
    legend(
        ax, "upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=1.2, handles=handles
    )
    _count_above(ax, slopes.index.to_numpy(), nonzero)
    return caption(ax, "Coefficient path", STRENGTH, "Coefficient")


def draw_cross_validation(
    scores: pd.DataFrame, metric: str, alpha_min: float, alpha_1se: float, ax: Axes | None
) -> Axes:
    ax = axes(ax)
    scores = scores.sort_index()
    alphas, mean, error = scores.index.to_numpy(), scores["mean"], scores["se"]
    ax.fill_between(alphas, mean - error, mean + error, color=colour(0), alpha=0.18, linewidth=0)
    ax.plot(alphas, mean, color=colour(0), marker=".", markersize=3, label="Mean ± standard error")
    ax.axvline(alpha_min, color=colour(1), linestyle="--", lw=1.2, label=f"Best: {alpha_min:.3g}")
    simplest = f"Within one standard error: {alpha_1se:.3g}"
    ax.axvline(alpha_1se, color=colour(2), linestyle=":", label=simplest)
    legend(ax, framealpha=0.92)
    _count_above(ax, alphas, list(scores["nonzero"]))
    return caption(ax, "Cross-validation", STRENGTH, f"{METRICS[metric]} on held-out folds")


def _count_above(ax: Axes, alphas: Sequence[float] | np.ndarray, nonzero: Sequence[int]) -> None:
    ax.set_xscale("log")
    if len(set(nonzero)) > 1:
        ranks = np.linspace(0, len(alphas) - 1, 7).round().astype(int)
        places = np.argsort(alphas)[np.unique(ranks)]
        top = ax.secondary_xaxis("top")
        top.set_xticks([alphas[k] for k in places], [f"{nonzero[k]:,.0f}" for k in places])
        top.minorticks_off()
        top.tick_params(labelsize="small")
        top.set_xlabel("Non-zero coefficients", fontsize="small")
