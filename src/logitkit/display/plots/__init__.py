"""Plots of a classifier. Matplotlib is imported when the first one is drawn."""

from logitkit.display.plots.front import Plots

__all__ = ["Plots"]
