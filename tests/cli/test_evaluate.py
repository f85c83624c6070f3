"""`logitkit evaluate`."""

import json

import pytest
import typer
from support import fit_case, simulate
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.model_commands import evaluate


@pytest.fixture
def run(tmp_path):
    app = typer.Typer()
    app.command()(evaluate)

    def run(model, data, *flags):
        model.save(tmp_path / "model.json")
        arguments = [str(tmp_path / "model.json"), str(tmp_path / data), *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


@pytest.mark.parametrize("name", ["pima_missing", "esoph_grouped", "housing_ordinal_weights"])
def test_the_command_prints_what_the_method_gives(name, run, tmp_path):
    model, data = fit_case(name)
    data.to_csv(tmp_path / "data.csv", index=False, sep=";", decimal=",")
    expected = model.evaluate(data)
    content = json.loads(run(model, "data.csv", "--json"))

    assert run(model, "data.csv") == f"{expected}\n"
    assert content["log_loss"] == pytest.approx(expected.log_loss)
    assert content["confusion"] == expected.confusion.to_numpy().tolist()


def test_undefined_measures_are_null_for_a_libsvm_file(run, rng, tmp_path):
    model = lk.fit(*simulate("binary", 50, 2, rng)[:2])
    (tmp_path / "data.svm").write_text("1 0:0.5\n1 1:2\n")
    content = json.loads(run(model, "data.svm", "--json", "--threshold", "0"))
    assert (content["recall"], content["auc"], content["auc_ci"]) == (1, None, [None, None])


def test_clusters_reach_the_interval_of_the_auc(run, tmp_path):
    model, data = fit_case("pima_missing")
    data = data.assign(clinic=[row % 9 for row in range(len(data))])
    data.to_csv(tmp_path / "data.csv", index=False)
    content = json.loads(run(model, "data.csv", "--json", "--cluster", "clinic"))
    assert content["auc_se"] == pytest.approx(model.evaluate(data, cluster="clinic").auc_se)
    assert content["auc_se"] != pytest.approx(model.evaluate(data).auc_se)
