"""The odds-ratio table, and its files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fit_case, reference_data

import logitkit as lk

BIRTHS = reference_data("birthwt")


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_rows_are_baselines_and_exponentiated_coefficients(method):
    model = lk.fit("low ~ age + C(race, baseline=2)", BIRTHS)
    table = model.odds_ratios(0.9, method)
    ratios = table[~table["is_baseline"]]

    assert list(table["level"]) == [None, 1, 2, 3]
    assert_allclose(table.iloc[2][["odds_ratio", "lower", "p"]].astype(float), [1, np.nan, np.nan])
    assert list(ratios.index) == list(model.coef.index[1:])
    assert_allclose(ratios["odds_ratio"], np.exp(model.coef.iloc[1:]))
    assert_allclose(ratios[["lower", "upper"]], np.exp(model.conf_int(0.9, method).iloc[1:]))
    assert method in table.attrs["interval"].lower()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": "balanced"},
        {"strata": "ftv"},
        {"event": 0},
        {"penalty": lk.Lasso(0.01)},
    ],
)
def test_counts_are_individuals_as_observed(options):
    data = BIRTHS.assign(w=1 + BIRTHS.smoke)
    table = lk.fit("low ~ C(race) + age", data, weights="w", **options).odds_ratios()

    events = data.w * (data.low == options.get("event", 1))
    assert list(table["n"]) == [*data.w.groupby(data.race).sum(), data.w.sum()]
    assert list(table["events"]) == [*events.groupby(data.race).sum(), events.sum()]


def test_several_classes_are_indexed_by_class_and_name():
    model, data = fit_case("womenlf_multinomial")
    row = model.odds_ratios().loc["parttime", "region[T.BC]"]

    assert_allclose(row["odds_ratio"], np.exp(model.coef.loc["region[T.BC]", "parttime"]))
    assert row["events"] == ((data.region == "BC") & (data.partic == "parttime")).sum()


def test_ordinal_profile_intervals_leave_out_the_cutpoints():
    model = fit_case("wine_ordinal")[0]
    table = model.odds_ratios(method="profile").dropna(subset="p")

    assert_allclose(table["p"], model.anova()["p"], rtol=1e-6)


def test_a_lasso_has_ratios_and_says_why_it_has_no_intervals():
    model = lk.fit("low ~ age + smoke", BIRTHS, penalty=lk.Lasso(0.01))
    table = model.odds_ratios()

    assert_allclose(table["odds_ratio"], np.exp(model.coef.iloc[1:]))
    assert table[["lower", "upper", "p"]].isna().to_numpy().all()
    assert "no valid standard errors" in repr(table)
    with pytest.raises(lk.UnavailableError, match="lasso"):
        model.odds_ratios(method="wald")


def test_a_model_of_only_an_intercept_has_empty_tables():
    model = lk.fit("low ~ 1", BIRTHS)

    assert model.odds_ratios().empty
    assert model.marginal_effects().empty
    assert model.anova().empty
    assert model.vif().empty


def test_markdown_is_laid_out_for_a_paper(tmp_path):
    lk.fit("low ~ C(race) + smoke", BIRTHS).odds_ratios().save(tmp_path / "table.md")

    assert (tmp_path / "table.md").read_text().splitlines()[:6] == [
        "| Variable | Level | N | Events | Odds ratio | 95% CI (Wald) | p |",
        "| :-- | :-- | --: | --: | --: | --: | --: |",
        "| race | 1 | 96 | 23 | 1 (reference) |  |  |",
        "|  | 2 | 26 | 11 | 2.96 | 1.13 to 7.72 | 0.027 |",
        "|  | 3 | 67 | 25 | 3.03 | 1.38 to 6.64 | 0.006 |",
        "| smoke |  | 189 | 59 | 3.05 | 1.48 to 6.29 | 0.003 |",
    ]


@pytest.mark.parametrize(
    ("suffix", "level", "written"),
    [
        ("md", "<b>|*x*\n", r"&lt;b&gt;\|\*x\*\\n"),
        ("html", "<script>é", "&lt;script&gt;&#233;"),
        ("tex", r"\input{x}_5%", r"\textbackslash{}input\{x\}\_5\%"),
    ],
)
def test_users_text_is_escaped(suffix, level, written, tmp_path):
    data = pd.DataFrame({"g": BIRTHS.smoke.map({0: "a", 1: level})})
    data["y"] = BIRTHS.low.map({0: "!", 1: level})
    lk.fit("y ~ g", data).odds_ratios(method="profile").save(tmp_path / f"table.{suffix}")

    text = (tmp_path / f"table.{suffix}").read_text(encoding="utf-8")
    assert written in text
    assert level not in text.replace(written, "")
    assert "profile likelihood" in text


def test_the_csv_table_names_the_event_and_holds_no_formula(tmp_path):
    data = pd.DataFrame({"g": BIRTHS.smoke, "y": BIRTHS.low}).replace({0: "!", 1: "=1+1"})
    lk.fit("y ~ g", data).odds_ratios().save(tmp_path / "table.csv")

    table = pd.read_csv(tmp_path / "table.csv", dtype=str, keep_default_na=False)
    assert table["Level"].tolist() == ["!", "'=1+1"]
    assert table["Notes"][0].startswith("Odds of y = =1+1.")


def test_saving_needs_a_known_suffix_and_every_column(tmp_path):
    table = lk.fit("low ~ age", BIRTHS).odds_ratios()

    with pytest.raises(lk.DataError, match=r"\.md, \.tex"):
        table.save(tmp_path / "table.pdf")
    with pytest.raises(lk.DataError, match="'p'"):
        table.drop(columns="p").save(tmp_path / "table.md")


def test_the_paper_has_plain_labels_and_owns_up_to_imputation(tmp_path):
    data = BIRTHS.assign(race=BIRTHS.smoke + 1.0).rename(columns={"age": "Age (years)"})
    model = lk.fit("low ~ C(race) + I(`Age (years)` / 10)", data, missing="impute")
    model.odds_ratios().save(tmp_path / "table.csv")

    table = pd.read_csv(tmp_path / "table.csv", dtype=str, keep_default_na=False)
    assert table["Variable"].tolist() == ["race", "race", "Age (years) / 10"]
    assert table["Level"].tolist() == ["1", "2", ""]
    assert "imputed" in table["Notes"][0]


def test_a_saved_table_shows_the_labels_of_variables(rng, tmp_path):
    data = pd.DataFrame({"age": rng.normal(size=80), "g": rng.choice(["age", "b"], 80)})
    data = data.assign(y=rng.integers(0, 2, 80), z=rng.normal(size=80))
    data.attrs["labels"] = {"age": "Age (years)", "g": "Group"}
    table = lk.fit("y ~ age * C(g, baseline='b') + z", data).odds_ratios()

    table.save(tmp_path / "odds.csv")

    shown = set(pd.read_csv(tmp_path / "odds.csv")["Variable"])
    assert shown == {"Age (years)", "Group", "z", "Age (years) × Group"}
    assert "age" in table.index
