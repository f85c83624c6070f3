"""The chart: each race's ratio beside its target."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks import tables

COLOURS = {True: "#0072b2", False: "#e69f00"}  # Distinct in every kind of colour blindness.


def draw(races: list[tables.Row], path: Path) -> None:
    figure = Figure(figsize=(8, 1.4 + 0.36 * len(races)), layout="constrained")
    axes = figure.subplots()
    titles, ratios, targets = (
        [race[key] for race in races] for key in ["title", "ratio", "target"]
    )
    colours = [COLOURS.get(race["met"], "lightgrey") for race in races]
    # Bars start at 1, a tie, so a loss points the other way.
    axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, height=0.6, color=colours)
    marks = axes.scatter(targets, titles, s=300, marker="|", color="black", label="target")
    for race in races:
        label = tables.ratio(race) + (f"  {race['fastest']['name']}" if race["fastest"] else "")
        end = max(race["ratio"], race["target"]), race["title"]
        axes.annotate(label, end, (6, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set(xscale="log", xlim=(min(1, 0.8 * min(ratios)), 10 * max(*ratios, *targets)))
    axes.set(xlabel="Fastest peer's time / logitkit's time", ylim=(len(races) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    keys = [Patch(color=COLOURS[True], label="met"), Patch(color=COLOURS[False], label="missed")]
    figure.legend(handles=[*keys, marks], loc="outside upper center", ncols=3, frameon=False)
    # Without a date or random ids, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "logitkit", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
