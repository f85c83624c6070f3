"""The public methods that no race covers, each timed once at three sizes.

This finds a method whose cost is out of proportion to the fit's, or grows faster than the data.
"""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import logitkit as lk
from benchmarks import workloads
from benchmarks.data import scaled
from benchmarks.rows import Rows
from benchmarks.trials import timed

ROWS, NUMBERS = 5_000, 8  # The usual size. The table also has two categories.
# How many times the usual rows and the usual numeric columns each size has.
SIZES = {"usual": (1, 1), "rows": (10, 1), "columns": (1, 10)}

Fit = Callable[[str, pd.DataFrame], Any]  # From the formula and the table to a model.
Method = Callable[[Any, pd.DataFrame], Any]  # From that model and the table.


def _formula_only(formula: str, table: pd.DataFrame) -> str:
    return formula


def _binned(formula: str, table: pd.DataFrame) -> Any:
    return lk.fit("y ~ woe(., monotone=True)", table.drop(columns=["latent", "g"]))


def _ordinal(formula: str, table: pd.DataFrame) -> Any:
    return lk.fit(formula, table.assign(y=np.digitize(table["latent"], [-1, 1])), family="ordinal")


def _mixed(formula: str, table: pd.DataFrame) -> Any:
    return lk.fit(f"{formula} + (1 | g)", table)


def _treated(formula: str, table: pd.DataFrame) -> Any:
    return lk.fit(f"{formula} + treated", table.assign(treated=table.index % 2))


def _saved(formula: str, table: pd.DataFrame) -> str:
    lk.fit(formula, table).save("model.json")
    return "model.json"


def _nested(formula: str, table: pd.DataFrame) -> list[Any]:
    return [lk.fit("y ~ x0", table), lk.fit(formula, table)]


def _call(name: str, *arguments: Any, **keywords: Any) -> Method:
    return lambda model, table: getattr(model, name)(*arguments, **keywords)


def _on_table(name: str) -> Method:
    return lambda model, table: getattr(model, name)(table)


def _plot(name: str, *arguments: Any) -> Method:
    """Matplotlib does most of its work only when the picture is saved."""

    def draw(model: Any, table: pd.DataFrame) -> None:
        import matplotlib.pyplot as plt

        np.ravel(getattr(model.plot, name)(*arguments))[0].figure.savefig(io.BytesIO())
        plt.close("all")

    return draw


WITH_TABLE = ["predict", "predict_interval", "explain", "reasons", "stability", "recalibrate"]
WITHOUT_ARGUMENTS = ["odds_ratios", "goodness_of_fit", "vif", "influence", "dfbetas"]
PLOTS = ["roc", "precision_recall", "calibration", "confusion", "thresholds", "decision_curve"]

# The methods, under the function that makes what they are called on.
METHODS: dict[Fit, dict[str, Method]] = {
    _formula_only: {
        "`fit`": lk.fit,
        "`screen`": lk.screen,
        "`split`": lambda formula, table: lk.split(table, "y"),
        "`fit_path`": lk.fit_path,
    },
    lk.fit: {
        "`summary`": lambda model, table: str(model.summary()),
        **{f"`{name}`": _call(name) for name in WITHOUT_ARGUMENTS},
        "`odds_ratios`, crude": _call("odds_ratios", crude=True),
        "`conf_int`, profile": _call("conf_int", method="profile"),
        "`wald_test`": _call("wald_test", "b"),
        "`contrast`": _call("contrast", {"x0": 1, "x1": -1}),
        "`effect`": _call("effect", "x0"),
        "`choose_threshold`": _call("choose_threshold", recall=0.9),
        **{f"`{name}`": _on_table(name) for name in WITH_TABLE},
        "`report`": _call("report", "report.html"),
        "`save`": _call("save", "model.json"),
        "`to_sql`": _call("to_sql", "applicants"),
        "`to_onnx`": _call("to_onnx", "model.onnx"),
        **{f"`plot.{name}`": _plot(name) for name in [*PLOTS, "odds_ratios", "influence"]},
        **{f"`plot.{name}`": _plot(name, "x0") for name in ["effect", "curve"]},
    },
    _treated: {"`subgroups`": _call("subgroups", "treated", by=["a", "b"])},
    _saved: {"`load`": lambda path, table: lk.load(path)},
    _nested: {"`compare`": lambda models, table: lk.compare(*models)},
    _binned: {
        "`scorecard`": lambda model, table: model.scorecard().table,
        "`marginal_effects`, binned": _call("marginal_effects"),
        "`report`, binned": _call("report", "report.html"),
        "`plot.bins`": _plot("bins", "x0"),
    },
    _ordinal: {"`proportional_odds_test`": _call("proportional_odds_test")},
    _mixed: {
        "`summary`, random effects": lambda model, table: str(model.summary()),
        "`plot.random_effects`": _plot("random_effects"),
    },
}


def timings(scale: float) -> Rows:
    """Yield each method's seconds by size. They are None where the method refuses that size."""
    studies = {
        size: workloads.study(rows * scaled(ROWS, scale), columns * NUMBERS, group_size=20)
        for size, (rows, columns) in SIZES.items()
    }
    sample = workloads.study(scaled(ROWS, 0), NUMBERS, group_size=20)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for fit, methods in METHODS.items():
            for title, method in methods.items():
                seconds = partial(_seconds, fit, method)
                seconds(*sample)  # This loads the method's code.
                yield {"title": title} | {size: seconds(*study) for size, study in studies.items()}


def _seconds(fit: Fit, method: Method, table: pd.DataFrame, formula: str) -> float | None:
    model = fit(formula, table)  # A new one each time, since a model keeps what it has computed.
    try:
        return timed(lambda: method(model, table))[1]
    except lk.UnavailableError as error:
        print(error, file=sys.stderr)
        return None
