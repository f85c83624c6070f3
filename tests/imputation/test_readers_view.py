"""What a reader sees of an imputed fit."""

import re

import numpy as np
import pandas as pd
import pytest

import logitkit as lk


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.integers(2, size=300), "arm": rng.choice(["a", "b"], 300)})
    table["stage"] = np.where(rng.random(300) < 0.2, np.nan, rng.integers(1, 4, 300))
    table["dose"] = table["stage"] / 2
    return table


def test_whole_codes_with_gaps_are_named_as_whole_numbers(trial):
    model = lk.fit("y ~ C(stage)", trial, missing=lk.MultipleImputation(3))
    assert list(model.coef.index[1:]) == ["C(stage)[T.2]", "C(stage)[T.3]"]
    assert (np.isnan(model.predict_proba(trial)[:, 1]) == trial["stage"].isna()).all()
    halves = lk.fit("y ~ C(dose)", trial, missing=lk.MultipleImputation(3))
    assert list(halves.coef.index[1:]) == ["C(dose)[T.1.0]", "C(dose)[T.1.5]"]


def test_subgroups_round_their_counts_as_the_table_of_odds_ratios_does(trial, tmp_path):
    model = lk.fit("y ~ arm + C(stage)", trial, missing=lk.MultipleImputation(3))
    table = model.subgroups("arm", by=["stage"])
    assert (table["n"] % 1).any()
    table.save(tmp_path / "table.md")
    totals = re.findall(r"\| [\d.]+/([\d.]+) \| [\d.]+/", (tmp_path / "table.md").read_text())
    assert totals == [f"{n:.0f}" for n in table["n"]]


@pytest.mark.parametrize("is_read_first", [False, True])
def test_the_labelled_codes_of_a_stata_file_are_not_taken_for_a_scale(
    trial, tmp_path, is_read_first
):
    pytest.importorskip("pyreadstat")
    path = tmp_path / "trial.dta"
    table = trial.rename(columns={"stage": "region"}).assign(y=trial["y"].mask(trial.index < 3))
    table.to_stata(path, value_labels={"region": {1: "North", 2: "South", 3: "East"}})
    data = lk.read_table(path) if is_read_first else path
    model = lk.fit("y ~ arm + region", data, missing=lk.MultipleImputation(3))
    assert "region (multinomial)" in model.summary()
