"""Result tables print and save for a reader, and stay data frames."""

import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference_data

import logitkit as lk
from logitkit.display.formatting import format_estimate

DATA = reference_data("birthwt")
SMALL, LARGE = (lk.fit(f, DATA) for f in ("low ~ smoke", "low ~ C(race) * smoke + age + log(lwt)"))
TABLES = {
    "odds ratios": LARGE.odds_ratios,
    "intervals": LARGE.conf_int,
    "anova": LARGE.anova,
    "effects": LARGE.marginal_effects,
    "dfbetas": LARGE.dfbetas,
    "vif": LARGE.vif,
    "pairs": lambda: LARGE.margins(at={"race": None, "smoke": None}).pairwise(),
    "subgroups": lambda: LARGE.subgroups("smoke", "race", differences=True),
    "description": lambda: lk.describe(DATA, by="race"),
    "models": lambda: lk.table([SMALL, LARGE] * 3),
    "two AUCs": lambda: lk.compare_auc(SMALL, LARGE, DATA),
    "calibration": lambda: LARGE.evaluate().calibration,
    "screening": lambda: lk.screen("low ~ age + lwt", DATA),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_prints_within_the_page_and_saves_in_every_format(name, tmp_path):
    table = TABLES[name]()

    assert isinstance(table, pd.DataFrame | pd.Series)
    assert max(map(len, repr(table).splitlines())) <= 100
    assert not re.search(r"C\(|\[T\.", repr(table))
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
    for suffix in ("docx", "xlsx", "tex", "html", "md", "csv"):
        table.save(path := tmp_path / f"table.{suffix}")
        assert path.stat().st_size


@pytest.mark.parametrize("name", [name for name in TABLES if name != "two AUCs"])
def test_a_table_still_prints_after_pandas_has_reshaped_it(name):
    table = TABLES[name]()
    numbers = table.select_dtypes("number")
    reshaped = table.T, table[:1], table.iloc[:, -2:], numbers.describe(), table.reset_index()
    recast = table.astype(str), table.isna(), table.astype(object).fillna("")
    for other in (*reshaped, *recast, pd.concat([table, table], axis=1)):
        assert len(repr(other).splitlines()) > 1


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.0104, 1.008, 1.0127), "1.010 (1.008 to 1.013)"),
        ((1.523, 0.981, 2.364), "1.52 (0.98 to 2.36)"),
        ((0.046, 0.002, 1.2), "0.046 (0.002 to 1.200)"),
    ],
)
def test_an_estimate_and_its_limits_have_the_same_decimals(numbers, text):
    assert format_estimate(*numbers) == text


def test_the_user_chooses_decimals_and_labels_and_excel_keeps_numbers(tmp_path):
    table = SMALL.marginal_effects()
    table.save(path := tmp_path / "table.xlsx", decimals=5, labels={"smoke": "=1+1"})

    cells = [cell for row in openpyxl.load_workbook(path).active for cell in row if cell.value]
    estimate, se, lower, upper = table.iloc[0][["estimate", "se", "lower", "upper"]]
    assert f"{estimate:.5f} ({lower:.5f} to {upper:.5f})" in [cell.value for cell in cells]
    assert pytest.approx(se) in [cell.value for cell in cells if cell.data_type == "n"]
    assert [cell.data_type for cell in cells if cell.value == "=1+1"] == ["s"]


def test_a_description_has_each_groups_statistics():
    data = DATA.assign(race=DATA.race.astype(str), age=DATA.age.mask(DATA.index < 9))
    found, groups = lk.describe(data, ["age", "race", "ht"], by="smoke"), data.groupby("smoke")

    for name, expected in {"mean": groups.age.mean(), "sd": groups.age.std()}.items():
        assert_allclose(found.loc["age", [f"{name}_0", f"{name}_1"]].astype(float), expected)
    assert_allclose(found.loc["age", "q3_1"], groups.age.quantile(0.75)[1])
    assert found.loc["age", "missing"] == 9
    assert found.loc["race[2]", "n_1"] == ((data.race == "2") & (data.smoke == 1)).sum()
    shares = pd.crosstab(data.smoke, data.race, normalize="index").to_numpy()[:, 1:]
    covariance = sum(np.diag(one) - np.outer(one, one) for one in shares) / 2
    gap = shares[1] - shares[0]
    assert_allclose(found.loc["race", "smd"], np.sqrt(gap @ np.linalg.solve(covariance, gap)))


def test_a_description_takes_codes_and_intervals():
    found = lk.describe(DATA, ["C(race)"], by="cut(age, [20])")
    counts = found.filter(regex="^n_").iloc[1:, 1:]
    assert_allclose(counts, pd.crosstab(DATA.race, DATA.age > 20))


def test_pandas_own_plots_still_work():
    table = LARGE.margins(at={"age": [20, 30]})
    assert_allclose(table.plot(x="age", y="estimate").lines[0].get_ydata(), table["estimate"])
    assert len(table.plot.bar(y="estimate").patches) == 2
    plt.close("all")


def test_whole_weights_describe_the_repeated_rows():
    counts = 1 + DATA.index % 3
    weighted = lk.describe(DATA, ["age", "ht"], by="smoke", weights=counts, medians="age")
    repeated = lk.describe(
        DATA.loc[DATA.index.repeat(counts)], ["age", "ht"], "smoke", medians="age"
    )
    pd.testing.assert_frame_equal(weighted, repeated, check_dtype=False)


def test_overlap_weights_balance_the_means_exactly():
    data = DATA.assign(age=DATA.age.mask(DATA.index == 4))
    propensity = lk.fit("smoke ~ age + lwt + ht", data)
    weights, risks = propensity.propensity_weights(data, "overlap"), propensity.predict_proba(data)

    found = lk.describe(data, ["age", "lwt", "ht"], by="smoke", weights=weights)

    assert found["smd"].max() < 1e-8 < found["smd_unweighted"].min()
    assert weights.isna().tolist() == (data.index == 4).tolist()
    assert_allclose(propensity.propensity_weights(data), 1 / risks[data.index, data.smoke])


def test_models_side_by_side_keep_their_own_ratios():
    found = lk.table({"Crude": SMALL, "Adjusted": LARGE}, per={"age": 10})
    ratios = found.xs("odds_ratio", axis=1, level=1).droplevel(0)

    assert_allclose(ratios.loc["age", "Adjusted"], np.exp(10 * LARGE.coef["age"]))
    assert_allclose(ratios["Crude"].dropna(), np.exp(SMALL.coef["smoke"]))
    assert f"{SMALL.aic:.1f}" in repr(found)


def test_a_rounded_table_does_not_pass_a_small_p_value_for_a_tiny_one():
    table = LARGE.anova()
    table["p"] = 0.004

    assert "<0.001" not in repr(table.round(2))
    assert repr(LARGE.conf_int().round(3)) == repr(pd.DataFrame(LARGE.conf_int()).round(3))


def test_the_outcomes_label_reaches_a_title_that_the_user_has_not_chosen():
    effects, labels = LARGE.marginal_effects(), {"low": "Low birth weight"}

    titles = [
        repr(table.with_format(labels=labels)).splitlines()[0]
        for table in (effects, effects.with_format(title="Table 3"))
    ]

    assert titles == ["Average effects on the probability of Low birth weight", "Table 3"]


def test_a_share_on_a_tie_is_rounded_alike_in_the_summary_and_the_tables(tmp_path):
    data = pd.DataFrame({"y": np.arange(2000) < 543, "x": np.arange(2000) % 7})
    model = lk.fit("y ~ x", data)
    model.odds_ratios(crude=True).save(path := tmp_path / "ratios.md")

    share = re.search(r"543 of 2,000 \((.*)%\)", model.summary())[1]
    assert f"543 ({share})" in path.read_text()
    assert f"543 ({share})" in repr(lk.describe(data, ["y"]))


def test_a_comparison_says_which_model_is_of_another_kind():
    formula, data = "I(minimum(ftv, 2)) ~ age + lwt", DATA
    plain = lk.fit(formula, data, family="ordinal")
    partial = lk.fit(formula, data, family="ordinal", nonproportional=["age"])

    assert "Model 2: Ordinal (partial proportional odds)" in repr(lk.compare(plain, partial))
    assert "Model 2:" not in repr(lk.compare(SMALL, LARGE))


def test_a_comparison_without_tests_prints_no_columns_for_them():
    table = lk.compare(SMALL, lk.fit("low ~ smoke + s(lwt)", DATA))

    assert table["lr"].isna().all()
    assert repr(table).splitlines()[1].endswith("BIC")


def test_a_description_says_which_level_it_counts():
    labels = {"smoke[0]": "no", "smoke[1]": "smoker", "race[1]": "white", "race[2]": "black"}
    plain = lk.describe(DATA, ["smoke", "race"])
    partly = lk.describe(DATA, ["race"], labels=labels)
    wholly = lk.describe(DATA, ["race"], labels=labels | {"race[3]": "other"})

    assert "smoke: smoker, n (%)" in repr(plain.with_format(labels=labels))
    assert list(partly["kind"]) == ["number"]
    assert list(wholly["n_all"][1:]) == list(DATA["race"].value_counts().sort_index())


def test_effects_take_labels_and_name_what_a_level_is_compared_with():
    table = LARGE.marginal_effects(variables="race", labels={"race[2]": "black"})

    assert "race: black" in repr(table)
    assert "Levels are compared with race = 1." in table.attrs["notes"]


def test_a_name_with_brackets_of_its_own_can_have_labelled_levels():
    model = lk.fit("low ~ C(`race [1-3]`)", DATA.rename(columns={"race": "race [1-3]"}))

    assert "black" in repr(model.odds_ratios(labels={"race [1-3][2]": "black"}))


def test_variance_inflation_explains_the_factors_of_an_interaction():
    assert "share a variable" in " ".join(LARGE.vif().attrs["notes"])
    assert not lk.fit("low ~ C(race) + age", DATA).vif().attrs["notes"]


def test_a_table_passed_for_a_number_is_not_printed_in_the_error():
    with pytest.raises(lk.DataError, match=r"at least 3, not DataFrame\.$"):
        LARGE.goodness_of_fit(DATA)


def test_the_report_shows_the_risk_differences_of_subgroups(tmp_path):
    table = LARGE.subgroups("smoke", "race", differences=True)

    LARGE.report(path := tmp_path / "report.html", subgroups=table)

    assert re.search(rf"<td[^>]*>{table['difference'].iloc[0]:.3f} \(", path.read_text())


def test_too_many_columns_of_segments_are_not_taken_for_labels():
    with pytest.raises(lk.DataError, match="at most 5 columns"):
        LARGE.evaluate(DATA, by=["race", "smoke", "ht", "ui", "ptl", "ftv"])


def test_the_report_gives_the_test_of_fit(tmp_path):
    LARGE.report(path := tmp_path / "report.html")

    assert f"has a p-value of {LARGE.goodness_of_fit()['p'].iloc[0]:.3f}" in path.read_text()


def test_an_effect_plot_says_which_interaction_it_averages_over():
    titles = [LARGE.plot.effect(name) for name in ("smoke", "age")]
    texts = [ax.get_title() + ax.get_title("left") for ax in titles]
    plt.close("all")

    assert texts == ["Effect of smoke\naveraged over race", "Effect of age"]
