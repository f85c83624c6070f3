"""A scorecard gives the same scores and reasons in Python, SQL and Excel."""

import os
import pickle
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from export_support import DATABASES, connect, create, fetch
from numpy.testing import assert_allclose
from scipy.special import expit
from support import quiet_fit, simulate

import logitkit as lk

HOMES = ["own", "Own", "rent*", "=1+1", "it's {x}"]
FORMULAS = {
    "bins": "bad ~ woe(income, monotone=True) + bin(age, special=[-1]) + C(home) + woe(region)"
    " + cut(debt, [0.25, 0.5], right=False) + C(term) + C(branch, min_count=40) + insured",
    "numbers": "bad ~ debt + I(debt**2) + log(income) + C(home) + bin(debt / income)",
}


def points_by_variable(scorecard, data, unseen="error"):
    card = scorecard._card
    points = card.by_variable(card.term_points(data, False, unseen)[1])
    return pd.DataFrame(points, columns=[*card.variables]).assign(**{"(base)": card.base})


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(3, 0.5, rows).round(1),
            "age": np.where(rng.random(rows) < 0.1, -1, rng.integers(18, 80, rows)),
            "debt": rng.integers(0, 21, rows) / 20,
            "home": rng.choice(HOMES, rows),
            "region": rng.choice(list("nesw"), rows),
            "term": rng.choice([36, 60], rows),
            "branch": rng.geometric(0.3, rows),
            "insured": rng.random(rows) < 0.4,
        }
    )
    risk = 3 - np.log(frame.income) - frame.age / 30 + 2 * frame.debt - frame.home.eq("own")
    frame["bad"] = (rng.random(rows) < expit(risk - 1)).astype(int)
    frame.loc[rng.random(rows) < 0.05, "income"] = np.nan
    return frame


@pytest.fixture(scope="module")
def models():
    train = loans(3_000, 0)
    fitted = {name: quiet_fit(formula, train) for name, formula in FORMULAS.items()}
    return fitted | {"imputed": quiet_fit("bad ~ income + C(home)", train, missing="impute")}


@pytest.fixture
def applicants():
    frame = loans(60, 1).drop(columns="bad")
    frame.loc[0, "home"], frame.loc[1, "region"], frame.loc[2, "branch"] = "OWN", "moon", 999
    frame.loc[3, "home"], frame.loc[4, "debt"], frame.loc[5, "income"] = None, np.nan, np.nan
    return frame


def assert_same(got, expected):
    assert_allclose(got["score"].astype(float), expected["score"], rtol=1e-12)
    for name in expected.columns[1:]:
        assert got[name].fillna("").tolist() == expected[name].fillna("").tolist()


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("unseen", ["missing", "baseline", "average"])
def test_the_score_is_the_scaled_odds_against_the_event(models, applicants, name, unseen):
    card = models[name].scorecard(points=500, odds=20, pdo=40)
    good, bad = models[name].predict_proba(applicants, unseen=unseen).T

    scores = card.score(applicants, unseen=unseen)

    assert_allclose(scores, 500 + 40 * np.log2(good / bad / 20), rtol=1e-12)
    assert_allclose(
        points_by_variable(card, applicants, unseen=unseen).sum(axis=1, skipna=False), scores
    )


def test_the_table_scores_a_row_by_hand():
    model = lk.fit("bad ~ cut(age, [30]) + woe(region) + debt", loans(1_000, 0))
    card, row = model.scorecard(), {"age": [25], "region": ["w"], "debt": [0.35]}
    table = card.table.set_index(["variable", "bin"])
    found = table.loc[[("(base)", ""), ("age", "<= 30"), ("region", "w")]]
    debt = 0.35 * table.loc[("debt", "per unit"), "points"]

    assert_allclose(card.score(row), found["points"].sum() + debt)
    assert card.score(row, rounded=True) == found["rounded"].sum() + round(debt)
    assert_allclose(table.loc["region", "share"].sum(), 1)


def test_rounding_reports_the_worst_of_all_combinations():
    card = lk.fit("bad ~ C(home) + woe(region) + C(term)", loans(1_000, 0)).scorecard()
    levels = {"home": HOMES, "region": list("nesw"), "term": [36, 60]}
    every = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    gaps = np.abs(card.score(every, rounded=True) - card.score(every))

    error = card.rounding_error(every)

    assert_allclose(error["points"], [gaps.max(), gaps.max(), gaps.mean()])
    assert_allclose(error["odds"], 2 ** (error["points"] / 20) - 1)
    assert f"at most {gaps.max():.2f}" in repr(card)


def test_reasons_are_the_largest_shortfalls(models):
    train, rows = loans(3_000, 0), loans(40, 2).dropna()
    card = models["bins"].scorecard()
    best = card.table.groupby("variable")["points"].max()
    shortfalls = best - points_by_variable(card, rows)

    assert card.reasons(rows)["reason_1"].tolist() == shortfalls.idxmax(axis=1).tolist()
    counts = card.reasons(rows, 99).drop(columns="score").count(axis=1)
    assert counts.tolist() == (shortfalls > 1e-9).sum(axis=1).tolist()

    card = models["numbers"].scorecard()
    shortfalls = points_by_variable(card, train).mean() - points_by_variable(card, rows)
    first = shortfalls.idxmax(axis=1).where(shortfalls.max(axis=1) > 1e-9)
    assert card.reasons(rows)["reason_1"].fillna("").tolist() == first.fillna("").tolist()


@pytest.mark.parametrize("dialect", DATABASES)
@pytest.mark.parametrize(
    ("name", "rounded", "unseen"),
    [
        ("bins", False, "missing"),
        ("bins", True, "average"),
        ("numbers", True, "missing"),
        ("numbers", False, "average"),
        ("imputed", False, "baseline"),
    ],
)
def test_sql_agrees(models, applicants, dialect, name, rounded, unseen):
    card, how = models[name].scorecard(), {"rounded": rounded, "unseen": unseen}
    with connect(dialect) as connection:
        create(connection, dialect, applicants)
        got = fetch(connection, card.to_sql("rows", dialect, reasons=4, **how))

    assert_same(got, card.reasons(applicants, 4, **how))


@pytest.fixture(scope="module")
def recalculated(tmp_path_factory):
    """A function that has LibreOffice compute workbooks, and returns their sheets of applicants."""
    if not shutil.which("soffice"):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("LibreOffice is needed to compute the formulas of a workbook.")
    folder = tmp_path_factory.mktemp("office")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"

    def compute(*paths):
        for path in paths:
            openpyxl.load_workbook(path).save(path)  # which leaves out the stored results
        command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", folder]
        subprocess.run([*command, *paths], check=True, capture_output=True)
        return [read_applicants(folder / path.name) for path in paths]

    return compute


def read_applicants(path):
    return pd.read_excel(path, "Applicants", header=1, engine="openpyxl")


def test_the_formulas_of_a_workbook_agree(models, applicants, recalculated, tmp_path):
    expected = {}
    for name, model in models.items():
        for rounded, unseen in ((False, "missing"), (True, "average")):
            path, how = tmp_path / f"{name}-{unseen}.xlsx", {"rounded": rounded, "unseen": unseen}
            model.scorecard().save(path, applicants, **how)
            expected[path] = model.scorecard().reasons(applicants, **how)
            assert_same(read_applicants(path), expected[path])

    for got, reasons in zip(recalculated(*expected), expected.values(), strict=True):
        assert_same(got, reasons)


def test_what_is_typed_into_a_workbook_finds_its_points(recalculated, rng, tmp_path):
    data = pd.DataFrame({"branch": rng.choice(["007", "7", "1-2"], 600)})
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 4, 600) * 31, "h")
    data["owner"], data["insured"], data["bad"] = rng.random((3, 600)) < 0.5
    data["bad"] |= data["day"] > "2024-01-03"
    data.loc[::7, "bad"] = False
    card = quiet_fit("bad ~ branch + woe(owner) + insured + bin(day)", data).scorecard()
    card.save(path := tmp_path / "typed.xlsx")
    rows = data[["branch", "owner", "insured", "day"]].head(20)

    book = openpyxl.load_workbook(path)
    for number, row in enumerate(rows.astype(object).to_numpy().tolist(), 3):
        for column, value in enumerate(row, 1):  # as text, logical values and dates
            book["Applicants"].cell(number, column, value)
    book.save(path)

    assert book["Applicants"]["A3"].number_format == "@"
    assert book["Applicants"].column_dimensions["A"].number_format == "@"
    card.save(filled := tmp_path / "filled.xlsx", rows)
    for sheet in recalculated(path, filled):
        assert_same(sheet, card.reasons(rows))


@pytest.mark.filterwarnings("ignore:The prediction is NaN")
def test_a_row_that_the_data_does_not_determine_has_no_score(recalculated, tmp_path):
    def with_twins(frame):
        return frame.assign(cents=100 * frame.debt + 7, north=frame.region.eq("n"))

    formula = "bad ~ debt + cents + region + north"
    card, rows = quiet_fit(formula, with_twins(loans(500, 0))).scorecard(), with_twins(loans(6, 1))
    rows.loc[0, "cents"], rows.loc[1, "north"] = 1e3, not rows["north"][1]
    cases = {unseen: (rows, unseen) for unseen in ("missing", "average", "baseline")}
    cases["absent"] = rows.drop(columns="cents").tail(4), "missing"
    for name, (frame, unseen) in cases.items():
        card.save(tmp_path / f"{name}.xlsx", frame, unseen=unseen)
    sheets = recalculated(*(tmp_path / f"{name}.xlsx" for name in cases))

    assert [sheet["score"].count() for sheet in sheets[:3]] == [4, 4, 6]
    for sheet, (frame, unseen) in zip(sheets, cases.values(), strict=True):
        assert_same(sheet, card.reasons(frame, unseen=unseen))
    for sheet, unseen in zip(sheets, ("missing", "average", "baseline"), strict=False):
        with connect("sqlite") as connection:
            create(connection, "sqlite", rows)
            got = fetch(connection, card.to_sql("rows", "sqlite", unseen=unseen))
        assert_allclose(got["score"].astype(float), sheet["score"])


def test_a_workbook_is_refused_if_it_could_not_find_undetermined_rows(tmp_path):
    data = loans(300, 0).assign(square=lambda frame: frame.debt**2)
    card = quiet_fit("bad ~ debt + square + poly(debt, 2)", data).scorecard()

    with pytest.raises(lk.UnavailableError, match="unseen='baseline'"):
        card.save(tmp_path / "card.xlsx")
    assert not [*tmp_path.iterdir()]
    card.save(tmp_path / "card.xlsx", unseen="baseline")


def test_the_applicants_of_a_workbook_can_be_read_back(models, applicants, tmp_path):
    card = models["imputed"].scorecard()
    card.save(tmp_path / "card.xlsx", applicants)

    rows = lk.read_table(tmp_path / "card.xlsx", sheet="Applicants")
    assert_allclose(card.score(rows, unseen="missing"), card.score(applicants, unseen="missing"))


def test_a_level_that_looks_like_a_formula_stays_text(models, applicants, tmp_path):
    models["bins"].scorecard().save(tmp_path / "card.xlsx", applicants)

    for sheet in openpyxl.load_workbook(tmp_path / "card.xlsx"):
        kinds = {cell.data_type for row in sheet for cell in row if cell.value == "=1+1"}
        assert kinds == {"s"}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_loaded_model_and_a_pickle_give_the_same_card(models, applicants, name, tmp_path):
    models[name].save(tmp_path / "model.json")
    card = models[name].scorecard(pdo=30)

    for other in (
        lk.load(tmp_path / "model.json").scorecard(pdo=30),
        pickle.loads(pickle.dumps(card)),
    ):
        pd.testing.assert_frame_equal(other.table, card.table)
        assert_same(*(one.reasons(applicants, unseen="average") for one in (other, card)))


def test_recalibrating_moves_only_the_base(models):
    model = models["bins"]
    shifted = model.recalibrate(event_rate=0.02)
    change = shifted.scorecard().table["points"] - model.scorecard().table["points"]

    assert_allclose(change[0], (model.coef - shifted.coef)["Intercept"] * 20 / np.log(2))
    assert change[0] > 0
    assert not change[1:].any()


def test_a_matrix_and_dropped_terms(rng, tmp_path):
    X, y, _ = simulate("binary", 300, 6, rng)
    model = lk.fit(X, y, penalty=lk.Lasso(0.07))
    card = model.scorecard()

    assert card.table["variable"][1:].tolist() == list(model.coef[1:].index[model.coef[1:] != 0])
    assert 1 < len(card.table) < 7
    assert_allclose(points_by_variable(card, X).sum(axis=1), card.score(X))
    card.save(tmp_path / "card.xlsx", X[:5])
    assert_allclose(
        pd.read_excel(tmp_path / "card.xlsx", 1, header=1, engine="openpyxl")["score"],
        card.score(X[:5]),
    )


def test_a_model_without_terms_gives_everyone_the_base(applicants, tmp_path):
    card = lk.fit("bad ~ debt", loans(200, 0), penalty=lk.Lasso(10)).scorecard()
    card.save(tmp_path / "card.xlsx")
    with connect("duckdb") as connection:
        create(connection, "duckdb", applicants)
        got = fetch(connection, card.to_sql("rows", "duckdb", reasons=2))

    assert_same(got, card.reasons(applicants))
    assert_allclose(card.score(applicants), card.table["points"][0])


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("region ~ debt", {}, "binary model"),
        ("bad ~ debt * C(home)", {}, "one variable at a time"),
        ("bad ~ poly(debt, 2)", {}, "curve"),
        ("bad ~ age", {"offset": "debt"}, "offset"),
        ("bad ~ age + (1 | region)", {}, "random effects"),
        ("bad ~ arrears", {}, "separated"),
    ],
)
def test_what_cannot_be_a_scorecard_is_refused(formula, options, reason):
    model = quiet_fit(formula, loans(300, 0).eval("arrears = bad * debt"), **options)
    with pytest.raises(lk.UnavailableError, match=reason):
        model.scorecard()


@pytest.mark.parametrize(
    "given",
    [{"pdo": 0}, {"odds": -1}, {"points": np.nan}, {"against": "worst"}, {"against": "best"}],
)
def test_bad_settings_are_refused(models, given):
    with pytest.raises(lk.DataError, match=next(iter(given))):
        models["numbers"].scorecard(**given)


def test_the_table_lists_every_level_of_a_group(rng):
    data = pd.DataFrame({"g": [f"s{k}" for k in rng.integers(0, 40, 4000)]})
    data["bad"] = rng.random(4000) < 0.1 + 0.3 * (data["g"] > "s25")
    card = lk.fit("bad ~ bin(g, max_bins=2)", data).scorecard()

    base, *rows = card.table.itertuples()
    points = {level: row.points for row in rows for level in row.bin.split(", ")}
    assert_allclose(base.points + data["g"].map(points), card.score(data))


def test_a_card_names_its_aliased_columns(rng):
    data = pd.DataFrame({"x": rng.normal(size=2000)}).assign(twin=lambda d: d.x)
    data["bad"] = rng.random(2000) < expit(data.x)
    card = quiet_fit("bad ~ x + twin", data).scorecard()

    assert "Aliased columns have no points: 'twin'" in " ".join(card.table.attrs["notes"])


def test_the_report_opens_with_the_rows_that_it_could_not_score(tmp_path):
    model = lk.fit("bad ~ woe(C(home))", loans(400, 0))
    new = loans(200, 1).assign(home=["boat"] * 50 + HOMES * 30)
    with pytest.raises(lk.DataError, match="unseen='missing'"):
        model.report(tmp_path / "report.html", new)
    model.report(tmp_path / "drift.html", new.drop(columns="bad"))
    model.report(tmp_path / "report.html", new, unseen="missing")
    page = (tmp_path / "report.html").read_text()

    assert "measured without 50 rows (25%)" in page
    assert "<h2>Risk ratios" not in page


def test_a_card_says_that_its_shares_ignore_sampling_weights():
    loans = lk.datasets.loans()
    weights = np.where(loans["Records"] == "yes", 5.5, 1.1)

    table = lk.fit("Status ~ Records", loans, weights=weights).scorecard().table

    assert table["share"].iloc[-1] == pytest.approx((loans["Records"] == "yes").mean())
    assert "ignore the sampling weights" in " ".join(table.attrs["notes"])
