"""A model of a labelled file gives the same answers from labels, from codes and from their CSV."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import logitkit as lk
from logitkit.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::logitkit.DataWarning")

LABELS = {
    "vote": {1: "Yes", 2: "No", 8: "Don't know", 9: "Refused"},
    "school": {1: "Primary", 2: "Secondary", 3: "Post", 9: "No answer"},
    "age": {99: "No answer"},
    "lean": {0: "Left", 10: "Right", 88: "Don't know"},
    "kids": {1: "0", 2: "1", 3: "2", 4: "3+"},
    "sex": {"M": "Male", "F": "Female"},
}


@pytest.fixture(scope="module")
def codes():
    rng, rows = np.random.default_rng(0), 600
    columns = {name: rng.choice(list(LABELS[name]), rows) for name in ("school", "kids", "sex")}
    return pd.DataFrame(columns).assign(
        vote=rng.choice([1, 2, 8, 9], rows, p=[0.45, 0.45, 0.05, 0.05]),
        age=rng.choice([*range(20, 40), 99], rows),
        lean=rng.choice([*range(11), 88], rows),
        hours=rng.choice([*range(30), -1, -2], rows),
    )


@pytest.fixture(scope="module")
def path(codes, tmp_path_factory):
    path = tmp_path_factory.mktemp("poll") / "poll.sav"
    declared = {"hours": [{"lo": -9, "hi": -1}]}
    pyreadstat.write_sav(codes, path, variable_value_labels=LABELS, missing_ranges=declared)
    return path


@pytest.mark.parametrize(
    "formula",
    [
        "vote ~ age + hours",
        "vote ~ school + sex + kids",
        "I(vote == 1) ~ I(school == 3) + C(lean)",
        "I(vote == 'Yes') ~ I(school == 'Post')",
        "vote ~ woe(school) + cut(age, [30])",
    ],
)
def test_codes_and_labels_give_the_same_predictions(formula, codes, path, tmp_path):
    labelled = lk.read_table(path)
    codes.to_csv(tmp_path / "codes.csv", index=False)
    original = codes.copy()
    for data in (path, labelled):
        model = lk.fit(formula, data)
        model.save(tmp_path / "model.json")
        expected, auc = model.predict_proba(path), model.evaluate(path).auc
        loaded = lk.load(tmp_path / "model.json")
        for new in (path, labelled, codes, tmp_path / "codes.csv"):
            assert_allclose(loaded.predict_proba(new), expected)
            assert_allclose(loaded.evaluate(new).auc, auc)
    pd.testing.assert_frame_equal(codes, original)


def test_missing_codes_get_no_prediction(codes, path):
    for data in (path, lk.scan(path)):
        found = lk.fit("vote ~ age + hours", data).predict_proba(codes)[:, 0]
        assert (np.isnan(found) == ((codes["age"] == 99) | (codes["hours"] < 0))).all()


def test_a_code_that_the_user_made_a_value_is_not_missing(codes, path):
    frame = lk.read_table(path)
    frame["age"] += 70
    assert np.isfinite(lk.fit("vote ~ age", frame).predict_proba({"age": [99]})).all()


def test_labels_that_are_digits_are_not_confused_with_codes(path, tmp_path):
    model = lk.fit("vote ~ kids", path)
    expected = model.predict_proba({"kids": ["0", "1"]})
    assert_allclose(model.predict_proba({"kids": [1, 2]}), expected)
    assert not np.allclose(model.predict_proba({"kids": ["1", "2"]}), expected)
    with pytest.raises(DataError, match="codes or labels"):
        model.predict_proba({"kids": [0, 1]})

    (file := tmp_path / "new.csv").write_text("kids\n0\n1\n")
    assert_allclose(model.predict_proba(file), expected)
    file.write_text("kids\n1\n2\n")
    with pytest.raises(DataError, match="codes or labels"):
        model.predict_proba(file)
    as_labels = model.predict_proba(lk.read_table(file, text="kids"))
    assert_allclose(as_labels, model.predict_proba({"kids": ["1", "2"]}))


@pytest.mark.parametrize(
    ("by_code", "by_label"),
    [
        ("I(vote == 1) ~ sex", "I(vote == 'Yes') ~ sex"),
        ("I(vote != 2) ~ sex", "I(vote != 'No') ~ sex"),
        ("vote ~ I(school == 3)", "vote ~ I(school == 'Post')"),
        ("vote ~ C(lean)", "vote ~ C(lean)"),
    ],
)
def test_a_label_leaves_out_the_same_rows_as_its_code(by_code, by_label, path):
    expected = lk.fit(by_code, path)
    for data in (path, lk.read_table(path)):
        model = lk.fit(by_label, data)
        assert model.nobs == expected.nobs < 600
        assert_allclose(model.coef, expected.coef)


def test_no_answer_counts_where_it_is_asked_about_or_is_a_level(codes, path):
    assert lk.fit("I(vote == 'Refused') ~ sex", path).nobs == (codes["vote"] != 8).sum()
    assert lk.fit("sex ~ school + I(school == 'Post'):kids", path).nobs == 600


def test_no_answer_is_outside_a_trend(tmp_path):
    rows = [
        (code, k < events)
        for code, events in {1: 20, 2: 50, 3: 80, 9: 5}.items()
        for k in range(100)
    ]
    table, path = pd.DataFrame(rows, columns=["school", "y"]).astype(int), tmp_path / "trend.sav"
    pyreadstat.write_sav(table, path, variable_value_labels={"school": LABELS["school"]})
    model = lk.fit("y ~ bin(school, monotone=True)", path)
    found = model.predict_proba({"school": [1, 2, 3, 9]})[:, 1]
    assert_allclose(found, [0.2, 0.5, 0.8, 0.05], atol=1e-6)


@pytest.mark.parametrize("last", ["3+", ">2", "3-5", "3 or more"])
def test_counts_with_an_open_end_are_a_category(last, tmp_path):
    (file := tmp_path / "kids.csv").write_text("\n".join(["kids", "0", "1", "2", "1", last]))
    assert lk.read_table(file)["kids"].tolist() == ["0", "1", "2", "1", last]


def test_no_answer_that_is_a_class_is_evaluated(path):
    model = lk.fit("vote ~ sex", path, family="multinomial")
    assert_allclose(model.evaluate(path).log_loss, model.evaluate().log_loss)


def test_the_label_of_a_declared_code_is_missing_too(codes, tmp_path):
    details = {"variable_value_labels": LABELS, "missing_ranges": {"school": [9]}}
    pyreadstat.write_sav(codes, path := tmp_path / "declared.sav", **details)
    model = lk.fit("vote ~ woe(school)", path)
    expected = model.predict_proba({"school": [np.nan]})
    for value in (9, "No answer"):
        assert_allclose(model.predict_proba({"school": [value]}), expected)
    assert np.isfinite(expected).all()


@pytest.mark.parametrize("values", ["0 1 2 3x", "5 6 7 <5", "0 1 2 <1", "0 1 2 >100", "1 4 9 >9"])
def test_measurements_with_a_limit_are_still_refused(values, tmp_path):
    (file := tmp_path / "lab.csv").write_text("\n".join(["crp", *values.split()]))
    with pytest.raises(DataError, match="holds numbers"):
        lk.read_table(file)
