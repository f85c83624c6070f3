"""`cut`, `bin`, `woe` and `min_count`: what they learn, and what a fit makes of them."""

import json
import pickle
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, xlogy

import logitkit as lk
from logitkit.core.kernels import find_bins
from logitkit.formula import binning
from logitkit.formula.partition import SizeLimits, best_partition

EVERY_KIND = (
    "bin(x, monotone=True, special=[-999]) + woe(z) + woe(g) + bin(h) + cut(k, [2, 4])"
    " + C(j, min_count=30)"
)


def book(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows).round(3),
            "z": rng.uniform(0, 10, rows).round(2),
            "k": rng.integers(0, 7, rows),
            "j": rng.geometric(0.4, rows),
            "g": rng.choice(list("abcdef"), rows),
            "h": rng.choice(list("pqrs"), rows),
        }
    )
    score = frame.x + 1.2 * frame.z.between(3, 7) + (frame.g == "b") + frame.h.isin(["p", "s"]) - 2
    frame["y"] = (rng.random(rows) < expit(score)).astype(int)
    frame.loc[rng.random(rows) < 0.1, "x"] = np.nan
    frame.loc[rng.random(rows) < 0.05, "x"] = -999
    frame.loc[rng.random(rows) < 0.05, "g"] = None
    return frame


def bins_of(model):
    return list(model._fitted.predictor.encoder.state.bins.values())


def risk(model, data, **options):
    return np.asarray(model.predict_proba(data, **options))[:, 1]


@pytest.mark.parametrize("direction", [1, -1, 0])
@pytest.mark.parametrize("seed", range(6))
def test_partition_is_the_best_of_all(direction, seed):
    counts = np.random.default_rng(seed).integers(0, 30, (2, 9)).astype(float)

    def value(starts):
        events, others = np.add.reduceat(counts, [0, *starts], axis=1)
        sizes, steps = events + others, np.diff(events / np.maximum(events + others, 1))
        is_ordered = not direction or (direction * steps > 0).all()
        if not (is_ordered and sizes.min() >= 35 and events.all() and others.all()):
            return -np.inf
        loglik = xlogy(events, events / sizes) + xlogy(others, others / sizes)
        return loglik.sum() - 0.7 * max(len(starts) - 1, 0)

    best = max(value(starts) for k in range(4) for starts in combinations(range(1, 9), k))
    found = best_partition(
        counts, counts.sum(axis=1), 0.0, {direction: 0.7}, SizeLimits(35, 35, 1), 4
    )
    assert value(found) == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 300])
def test_core_finds_bins_as_searchsorted_does(count, each_variant):
    rng = np.random.default_rng(count)
    edges = np.sort(rng.normal(size=count))
    numbers = np.r_[rng.normal(size=1100), edges, np.inf, -np.inf, 5.5, np.nan]
    expected = np.r_[np.searchsorted(edges, numbers[:-2]), count + 1, count + 2]
    assert_array_equal(find_bins(numbers, edges, np.array([5.5]), np.arange(count + 3)), expected)


@pytest.mark.parametrize("right", [True, False])
def test_cut_is_the_category_that_pandas_makes(right):
    data = book()
    bands = pd.cut(data.k, [-np.inf, 2, 4, np.inf], right=right).cat.codes
    model = lk.fit(f"y ~ cut(k, [-np.inf, 2, 4, Inf], right={right}) * z", data)

    assert_allclose(model.coef, lk.fit("y ~ C(band) * z", data.assign(band=bands)).coef)
    labels = ["<= 2", "(2, 4]", "> 4"] if right else ["< 2", "[2, 4)", ">= 4"]
    assert bins_of(model)[0].labels == labels
    assert "optimistic" not in str(model.summary())


def test_cut_takes_labels_dates_and_a_baseline():
    data = book().assign(day=lambda d: pd.Timestamp("2024-01-01") + pd.to_timedelta(d.k, "D"))
    named = lk.fit("y ~ C(cut(k, [2, 4], labels=['lo', 'mid', 'hi']), baseline='mid')", data)
    dated = lk.fit("y ~ cut(day, ['2024-01-03', '2024-01-05'])", data)

    assert [name.rpartition("T.")[2] for name in named.coef.index[1:]] == ["lo]", "hi]"]
    assert bins_of(dated)[0].labels[1] == "(2024-01-03, 2024-01-05]"
    assert_allclose(risk(named, data), risk(dated, data))


def test_learned_bins_are_monotone_large_enough_and_keep_every_row():
    data = book()
    model = lk.fit("y ~ bin(x, monotone=True, special=[-999], min_share=0.1, max_bins=4)", data)
    (bins,), usual = bins_of(model), data[data.x > -999]
    groups = usual.groupby(pd.cut(usual.x, [-np.inf, *bins.edges, np.inf]), observed=True).y

    assert model.nobs == len(data)
    assert bins.labels[4:] == ["-999", "(missing)"]
    assert groups.mean().is_monotonic_increasing
    assert groups.size().min() >= 150
    assert_array_equal(bins.counts[:4], groups.size())
    expected = [data.y[data.x == -999].mean(), data.y[data.x.isna()].mean()]
    assert_allclose(risk(model, {"x": [-999, np.nan]}), expected)
    assert_allclose(risk(model, {"x": [-np.inf, np.inf]}), groups.mean().iloc[[0, -1]])
    assert "optimistic" in str(model.summary())


@pytest.mark.parametrize("single", [False, True])
def test_steps_are_found_and_counted_in_either_precision(single):
    data = book(60_000)  # more than give the quantiles
    data = data.astype({"z": np.float32}) if single else data
    model = lk.fit("y ~ bin(z)", data)
    (bins,) = bins_of(model)

    assert all(np.abs(bins.edges - step).min() < 0.1 for step in (3, 7))
    assert_array_equal(bins.edges, bins.edges.round(2))
    assert_array_equal(np.sort(pd.Series(risk(model, data)).value_counts()), np.sort(bins.counts))
    assert_array_equal(risk(model, data), risk(model, book(60_000)))


@pytest.mark.parametrize(
    ("low", "high", "edge"),
    [(2, 3, 2), (11.99, 12.49, 12), (0.1, 0.11, 0.1), (-0.3, 0.2, 0), (-7.31, -7.29, -7.3),
     (48_210, 51_000, 50_000), (1e-310, 3e-310, 1e-310), (1.0, np.nextafter(1, 2), 1.0),
     (1e308, 1.7e308, 1e308), (-1.7e308, -1e300, -1e308)],
)  # fmt: skip
def test_an_edge_is_the_shortest_number_in_its_gap(low, high, edge):
    assert binning._shortest_between(float(low), float(high)) == edge


def test_weight_of_evidence_is_the_smoothed_log_ratio():
    data = book()
    data.loc[data.g == "f", "y"] = 0
    model = lk.fit("y ~ woe(g)", data)
    table = pd.crosstab(data.g.fillna("~"), data.y)
    shares = table / table.sum() + 0.5 / table.sum().min()
    woe = np.log(shares[1] / shares[0])

    assert_allclose(bins_of(model)[0].woe, woe)
    assert_allclose(model.coef, lk.fit("y ~ w", data.assign(w=data.g.fillna("~").map(woe))).coef)
    rough = lk.fit("y ~ woe(h, smooth=1e-9)", data)
    assert_allclose(rough.coef, [logit(data.y.mean()), 1], rtol=1e-7)


def test_levels_are_grouped_by_risk_or_along_their_order():
    data = book(4000)
    assert bins_of(lk.fit("y ~ bin(h, max_bins=2)", data))[0].labels == ["q, r", "p, s"]

    grades = pd.Categorical(data.h, list("qprs"), ordered=True)
    (bins,) = bins_of(lk.fit("y ~ woe(h, monotone=True)", data.assign(h=grades)))
    assert ", ".join(bins.labels) == "q, p, r, s"
    assert all(low < high for low, high in pairwise(bins.woe))


@pytest.mark.parametrize(
    "most", [3, 60]
)  # the second gives more rows than quantiles are taken from
def test_weights_and_trials_equal_repeated_rows(most):
    data, rng = book(2000), np.random.default_rng(1)
    data["j"] = data.j.clip(upper=6)
    data["w"] = rng.integers(0, most, len(data))
    repeated = lk.fit(f"y ~ {EVERY_KIND}", data.loc[data.index.repeat(data.w)])
    weighted = lk.fit(f"y ~ {EVERY_KIND}", data, weights="w")
    grouped = lk.fit(f"e ~ {EVERY_KIND}", data.assign(e=data.y * data.w), trials="w")

    pd.testing.assert_series_equal(weighted.coef, repeated.coef, rtol=1e-6)
    pd.testing.assert_series_equal(grouped.coef, repeated.coef, rtol=1e-6)


def test_small_equal_weights_and_class_weights_change_no_bin():
    data, formula = book(), "y ~ woe(x) + woe(g)"
    plain = bins_of(lk.fit(formula, data))
    scaled = bins_of(lk.fit(formula, data, weights=np.full(len(data), 0.001)))
    for other in (scaled, bins_of(lk.fit(formula, data, class_weight="balanced"))):
        for ours, theirs in zip(other, plain, strict=True):
            assert_allclose(ours.woe, theirs.woe)


def test_direction_and_sign_follow_the_event():
    data = book()
    rising = lk.fit("y ~ woe(x, monotone='increasing', special=[-999])", data)
    falling = lk.fit("y ~ woe(x, monotone='decreasing', special=[-999])", data, event=0)

    assert_allclose(bins_of(rising)[0].woe, -bins_of(falling)[0].woe)
    assert_allclose(risk(rising, data), risk(falling, data))


def test_a_variable_that_cannot_be_split_has_no_column():
    data = book().assign(rare=lambda d: 1.0 * (d.index < 9))
    with pytest.warns(lk.DataWarning, match="No way to split"):
        model = lk.fit("y ~ woe(rare) + bin(rare) + z", data)
    assert_allclose(model.coef, lk.fit("y ~ z", data).coef)


def test_a_few_missing_values_of_one_class_give_no_certainty():
    data = book()
    data.loc[data.index[data.y == 0][:3], "z"] = np.nan
    model = lk.fit("y ~ bin(z)", data)

    assert model.separation is None
    assert sum(label.endswith(" or (missing)") for label in bins_of(model)[0].labels) == 1


@pytest.mark.parametrize("term", ["woe(z) + woe(h)", "bin(z) + bin(h)"])
def test_values_first_met_at_prediction(term):
    data = book()
    model = lk.fit(f"y ~ {term}", data)
    new = pd.DataFrame({"z": [np.nan, 5.0], "h": ["p", "new"]})

    assert np.isnan(risk(model, new[:1])).all()
    with pytest.raises(lk.DataError, match="Column 'h' has 'new' in 1 row"):
        model.predict_proba(new)
    assert np.isnan(risk(model, new, unseen="missing")).all()
    expected = logit(risk(model, data.assign(z=5.0))).mean()
    if "woe" in term:
        expected = logit(risk(model, new[1:].assign(h="p")))[0]
        expected -= model.coef["woe(h)"] * bins_of(model)[1].woe[0]
    assert logit(risk(model, new, unseen="average"))[1] == pytest.approx(expected)
    assert np.isfinite(risk(model, new, unseen="baseline")).all()


def test_rare_and_new_levels_share_the_pooled_one():
    data = book()
    model = lk.fit("y ~ C(j, min_count=30)", data)
    is_rare = data.j.map(data.j.value_counts()) < 30

    assert model.coef.index[-1] == "C(j, min_count=30)[T.(other)]"
    assert len(model.coef) == data.j[~is_rare].nunique() + 1
    assert_allclose(risk(model, {"j": [data.j.max(), 1000]}), data.y[is_rare].mean())
    assert "(unseen)" not in model.stability(data, detail=True).query("psi != 0").index


def test_binned_variables_are_not_imputed_but_others_are_dropped_or_filled():
    data = book()
    assert lk.fit("y ~ bin(x) + g", data).nobs == data.g.count()
    assert lk.fit("y ~ bin(x) + x", data).nobs == data.x.count()
    filled = lk.fit("y ~ bin(x) + g", data, missing="impute")
    assert bins_of(filled)[0].counts[-1] == data.x.isna().sum()
    ratio = lk.fit("y ~ woe(x / k) + x", data, missing="impute")
    assert bins_of(ratio)[0].counts[-1] == (data.x.isna() | (data.k == 0)).sum()


def test_dot_bins_every_column_but_those_removed():
    data = book().assign(w=1, id=lambda d: d.index.astype(str)).rename(columns={"z": "z z"})
    model = lk.fit("y ~ woe(., monotone=True) - id - j - k + k", data, weights="w")
    terms = [f"woe({name}, monotone=True)" for name in ("x", "`z z`", "g", "h")]

    pd.testing.assert_series_equal(model.coef, lk.fit(f"y ~ {' + '.join(terms)} + k", data).coef)
    assert_array_equal(risk(pickle.loads(pickle.dumps(model)), data), risk(model, data))


def test_bins_are_learned_again_in_every_resample():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame({"y": rng.integers(0, 2, 600), "g": rng.integers(0, 150, 600)})
    model = lk.fit("y ~ woe(C(g))", noise)
    scores = model.validate(method="cv", resamples=5).scores.loc["auc"]
    tuned = lk.cross_validate("y ~ woe(C(g))", noise, l1_ratio=0, alphas=[0.01], metric="auc")

    assert scores["apparent"] > 0.75
    assert scores["validated"] < 0.58
    assert tuned.scores["mean"].iloc[0] < 0.58
    assert model.validate(resamples=10).scores.loc["auc", "optimism"] > 0.12


def test_marginal_effects_are_changes_between_bins():
    data = book()
    model = lk.fit("y ~ woe(cut(x, [0])) + z", data)
    low, high, gap = (risk(model, data.assign(x=x)).mean() for x in (-1.0, 1.0, np.nan))

    assert_allclose(model.marginal_effects()["estimate"].iloc[:2], [high - low, gap - low])
    assert_allclose(model.effect("x")["probability"].iloc[[0, -1]], [low, high])


def test_only_given_edges_and_pooling_work_with_any_family_or_stream(tmp_path):
    data = book().assign(pair=lambda d: d.index // 6)
    data.to_parquet(path := tmp_path / "book.parquet", row_group_size=400)
    formula = "y ~ cut(x, [0], special=[-999]) + C(j, min_count=30)"

    pd.testing.assert_series_equal(lk.fit(formula, lk.scan(path)).coef, lk.fit(formula, data).coef)
    assert lk.fit("h ~ cut(x, [0])", data).nobs == len(data)
    with pytest.raises(lk.DataError, match=r"bin\(x\) is learned from the outcome.*streamed"):
        lk.fit("y ~ bin(x)", lk.scan(path))
    with pytest.raises(lk.DataError, match="needs a binary model, and this one is multinomial"):
        lk.fit("h ~ woe(cut(x, [0]))", data)
    with pytest.raises(lk.DataError, match="this one is conditional"):
        lk.fit("y ~ woe(g)", data, strata="pair")


def test_a_saved_model_keeps_its_bins_and_checks_them(tmp_path):
    data, path = book(), tmp_path / "model.json"
    (model := lk.fit(f"y ~ {EVERY_KIND}", data)).save(path)
    data.to_csv(tmp_path / "rows.csv", index=False)
    assert_array_equal(risk(lk.load(path), tmp_path / "rows.csv"), risk(model, data))

    text = path.read_text()
    for part, wrong in {"places": [0, 99], "edges": [3, 1], "woe": None, "labels": ["a"]}.items():
        content = json.loads(text)
        content["encoder"]["bins"]["woe(z)"][part] = wrong
        path.write_text(json.dumps(content))
        with pytest.raises(lk.DataError, match="'bins'"):
            lk.load(path)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cut(z, 4)", "list of 1 to 500 edges"),
        ("cut(z, [3, 1])", "rising order"),
        ("cut(z, [1], labels=['a'])", "2 different labels"),
        ("cut(g, [1])", "holds the text"),
        ("bin(z, monotone='up')", "monotone can be"),
        ("bin(z, min_share=5)", "at most 0.5"),
        ("bin(z, special=['a'])", "cannot be special"),
        ("woe(g, smooth=0)", "above 0"),
        ("woe(bin(z), monotone=True)", r"Give monotone= to bin\(\)"),
        ("log(woe(z))", "its own term"),
        ("bin(scale(z))", "no scaling"),
        ("C(g, min_count=9999)", "Lower min_count"),
        ("C(cut(z, [1]), baseline='low')", "not one of its bins"),
    ],
)
def test_misuse_is_explained(term, message):
    with pytest.raises(lk.DataError, match=message):
        lk.fit(f"y ~ {term}", book(200))


@pytest.mark.parametrize("term", ["arrears", "bin(arrears)", "woe(arrears, monotone=True)"])
def test_a_variable_that_gives_the_outcome_away_is_ranked_first(term):
    data = book().assign(arrears=lambda d: d.y * d.k, rare=lambda d: 1.0 * (d.index < 9))
    formula = f"y ~ z + rare + {term}"

    ranking = lk.screen(formula, data)
    assert ranking.index[0] == "arrears"
    assert "No split of 'rare'" in " ".join(ranking.attrs["notes"])
    assert lk.screen(formula, data, detail=True).loc[("arrears", "> 0"), "event_rate"] == 1
    assert lk.screen("y ~ bin(arrears, monotone='decreasing')", data)["bins"].item() == 1
