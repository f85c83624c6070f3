"""Subgroup effects and adjusted risk ratios, against R and against the models they stand for."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import CASES, quiet_fit

import logitkit as lk

FILE = CASES.parent.parent / "docs" / "data" / "indomethacin.csv"
EXPECTED = json.loads((CASES / "trials" / "expected.json").read_text())
TRIAL = pd.read_csv(FILE).assign(
    y=lambda d: 1 * (d.pancreatitis == "yes"),
    treated=lambda d: 1 * (d.rx == "indomethacin"),
    male=lambda d: 1 * (d.gender == "male"),
    w=lambda d: d.age % 3 + 1,
    ward=lambda d: (d.index + 1) % 40,
    arm=lambda d: np.array(["a", "b", "c"])[(d.index + 1) % 3],
)
RX = "C(rx, baseline='placebo')"
RESULTS = ["odds_ratio", "lower", "upper", "p"]


@pytest.fixture(scope="module")
def model():
    return lk.fit(f"y ~ {RX} + age + gender + risk", TRIAL)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("plain", {}),
        ("cluster", {"cluster": "ward", "cov": "cluster"}),
        ("weights", {"weights": "w"}),
    ],
)
def test_risk_ratios_match_marginaleffects(case, options):
    model = lk.fit(f"y ~ log(age) + arm + male + risk * {RX}", TRIAL, **options)
    table, expected = model.marginal_effects(scale="ratio"), EXPECTED["ratios"][case]

    assert expected["term"] == ["age", "arm", "arm", "male", "risk", "rx"]
    assert_allclose(table["estimate"], expected["estimate"], rtol=1e-8)
    for column in ("lower", "upper", "p"):
        assert_allclose(table[column], expected[column], rtol=1e-5)


def test_risk_ratios_of_several_classes_are_ratios_of_their_effects():
    model = lk.fit("arm ~ male + age", TRIAL)
    low, high = model.effect("male", [0, 1])["probability"].to_numpy().reshape(2, 3)

    assert_allclose(
        model.marginal_effects(scale="ratio").xs("male", level=1)["estimate"], high / low
    )
    with pytest.raises(lk.DataError, match="ratio"):
        model.marginal_effects(scale="log")


def test_a_risk_ratio_without_a_value_says_why():
    data = TRIAL.assign(y=TRIAL.y * (1 - TRIAL.male))
    table = quiet_fit("y ~ male + log(91 - age)", data).marginal_effects(scale="ratio")

    assert table.loc["male", "estimate"] == 0
    assert table[["lower", "p"]].isna().all(axis=None)
    assert "undefined one unit above some values of 'age'" in repr(table).replace("\n", " ")


def test_subgroups_match_r(model):
    table = model.subgroups("rx", by=["gender", "age", "sod"])
    arms = lk.fit("y ~ arm + risk", TRIAL).subgroups("arm", "sod")

    parts = [(table.loc[name], expected) for name, expected in EXPECTED["subgroups"].items()]
    for part, expected in [*parts, (arms.loc["sod"], EXPECTED["arms"])]:
        for column, values in expected.items():
            assert_allclose(part[column], values, rtol=1e-6)
    assert table.loc["age"].index.tolist() == ["<= 45", "> 45"]
    assert table.iloc[0, :5].tolist() == ["indomethacin", 27, 295, 52, 307]
    assert table.loc["gender", "events"].tolist() == [20, 7]
    assert_allclose(table["odds_ratio"].iloc[0], np.exp(model.coef.iloc[1]))


@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("", {"cluster": "ward", "cov": "cluster"}),
        ("", {"cluster": "ward", "cov": "CR2"}),
        ("", {"cluster": "ward", "correlation": "exchangeable"}),
        ("", {"survey": lk.Survey("w", psu="ward", subset="age > 25")}),
        ("", {"strata": "ward"}),
        ("", {"weights": "w", "offset": "male"}),
        ("", {"penalty": lk.Firth()}),
        (" + (1 | ward)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The `p` of")
def test_subgroups_are_those_of_the_model_with_the_interaction(random, options):
    table = quiet_fit("y ~ treated + risk" + random, TRIAL, **options).subgroups(
        "treated", "sod", data=TRIAL
    )
    nested = quiet_fit("y ~ sod + sod:treated + risk" + random, TRIAL, **options).odds_ratios()
    tests = quiet_fit("y ~ sod * treated + risk" + random, TRIAL, **options).anova()
    p = tests.get("wald_p", tests["p"])["sod:treated"]

    assert_allclose(table.loc["sod", RESULTS], nested[RESULTS].iloc[-2:], rtol=1e-4)
    assert_allclose(table.loc["sod", "p_interaction"], p, rtol=1e-4)
    if "survey" in options:
        assert table[["n", "control_n"]].iloc[0].sum() == (TRIAL.age > 25).sum()


def test_subgroups_of_imputed_data_are_pooled():
    rng = np.random.default_rng(0)
    tables = [
        TRIAL.assign(male=np.where(TRIAL.index < 90, rng.integers(2, size=602), TRIAL.male))
        for _ in range(3)
    ]

    def pooled(formula):
        return lk.pool([lk.fit(formula, table) for table in tables])

    table = pooled("y ~ treated + male").subgroups("treated", ["male", "age"]).loc["male"]
    assert_allclose(
        table[RESULTS], pooled("y ~ C(male) / treated").odds_ratios()[RESULTS][-2:], 1e-6
    )
    assert_allclose(table["p_interaction"], pooled("y ~ male * treated").anova()["p"].iloc[0], 1e-6)
    assert table[["n", "control_n"]].sum(axis=None) == pytest.approx(602)


def test_grouped_counts_and_arrays_give_the_same_subgroups():
    plain = lk.fit("y ~ treated + male", TRIAL).subgroups("treated", "male")
    counts = TRIAL.groupby(["treated", "male"], as_index=False).y.agg(["sum", "size"])
    grouped = lk.fit("sum ~ treated + male", counts, trials="size").subgroups("treated", "male")
    arrays = lk.fit(TRIAL[["treated", "male"]].to_numpy(), TRIAL.y).subgroups("x0", "x1")

    assert_allclose(grouped, plain, rtol=1e-6)
    assert_allclose(arrays, plain, rtol=1e-6)


def test_numbers_can_be_cut_or_taken_as_levels(model):
    table = model.subgroups("rx", ["cut(age, [10, 40, 60])", "w", "C(risk)"])

    assert table.loc["age"].index.tolist() == ["(10, 40]", "(40, 60]", "> 60"]
    assert table.loc["w"].index.tolist() == [1, 2, 3]
    assert len(table.loc["risk"]) == TRIAL.risk.nunique()


def test_columns_that_were_not_kept_come_from_the_data(tmp_path):
    data = TRIAL.assign(
        risk=TRIAL.risk.mask(TRIAL.index % 7 == 0), sod=TRIAL.sod.mask(TRIAL.index < 30)
    )
    data.to_csv(path := tmp_path / "trial.csv", index=False)
    model = lk.fit("y ~ treated + risk", path)
    table = model.subgroups("treated", "sod", data=path)
    complete = lk.fit("y ~ treated + risk", data.dropna()).subgroups("treated", "sod")

    assert_allclose(table.loc["sod"], complete.loc["sod"])
    assert "sod: 25 left out for a missing sod." in table.attrs["notes"]
    with pytest.raises(lk.DataError, match="as `data`"):
        model.subgroups("treated", "sod")
    with pytest.raises(lk.DataError, match="602"):
        model.subgroups("treated", "sod", data=data[1:])


def test_subgroups_without_an_estimate_leave_the_others_alone():
    data = TRIAL[(TRIAL.site != "UK") | (TRIAL.treated == 1)]
    data = data.assign(y=data.y * ~((data.site == "UM") & (data.treated == 1)))
    table = lk.fit("y ~ treated", data).subgroups("treated", "site").loc["site"]

    assert_allclose(table["odds_ratio"], [np.nan, 15 / 191 / (26 / 181), np.nan, 0], rtol=1e-6)
    assert table.loc["UK", "control_n"] == 0
    assert 0 < table["p_interaction"].iloc[0] < 0.05


@pytest.mark.parametrize("cov", ["cluster", "CR2"])
def test_a_subgroup_of_one_cluster_has_no_robust_interval(cov):
    data = TRIAL.assign(first=TRIAL.ward == 2)
    table = lk.fit("y ~ treated", data, cluster="ward", cov=cov).subgroups("treated", "first")

    assert 0 < table["odds_ratio"].iloc[2] < np.inf
    assert table[["lower", "p", "p_interaction"]].iloc[2].isna().all()


@pytest.mark.parametrize(
    ("treatment", "by", "message"),
    [
        ("rxx", "sod", "Did you mean 'rx'"),
        ("rx", "rx", "is the treatment"),
        ("rx", "y", "is the response"),
        ("rx", [], "at least one"),
        ("rx", ["age", "cut(age, [30])"], "more than once"),
        ("rx", "gendr", "Did you mean 'gender'"),
        ("rx", "cut(sod, [1])", "sod"),
        ("rx", "cut(age + risk, [1])", "Write one column"),
        ("rx", TRIAL.age, "names of columns"),
    ],
)
def test_bad_requests_are_explained(model, treatment, by, message):
    with pytest.raises(lk.DataError, match=message):
        model.subgroups(treatment, by)


def test_models_without_subgroups_say_why(model):
    others = {
        "training data": pickle.loads(pickle.dumps(lk.fit("y ~ treated", TRIAL))),
        "shrunken": lk.fit("y ~ treated", TRIAL, penalty=lk.Ridge(0.1)),
        "two classes": lk.fit("arm ~ treated", TRIAL),
    }
    for message, other in others.items():
        with pytest.raises(lk.UnavailableError, match=message):
            other.subgroups("treated", "sod")


def test_the_table_plot_and_report_show_the_same_numbers(model, tmp_path):
    table = model.subgroups("rx", "sod", labels={"sod": "<b>$Oddi$", "rx[placebo]": "Dummy"})
    table.save(tmp_path / "table.md")
    model.report(tmp_path / "report.html", subgroups=table)
    drawn = [text.get_text() for text in table.plot(Figure().add_subplot()).texts]
    page, saved = ((tmp_path / name).read_text() for name in ("report.html", "table.md"))

    for shown in (" ".join(drawn), page, saved):
        assert "23/248" in shown
        assert f"{table['odds_ratio'].iloc[2]:.2f} (" in shown
    assert "Dummy" in saved
    assert "<b>$Oddi" not in page
    assert f"{model.marginal_effects(scale='ratio')['estimate'].iloc[0]:.2f} (" in page


@pytest.mark.parametrize(
    ("options", "note", "total"),
    [
        ({"weights": "w"}, "Counts and odds ratios are weighted", TRIAL.w.sum()),
        ({"survey": lk.Survey("w")}, "Counts are unweighted", 602),
        ({"weights": TRIAL.w / 7, "cluster": "ward"}, "Counts are unweighted", 602),
    ],
)
def test_subgroups_say_whether_their_counts_are_weighted(options, note, total, tmp_path):
    table = lk.fit("y ~ treated + male", TRIAL, **options).subgroups("treated", "male")
    table.save(tmp_path / "table.md")

    assert note in (tmp_path / "table.md").read_text()
    assert table[["n", "control_n"]].iloc[0].sum() == total


def test_subgroups_of_an_imputed_variable_keep_an_interaction_that_the_formula_lacks(rng):
    data = pd.DataFrame(rng.integers(2, size=(4000, 2)), columns=["treated", "male"])
    data["y"] = 2 * data.treated * (data.male - 0.5) + rng.logistic(size=4000) > 0
    data["male"] = data.male.mask(data.index % 2 == 0)
    model = lk.fit("y ~ treated + male", data, missing=lk.MultipleImputation(5))

    ratios = model.subgroups("treated", "male").loc["male", "odds_ratio"]

    assert np.diff(np.log(ratios)).item() == pytest.approx(2, abs=0.5)
