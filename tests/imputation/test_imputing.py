"""Chained equations: against mice, against the truth, and on awkward data."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import expit
from support import CASES, quiet_fit

import logitkit as lk
from logitkit.fitted import pooled
from logitkit.imputation import chains, draws

FOLDER = CASES / "imputation"
PBC = pd.read_csv(FOLDER / "data" / "pbc.csv")
FORMULA = "dead ~ age + log_copper + hepato"
FEW = lk.MultipleImputation(3, iterations=2)


def tables(model):
    return [rows.features for rows in model._fitted.imputations.tables()]


def with_gaps(table, rng, share, *names):
    return table.assign(**{n: table[n].mask(rng.random(len(table)) < share) for n in names})


def test_agrees_with_mice():
    case = json.loads((FOLDER / "cases" / "pbc_imputed.json").read_text())
    model = lk.fit(case["formula"], FOLDER / "data" / "pbc.csv", missing=lk.MultipleImputation(200))
    for key, got in {"coef": model.coef, "se": model.se, "fmi": model.pooling["fmi"]}.items():
        gaps = (got - pd.Series(case["expected"][key])).abs()
        assert (gaps <= pd.Series(case["tolerance"][key]["atol"])).all(), key
    assert model.nobs == 418
    assert "310 complete rows" in " ".join(model.summary().split())


@pytest.mark.parametrize("kind", ["nominal", "ordered"])
def test_categories_agree_with_mice(kind):
    expected = json.loads((FOLDER / "more.json").read_text())[kind]
    stage = PBC["stage"].clip(2).mask(PBC.index % 3 == 0)
    table = PBC.assign(stage=pd.Categorical(stage, ordered=kind == "ordered"))
    missing = lk.MultipleImputation(100, iterations=5)
    model = lk.fit("dead ~ age + log_bili + hepato + C(stage)", table, missing=missing)
    # Four standard deviations of the difference from a run of twice as many.
    allowed = 4 * np.sqrt(3) * np.array(expected["monte_carlo_se"])
    assert (np.abs(model.coef - expected["coef"]) < allowed).all()
    assert_allclose(model.se, expected["se"], 0.1)
    assert ("ordinal" if kind == "ordered" else "multinomial") in model.summary()


def test_corrects_the_bias_of_dropping_rows(rng):
    z = rng.standard_normal(20_000)
    x = 0.6 * z + 0.8 * rng.standard_normal(len(z))
    full = pd.DataFrame({"x": x, "z": z, "y": 1 * (rng.random(len(z)) < expit(x - 0.5 * z))})
    table = full.assign(x=full.x.mask(rng.random(len(z)) < expit(2 * full.y * z - 1)))
    truth, model = (
        lk.fit("y ~ x + z", full),
        lk.fit("y ~ x + z", table, missing=lk.MultipleImputation(5)),
    )
    assert (np.abs(model.coef - truth.coef) < 2 * model.se).all()
    assert abs(lk.fit("y ~ x + z", table).coef["z"] - truth.coef["z"]) > 10 * model.se["z"]


def test_matching_takes_one_of_the_five_nearest(rng):
    fitted, wanted = rng.standard_normal((3, 40)), np.tile([-9, -0.3, 0.1, 9], (3, 100))
    for counts in (None, 1.0 * rng.integers(1, 4, 40)):
        donors = draws._match(fitted, wanted, counts, rng)
        rows = np.repeat(np.arange(40), 1 if counts is None else counts.astype(int))
        for chain, place in np.ndindex(3, 4):
            nearest = rows[np.argsort(np.abs(fitted[chain, rows] - wanted[chain, place]))[:5]]
            assert set(donors[chain, place::4]) == set(nearest)


def test_tied_donors_all_give_and_keep_their_uncertainty(rng):
    values = rng.standard_normal(50)
    donors = draws._match(np.zeros((2000, 50)), np.zeros((2000, 50)), None, rng)
    assert_allclose(np.bincount(donors.ravel()), 2000, 0.2)
    # Half of the variance is that of the donors' own mean, which a plain hot deck would lack.
    assert_allclose(values[donors].mean(axis=1).var(), 2 * values.var() / 50, 0.15)


@pytest.mark.parametrize("kind", ["multinomial", "ordinal"])
def test_derivatives(kind, rng):
    x, codes, weights = rng.standard_normal((1, 2, 30)), np.arange(30) % 4, rng.uniform(1, 2, 30)
    point = np.array([-1, 0.2, 0.9, 0.5, -0.4] + [0.3] * (kind == "multinomial"))
    response = codes if kind == "ordinal" else 1.0 * (codes == np.arange(1, 4)[:, None])

    def part(index):
        return lambda at: getattr(draws, f"_{kind}")(x, response, weights, at[None])[index][0]

    for order in (1, 2):
        assert_allclose(part(order)(point), approx_fprime(point, part(order - 1)), 1e-4, 1e-4)


def test_many_levels_are_imputed_one_at_a_time(rng):
    level = rng.integers(15, size=3000)
    full = pd.DataFrame({"y": rng.integers(2, size=3000), "a": level, "copy": level.astype(str)})
    missing = lk.MultipleImputation(2, auxiliary="copy")
    table = with_gaps(full, rng, 0.2, "a")
    for one in tables(lk.fit("y ~ C(a)", table, missing=missing)):
        assert (one.a == full.a)[table.a.isna()].mean() > 0.85


def test_perfect_prediction_collinearity_and_rare_levels(rng):
    x = rng.standard_normal(300)
    full = pd.DataFrame({"y": rng.integers(2, size=300), "x": x, "twice": 2 * x, "same": 1.0})
    full = full.assign(
        side=np.where(x > 0, "up", "down"), rare=["a"] + ["b", "c", "c"] * 99 + ["b"] * 2
    )
    table = with_gaps(full, rng, 0.2, "side", "same", "rare")
    table.loc[0, "rare"] = "a"
    missing = lk.MultipleImputation(10, auxiliary=["twice", "same", "rare"])
    model, is_gap = lk.fit("y ~ x + side", table, missing=missing), table.side.isna()
    assert np.isfinite(model.se).all()
    assert np.mean([(one.side == full.side)[is_gap].mean() for one in tables(model)]) > 0.85
    assert np.mean([(one.rare == "a").mean() for one in tables(model)]) < 0.02


def test_seeded_and_free_of_threads_storage_and_memory(monkeypatch):
    monkeypatch.setattr(chains, "BATCH_NUMBERS", 1)
    before, model = PBC.copy(), lk.fit(FORMULA, PBC, missing=FEW, threads=1)
    effects = model.marginal_effects()
    pd.testing.assert_frame_equal(PBC, before)
    monkeypatch.setattr(pooled, "KEPT_NUMBERS", 0)
    for table in (
        PBC,
        pl.from_pandas(PBC),
        PBC.astype({"hepato": "category"}),
        PBC.convert_dtypes(),
    ):
        again = lk.fit(FORMULA, table, missing=FEW, threads=3)
        assert_array_equal(again.coef, model.coef)
    assert_array_equal(again.marginal_effects(), effects)
    other = lk.fit(FORMULA, PBC, missing=lk.MultipleImputation(3, iterations=2, seed=1))
    assert (other.coef != model.coef).all()


def test_terms_are_derived_from_imputed_variables():
    table = PBC.assign(copper=np.exp(PBC.log_copper))
    logged = lk.fit("dead ~ age + log(copper) + hepato", table, missing=FEW)
    assert_allclose(logged.coef, lk.fit(FORMULA, PBC, missing=FEW).coef, 1e-9)
    model = lk.fit("dead ~ rcs(copper, 3) * hepato + cut(stage, [2])", table, missing=FEW)
    assert len({id(one.predictor.encoder) for one in model._fitted.members()}) == 1
    assert all(one.copper.isin(table.copper.dropna()).all() for one in tables(model))
    assert not any("missing" in name for name in model.coef.index)


def test_auxiliary_columns_inform_but_are_no_predictors(rng):
    table = PBC.assign(age=PBC.age.mask(rng.random(418) < 0.5), years=PBC.age.round())
    table, missing = table[["dead", "age", "years"]], lk.MultipleImputation(10, auxiliary=["years"])
    for model in (
        lk.fit("dead ~ .", table, missing=missing),
        lk.fit(table, "dead", missing=missing),
    ):
        assert list(model.coef.index) == ["Intercept", "age"]
        assert model.pooling.loc["age", "fmi"] < 0.05
        assert np.isfinite(model.predict_proba(PBC[["age"]])).all()
    assert lk.fit("dead ~ age", table, missing=lk.MultipleImputation(50)).pooling.fmi["age"] > 0.3


def test_rows_without_a_response_and_new_rows_with_gaps():
    model = lk.fit(FORMULA, PBC.assign(dead=PBC.dead.mask(PBC.index < 18)), missing=FEW)
    assert model.nobs == 400
    assert_array_equal(np.isnan(model.predict_proba(PBC)[:, 1]), PBC.log_copper.isna())


def test_complete_data_and_arrays():
    formula = "dead ~ ns(age, df=3)"
    model, plain = lk.fit(formula, PBC, missing=FEW), lk.fit(formula, PBC)
    assert_allclose([model.coef, model.se], [plain.coef, plain.se])
    X = PBC[["age", "log_copper"]]
    model = lk.fit(X.to_numpy(), PBC.dead, missing=FEW)
    assert_allclose(model.coef, lk.fit("dead ~ age + log_copper", PBC, missing=FEW).coef)
    assert model.predict(X.to_numpy()[:3]).shape == (3,)


def test_frequency_weights_are_like_repeated_rows():
    table = PBC.assign(stage=PBC.stage.clip(2))[["dead", "hepato", "stage"]]
    counted = table.value_counts(dropna=False).reset_index()
    formula, missing = "dead ~ hepato + stage", lk.MultipleImputation(100, iterations=3)
    model = lk.fit(formula, counted, weights="count", missing=missing)
    repeated = lk.fit(formula, table, missing=missing)
    assert model.nobs == len(counted)
    assert (np.abs(model.coef - repeated.coef) < 0.25 * repeated.se).all()
    assert_allclose(model.se, repeated.se, 0.1)
    assert_allclose(model.evaluate(cluster=np.arange(len(counted))).confusion.sum(axis=None), 418)


@pytest.mark.parametrize("design", ["cluster", "random", "survey", "matched", "offset", "weights"])
def test_the_design_informs_the_imputation(design, rng):
    group = np.arange(600) // 6
    level, own = rng.standard_normal((2, 100))[:, group]
    full = pd.DataFrame({"x": level + 0.3 * rng.standard_normal(600), "own": own, "g": group})
    full["y"] = 1 * (rng.random(600) < expit(full.x))
    table = with_gaps(full, rng, 0.3, "x", "own")
    table.loc[group < 5, "own"] = np.nan
    formula, options = {
        "cluster": ("", {"cluster": "g"}),
        "random": (" + (1 | g)", {}),
        "survey": ("", {"survey": lk.Survey(psu="g")}),
        "matched": ("", {"strata": "g"}),
        "offset": ("", {"offset": level}),
        "weights": ("", {"survey": lk.Survey(np.exp(level / 2))}),
    }[design]
    missing = lk.MultipleImputation(2, iterations=5)
    for one in tables(quiet_fit("y ~ x + own" + formula, table, missing=missing, **options)):
        assert one.x[table.x.isna()].corr(full.x) > 0.7
        if design not in ("offset", "weights"):  # a group's own value is imputed once for it
            assert (one.own.groupby(group).nunique() == 1).all()
            assert one.own[group >= 5].equals(full.own[group >= 5])


def test_grouped_counts_inform_the_imputation(rng):
    x = rng.standard_normal(200)
    full = pd.DataFrame({"x": x, "n": 60, "k": rng.binomial(60, expit(x))})
    model = lk.fit("k ~ x", with_gaps(full, rng, 0.3, "x"), trials="n", missing=FEW)
    assert abs(model.coef["x"] - 1) < 0.12


def test_chains_run_until_they_settle(rng, monkeypatch):
    x = rng.standard_normal(1000)
    table = pd.DataFrame(
        {"a": x, "b": x + 0.1 * rng.standard_normal(1000), "z": x + rng.normal(0, 0.5, 1000)}
    )
    table.loc[table.z > -0.3, ["a", "b"]] = np.nan
    table["y"] = rng.integers(2, size=1000)
    with pytest.warns(lk.ConvergenceWarning, match="still drifting"):
        lk.fit("y ~ a + b + z", table, missing=lk.MultipleImputation(10, iterations=10))
    model = lk.fit("y ~ a + b + z", table, missing=lk.MultipleImputation(10))
    assert model._fitted.facts.imputation.iterations > 10
    monkeypatch.setattr("logitkit.imputation.tables.ITERATIONS", (10,))
    with pytest.raises(lk.DataError, match="still drifting after 10"):
        lk.fit("y ~ a + b + z", table, missing=lk.MultipleImputation(10))


def test_weights_of_unknown_kind_are_asked_about(rng):
    table = PBC.assign(w=rng.integers(20, 90, len(PBC)))
    with pytest.raises(lk.DataError, match="look like a survey"):
        lk.fit(FORMULA, table, weights="w", missing=FEW)


def test_plot_and_report(tmp_path):
    import matplotlib

    matplotlib.use("agg")
    model = lk.fit(FORMULA, PBC, missing=FEW)
    ax = model.plot.imputations("log_copper")
    means = [one.log_copper[PBC.log_copper.isna()].mean() for one in tables(model)]
    assert_allclose([line.get_ydata()[-1] for line in ax.lines[:3]], means)
    assert len(model.plot.imputations().figure.axes) == 2
    matplotlib.pyplot.close("all")
    with pytest.raises(lk.DataError, match="'log_copper', 'hepato'"):
        model.plot.imputations("age")
    with pytest.raises(lk.UnavailableError, match="imputed its own data"):
        lk.fit(FORMULA, PBC).plot.imputations()
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Imputed values of hepato" in page
    assert "information missing" in page


def test_refusals():
    def fit(formula=FORMULA, table=PBC, **settings):
        return lk.fit(formula, table, missing=lk.MultipleImputation(**settings))

    many = PBC.assign(name=(PBC.index % 150).astype(str).where(PBC.index > 0))
    for message, call in {
        "at least 2": lambda: fit(m=1),
        "at most 10000": lambda: fit(m=10**9),
        "names of columns": lambda: fit(auxiliary=[1]),
        "no column 'weight'": lambda: fit(auxiliary="weight"),
        "cannot also be": lambda: fit(auxiliary="dead"),
        "nothing to impute": lambda: fit(table=PBC.assign(age=np.nan)),
        "No rows are left": lambda: fit(table=PBC.assign(dead=np.nan)),
        "150 levels": lambda: fit("dead ~ C(name)", many),
        "cannot be streamed": lambda: fit(table=lk.scan(FOLDER / "data" / "pbc.csv")),
        "pools standard errors": lambda: lk.fit(FORMULA, PBC, missing=FEW, penalty=lk.Lasso(0.1)),
        "not implemented for a path": lambda: lk.fit_path(FORMULA, PBC, missing=FEW),
        "MultipleImputation": lambda: lk.fit(FORMULA, PBC, missing="mice"),
    }.items():
        with pytest.raises(lk.DataError, match=message):
            call()
