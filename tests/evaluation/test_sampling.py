"""What a fit was told of its rows reaches every interval, fold and split."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import logitkit as lk
from logitkit.evaluation.sampling import Clustered

MEASURES = "auc", "sensitivity", "calibration_slope", "calibration_intercept", "observed_expected"


def wards(sizes, rng):
    ward = np.repeat(np.arange(len(sizes)), sizes)
    x = 0.7 * rng.normal(size=len(sizes))[ward] + 0.7 * rng.normal(size=len(ward))
    latent = x + 0.8 * rng.normal(size=len(sizes))[ward] + rng.logistic(size=len(ward))
    return pd.DataFrame({"ward": ward, "x": x, "y": (latent > 0) * 1})


def litters(count, rng):
    x = rng.normal(size=count)
    chance = stats.logistic.cdf(x + 1.5 * rng.normal(size=count))
    return pd.DataFrame({"x": x, "n": 30, "dead": rng.binomial(30, chance)})


def coverage(model, truth, draw, times=150, **options):
    values = np.array([getattr(truth, name) for name in MEASURES])
    results = (model.evaluate(draw(), **options) for _ in range(times))
    limits = np.array([[getattr(one, f"{name}_ci") for name in MEASURES] for one in results])
    return ((limits[..., 0] <= values) & (values <= limits[..., 1])).mean(axis=0)


def text(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("sizes", [[40] * 6, [300] + [10] * 29], ids=["few", "uneven"])
def test_intervals_cover_with_awkward_clusters(sizes, rng):
    model = lk.fit("y ~ x", wards([5] * 20_000, rng), cluster="ward")

    covered = coverage(model, model.evaluate(), lambda: wards(sizes, rng))

    assert covered.min() > 0.88
    assert 0.93 < covered.mean() < 0.985


def test_even_clusters_get_the_t_interval_of_their_means(rng):
    values = rng.normal(size=(7, 4))
    values = np.sign(values) * np.array([1.0, 2, 3, 4])  # so that every cluster bears alike
    values = np.vstack([values, -values])

    spread = Clustered(np.repeat(np.arange(14), 4)).spread(lambda: values.ravel() / 56, np.ones(56))

    assert spread == pytest.approx((stats.sem(values.mean(axis=1)) ** 2, 13))


def test_the_error_with_uneven_clusters_is_near_the_exact_jackknife(rng):
    rows = wards([60, 40, 30, 20, 20, 10, 10, 10, 5, 5], rng)
    model = lk.fit("y ~ x", wards([5] * 200, rng), cluster="ward")

    left_out = [model.evaluate(rows[rows.ward != ward]).auc for ward in range(10)]

    result = model.evaluate(rows)
    jackknife = np.sqrt(0.9 * np.sum((np.array(left_out) - result.auc) ** 2))
    assert result.auc_se == pytest.approx(jackknife, rel=0.15)


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x", {"cluster": "ward"}), ("y ~ x + (1 | ward)", {})]
)
def test_rows_without_the_fits_groups_have_measures_but_no_intervals(formula, options, rng):
    rows = wards([20] * 30, rng)
    model = lk.fit(formula, rows, **options)
    model = pickle.loads(pickle.dumps(model if options else model.with_random("average")))
    bare = rows.drop(columns="ward")

    result = model.evaluate(bare)

    assert result.auc == model.evaluate(rows).auc
    assert "There are no intervals" in text(result)
    assert result.calibration_curve["lower"].isna().all()
    assert model.evaluate(bare, by=bare.x > 0)["auc_lower"].isna().all()
    for name in MEASURES:
        with pytest.raises(lk.UnavailableError, match=r"no column 'ward'.*independent='rows'"):
            getattr(result, f"{name}_ci")
    assert model.evaluate(bare, cluster=rows.ward).auc_ci == model.evaluate(rows).auc_ci
    assert model.evaluate(bare, independent="rows").auc_se < model.evaluate(rows).auc_se


def test_a_crossed_grouping_widens_the_intervals(rng):
    rows = wards([40] * 30, rng).assign(rater=np.tile(np.arange(40), 30))
    rows["y"] = rows.x + rng.normal(0, 2, 40)[rows.rater] + rng.logistic(size=1200) > 0
    model = lk.fit("y ~ x + (1 | ward) + (1 | rater)", rows, quadrature=1).with_random("average")

    widths = [
        np.ptp(model.evaluate(rows, cluster=one).observed_expected_ci)
        for one in (None, "rater", "ward")
    ]

    assert widths[0] == pytest.approx(widths[1], rel=0.2)
    assert widths[0] > 2 * widths[2]


@pytest.mark.parametrize("name", ["weights", "trials"])
@pytest.mark.parametrize("as_array", [False, True])
def test_counts_that_the_fit_had_are_needed_later(name, as_array, rng):
    rows = wards([1] * 200, rng).assign(n=rng.integers(1, 4, 200))
    model = lk.fit("y ~ x", rows, **{name: rows.n.to_numpy() if as_array else "n"})
    bare = rows.drop(columns="n")

    for judge in (model.evaluate, model.stability, model.recalibrate, model.choose_threshold):
        with pytest.raises(lk.DataError, match=f"if each row counts once, {name}=1"):
            judge(bare)
        judge(bare, **{name: 1})
    assert model.evaluate(bare, **{name: 1}).confusion.sum(axis=None) == 200


def test_fractional_weights_of_new_rows_are_sampling_weights(rng):
    model = lk.fit("y ~ x", wards([1] * 50_000, rng))

    def draw():
        return wards([1] * 300, rng).assign(w=rng.lognormal(7, 0.8, 300))

    covered = coverage(model, model.evaluate(), draw, weights="w")

    assert 0.93 < covered.mean() < 0.975
    rows = draw()
    sampled, counted = (
        model.evaluate(rows, weights="w", independent=one) for one in (None, "individuals")
    )
    assert sampled.auc_se == pytest.approx(model.evaluate(rows, weights=rows.w / 9e9).auc_se)
    assert sampled.auc_se > 30 * counted.auc_se


@pytest.mark.parametrize("by_name", [False, True])
def test_split_keeps_groups_whole_and_gives_both_parts_the_rare_class(by_name, rng):
    rows = wards([5] * 40, rng).assign(y=lambda table: (table.ward < 4) * table.y)

    for seed in range(10):
        train, test = lk.split(rows, "y", groups="ward" if by_name else rows.ward, seed=seed)

        assert not set(train.ward) & set(test.ward)
        assert (len(train), len(test)) == (150, 50)
        assert min(train.y.sum(), test.y.sum()) > 0
    with pytest.raises(lk.DataError, match="there must be two groups"):
        lk.split(rows, "y", groups=np.zeros(200))


def test_split_takes_a_query(rng):
    rows = wards([5] * 8, rng)

    parts = lk.split(duckdb.from_df(rows), "y")

    for ours, theirs in zip(parts, lk.split(rows, "y"), strict=True):
        assert_allclose(ours, theirs)
