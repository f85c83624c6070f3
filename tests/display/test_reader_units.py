"""The report and the paper's tables say what each number compares, in the reader's names."""

import re

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from logitkit.display.formatting import format_ratio

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RNG.integers(18, 60, 300),
        "bp": RNG.normal(120, 15, 300),
        "dose": RNG.integers(0, 9, 300),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, 300), "D"),
        "trt": RNG.choice(["a", "b"], 300),
    }
)
ROWS["y"] = RNG.logistic(size=300) < (ROWS.age - 40) / 15 + (ROWS.bp - 120) / 20 + ROWS.dose / 9
LABELS = {"age": "Age", "bp": "Pressure"}


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)

    def write(model, **options):
        model.report(tmp_path / "report.html", labels=LABELS, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def test_risk_ratios_compare_the_values_that_odds_ratios_do(page):
    model = lk.fit("y ~ age + bp + rcs(dose, 3) + day + trt", ROWS)
    days = pd.Timestamp("2020-02-01"), pd.Timestamp("2022-02-01")
    at = {"bp": (110, 130, 150), "day": days, "trt": ("b", "a")}
    text = page(model, per={"age": 10}, at=at)
    text = re.sub(r"(<[^>]*>|\s)+", " ", text.split("<h2>Risk ratios")[1].split("</section>")[0])
    lower, upper = ROWS.dose.quantile([0.25, 0.75]).astype(int)
    for row, name, start, end in [
        ("Age, per 10", "age", ROWS.age, ROWS.age + 10),
        ("Pressure, 130 vs 110", "bp", 110, 130),
        ("Pressure, 150 vs 110", "bp", 110, 150),
        (f"dose, {upper} vs {lower}", "dose", lower, upper),
        ("day, 2022-02-01 vs 2020-02-01", "day", *days),
        ("trt, a vs b", "trt", "b", "a"),
    ]:
        risks = [
            np.asarray(model.predict_proba(ROWS.assign(**{name: x})))[:, 1].mean()
            for x in (start, end)
        ]
        assert f"{row} {format_ratio(risks[1] / risks[0])} (" in text


@pytest.mark.parametrize(
    ("terms", "is_shown"),
    [
        ("cut(age, [30, 45]) * trt", False),
        ("cut(age, [30, 45]) + trt", False),
        ("bin(age) + bp * trt", False),
        ("bin(age) + trt", True),
    ],
)
def test_a_scorecard_is_shown_unasked_only_for_learned_bins(page, terms, is_shown):
    assert ("scorecard" in page(lk.fit(f"y ~ {terms}", ROWS)).lower()) == is_shown


def test_the_notes_of_subgroups_use_labels():
    table = lk.fit("y ~ trt + age", ROWS).subgroups("trt", "age", labels=LABELS)
    assert "Age was cut at its median." in table.attrs["notes"]


def test_scaled_terms_are_named_by_their_units():
    model = lk.fit("y ~ scale(log(bp)) + center(age) + scale(dose, scale=2)", ROWS)
    assert list(model.odds_ratios(labels=LABELS)["label"]) == [
        "log(Pressure) (per SD)",
        "Age (centred)",
        "dose (rescaled)",
    ]


@pytest.mark.parametrize("condition", ["age > 30", "age <= 20", "age == 33", "age >= 55"])
@pytest.mark.parametrize("other", ["bp", "rcs(bp, 3)"])
def test_a_condition_in_an_interaction_is_compared_as_true_with_false(condition, other):
    options = {"labels": LABELS, "at": {"bp": (110, 130)}, "crude": True}
    table = lk.fit(f"y ~ I({condition}) * {other}", ROWS, penalty=lk.Firth()).odds_ratios(**options)
    flagged = ROWS.assign(age=ROWS.eval(condition))
    expected = lk.fit(f"y ~ age * {other}", flagged, penalty=lk.Firth()).odds_ratios(**options)
    numbers = ["odds_ratio", "crude_odds_ratio", "n_at_0"]
    np.testing.assert_allclose(table[numbers], expected[numbers], rtol=1e-5)
    assert list(table.iloc[0][["label", "comparison"]]) == [condition.capitalize(), "Yes vs No"]
    assert "quartile" not in " ".join(table.attrs["notes"])


def test_the_coefficients_of_each_class_are_under_the_label_of_the_response(page):
    text = page(lk.fit("age ~ bp", ROWS.assign(age=ROWS.age // 20), family="multinomial"))
    assert "<h4>Age = 1, against 0</h4>" in text
