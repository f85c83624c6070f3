"""No output takes the place of an input."""

import pandas as pd
import pytest

import logitkit as lk
from logitkit.errors import DataError

TEXT = "Locked 2024\ny,x\n" + "1,1\n0,1\n1,2\n0,2\n1,2\n" * 4
WRITERS = {
    "save": lambda model, path: model.save(path),
    "onnx": lambda model, path: model.to_onnx(path),
    "odds ratios": lambda model, path: model.odds_ratios().save(path),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("read", [str, lk.read_table, lk.scan])
def test_the_training_file_is_kept(read, writer, save, tmp_path):
    path = save(TEXT)
    model = lk.fit("y ~ x", read(path))
    (link := tmp_path / "link.csv").symlink_to(path)
    for target in (path, link):
        with pytest.raises(DataError, match="would replace the input"):
            WRITERS[writer](model, target)
    assert path.read_text() == TEXT
    assert set(tmp_path.iterdir()) == {path, link}


def test_only_a_model_replaces_a_model_that_was_loaded(save, tmp_path):
    lk.fit("y ~ x", save(TEXT)).save(path := tmp_path / "model.json")
    model = lk.load(path)
    with pytest.raises(DataError, match="would replace the input"):
        model.to_onnx(path)
    model.with_threshold(0.2).save(path)
    assert lk.load(path).predict({"x": [1]}).tolist() == [1]


def test_a_result_that_was_read_back_can_be_written_again_unless_it_was_edited(save, tmp_path):
    table = lk.fit("y ~ x", save(TEXT)).odds_ratios()
    table.save(path := tmp_path / "ratios.csv")
    lk.read_table(path)
    table.save(path)
    path.write_text(path.read_text() + "a note\n")
    with pytest.raises(DataError, match="would replace the input"):
        table.save(path)


def test_a_model_does_not_replace_a_table_that_another_library_read(save):
    path = save(TEXT)
    with pytest.raises(DataError, match="would replace the table"):
        lk.fit("y ~ x", pd.read_csv(path, header=1)).save(path)


@pytest.mark.parametrize("write", ["report", "to_onnx"])
def test_no_document_replaces_a_table_that_another_program_read(write, tmp_path):
    (path := tmp_path / "survey.dta").write_bytes(b"rows")
    model = lk.fit("sex ~ body_mass_g", lk.datasets.penguins())

    with pytest.raises(lk.DataError, match="would replace the table"):
        getattr(model, write)(path)
    assert path.read_bytes() == b"rows"
