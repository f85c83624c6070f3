"""The solvers that can be entered in a race."""

from benchmarks import solvers
from benchmarks.solvers import Solver


def logitkit(formula: bool = False) -> Solver:
    return Solver("logitkit", "logitkit", solvers.logitkit, {"formula": formula}, environment=None)


def sklearn(solver: str) -> Solver:
    name = f"scikit-learn {solver}"
    return Solver(name, "scikit-learn", solvers.scikit_learn, {"solver": solver})


def sklearn_liblinear(intercept_scaling: float, dual: bool = False) -> Solver:
    """It penalises the intercept. Scaling weakens that but slows it, so use no more than needed."""
    name = "scikit-learn liblinear" + (" dual" if dual else "")
    options = {"solver": "liblinear", "dual": dual, "intercept_scaling": intercept_scaling}
    return Solver(name, "scikit-learn", solvers.scikit_learn, options)


def intelex(solver: str) -> Solver:
    """For dense data only: it hands sparse data back to scikit-learn."""
    package, options = "scikit-learn-intelex", {"module": "sklearnex", "solver": solver}
    return Solver(f"{package} {solver}", package, solvers.scikit_learn, options)


def liblinear(dual: bool = False) -> Solver:
    """`-R` frees the intercept from the penalty, but only the primal solver has it."""
    name, flags = ("LIBLINEAR dual", "-s 7") if dual else ("LIBLINEAR", "-s 0 -R")
    return Solver(name, "liblinear-official", solvers.liblinear, {"flags": flags})


def glum() -> Solver:
    return Solver("glum", "glum", solvers.glum)


def statsmodels(formula: bool = False) -> Solver:
    return Solver("statsmodels", "statsmodels", solvers.statsmodels, {"formula": formula})


def firthmodels(backend: str) -> Solver:
    name = f"firthmodels {backend}"
    return Solver(name, "firthmodels", solvers.firthmodels, {"backend": backend})


def adelie(threads: int) -> Solver:
    name = "adelie" + (", one thread" if threads == 1 else "")
    return Solver(name, "adelie", solvers.adelie, {"threads": threads}, environment="adelie")


def glmnet() -> Solver:
    return Solver("R glmnet", "glmnet", solvers.glmnet)
