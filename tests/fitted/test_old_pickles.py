"""What release 0.1 pickled still opens, and gives the answers that it gave then."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import quiet_fit

import logitkit as lk

FOLDER = Path(__file__).parents[1] / "fixtures" / "pickles-0.1"
ROWS = pd.DataFrame({"x": [-1.0, 0.5, 2.0], "z": [1.5, 2.0, 2.5], "g": ["a", "b", "a"]})
NAMES = sorted(path.stem for path in FOLDER.glob("*.pickle"))


def opened(name):
    content = (FOLDER / f"{name}.pickle").read_bytes()
    if b"pandas" in content and pd.__version__ < "3":
        pytest.skip("It holds tables that pandas 3 pickled.")
    return pickle.loads(content)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "penalties"])
def test_scores_are_the_same(name):
    result, scores = opened(name)
    rows = ROWS[["x", "z"]].to_numpy() if "array" in name else ROWS
    for found in (result, pickle.loads(pickle.dumps(result))):
        path = found.path if name.startswith("cross") else found
        model = path[1] if name.startswith(("cross", "path")) else found
        assert_allclose(model.decision_function(rows), scores, rtol=1e-12)
        assert len(model.predict(rows)) == len(rows)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("path")])
def test_a_path_holds_loaded_models(name, tmp_path):
    path, _ = opened(name)
    assert path.coef.shape[0] == len(path.nonzero) == 2
    assert path.plot().lines
    assert "lasso" in str(path[1].summary()).lower()
    path[1].save(tmp_path / "model.json")
    assert lk.load(tmp_path / "model.json").coef.equals(path[1].coef)
    with pytest.raises(lk.UnavailableError, match="needs rows"):
        path[1].evaluate()


def test_a_cross_validation_keeps_its_scores_and_its_choice():
    result, _ = opened("cross-validation")
    assert result.alpha == result.scores["mean"].idxmin()
    assert result.model.coef.equals(result.path[list(result.alphas).index(result.alpha)].coef)
    assert "(chosen)" in repr(result)
    assert result.plot().lines


@pytest.mark.parametrize("name", ["perceptron", "least-squares-array"])
def test_a_baseline_keeps_its_rows(name):
    classifier, _ = opened(name)
    assert "30 rows" in repr(classifier)
    assert 0.5 < classifier.evaluate().accuracy <= 1
    assert np.isfinite(classifier.coef).all()
    assert classifier.plot.confusion() is not None


def test_penalties_are_the_same():
    assert opened("penalties") == [
        *(lk.Ridge(0.1), lk.Lasso(0.1), lk.ElasticNet(0.1), lk.Firth()),
        *(lk.NormalPrior(), lk.StudentTPrior(), lk.GradientDescent(1.0, 3)),
    ]


def test_a_summary_keeps_its_text_and_its_table():
    summary, text = opened("results/summary")
    assert repr(summary) == text
    assert "<th>std err</th>" in summary._repr_html_()


def test_tables_show_their_notes_and_can_be_saved(tmp_path):
    effects, text = opened("results/noted-table")
    assert repr(effects) == text
    ratios, saved = opened("results/odds-ratios")
    assert "Odds of y = 1." in repr(ratios)
    ratios.save(tmp_path / "ratios.csv")
    assert (tmp_path / "ratios.csv").read_text().splitlines() == saved.splitlines()
    ratios.save(tmp_path / "ratios.md")


def test_evaluations_keep_their_measures():
    """The first was printed before it was pickled, and so had computed them."""
    for old, measures in opened("results/evaluations"):
        for found in (old, pickle.loads(pickle.dumps(old))):
            assert {name: getattr(found, name) for name in measures} == pytest.approx(measures)
            assert repr(found).startswith("Evaluation on 30 training rows")
            assert found.bands["count"].sum() % 30 == 0
            assert found.total_cost is None


def test_a_scan_keeps_its_files_and_how_to_read_them(tmp_path):
    scan, path = opened("results/scan"), tmp_path / "rows.csv"
    assert "rows.csv" in repr(scan)
    path.write_text("x;y\n1;0\n2;1\n?;1\n3;0\n4;1\n")
    moved = replace(scan, _paths=(str(path),))
    assert moved == lk.scan(path, delimiter=";", na="?")
    assert quiet_fit("y ~ x", moved).nobs == 4


def test_one_opens_in_a_new_process_and_an_import_pays_nothing_for_that():
    program = (
        "import pickle, sys, logitkit\n"
        "assert [name for name in sys.modules if 'logitkit.old' in name] == []\n"
        "assert len(pickle.load(open(sys.argv[1], 'rb'))[0]) == 2"
    )
    subprocess.run([sys.executable, "-c", program, FOLDER / "path-sparse-array.pickle"], check=True)
    with pytest.raises(ModuleNotFoundError):
        __import__("logitkit.misspelt")
