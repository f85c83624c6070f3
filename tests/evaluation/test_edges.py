"""Clusters, frequency weights, unused columns, and numbers that the data does not determine."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import rankdata
from support import quiet_fit

import logitkit as lk
from logitkit.evaluation.measures import measures


def text(result):
    return " ".join(str(result).split())


@pytest.fixture
def table(rng):
    ward = rng.permutation(np.repeat(np.arange(80), 5))
    x = rng.normal(size=80)[ward] + 0.3 * rng.normal(size=400)
    y = x + 2 * rng.normal(size=80)[ward] + rng.logistic(size=400) > 0
    columns = {"x": x, "z": rng.normal(size=400), "y": y.astype(int), "ward": ward}
    return pd.DataFrame(columns).assign(w=rng.integers(1, 4, 400))


def test_the_clustered_error_is_obuchowskis(table):
    model = lk.fit("y ~ x", table, cluster="ward")
    events, others = table[table.y == 1], table[table.y == 0]
    wins = events.x.to_numpy()[:, None] > others.x.to_numpy()
    a = (wins.mean(axis=1) - wins.mean() + 0 * events.x).groupby(events.ward).sum() / len(events)
    b = (wins.mean(axis=0) - wins.mean() + 0 * others.x).groupby(others.ward).sum() / len(others)
    variance = sum(len(part) / (len(part) - 1) * (part @ part) for part in (a, b))
    variance += 2 * 80 / 79 * (a * b).sum()
    independent = lk.fit("y ~ x", table).evaluate()
    for data in (None, table):
        for cluster in (None, "ward", table.ward):
            result = model.evaluate(data, cluster=cluster)
            assert result.auc_se == pytest.approx(np.sqrt(variance))
        assert "(clustered 95% interval {:.4f} to {:.4f})".format(*result.auc_ci) in text(result)
        assert "allow for 80 clusters" in text(result)
        assert model.evaluate(data, independent="rows").auc_ci == pytest.approx(independent.auc_ci)
    for data in (None, table):
        unlabelled = model.evaluate(data, cluster=np.full(400, np.nan))
        assert unlabelled.auc_se == pytest.approx(independent.auc_se)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_clustered_error_agrees_with_a_cluster_bootstrap(classes, table, rng):
    table["y"] += (classes == 3) * table.y * (table.ward % 2)
    model = lk.fit("y ~ x", table, cluster="ward")
    p, members = model.predict_proba(table), np.argsort(table.ward.to_numpy()).reshape(80, 5)

    def area(rows, k):
        is_event = table.y.to_numpy()[rows] == k
        return (rankdata(p[rows, k])[is_event].mean() - (is_event.sum() + 1) / 2) / sum(~is_event)

    samples = (members[rng.integers(80, size=80)].ravel() for _ in range(600))
    spread = np.std([np.mean([area(rows, k) for k in range(classes)]) for rows in samples])
    assert model.evaluate(cluster="ward").auc_se == pytest.approx(spread, rel=0.1)
    assert model.evaluate(table, cluster=np.arange(400)).auc_se < 0.75 * spread


@pytest.mark.parametrize("options", [{}, {"cluster": "ward"}], ids=str)
def test_weights_equal_repeated_rows(options, table):
    weighted = lk.fit("y ~ x + z", table, weights="w", **options)
    copies = lk.fit("y ~ x + z", table.loc[table.index.repeat(table.w)], **options)
    ours, theirs = weighted.evaluate(**options), copies.evaluate(**options)
    assert measures(ours) == pytest.approx(measures(theirs), abs=1e-9)
    assert ours.auc_ci == pytest.approx(theirs.auc_ci)
    for name in ("confusion", "curve", "lift", "calibration"):
        assert_frame_equal(getattr(ours, name), getattr(theirs, name))
    for aim in ({}, {"by": "f1"}, {"recall": 0.8}, {"precision": 0.7}, {"costs": [[0, 1], [3, 0]]}):
        assert weighted.choose_threshold(**aim) == pytest.approx(copies.choose_threshold(**aim))
    assert_frame_equal(weighted.explain(table), copies.explain(table))
    for name in ("roc", "precision_recall", "calibration", "thresholds"):
        left, right = Figure().subplots(2)
        getattr(weighted.plot, name)(ax=left)
        getattr(copies.plot, name)(ax=right)
        for one, other in zip(left.lines, right.lines, strict=True):
            assert_allclose(one.get_xydata(), other.get_xydata())


@pytest.mark.parametrize("options", [{}, {"cluster": "ward"}], ids=str)
def test_weights_are_resampled_as_repeated_rows(options, table):
    copies = table.loc[table.index.repeat(table.w)]
    given = [(table, options | {"weights": "w"}), (copies, options)]
    for method in ("bootstrap", "cv"):
        results = [lk.fit("y ~ x + z", d, **o).validate(method, resamples=3) for d, o in given]
        assert_allclose(*(result.scores for result in results), atol=1e-7)
    results = [lk.cross_validate("y ~ x + z", d, alphas=3, folds=3, **o) for d, o in given]
    assert_allclose(*(result.scores for result in results), atol=1e-6)


@pytest.mark.parametrize("size", [100, 10**9])
def test_a_few_grouped_counts_can_be_cross_validated(size):
    counts = pd.DataFrame({"dose": [0, 1, 2], "dead": np.array([0.2, 0.5, 0.8]) * size, "n": size})
    result = lk.cross_validate("dead ~ dose", counts, trials="n", alphas=[1, 0.001])
    assert result.alpha == 0.001
    assert result.scores["mean"].min() == pytest.approx(result.model.evaluate().log_loss, abs=0.02)


def test_named_groups_come_from_the_one_reading_of_a_file(table, monkeypatch):
    expected = lk.cross_validate("y ~ x", table, groups="ward", alphas=2, folds=2).scores
    for arguments in (("y ~ x", "-"), ("y ~ .", "-")):
        content = table[["x", "y", "ward"]].to_csv(index=False).encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        result = lk.cross_validate(*arguments, groups="ward", alphas=2, folds=2)
        assert_frame_equal(result.scores, expected)


@pytest.mark.parametrize("container", ["formula", "array"])
def test_a_column_with_no_coefficient_blocks_nothing(container, table, tmp_path):
    penalty, columns = lk.Lasso(0.01, factors=[0, 100, 0]), ["x", "z", "w"]
    if container == "formula":
        model = lk.fit("y ~ x + z + w", table, penalty=penalty)
        whole, spoilt = table, [table.drop(columns="z"), table.assign(z="?")]
    else:
        whole = table[columns].to_numpy()
        model = lk.fit(whole, table.y, penalty=penalty)
        spoilt = [table.assign(z=value)[columns].to_numpy() for value in (np.nan, np.inf)]
    assert model.coef.iloc[2] == 0
    for data in spoilt:
        assert measures(model.evaluate(data, table.y)) == pytest.approx(measures(model.evaluate()))
        assert_frame_equal(model.explain(data, against=data), model.explain(whole))
        assert_frame_equal(model.reasons(data), model.reasons(whole))
        ax = model.plot.boundary(data, table.y, ax=Figure().subplots())
        assert sum(len(points.get_offsets()) for points in ax.collections[:2]) == 400
    model.report(tmp_path / "report.html", spoilt[0], table.y)


def test_the_slope_of_a_separated_model_is_that_of_its_finite_predictions(table):
    table["rare"] = (table.y == 0) & (table.index < 12)
    model = quiet_fit("y ~ x + rare", table)
    test = table.assign(y=table.y.where(~table.rare, 1))
    assert model.evaluate(test).calibration_slope == pytest.approx(1)
    assert f"rules out the observed class in {table.rare.sum()} of" in text(model.evaluate(test))

    table.loc[table.y.idxmax(), "rare"] = True  # a third of the resamples lack this one event
    for method in ("bootstrap", "cv"):
        result = lk.fit("y ~ x + rare", table).validate(method, resamples=10)
        assert result.separated
        assert result.scores.loc["calibration_slope", "validated"] > 0.85
        assert "slope leaves those rows out" in text(result)


def test_undefined_measures_of_resamples_are_counted(table):
    result = lk.fit("y ~ 1", table).validate(resamples=3)
    assert result.undefined["calibration_slope"] == 3
    assert "Calibration slope 3" in text(result)


def test_classes_that_do_not_overlap_get_an_exact_bound(table):
    result = lk.fit("y ~ x", table).evaluate(pd.DataFrame({"x": range(12), "y": [0] * 7 + [1] * 5}))
    assert result.auc_ci == pytest.approx((0.025 ** (1 / 5), 1))
    assert np.isnan(result.auc_se)
    assert "exact bound" in text(result)


def test_variables_that_aliasing_ties_together_share_a_contribution(table):
    table = table.assign(twice=2 * table.x, one=1.0)
    plain = lk.fit("y ~ x + z", table).explain(table)

    tied = quiet_fit("y ~ x + z + twice + one", table).explain(table)

    assert tied.columns.tolist() == ["(baseline)", "x + twice", "z", "one"]
    assert_allclose(tied.iloc[:, :3], plain, atol=1e-6)


def test_contributions_under_separation_do_not_depend_on_the_baseline(table):
    table["g"] = np.where((table.y == 1) & (table.index < 20), "a", "b")
    models = [quiet_fit(f"y ~ x + C(g, baseline={level!r})", table) for level in "ab"]

    parts = [model.explain(table) for model in models]

    assert_allclose(parts[0]["x"], parts[1]["x"], atol=1e-6)
    for model, part in zip(models, parts, strict=True):
        assert not part["g"].any()
        assert_allclose(part.sum(axis=1), model.decision_function(table))


def test_reasons_of_a_streamed_model_need_rows_to_compare_with(table, tmp_path):
    table.to_csv(tmp_path / "rows.csv", index=False)
    streamed = lk.fit("y ~ x + z", lk.scan(tmp_path / "rows.csv"))

    with pytest.raises(lk.UnavailableError, match="`against`"):
        streamed.reasons(table)
    expected = lk.fit("y ~ x + z", table).reasons(table)
    assert_frame_equal(streamed.reasons(table, against=table), expected, atol=1e-5)


def test_every_fit_that_stops_short_is_counted(table):
    with pytest.warns(lk.ConvergenceWarning, match=r"At alpha 0\.01 and 1 more"):
        lk.fit_path("y ~ x + z", table, alphas=[10, 0.01, 1e-6], max_iter=1, tol=1e-9)


@pytest.fixture
def survey(rng):
    columns = {"x": rng.normal(size=200), "g": rng.choice(["a", "b"], 200), "id": range(200)}
    return pd.DataFrame(columns | {"y": rng.integers(0, 2, 200), "w": rng.uniform(1, 90, 200)})


@pytest.mark.parametrize("unused", [{"y": np.nan}, {"w": 0}])
def test_an_unseen_level_in_an_unused_row_does_not_matter(survey, unused):
    data = survey.assign(w=1, o=survey["w"] / 90)
    model = lk.fit("y ~ x + g", data, weights="w", offset="o")
    extra = data[:3].assign(g="new")
    result = model.evaluate(pd.concat([extra.assign(**unused), data]))
    assert sum(result.dropped.values()) == 3
    assert result.log_loss == pytest.approx(model.evaluate().log_loss)
    with pytest.raises(lk.DataError, match="'new' in 3 rows"):
        model.evaluate(pd.concat([extra, data]))
