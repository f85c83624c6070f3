"""How often 95% intervals cover the truth, and 5% tests reject it, in seeded simulations.

Run it as ``python -m benchmarks.coverage``. It fails if a rate is far from the nominal one.
"""

import argparse
import sys
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtr

import logitkit as lk

ROWS = 600
SLOPE = 0.7  # of x0; the other column has half that

# What was checked, and whether the truth survived it.
Trial = Iterator[tuple[str, bool]]


def predictors(rng: Generator) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    X = rng.standard_normal((ROWS, 2))
    return X, X @ [SLOPE, SLOPE / 2]


def covers(table: pd.DataFrame, row: object, truth: float) -> bool:
    limits = table.loc[row]
    return bool(limits["lower"] <= truth <= limits["upper"])


def both_intervals(model: lk.Model, row: object = "x0") -> Trial:
    for method in ("wald", "profile"):
        yield f"{method} interval", covers(model.conf_int(method=method), row, SLOPE)


def binary(rng: Generator) -> Trial:
    X, scores = predictors(rng)
    y = scores + rng.logistic(size=ROWS) > 0
    model = lk.fit(X, y)
    yield from both_intervals(model)
    for cov in ("HC1", "HC3"):
        yield f"{cov} interval", covers(lk.fit(X, y, cov=cov).conf_int(), "x0", SLOPE)
    slope = SLOPE * np.mean(expit(scores) * expit(-scores))
    yield "marginal effect", covers(model.marginal_effects(), "x0", slope)
    yield "effect", covers(model.effect("x0", 1.0), 0, expit(SLOPE * (1 + X[:, 1] / 2)).mean())
    yield "probability", covers(model.predict_interval(X[:1]), 0, expit(scores[0]))
    yield "Hosmer-Lemeshow test", model.goodness_of_fit()["p"].iloc[0] > 0.05


def clustered(rng: Generator) -> Trial:
    """Rows of a cluster share their predictors, and most share their noise too."""
    X, scores = predictors(rng)
    clusters = np.arange(ROWS) // 4
    own, shared = rng.logistic(size=(2, ROWS))
    y = scores[clusters] + np.where(rng.random(ROWS) < 0.7, shared[clusters], own) > 0
    yield (
        "cluster interval",
        covers(lk.fit(X[clusters], y, cluster=clusters).conf_int(), "x0", SLOPE),
    )


def correlated_noise(
    rng: Generator, correlations: NDArray[np.float64], count: int
) -> NDArray[np.float64]:
    """Logistic noise for `count` clusters. A Gaussian copula leaves the margins logistic."""
    normal = rng.standard_normal((count, len(correlations))) @ np.linalg.cholesky(correlations).T
    return np.asarray(logit(ndtr(normal))).ravel()


def gee(rng: Generator) -> Trial:
    """150 subjects with four visits. The working correlation is right for neither structure."""
    X, scores = predictors(rng)
    subject, visit = np.divmod(np.arange(ROWS), 4)
    lags = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
    y = scores + correlated_noise(rng, 0.7**lags, ROWS // 4) > 0
    for name, time in (("exchangeable", None), ("ar1", visit)):
        model = lk.fit(X, y, cluster=subject, correlation=name, time=time)
        yield f"{name} interval", covers(model.conf_int(), "x0", SLOPE)


def few_clusters(rng: Generator) -> Trial:
    """Twelve sites, of which five are treated. The other two columns have no effect."""
    site = np.arange(ROWS) // 50
    X = np.column_stack([site < 5, rng.standard_normal((ROWS, 2))])
    y = SLOPE * X[:, 0] + correlated_noise(rng, 0.1 + 0.9 * np.eye(50), 12) > 0
    model = lk.fit(X, y, cluster=site, cov="CR2")
    yield "CR2 interval", covers(model.conf_int(), "x0", SLOPE)
    yield "CR2 joint test", model.wald_test(["x1", "x2"])["p"] > 0.05
    yield "CR2 risk ratio", covers(model.marginal_effects(scale="ratio"), "x0", 2 * expit(SLOPE))


def multinomial(rng: Generator) -> Trial:
    X, scores = predictors(rng)
    y = (np.outer(scores, [0, 1, -1]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)
    model = lk.fit(X, y)
    yield "wald interval", covers(model.conf_int(), (1, "x0"), SLOPE)
    yield "Hosmer-Lemeshow test", model.goodness_of_fit()["p"].iloc[0] > 0.05


def ordinal(rng: Generator) -> Trial:
    X, scores = predictors(rng)
    model = lk.fit(X, np.digitize(scores + rng.logistic(size=ROWS), [-1, 0, 1]), family="ordinal")
    yield from both_intervals(model)
    yield "proportional-odds test", model.proportional_odds_test()["p"].iloc[0] > 0.05
    yield "Hosmer-Lemeshow test", model.goodness_of_fit()["p"].iloc[0] > 0.05


def conditional(rng: Generator) -> Trial:
    X, scores = predictors(rng)
    strata = np.arange(ROWS) // 5
    y = scores + rng.standard_normal(ROWS)[strata] + rng.logistic(size=ROWS) > 0
    yield "wald interval", covers(lk.fit(X, y, strata=strata).conf_int(), "x0", SLOPE)


def random_intercept(rng: Generator) -> Trial:
    X, scores = predictors(rng)
    groups, spread = np.arange(ROWS) // 6, 1.2
    table = pd.DataFrame(X, columns=["x0", "x1"]).assign(g=groups)
    effects = spread * rng.standard_normal(ROWS)[groups]
    table["y"] = scores + effects + rng.logistic(size=ROWS) > 0
    model = lk.fit("y ~ x0 + x1 + (1 | g)", table)
    yield from both_intervals(model)
    yield "sd interval", covers(model.random.conf_int(), ("g", "Intercept"), spread)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    chances, weights = expit(scores[:, None] + spread * nodes), weights / weights.sum()
    slope = SLOPE * np.mean(chances * (1 - chances) @ weights)
    yield "marginal effect", covers(model.marginal_effects(), "x0", slope)
    averaged = model.predict_interval(table[:1], random="average")
    yield "averaged probability", covers(averaged, 0, chances[0] @ weights)
    table["y"] = scores + rng.logistic(size=ROWS) > 0
    models = (lk.fit("y ~ x0 + x1" + term, table) for term in ("", " + (1 | g)"))
    yield "test of the variance", lk.compare(*models)["p"].iloc[1] > 0.05


def random_slope(rng: Generator) -> Trial:
    """Groups large enough for the Laplace approximation."""
    groups, x = np.arange(4 * ROWS) // 30, rng.standard_normal(4 * ROWS)
    intercepts, slopes = rng.standard_normal((2, ROWS))[:, groups]
    y = intercepts + (SLOPE + 0.6 * slopes) * x + rng.logistic(size=len(x)) > 0
    model = lk.fit("y ~ x0 + (1 + x0 | g)", {"y": y, "x0": x, "g": groups})
    yield "wald interval", covers(model.conf_int(), "x0", SLOPE)
    yield "sd interval", covers(model.random.conf_int(), ("g", "x0"), 0.6)


def rates(design: Callable[[Generator], Trial], repeats: int) -> "pd.Series[float]":
    rng = np.random.default_rng(list(design.__name__.encode()))
    return pd.DataFrame([dict(design(rng)) for _ in range(repeats)]).mean()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000, help="data sets for each design")
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats must be positive")
    designs = binary, clustered, multinomial, ordinal, conditional
    designs += gee, few_clusters, random_intercept, random_slope
    table = pd.concat({design.__name__: rates(design, repeats) for design in designs})
    error = np.sqrt(0.95 * 0.05 / repeats)
    print(table.map("{:.1%}".format).to_string())
    print(f"Each rate should be 95%, with a simulation error of {error:.1%}.")
    return int(((table - 0.95).abs() > 4 * error).any())


if __name__ == "__main__":
    sys.exit(main())
