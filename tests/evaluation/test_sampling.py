"""What a fit was told of its rows reaches every interval, fold and split."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import logitkit as lk
from logitkit.inference.sampling.clustered import Clustered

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


def test_naming_the_plain_sandwich_gives_delongs_error_with_a_warning(rng):
    rows = wards([20] * 30, rng)
    default, stated = (lk.fit("y ~ x", rows, cluster="ward", cov=cov) for cov in (None, "cluster"))

    with pytest.warns(lk.DataWarning, match="DeLong's"):
        assert stated.evaluate().auc_se == default.evaluate(independent="rows").auc_se
    assert stated.evaluate(cluster="ward").auc_ci == default.evaluate().auc_ci
    assert text(stated.evaluate()) == text(default.evaluate())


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


def test_overdispersed_counts_are_judged_and_resampled_by_the_row(rng):
    model = lk.fit("dead ~ x", litters(20_000, rng), trials="n")

    covered = coverage(model, model.evaluate(), lambda: litters(40, rng))

    assert 0.92 < covered.mean() < 0.98
    rows = litters(40, rng).assign(litter=range(40), w=2)
    quasi, clustered = (lk.fit("dead ~ x", rows, trials="n", cluster=g) for g in (None, "litter"))
    assert_allclose(quasi.validate("cv").scores, clustered.validate("cv").scores, atol=1e-9)
    twice = quasi.evaluate(pd.concat([rows, rows], ignore_index=True))
    for name in MEASURES:
        assert_allclose(
            getattr(quasi.evaluate(rows, weights="w"), f"{name}_ci"), getattr(twice, f"{name}_ci")
        )


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_tuning_does_not_share_out_overdispersed_counts(l1_ratio, rng):
    X, dead = rng.normal(size=(60, 25)), rng.binomial(30, rng.beta(2, 2, 60))
    options = {"trials": np.full(60, 30), "l1_ratio": l1_ratio, "alphas": [3, 0.3, 0.03, 0.003]}

    tuned, shared = (lk.cross_validate(X, dead, cov=cov, **options) for cov in (None, "model"))

    assert_allclose(tuned.scores, lk.cross_validate(X, dead, groups=range(60), **options).scores)
    assert tuned.alpha > shared.alpha  # shared-out litters reward a fit that remembers them


def test_whole_weights_like_a_surveys_are_asked_about(rng):
    rows = wards([1] * 300, rng).assign(w=rng.lognormal(7, 0.6, 300).round())
    unweighted, weighted = (lk.fit("y ~ x", rows, weights=w) for w in (None, "w"))
    design = lk.fit("y ~ x", rows, survey=lk.Survey("w")).evaluate()

    for model in (unweighted, weighted):
        with pytest.raises(lk.UnavailableError, match="independent='individuals'"):
            _ = model.evaluate(rows, weights="w").auc_ci
        stated = model.evaluate(rows, weights="w", independent="rows")
        assert stated.auc_se == pytest.approx(design.auc_se, rel=0.02)
    assert "There are no intervals" in text(weighted.evaluate())
    with pytest.raises(lk.UnavailableError, match="Say which"):
        weighted.validate("cv")
    with pytest.raises(lk.DataError, match="Say which"):
        lk.cross_validate("y ~ x", rows, weights="w", alphas=2)
    for options in ({"cov": "model"}, {"groups": "ward"}):
        lk.cross_validate("y ~ x", rows, weights="w", alphas=2, **options)


def test_a_large_table_of_counts_is_not_asked_about(rng):
    cells = pd.DataFrame({"x": np.repeat(np.arange(40), 2), "y": np.tile([0, 1], 40)})
    cells["n"] = rng.integers(50, 200, 80) + 3 * cells.x * cells.y
    people = cells.loc[cells.index.repeat(cells.n)]
    model = lk.fit("y ~ x", people)

    assert_allclose(model.evaluate(cells, weights="n").auc_ci, model.evaluate().auc_ci)


def test_class_weights_reach_the_held_out_rows(rng):
    X, y = rng.normal(size=(300, 60)), np.arange(300) < 30

    balanced, listed = (
        lk.cross_validate(X, y, class_weight=one, alphas=[1, 0.03, 0.003])
        for one in ("balanced", {True: 9})
    )

    assert balanced.alpha == 1  # the columns are noise
    assert balanced.scores["mean"].iloc[0] == pytest.approx(np.log(2))
    # The first row's standard error is zero, give or take rounding.
    assert_allclose(balanced.scores, listed.scores, rtol=1e-5, atol=1e-15)


def test_a_conditional_model_is_tuned_by_the_likelihood_of_held_out_sets(rng):
    rows = pd.DataFrame(rng.normal(size=(240, 2)), columns=["x", "z"])
    rows["set"] = np.repeat(np.arange(80), 3)
    latent = (rows.x + rng.gumbel(size=240)).groupby(rows.set)
    rows["y"] = np.where(latent.rank() == 3, "case", "control")
    options = {"strata": "set", "event": "case", "alphas": [0.1, 0.01]}

    tuned = lk.cross_validate("y ~ x + z", rows, folds=rows.set % 2, **options)

    losses = np.zeros(2)
    for half in (0, 1):
        train, test = rows[rows.set % 2 != half], rows[rows.set % 2 == half]
        links = (
            test[["x", "z"]].to_numpy() @ lk.fit_path("y ~ x + z", train, **options).coef.T.values
        )
        losses += logsumexp(links.reshape(40, 3, 2), axis=1).sum(0) - links[test.y == "case"].sum(0)
    assert_allclose(tuned.scores["mean"], losses / 240, rtol=1e-5)
    by_set = lk.cross_validate("y ~ x + z", rows, groups="set", **options)
    assert_allclose(lk.cross_validate("y ~ x + z", rows, **options).scores, by_set.scores)


@pytest.mark.parametrize(
    "given",
    [
        {"folds": "half"},
        {"folds": 2, "groups": "half"},
        {"folds": [(np.arange(41), np.arange(41, 80))]},
    ],
)
def test_folds_that_divide_a_matched_set_are_refused(rng, given):
    rows = pd.DataFrame({"x": rng.normal(size=80), "y": [0, 1] * 40, "set": np.arange(80) // 2})
    rows["half"] = rows.index >= 41

    with pytest.raises(lk.DataError, match="The folds divide 1 of the 40 strata"):
        lk.cross_validate("y ~ x", rows, strata="set", alphas=[0.1], **given)


def test_validation_of_a_tuned_model_tunes_again(rng):
    X, y = rng.normal(size=(60, 8)), rng.random(60) < 0.5
    tuned = lk.cross_validate(X, y, alphas=[1, 0.05, 0.005], folds=3)
    fitted = tuned.model._fitted

    again = fitted.relearn(fitted.require_rows(""), fitted.require_options(""))

    assert_allclose(again.estimates, fitted.estimates)
    assert "chosen from these rows" in text(tuned.model.validate(resamples=3))


@pytest.mark.parametrize("cluster", [None, "ward"])
def test_a_recalibrated_intercept_has_the_error_of_the_new_rows(cluster, rng):
    sizes = [20] * 12 if cluster else [1] * 100
    truth = lk.fit("y ~ x", wards([1] * 100_000, rng)).coef.iloc[0]
    model, covered = lk.fit("y ~ x", wards([4] * 2000, rng), cluster=cluster), []

    for _ in range(150):
        lower, upper = model.recalibrate(wards(sizes, rng)).conf_int().iloc[0][["lower", "upper"]]
        covered.append(lower < truth < upper)

    assert 0.9 < np.mean(covered) < 0.995
    moved = pickle.loads(pickle.dumps(model.recalibrate(wards(sizes, rng))))
    assert moved.se.iloc[1] == pytest.approx(model.se.iloc[1])


def test_recalibrating_on_the_training_rows_keeps_the_covariance(rng):
    rows = wards([1] * 3000, rng).assign(x=lambda table: table.x + 5)
    model = lk.fit("y ~ x", rows)

    assert_allclose(model.recalibrate(rows).cov, model.cov, rtol=0.01)


def test_recalibration_needs_the_clusters_for_its_error(rng):
    model = lk.fit("y ~ x", rows := wards([10] * 30, rng), cluster="ward")

    for new in (rows.drop(columns="ward"), rows.assign(ward=0)):
        with pytest.raises(lk.DataError, match="independent='rows'"):
            model.recalibrate(new)
        assert model.recalibrate(new, independent="rows").se.notna().all()


def test_the_drift_that_chance_gives_allows_for_clusters(rng):
    def draw():
        return wards([100] * 15, rng).assign(
            x=lambda table: table.groupby("ward").x.transform("mean")
        )

    old, new = draw(), draw()

    plain, clustered = (lk.fit("y ~ x", old, cluster=g).stability(new) for g in (None, "ward"))

    assert "chance alone" in text(clustered)
    assert "chance alone" not in text(plain)
