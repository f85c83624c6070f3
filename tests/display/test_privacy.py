"""Nothing that is written names a person, unless that was asked for."""

import base64
import copy
import json
import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit

import logitkit as lk

PATIENTS = [f"MRN{700_000 + 37 * k}" for k in range(30)]
WRITERS = {
    "file": lambda model, path: model.save(path),
    "sql": lambda model, path: path.write_text(model.to_sql("visits")),
    "onnx": lambda model, path: model.to_onnx(path),
}


@cache
def visits():
    rng, codes = np.random.default_rng(1), np.arange(30).repeat(8)
    data = pd.DataFrame({"patient": np.array(PATIENTS)[codes], "x": rng.normal(size=240)})
    data["y"] = data.x + rng.normal(0, 2, 30)[codes] + rng.logistic(size=240) > 0
    return data.set_axis([f"MRN-row{k}" for k in range(240)])


@cache
def mixed():
    return lk.fit("y ~ x + (1 | patient)", visits())


def names_people(path):
    content = path.read_bytes()
    pictures = map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content))
    # The three letters alone can occur by chance in an encoded picture.
    return any(re.search(rb"MRN(70\d{4}|-row)", part) for part in (content, *pictures))


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_labels_are_written_only_by_choice(write, tmp_path):
    model, path = mixed(), tmp_path / "written"
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.with_threshold(0.3)]
    for unchosen in (model, *copies):
        with pytest.raises(lk.DataError, match=r"with_random\('average'\).*with_random\('group'\)"):
            write(unchosen, path)
    assert not path.exists()

    for mode in ("average", "zero"):
        write(model.with_random(mode), path)
        assert not names_people(path)
    chosen = model.with_random("group")
    chosen.save(tmp_path / "model.json")
    copies = [lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(chosen))]
    for one in (chosen, chosen.recalibrate(event_rate=0.3), *copies):
        write(one, path)
        assert names_people(path)


def test_a_pickle_keeps_the_groups():
    restored = pickle.loads(pickle.dumps(mixed()))

    assert_allclose(restored.predict_proba(visits()), mixed().predict_proba(visits()))


def test_a_file_from_before_the_choice_is_saved_again_but_not_exported(tmp_path):
    mixed().with_random("group").save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    del content["groups_chosen"]
    path.write_text(json.dumps(content))

    lk.load(path).save(again := tmp_path / "again.json")

    assert json.loads(again.read_text()) == content
    with pytest.raises(lk.DataError, match="with_random"):
        lk.load(again).to_sql("visits")
    assert PATIENTS[0] in lk.load(again).with_random("group").to_sql("visits")


@pytest.fixture
def few_pictures(monkeypatch):
    """Skip the pictures of performance, which have no row's or group's name to show."""
    for name in ("confusion", "roc", "calibration", "precision_recall", "thresholds"):
        monkeypatch.setattr(f"logitkit.display.prediction_plots.draw_{name}", lambda *_: None)


@pytest.mark.usefixtures("few_pictures")
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | patient)"])
def test_a_report_names_groups_and_rows_only_if_asked(formula, tmp_path):
    model, path = lk.fit(formula, visits()), tmp_path / "report.html"
    model = model.with_random("group") if model.random else model

    model.report(path)
    assert not names_people(path)
    model.report(path, identify=True)
    assert names_people(path)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "patient"},
        {"strata": "patient"},
        {"cluster": "patient", "correlation": "exchangeable"},
        {"survey": lk.Survey("weight", psu="patient")},
    ],
)
def test_a_file_has_no_label_of_a_cluster_or_a_stratum(options, tmp_path):
    quiet_fit("y ~ x", visits().assign(weight=1.5), **options).save(tmp_path / "model.json")

    assert not names_people(tmp_path / "model.json")
