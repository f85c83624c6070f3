"""What `monotone=` asks for holds in the model, and a least share hides no strong variable."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import logitkit as lk

GRID = pd.DataFrame({"a": 0.0, "b": np.linspace(-3, 3, 200), "site": 0})


@pytest.fixture(scope="module")
def confounded():
    """On its own `b` raises the risk, but given `a` it does so only above 1."""
    rng, rows = np.random.default_rng(1), 2000
    a = rng.normal(size=rows)
    b = 0.8 * a + 0.6 * rng.normal(size=rows)
    log_odds = 2 * a - 0.9 * b + 1.2 * (b > 1) - 1
    return pd.DataFrame({"a": a, "b": b, "y": rng.random(rows) < expit(log_odds)}).assign(
        site=np.arange(rows) % 40
    )


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lk.DataWarning)  # of a term that is left with no effect
        return function(*arguments, **options)


def steps(model, grid=GRID):
    return np.diff(model.decision_function(grid))


@pytest.mark.parametrize("kind", ["bin", "woe"])
@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ("", {}),
        ("", {"penalty": lk.Ridge(0.001)}),
        ("", {"penalty": lk.GroupLasso(0.001)}),
        ("", {"penalty": lk.Firth()}),
        ("", {"bounds": (-5, 5)}),
        ("", {"cluster": "site", "correlation": "exchangeable"}),
        (" + (1 | site)", {}),
    ],
)
def test_a_trend_holds_beside_other_terms(confounded, kind, extra, options):
    model = quietly(
        lk.fit, f"y ~ a + {kind}(b, monotone='increasing'){extra}", confounded, **options
    )
    assert steps(lk.fit(f"y ~ a + {kind}(b)", confounded)).min() < -0.1
    assert steps(model).min() >= 0


@pytest.mark.parametrize("monotone", ["'decreasing'", "True"])
def test_a_falling_trend_holds(confounded, monotone):
    model = lk.fit(f"y ~ a + bin(b, monotone={monotone})", confounded, event=False)
    assert np.diff(model.predict_proba(GRID)[:, 0]).max() <= 0


def test_a_reversed_weight_of_evidence_is_held_at_zero(confounded):
    model = lk.fit("y ~ a + woe(b, monotone=True)", confounded)
    assert model.active_bounds == {"woe(b, monotone=True)": "lower"}
    assert_allclose(model.coef, [*lk.fit("y ~ a", confounded).coef, 0], atol=1e-7)


def test_joined_bins_are_ordinary_bins(confounded, tmp_path):
    data = confounded.assign(b=confounded["b"].mask(confounded.index % 10 == 0))
    data.loc[data.index % 10 == 1, "b"] = -999
    model = lk.fit("y ~ a + bin(b, monotone=True, special=[-999])", data)
    (bins,) = model._fitted.predictor.encoder.state.bins.values()
    given = lk.fit(f"y ~ a + cut(b, {bins.edges.tolist()}, special=[-999])", data)
    (expected,) = given._fitted.predictor.encoder.state.bins.values()

    assert 1 <= len(bins.edges) < 5
    assert bins.labels == expected.labels
    assert_allclose([bins.counts, bins.woe], [expected.counts, expected.woe])
    assert_allclose(model.coef, given.coef)
    model.save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict_proba(data), model.predict_proba(data))


def test_a_trend_holds_along_ordered_levels(confounded):
    def graded(table):
        return table.assign(b=pd.cut(table["b"], [-9, -1, -0.5, 0, 0.5, 1, 9], labels=[*"uvwxyz"]))

    model = quietly(lk.fit, "y ~ a + bin(b, monotone=True)", graded(confounded))
    assert steps(model, graded(GRID)).min() >= 0


def rare(kind, rows=20_000):
    """A variable that multiplies the odds by 20 in a few rows, and which rows those are."""
    rng = np.random.default_rng(0)
    noise, is_rare = rng.normal(size=rows), rng.random(rows) < 0.02
    x = {
        "flag": 1 * is_rare,
        "count": is_rare * rng.integers(1, 4, rows),
        "amount": is_rare * np.exp(noise),
        "code": np.where(is_rare, 999, noise),
        "tail": np.where(is_rare, 5 + np.abs(noise), noise),
        "level": np.where(is_rare, "c", rng.choice(["a", "b"], rows)),
    }[kind]
    return pd.DataFrame({"x": x, "y": rng.random(rows) < expit(3 * is_rare - 3)}), is_rare


@pytest.mark.parametrize("kind", ["flag", "count", "amount", "code", "tail", "level"])
@pytest.mark.parametrize("term", ["x", "bin(x)", "woe(x, monotone=True)"])
def test_a_rare_value_with_a_strong_effect_is_not_hidden(kind, term):
    data, is_rare = rare(kind)
    shares = pd.crosstab(is_rare, data["y"], normalize="columns").to_numpy()
    exact = np.diff(shares).ravel() @ np.diff(np.log(shares)).ravel()
    assert lk.screen(f"y ~ {term}", data)["information_value"].item() > 0.85 * exact


def test_a_share_that_was_given_holds_unless_it_hides_the_variable():
    def least(term, kind):
        return lk.screen(f"y ~ {term}", rare(kind)[0], detail=True)["n"].min()

    assert least("bin(x, min_share=0.05)", "tail") >= 1000
    assert least("bin(x, min_share=0.05)", "flag") < 1000
    assert least("bin(x, min_count=1000)", "flag") == 20_000


@pytest.mark.parametrize("term", ["bin(x)", "bin(x, special=[999])"])
def test_a_rare_code_of_events_alone_is_not_hidden(term):
    data, is_rare = rare("code")
    table = lk.screen(f"y ~ {term}", data.assign(y=data["y"] | is_rare), detail=True)
    assert table["event_rate"].max() > 0.9


def test_noise_and_smooth_effects_seldom_get_a_small_bin():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 40))).add_prefix("x")
    data["y"] = rng.random(3000) < expit(data["x0"] + 0.5 * data["x1"] - 2)
    sizes = lk.screen("y ~ .", data, detail=True)["n"]
    assert (sizes < 150).sum() <= 1


@pytest.mark.parametrize("kind", ["bin", "woe"])
def test_a_trend_holds_at_every_strength_of_a_penalty(confounded, kind):
    formula = f"y ~ a + {kind}(b, monotone=True)"
    tuned = quietly(lk.cross_validate, formula, confounded, alphas=8, folds=2)
    assert len(tuned.path.coef) == 8
    assert min(steps(tuned.path[index]).min() for index in range(8)) >= 0


@pytest.mark.parametrize("kind", ["bin", "woe"])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_trend_holds_after_multiple_imputation(confounded, kind, seed):
    data = confounded[:800].assign(a=confounded["a"].mask(confounded.index % 2 == 0))
    missing = lk.MultipleImputation(m=5, seed=seed)
    model = quietly(lk.fit, f"y ~ a + {kind}(b, monotone=True)", data, missing=missing)
    assert steps(model).min() >= 0
