"""`stability`, `report`, `recalibrate`, and the tables of `evaluate`."""

import io
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app

PENGUINS = lk.datasets.penguins().dropna()
TRAIN, NEW = PENGUINS[PENGUINS["island"] != "Dream"], PENGUINS[::2]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    TRAIN.to_csv("train.csv", index=False)
    NEW.to_csv("new.csv", index=False, sep=";", decimal=",")

    def run(command, *more, **options):
        result = CliRunner().invoke(
            app, [*command.split(), *more], catch_exceptions=False, **options
        )
        return result.stdout

    run(
        "fit train.csv -o m.json --costs false_positive=1,false_negative=3",
        "sex ~ island + body_mass_g",
    )
    return run


def test_tables_are_those_of_the_methods(run):
    model = lk.load("m.json")
    result = model.evaluate(NEW, unseen="average")
    tables = {
        "stability m.json new.csv": model.stability(NEW),
        "stability m.json new.csv --detail --against train.csv": model.stability(NEW, detail=True),
        "evaluate m.json new.csv --unseen average --bands": result.bands,
        "evaluate m.json new.csv --unseen average --by island --by species": model.evaluate(
            NEW, by=["island", "species"], unseen="average"
        ),
    }
    for command, expected in tables.items():
        numbers = expected.select_dtypes("number")
        assert_allclose(pd.read_csv(io.StringIO(run(command, "--csv")))[list(numbers)], numbers)
        assert len(run(command).splitlines()) > len(expected)

    content = json.loads(run("evaluate m.json new.csv --unseen average --json"))
    assert model.threshold == 0.25
    assert content["total_cost"] == result.total_cost
    assert_allclose(content["calibration_slope_ci"], result.calibration_slope_ci)
    content = json.loads(run("evaluate m.json train.csv --json --costs 0,1;1,0"))
    assert content["total_cost"] == round(len(TRAIN) * (1 - content["accuracy"]))


def test_recalibrate_saves_the_moved_model(run):
    run("recalibrate m.json --event-rate 0.1 -o a.json")
    run("recalibrate m.json train.csv --event-rate 0.1 -o b.json")
    run("recalibrate m.json --event-rate 0.1 --oversampled -o c.json")

    corrected = lk.load("m.json").recalibrate(event_rate=0.1, oversampled=True)
    assert lk.load("c.json").coef.equals(corrected.coef)
    assert lk.load("a.json").coef.equals(lk.load("m.json").recalibrate(event_rate=0.1).coef)
    assert lk.load("b.json").predict_proba(TRAIN)[:, 1].mean() == pytest.approx(0.1)


def test_report_shows_drift_with_or_without_outcomes(run, tmp_path):
    labelled = NEW.assign(group=NEW["species"].astype(str) + "<b>")
    run("report m.json - --by group -o a.html", input=labelled.to_csv(index=False))
    run("report m.json - -o b.html", input=NEW.drop(columns="sex").to_csv(index=False))
    run("report m.json train.csv -o c.html")
    full, unlabelled, own = ((tmp_path / f"{name}.html").read_text() for name in "abc")

    psi = f"{lk.load('m.json').stability(NEW).loc['island', 'psi']:.3f}"
    for text in ("Whether the rows have drifted", "a large shift in", psi):
        assert text in full
        assert text in unlabelled
        assert text not in own
    for text in ("Gini", "Total cost", "Score bands", "Gentoo&lt;b&gt;", "Decision curve"):
        assert text in full
        assert text not in unlabelled
    assert "have no outcomes in" in unlabelled


def test_ordinal_report_shows_the_test_of_proportional_odds(run, tmp_path):
    model = lk.fit("year ~ body_mass_g + sex", PENGUINS, family="ordinal")
    model.report("r.html")

    section = (tmp_path / "r.html").read_text().partition("Whether the odds are proportional")[2]
    assert f"{model.proportional_odds_test()['p'].iloc[0]:.3f}" in section
