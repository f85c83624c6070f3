"""The cases by name. A case is a list of callables, each from `Settings` to rows of results.

The number in an `Entry` is where the search for a tolerance starts (5 is 1e-5). It should be
where the search ends at full size, or else err on the loose side, so that a peer is not stopped for
time while it works on accuracy that it does not need.
"""

from collections.abc import Callable
from typing import Any

from benchmarks import checks, on_dask
from benchmarks.checks import Check
from benchmarks.ladder import Entry
from benchmarks.peers import (
    adelie,
    firthmodels,
    glmnet,
    glum,
    intelex,
    liblinear,
    sklearn,
    sklearn_liblinear,
    statsmodels,
)
from benchmarks.problems import Problem
from benchmarks.race import Race
from benchmarks.settings import Settings
from benchmarks.streamed import streamed

RIDGE = Problem("ridge", C=1)
STOCHASTIC = [Entry(sklearn("sag"), 3), Entry(sklearn("saga"), 3)]

RACES = [
    Race(
        "dense",
        RIDGE,
        target=8,
        entries=[
            Entry(intelex("lbfgs"), 1),
            Entry(sklearn("lbfgs"), 5),
            Entry(sklearn("newton-cholesky"), 5),
            Entry(intelex("newton-cg"), 5),
            Entry(sklearn("newton-cg"), 4),
            Entry(glum(), 3),
            Entry(sklearn_liblinear(1), 4),
            Entry(statsmodels(), 2),
            *STOCHASTIC,
        ],
        long_shots=[Entry(liblinear(), 4)],
    ),
    Race(
        "raw",
        RIDGE,
        target=12,
        compiles=False,
        entries=[
            Entry(sklearn("newton-cholesky"), 2),
            Entry(glum(), 1),
            Entry(statsmodels(), 1),
            Entry(sklearn("newton-cg"), 4),
            Entry(intelex("lbfgs"), 4),
        ],
        long_shots=[
            Entry(sklearn("lbfgs"), 4),
            Entry(intelex("newton-cg"), 4),
            Entry(sklearn_liblinear(1000), 6),
            Entry(liblinear(), 6),
            *STOCHASTIC,
        ],
    ),
    Race(
        "categorical",
        RIDGE,
        target=25,
        entries=[Entry(sklearn("newton-cg"), 6), Entry(liblinear(), 5)],
        long_shots=[
            Entry(sklearn_liblinear(10), 6),
            Entry(sklearn("lbfgs"), 8),
            Entry(sklearn("newton-cholesky"), 6),
            Entry(glum(), 6),
            *STOCHASTIC,
        ],
    ),
    Race(
        "text",
        Problem("ridge", C=10),
        target=6,
        entries=[
            Entry(sklearn_liblinear(1, dual=True), 3),
            Entry(liblinear(dual=True), 2),
            Entry(sklearn("newton-cg"), 7),
            Entry(liblinear(), 5),
            Entry(sklearn("lbfgs"), 7),
        ],
        long_shots=[Entry(sklearn_liblinear(1), 5), *STOCHASTIC],
    ),
    Race(
        "multiclass",
        RIDGE,
        target=10,
        entries=[
            Entry(sklearn("newton-cg"), 6),
            Entry(intelex("lbfgs"), 5),
            Entry(sklearn("lbfgs"), 5),
            Entry(sklearn("newton-cholesky"), 4),
        ],
        long_shots=[Entry(intelex("newton-cg"), 5), *STOCHASTIC],
    ),
    Race(
        "fashion-mnist",
        RIDGE,
        target=5,
        certified=True,
        compiles=False,
        entries=[Entry(sklearn("newton-cg"), 6)],
        long_shots=[
            Entry(intelex("newton-cg"), 6),
            Entry(intelex("lbfgs"), 6),
            Entry(sklearn("lbfgs"), 6),
            Entry(sklearn("newton-cholesky"), 5),
            *STOCHASTIC,
        ],
    ),
    Race(
        "flights",
        RIDGE,
        target=10,
        compiles=False,
        entries=[
            Entry(sklearn("newton-cg"), 6),
            Entry(liblinear(), 5),
            Entry(sklearn("newton-cholesky"), 5),
            Entry(glum(), 5),
            Entry(sklearn("lbfgs"), 7),
        ],
        long_shots=[Entry(sklearn_liblinear(10), 6), *STOCHASTIC],
    ),
    Race(
        "wide",
        Problem("lasso-path"),
        target=2,
        entries=[Entry(adelie(2), 8), Entry(adelie(1), 8), Entry(glmnet(), 7)],
    ),
    Race("small", Problem("none"), target=1.5, entries=[Entry(statsmodels(), 2)]),
    Race(
        "small",
        Problem("none"),
        target=3,
        formula=True,
        compiles=False,
        entries=[Entry(statsmodels(formula=True), 2)],
    ),
    Race(
        "firth",
        Problem("firth"),
        target=3,
        entries=[Entry(firthmodels("numba"), 1), Entry(firthmodels("numpy"), 1)],
    ),
    Race(
        "dask",
        Problem("none"),
        target=10,
        ours=on_dask.logitkit(),
        compiles=False,
        entries=[Entry(on_dask.dask_ml("newton"), 1), Entry(on_dask.dask_ml("lbfgs"), 0)],
    ),
]

CASES: dict[str, list[Callable[[Settings], list[dict[str, Any]]]]] = {
    **{race.workload: [r for r in RACES if r.workload == race.workload] for race in RACES},
    "import": [Check(checks.import_time)],
    "evaluate": [Check(checks.evaluation)],
    "sorted": [Check(checks.sorted_rows)],
    "separation": [Check(checks.separation)],
    "scaling": [Check(checks.scaling)],
    "predict": [Check(checks.predict)],
    "profile": [Check(checks.profile)],
    "streamed": [streamed],
}
