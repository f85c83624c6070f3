"""Restricted cubic splines and the odds ratios of curves, against rms and by identities."""

import json
import sqlite3
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import logitkit as lk

ROOT = Path(__file__).parents[2]
EXPECTED = json.loads((ROOT / "tests/cases/splines/expected.json").read_text())
PBC = pd.read_csv(ROOT / "docs/data/pbc.csv").assign(
    dead=lambda table: 1 * (table.status == 2),
    low_tied=lambda table: table.age.clip(40),
    both_tied=lambda table: table.age.clip(40, 62),
)
LIMITS = ["odds_ratio", "lower", "upper"]


def knots_of(model):
    (basis,) = model._fitted.predictor.encoder.state.bases.values()
    return basis.breaks


def ratio(model, variable="bili", **keywords):
    return model.odds_ratios(**keywords).loc[variable, LIMITS].to_numpy(float)


def test_knots_are_those_of_rms():
    for case in EXPECTED["knots"]:
        formula, rows = f"dead ~ rcs({case['variable']}, {case['count']})", PBC[: case["rows"]]
        if len(case["knots"]) == case["count"]:
            model = lk.fit(formula, rows, penalty=lk.Ridge(0.1))
            assert_allclose(knots_of(model), case["knots"], rtol=1e-12, err_msg=str(case))
        else:
            with pytest.raises(lk.DataError, match=f"give {len(case['knots'])} knots"):
                lk.fit(formula, rows)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_slopes_ratios_and_nonlinearity_are_those_of_rms(name):
    case = EXPECTED["models"][name]
    model = lk.fit(case["formula"], PBC, family="ordinal" if name == "ordinal" else None)

    assert_allclose(model.coef.drop("Intercept", errors="ignore"), case["slopes"], rtol=1e-6)
    assert_allclose(ratio(model, at={}), case["quartiles"], rtol=1e-6)
    assert_allclose(ratio(model, at={"bili": (1, 4)}), case["one_to_four"], rtol=1e-6)
    p = model.odds_ratios(at={}).loc["bili", "nonlinear_p"]
    assert_allclose(p, case["nonlinear_p"], rtol=1e-5)


@pytest.mark.parametrize("name", EXPECTED["bases"])
def test_other_bases_agree_with_r(name):
    case = EXPECTED["bases"][name]
    found = ratio(lk.fit(case["formula"], PBC), at={"bili": (1, 4)})
    assert_allclose(found, case["one_to_four"], rtol=1e-6)


def test_a_surveys_crude_and_adjusted_curves_agree_with_r():
    design = lk.Survey(1 + PBC.id % 3, strata=PBC.id % 4, psu=PBC.id % 20)
    model = lk.fit("dead ~ age + ns(bili, df=3)", PBC, survey=design)
    row = model.odds_ratios(crude=True, at={"bili": (1, 4)}).loc["bili"]

    assert_allclose(row[LIMITS].astype(float), EXPECTED["survey"]["adjusted"], rtol=1e-6)
    crude = row[[f"crude_{name}" for name in LIMITS]].astype(float)
    assert_allclose(crude, EXPECTED["survey"]["crude"], rtol=1e-6)
    assert (row["n"], row["events"]) == (418, 161)


def test_nothing_depends_on_the_basis():
    terms = [
        "rcs(bili, [0.5, 1, 3, 10])",
        "ns(bili, knots=[1, 3], lower_bound=0.5, upper_bound=10)",
    ]
    one, other = (lk.fit(f"status ~ age + {term}", PBC).odds_ratios(at={}) for term in terms)
    columns = [*LIMITS, "p", "term_p", "nonlinear_p"]
    assert_allclose(one[columns], other[columns], rtol=1e-5)


def test_an_interactions_rows_are_differences_of_predictions():
    model = lk.fit("dead ~ rcs(bili, 3) * sex + age * sex", PBC)
    table = model.odds_ratios(at={"bili": (1, 4)}, per={"age": 10})

    def odds(bili, sex, age=0):
        return np.exp(model.decision_function({"bili": [bili], "sex": [sex], "age": [age]}))[0]

    median, ratios = PBC.bili.median(), table["odds_ratio"]
    assert_allclose(ratios["sex[T.m]"], odds(median, "m") / odds(median, "f"))
    assert_allclose(ratios["bili"] * ratios["bili:sex[T.m]"], odds(4, "m") / odds(1, "m"))
    assert_allclose(ratios["age"] * ratios.iloc[-1], odds(1, "m", 10) / odds(1, "m"))
    assert_allclose(table.loc["bili:sex[T.m]", "term_p"], model.anova()["p"].iloc[0], rtol=1e-6)
    assert np.isnan(table.loc["bili", "term_p"])
    assert "bili: 1.4; sex: f; age: 0" in " ".join(table.attrs["notes"])


def test_a_nested_curve_is_not_given_the_test_of_an_interaction():
    table = lk.fit("dead ~ sex / rcs(bili, 3)", PBC).odds_ratios(at={})
    crossed = lk.fit("dead ~ sex * rcs(bili, 3)", PBC).odds_ratios(at={})

    assert_allclose(table[LIMITS], crossed[LIMITS], rtol=1e-6)
    assert table["term_p"].isna().all()


def test_weights_streams_and_files_give_the_same_knots_and_quartiles(tmp_path):
    formula, counts = "dead ~ age + rcs(low_tied, 4)", 1 + PBC.id % 3
    repeated = PBC.loc[PBC.index.repeat(counts)]
    for number, part in enumerate((repeated[:300], repeated[300:])):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    expected, streamed = lk.fit(formula, repeated), lk.fit(formula, lk.scan(tmp_path / "*.csv"))
    streamed.save(tmp_path / "model.json")

    for model in (lk.fit(formula, PBC, weights=counts), streamed, lk.load(tmp_path / "model.json")):
        assert_allclose(knots_of(model), knots_of(expected))
        found, wanted = (ratio(one, "low_tied", at={}) for one in (model, expected))
        assert_allclose(found, wanted, rtol=1e-4)


def test_a_file_without_percentiles_compares_values_among_its_knots(tmp_path):
    lk.fit("dead ~ ns(bili, df=4) + poly(age, 2)", PBC).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"percentiles": None}))
    table = lk.load(path).odds_ratios(at={})
    assert table.loc["bili", "comparison"] == "3.4 vs 0.8"
    assert "The columns of age mean nothing singly." in table.attrs["notes"]

    path.write_text(json.dumps(content | {"percentiles": {"bili": [3, 2, 1, 0, 0]}}))
    with pytest.raises(lk.DataError, match="percentiles"):
        lk.load(path)


def test_sql_and_onnx_score_beyond_the_knots(tmp_path):
    model, rows = (
        lk.fit("dead ~ rcs(bili, 5)", PBC),
        pd.DataFrame({"bili": np.linspace(-1, 40, 99)}),
    )
    rows.to_sql("data", database := sqlite3.connect(":memory:"), index=False)
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")

    expected = model.predict_proba(rows)
    assert_allclose(
        pd.read_sql(model.to_sql("data", "sqlite"), database).probability, expected[:, 1]
    )
    assert_allclose(session.run(None, {"bili": rows.bili.to_numpy()})[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("term", "message"),
    [("rcs(bili, 2)", "from 3"), ("rcs(bili, [1, 1, 2])", "from 3"), ("rcs(edema, 3)", "category")],
)
def test_too_few_knots_are_refused(term, message):
    with pytest.raises(lk.DataError, match=message):
        lk.fit(f"dead ~ {term}", PBC)


def test_the_plot_is_the_tables_ratio_with_a_rug_of_observed_values():
    model = lk.fit("dead ~ rcs(copper, 3)", PBC, missing=lk.MultipleImputation(2, seed=0))
    ax = model.plot.curve("copper", 50, values=[0, 100, 600], ax=Figure().add_subplot())

    x, y = ax.get_lines()[-1].get_data()
    assert list(x) == [0, 50, 100, 600]
    assert_allclose(y[1:3], [1, ratio(model, "copper", at={"copper": (50, 100)})[0]])
    assert len(ax.collections[-1].get_segments()) == PBC.copper.count()


@pytest.mark.parametrize("family", ["multinomial", "one-vs-rest"])
def test_each_class_has_a_curve(family):
    model = lk.fit("status ~ rcs(bili, 3)", PBC, family=family)
    ax = model.plot.curve("bili", 1, values=[1, 4], ax=Figure().add_subplot())

    expected = model.odds_ratios(at={"bili": (1, 4)})["odds_ratio"]
    assert_allclose([line.get_ydata()[-1] for line in ax.get_lines()[2:]], expected)
