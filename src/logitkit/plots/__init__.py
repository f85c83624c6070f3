"""Plots of a classifier. Matplotlib is imported when the first one is drawn."""

from logitkit.plots.front import Plots

__all__ = ["Plots"]
