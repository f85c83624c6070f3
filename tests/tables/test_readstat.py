"""A file from Stata, SPSS or SAS means what it means there."""

import pickle
import struct
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import logitkit as lk
from logitkit.errors import DataError, DataWarning
from logitkit.tables.read import as_frame, read_table
from logitkit.tables.request import ColumnRequest, ReadOptions
from logitkit.tables.writers import write_scored

pytestmark = pytest.mark.filterwarnings("error::logitkit.DataWarning")

LABELS = {
    "sex": {1: "Male", 2: "Female"},
    "voted": {1: "Yes", 2: "No"},
    "days": {0: "None", 1: "One day", 2: "Two days", 3: "Three days"},
    "chosen": {0: "Not selected", 1: "Selected"},
}
AS_NUMBERS = ColumnRequest(("x",), computed=("x",))
AS_RESPONSE = ColumnRequest(("x",), response="x")


@pytest.fixture
def write(tmp_path):
    def to_file(frame, kind="dta", **details):
        path = tmp_path / f"data.{kind}"
        getattr(pyreadstat, f"write_{kind}")(pd.DataFrame(frame), path, **details)
        return path

    return to_file


@pytest.fixture
def poll():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"sex": rng.integers(1, 3, 300), "days": rng.integers(0, 4, 300)})
    frame["age"], frame["chosen"] = rng.integers(20, 80, 300), rng.integers(0, 2, 300)
    return frame.assign(voted=2 - (0.4 * frame["days"] + rng.logistic(size=300) > 0.5))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("I(voted == 1) ~ age", {}),
        ("voted ~ scale(days) + I(sex == 2)", {}),
        ("voted ~ days + I(days**2)", {}),
        ("voted ~ cut(days, [1]) + C(sex, baseline=2)", {}),
        ("voted ~ I(days)", {"event": 1}),
        ("voted ~ age", {"weights": "sex", "offset": "days"}),
        ("voted ~ age", {"survey": lk.Survey(subset="sex == 2 & days in (1, 2)")}),
        ("voted ~ age", {"survey": lk.Survey(subset="chosen")}),
    ],
)
@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_codes_give_what_they_give_without_labels(kind, formula, options, poll, write):
    path = write(poll, kind, variable_value_labels=LABELS)
    expected = lk.fit(formula, poll, **options)
    copied = pickle.loads(pickle.dumps(read_table(path)))[list(poll)].iloc[:300]
    for data in (path, copied):
        model = lk.fit(formula, data, **options)
        assert_allclose(model.coef, expected.coef)
        for new in (data, poll):
            assert_allclose(model.predict_proba(new), expected.predict_proba(poll))
        assert_allclose(model.evaluate(data).auc, expected.evaluate(poll).auc)


def test_a_condition_on_codes_leaves_the_predictor_a_category(poll, write):
    design = lk.Survey(subset="days >= 1")
    model = lk.fit("voted ~ days", write(poll, variable_value_labels=LABELS), survey=design)
    assert_allclose(model.coef, lk.fit("voted ~ C(days)", poll, survey=design).coef)


def test_a_model_of_labels_is_saved(poll, write, tmp_path):
    path = write(poll, variable_value_labels=LABELS)
    (model := lk.fit("voted ~ sex + scale(days)", path, event=1)).save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")
    assert loaded.event == "Yes"
    assert_allclose(loaded.predict_proba(path), model.predict_proba(path))


def test_no_answer_is_no_class_of_a_response_given_by_value(poll, write):
    poll.loc[:9, "days"] = 9
    labels = {"days": LABELS["days"] | {9: "Refused"}}
    frame = read_table(write(poll, variable_value_labels=labels))
    with pytest.warns(DataWarning, match="read as missing"):
        assert lk.fit(frame[["age"]], frame["days"], family="ordinal").nobs == 290


def test_a_text_code_can_be_compared(poll, write):
    coded = poll.assign(sex=poll["sex"].map({1: "M", 2: "F"}))
    path = write(coded, "sav", variable_value_labels={"sex": {"M": "Male", "F": "Female"}})
    expected = lk.fit("voted ~ I(sex == 2)", poll).coef
    for level in ("F", "Female"):
        assert_allclose(lk.fit(f"voted ~ I(sex == '{level}')", path).coef, expected)


def test_no_answer_among_measurements_is_missing_also_at_prediction(write):
    path = write({"x": [30, 40, 98, 99]}, variable_value_labels={"x": {99: "Refused"}})
    for wanted in (ColumnRequest(others=True), ColumnRequest(("x",), numeric=("x",))):
        with pytest.warns(DataWarning, match="99 = Refused' was read as missing.*--levels Refused"):
            assert_array_equal(as_frame(path, wanted)["x"], [30, 40, 98, np.nan])
    for word in ("99", "Refused"):
        assert_array_equal(read_table(path, na=word)["x"], [30, 40, 98, np.nan])
    assert read_table(path, levels="Refused")["x"].tolist() == [30, 40, 98, 99]


def test_a_code_that_spss_declares_missing_is_missing(write):
    details = {"variable_value_labels": {"x": {99: "Refused"}}, "missing_ranges": {"x": [99]}}
    assert_array_equal(read_table(write({"x": [30, 99]}, "sav", **details))["x"], [30, np.nan])


def test_no_answer_in_a_category_is_a_level_but_neither_a_number_nor_a_class(write):
    labels = {1: "Low", 2: "Mid", 3: "High", 8: "Don't know"}
    path = write({"x": list(labels)}, variable_value_labels={"x": labels})
    assert read_table(path)["x"].tolist() == list(labels.values())
    for data in (path, read_table(path)):
        with pytest.warns(DataWarning, match="read as missing"):
            assert_array_equal(as_frame(data, AS_NUMBERS)["x"], [1, 2, 3, np.nan])
        with pytest.warns(DataWarning, match="read as missing"):
            assert as_frame(data, AS_RESPONSE)["x"].isna().tolist() == [False] * 3 + [True]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([1, 2, 3, 4], {1: "Low", 2: "Mid", 3: "High", 4: "Refused"}),
        ([1, 2, 3, -9], {1: "Low", 2: "Mid", 3: "High", -9: "Verweigert"}),
        ([1, 2, 2, 8], {1: "Inland", 2: "Abroad"}),
        ([20, 31, 45, 999], {999: "[999] Verweigert"}),
        ([1, 5, 20, 0], {0: "Not applicable"}),
    ],
)
@pytest.mark.parametrize("wanted", [AS_NUMBERS, AS_RESPONSE])
def test_a_doubtful_code_is_refused_and_both_answers_work(wanted, values, labels, write):
    code = values[-1]
    path = write({"x": values, "other": [code] * 4}, variable_value_labels={"x": labels})
    with pytest.raises(DataError, match=f"--na-in x={code} if so, or --levels"):
        as_frame(path, wanted)
    assert as_frame(path, wanted, ReadOptions(levels=labels.get(code, code)))["x"].count() == 4
    frame = read_table(path, na_in=[f"x={code}"])
    assert as_frame(frame, wanted)["x"].count() == 3
    assert frame["other"].count() == 4


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        *(
            (list(codes), {code: f"Knowledge {code}" for code in codes})
            for codes in (range(1, 10), [-1, 1], [1, 3, 5, 7, 9], [1, 2, 30], [-1, 0, 1])
        ),
        ([1, 2], {1: "Accepted", 2: "Refused"}),
        ([1, 2, 3], {1: "Approved", 2: "Not approved", 3: "Deferred"}),
        ([1, 3, 4, 7], {1: "Sad", 7: "Glad"}),
        ([0, 18, 40, 90], {0: "Under one", 90: "90 or older"}),
    ],
)
def test_ordinary_codes_go_through(values, labels, write):
    path = write({"x": values}, variable_value_labels={"x": labels})
    assert as_frame(path, AS_NUMBERS)["x"].tolist() == values
    assert as_frame(path, AS_RESPONSE)["x"].count() == len(values)


def test_a_stray_code_is_a_level_and_a_rating_scale_is_numbers(write):
    labels = {"route": {1: "Inland", 2: "Abroad"}, "mood": {1: "Sad", 3: "Glad"}}
    frame = read_table(write({"route": [1, 2, 8], "mood": [1, 2, 3]}, variable_value_labels=labels))
    assert frame.to_dict("list") == {"route": ["Inland", "Abroad", "8"], "mood": [1, 2, 3]}


def test_a_label_is_missing_only_in_its_own_column(write):
    path = write({"x": [0, 1, 9], "years": [9, 9, 12]}, variable_value_labels={"x": {9: "Away "}})
    assert_array_equal(read_table(path, na="Away"), [[0, 9], [1, 9], [np.nan, 12]])
    with pytest.raises(DataError, match="no column 'yaers'"):
        read_table(path, na_in={"yaers": 9})


NOON = pd.Timestamp(2020, 3, 1, 12)
DAYS = (NOON - pd.Timestamp(1960, 1, 1)).days
SECONDS = DAYS * 86_400 + 43_200
SPSS_SECONDS = SECONDS + 137_775 * 86_400  # the days from 14 October 1582 to 1960
STAY = pd.Timedelta(hours=49)


@pytest.mark.parametrize(
    ("kind", "forms", "stored", "expected"),
    [
        ("dta", ["%td", "%tdnn/dd/CCYY", "%-td", "%dD_m_Y"], DAYS, NOON.normalize()),
        ("dta", ["%tc", "%tcCCYY-NN-DD_HH:MM"], SECONDS * 1000, NOON),
        ("dta", ["%tC"], (SECONDS + 27) * 1000, NOON),
        ("dta", ["%tcHH:MM:SS"], 49 * 3_600_000, STAY),
        ("dta", ["%tm", "%ty", "%9.0g"], 722, 722),
        ("sav", ["ADATE10", "DATETIME20", "MOYR8", "QYR8"], SPSS_SECONDS, NOON),
        ("sav", ["TIME8", "DTIME11"], 49 * 3600, STAY),
        ("xport", ["DATE9.", "MONYY7.", "YYMMDDN8.", "WORDDATE."], DAYS, NOON.normalize()),
        ("xport", ["DATETIME20.", "DTDATE9.", "E8601DT."], SECONDS, NOON),
        ("xport", ["TIME8.", "HHMM5."], 49 * 3600, STAY),
    ],
)
def test_a_display_format_does_not_change_a_time(kind, forms, stored, expected, write):
    formats = {f"t{at}": form for at, form in enumerate(forms)}
    columns = {name: [float(stored), np.nan] for name in formats} | {"id": [1, 2]}
    frame = read_table(write(columns, kind, variable_format=formats), list(formats))
    assert frame.iloc[0].tolist() == [expected] * len(forms)
    assert frame.iloc[1].isna().all()


def test_a_number_that_is_no_date_blocks_only_its_own_column(write, capsys):
    columns = {"x": [1.0], "bad": [1.9e9], "day": [float(DAYS)], "stay": [49 * 3600.0]}
    forms = {"bad": "DATE9.", "day": "DATE9.", "stay": "TIME8."}
    path = write(columns, "xport", variable_format=forms)
    with pytest.raises(DataError, match=r"'bad' has the format DATE9.*--na-in bad=1900000000"):
        read_table(path)
    write_scored([path], None, ColumnRequest(("x",)), lambda rows: rows[[]], ReadOptions())
    assert capsys.readouterr().out == "x,bad,day,stay\n1,1900000000,2020-03-01,49:00:00\n"


@pytest.fixture
def weighted(write):
    table = {"note": ["twenty characters..."] * 4, "ill": [0, 1, 0, 1], "exposed": [0, 0, 1, 1]}
    details = {"column_labels": {"ill": "Fell ill"}, "missing_ranges": {"exposed": [9]}}
    path = write(table | {"people": [90, 10, 60, 40], "more": [1] * 4}, "sav", **details)
    content = bytearray(path.read_bytes())
    content[76:80] = struct.pack("=i", 6)  # the note takes three records
    path.write_bytes(content)
    return path


def test_a_case_weight_is_never_ignored_unasked(weighted):
    for data in (weighted, read_table(weighted), lk.scan(weighted)):
        with pytest.raises(DataError, match=r"--weights people.*--unweighted"):
            lk.fit("ill ~ exposed", data)
        model = lk.fit("ill ~ exposed", data, weights="people")
        assert_allclose(np.exp(model.coef["exposed"]), 6, rtol=1e-4)
    assert model.predict_proba(weighted).shape == (4, 2)
    plain = lk.fit("ill ~ exposed", read_table(weighted, unweighted=True))
    assert_allclose(plain.coef, 0, atol=1e-8)


def test_a_portable_file_has_its_weight_named(write):
    path = write({"ILL": [0, 1], "N": [3, 4]}, "por")
    text = path.read_bytes().replace(b"\r\n", b"")
    at = text.index(b"70/3/ILL")
    text = text[:at] + b"61/N" + text[at:]
    path.write_bytes(b"".join(text[at : at + 80] + b"\r\n" for at in range(0, len(text), 80)))
    with pytest.raises(DataError, match="weighted by 'N'"):
        as_frame(path, ColumnRequest(("ILL",), unweighted=True))


def test_a_file_of_sas_8_is_not_called_damaged(save):
    header = bytearray(2048)
    header[12:32] = bytes.fromhex("c2ea8160b31411cfbd92080009c7318c181f1011")
    header[37], header[70] = sys.byteorder == "little", 62
    header[196:208] = struct.pack("=3i", 1024, 1024, 1)
    header[216:230] = b"8.00.00BWIN_95"
    with pytest.raises(DataError, match=r"written by SAS 8.*PROC EXPORT"):
        read_table(save(bytes(header)))


@pytest.mark.parametrize("kind", ["sav", "dta", "xport"])
def test_a_wrong_encoding_is_told_from_damage(kind, tmp_path):
    path = tmp_path / "drinks"
    getattr(pyreadstat, f"write_{kind}")(pd.DataFrame({"drink": ["cafX noir", "tea"]}), str(path))
    content = path.read_bytes().replace(b"cafX", b"caf\xe9")

    path.write_bytes(content)
    with pytest.raises(DataError, match="Name the encoding"):
        read_table(path, encoding="ascii")
    assert read_table(path, encoding="cp1252")["drink"][0] == "café noir"

    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(DataError, match="damaged or incomplete"):
        read_table(path, encoding="ascii")
