import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from streaming_support import FORMULA, assert_same_fit, make_table, write_parts
from support import quiet_fit
from typer.testing import CliRunner

import logitkit as lk
from logitkit.cli.app import app
from logitkit.tables import scan as files
from logitkit.tables.chunks import Chunks

ORDER = ["low", "mid", "high"]
MODELS = {
    "binary": (FORMULA, {}),
    "other event": (FORMULA, {"event": 0}),
    "no intercept": ("y ~ a + g", {"intercept": False}),
    "transforms": ("y ~ poly(a, 2) + bs(b, df=4) + g * scale(o) + C(n)", {}),
    "multinomial": ("grade ~ a + b + g", {"reference": "mid"}),
    "one-vs-rest": ("grade ~ a + g", {"family": "one-vs-rest"}),
    "ordinal": ("grade ~ a + b + g", {"family": "ordinal", "order": ORDER}),
    "weights": (FORMULA, {"weights": "w"}),
    "offset": (FORMULA, {"offset": "o", "weights": "w"}),
    "trials": ("events ~ a + g", {"trials": "n", "weights": "w", "event": 0}),
    "class weights": (
        "grade ~ a + g",
        {"class_weight": "balanced", "weights": "w", "cov": "model"},
    ),
    "ridge": (FORMULA, {"penalty": lk.Ridge(0.05)}),
    "lasso": (FORMULA, {"penalty": lk.Lasso(0.02)}),
    "firth": (FORMULA, {"penalty": lk.Firth()}),
    "prior": (FORMULA, {"penalty": lk.StudentTPrior()}),
    "robust": (FORMULA, {"cov": "HC3"}),
    "clustered": (FORMULA, {"cluster": "site"}),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Make a small table span several chunks, and exceed its sample."""
    monkeypatch.setattr("logitkit.tables.scan.CHUNK_ROWS", 500)
    monkeypatch.setattr("logitkit.problem.sample.SAMPLE_ROWS", 500)


@pytest.fixture
def opened(monkeypatch):
    """The path of each file that is read, as often as it is read."""
    paths, read_chunks = [], files.read_chunks

    def counted(path, *arguments, **keywords):
        paths.append(path)
        return read_chunks(path, *arguments, **keywords)

    monkeypatch.setattr(files, "read_chunks", counted)
    return paths


@pytest.mark.parametrize("name", MODELS)
def test_streamed_fit_equals_fit_in_memory(name, tmp_path):
    (formula, options), table = MODELS[name], make_table()
    streamed = lk.fit(formula, lk.scan(write_parts(table, tmp_path, 2)), **options)
    assert_same_fit(streamed, lk.fit(formula, table, **options), errors=name != "lasso")


def test_compiled_and_explicit_blocks_add_up(tmp_path, monkeypatch):
    table = make_table()
    expected = lk.fit(FORMULA, table)
    monkeypatch.setattr("logitkit.design.layout.SMALL_ENTRIES", 800)  # between the chunks' sizes
    assert_same_fit(lk.fit(FORMULA, lk.scan(write_parts(table, tmp_path, 2))), expected)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_class_and_level_may_first_appear_in_the_last_file(kind, tmp_path):
    table = make_table().sort_values("y", ignore_index=True)
    table.loc[1_100:, "g"] = np.where(table.loc[1_100:, "w"] > 1, "east", "west")
    table.loc[1_190:, "y"] = 0
    write_parts(table, tmp_path, 3, kind)
    assert_same_fit(lk.fit(FORMULA, lk.scan(tmp_path / f"*.{kind}")), lk.fit(FORMULA, table))


def test_an_ordered_response_keeps_its_order(tmp_path):
    table = make_table().astype({"grade": pd.CategoricalDtype(ORDER, ordered=True)})
    table = table.sort_values("grade", ascending=False)
    streamed = lk.fit("grade ~ a", lk.scan(write_parts(table, tmp_path)), family="ordinal")
    assert_same_fit(streamed, lk.fit("grade ~ a", table, family="ordinal"))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_missing_values_are_handled_across_files(missing, tmp_path):
    table = make_table()
    table.loc[:399, "a"] = np.nan  # the whole of the first file
    table.loc[900:950, "g"] = None
    table.loc[1_150:, "y"] = np.nan
    streamed = lk.fit(FORMULA, lk.scan(write_parts(table, tmp_path)), missing=missing, cov="model")
    in_memory = lk.fit(FORMULA, table, missing=missing, cov="model")
    assert_same_fit(streamed, in_memory)
    assert streamed._fitted.facts.dropped == in_memory._fitted.facts.dropped


def test_every_column_is_used_with_a_dot_or_without_a_formula(tmp_path):
    table = make_table()[["a", "g", "w", "y"]]
    data, ridge = lk.scan(write_parts(table, tmp_path)), lk.Ridge(0.1)
    assert_same_fit(lk.fit("y ~ .", data, weights="w"), lk.fit("y ~ .", table, weights="w"))
    assert_same_fit(lk.fit(data, "y", penalty=ridge), lk.fit(table, "y", penalty=ridge))


def test_a_streamed_model_is_summarised_and_saved_with_its_errors(tmp_path, capsys):
    table = make_table()
    model = lk.fit(FORMULA, lk.scan(write_parts(table, tmp_path, 1)), progress=True)
    assert "Reading: part 1 of 1" in capsys.readouterr().err
    assert model.coef.index[-1] in str(model.summary())
    model.save(tmp_path / "model.json")
    assert_same_fit(lk.load(tmp_path / "model.json"), lk.fit(FORMULA, table))


def test_a_path_can_be_streamed(tmp_path):
    table = make_table()
    streamed = lk.fit_path(FORMULA, lk.scan(write_parts(table, tmp_path, 1)), alphas=3)
    assert_allclose(streamed.coef, lk.fit_path(FORMULA, table, alphas=3).coef, 1e-4, 1e-5)


@pytest.mark.parametrize("labels", ["numbers", "text"])
def test_cluster_keys_agree_across_files(labels, tmp_path):
    table = make_table().astype({"site": "Int64"})
    table["site"] = table["site"].where(table.index != 1_199)  # makes one chunk's numbers floats
    if labels == "text":
        table["site"] = "site " + table["site"].astype("string")
    model = lk.fit(FORMULA, lk.scan(write_parts(table, tmp_path, kind="csv")), cluster="site")
    source = model._fitted.require_training("").problem.source
    keys = np.concatenate(source.reduce(lambda block: [block.cluster]))
    assert keys.dtype == np.int64
    assert (pd.factorize(keys)[0] == pd.factorize(table["site"].dropna())[0]).all()


def test_separation_and_aliasing_are_diagnosed_as_in_memory(tmp_path):
    table = make_table().assign(twice=lambda rows: 2 * rows["a"])
    table.loc[1_195:, ["g", "y"]] = "island", 0
    formula = "y ~ a + twice + g"
    streamed, in_memory = (
        quiet_fit(formula, data) for data in (lk.scan(write_parts(table, tmp_path, 2)), table)
    )
    assert streamed.separation.rows == 5
    assert streamed.aliased == ["twice"]
    assert streamed._fitted.facts.notes == in_memory._fitted.facts.notes
    assert_same_fit(streamed, in_memory)


def test_a_rare_class_and_a_rare_level_cost_no_extra_reads(tmp_path, opened, monkeypatch, rng):
    monkeypatch.setattr("logitkit.tables.scan.CHUNK_ROWS", 10_000)
    monkeypatch.setattr("logitkit.problem.sample.SAMPLE_ROWS", 4_000)
    table = pd.DataFrame({"a": rng.normal(size=60_000), "b": rng.normal(size=60_000), "g": "usual"})
    table["y"] = rng.binomial(1, expit(table["a"] - 6))
    table.loc[59_994:, "g"], table.loc[59_994:, "y"] = "rare", [0, 1, 0, 0, 1, 0]
    model = lk.fit(FORMULA, lk.scan(write_parts(table.sort_values("y"), tmp_path)))
    assert_same_fit(model, lk.fit(FORMULA, table))
    assert len(opened) <= 6 * 3


def test_the_sample_is_bounded_and_stands_for_all_rows(tmp_path):
    table = make_table(6_000).sort_values("a")
    model = lk.fit("y ~ a", lk.scan(write_parts(table, tmp_path, 2)))
    sample = model._fitted.require_training("").problem.source.sample(10**6)
    assert sample.rows < 600
    totals = sample.reduce(lambda block: np.bincount(block.response.astype(int), block.weights))
    assert_allclose(totals, np.bincount(table["y"]), rtol=0.2)


def test_a_large_file_is_read_in_sections_whatever_the_threads(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(files, "WHOLE_FILE_BYTES", 0)
    monkeypatch.setattr(files, "SECTION_ROWS", 450)
    table = make_table()
    table.to_parquet(tmp_path / "all.parquet", row_group_size=100)
    alone, together = (lk.fit(FORMULA, lk.scan(tmp_path), threads=count) for count in (1, 3))
    assert alone.coef.equals(together.coef)
    opened.clear()
    assert_same_fit(alone, lk.fit(FORMULA, table))
    assert len(opened) == 3


def test_a_folder_is_searched_for_tables_only(tmp_path):
    table = make_table()
    for folder in ("year=1", "_temporary"):
        (tmp_path / folder).mkdir()
        write_parts(table, tmp_path / folder, 2)
    (tmp_path / "_SUCCESS").touch()
    table[:0].to_parquet(tmp_path / "empty.parquet")
    assert lk.fit("y ~ a", lk.scan(tmp_path)).nobs == len(table)


def test_reading_options_apply_to_every_file(tmp_path):
    table = make_table()
    table.loc[::100, "a"] = -999
    assert lk.fit("y ~ a", lk.scan(write_parts(table, tmp_path, kind="csv"), na=-999)).nobs == 1_188


@pytest.mark.parametrize(
    ("spoil", "formula", "words"),
    [
        (lambda rows: rows.drop(columns="a"), FORMULA, "no column 'a'"),
        (lambda rows: rows.assign(more=1.0), "y ~ . - grade", "'more'"),
        (lambda rows: rows.assign(a="x"), FORMULA, "'a' holds text such as 'x' here"),
        (lambda rows: rows.assign(y="yes"), FORMULA, "'y' holds text such as 'yes' here"),
        (lambda rows: rows.assign(g=1), "y ~ C(g)", "'g' holds numbers here"),
        (lambda rows: rows.assign(a=np.inf), FORMULA, "'a' is infinite"),
        (lambda rows: rows.assign(b=-1.0), "y ~ log(b)", "undefined in 300 rows"),
    ],
)
def test_a_file_that_disagrees_is_named(spoil, formula, words, tmp_path):
    write_parts(make_table(), tmp_path, 2)
    spoil(make_table(300)).to_parquet(tmp_path / "spoilt.parquet")
    with pytest.raises(lk.DataError, match=rf"spoilt\.parquet.*{words}"):
        lk.fit(formula, lk.scan(tmp_path))


def test_a_damaged_file_is_named(tmp_path):
    path = write_parts(make_table(), tmp_path) / "part-1.parquet"
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(lk.DataError, match=r"part-1\.parquet.*damaged"):
        lk.fit(FORMULA, lk.scan(tmp_path))


@pytest.mark.parametrize(
    ("change", "words"), [(make_table(50).to_parquet, "has changed"), (os.remove, "stay in place")]
)
def test_a_file_that_changes_between_reads_is_named(change, words, tmp_path):
    model = lk.fit(FORMULA, lk.scan(write_parts(make_table(), tmp_path)))
    change(tmp_path / "part-2.parquet")
    with pytest.raises(lk.DataError, match=rf"part-2\.parquet.*{words}"):
        model._fitted.require_training("").problem.source.reduce(lambda block: block.design.rows)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda data: lk.fit(FORMULA, data, strata="site"), "conditional model"),
        (lambda data: lk.fit(FORMULA, data, solver=lk.GradientDescent(0.1, 5)), "every iteration"),
        (lambda data: lk.fit(FORMULA, data, weights=np.ones(1_200)), "name of a column"),
        (lambda data: lk.fit("I(a > 99) ~ b", data), "only one class"),
        (lambda data: lk.fit("a ~ b", data), "looks continuous"),
        (lambda data: lk.cross_validate(FORMULA, data), "needs the rows in memory"),
        (lambda data: lk.cross_validate(data, "y"), "needs the rows in memory"),
        (lambda data: lk.fit(FORMULA, make_table()).predict(data), "logitkit predict"),
    ],
)
def test_what_cannot_be_streamed_is_refused(attempt, words, tmp_path):
    with pytest.raises(lk.DataError, match=words):
        attempt(lk.scan(write_parts(make_table(), tmp_path)))


def test_data_without_usable_rows_says_why(tmp_path):
    write_parts(make_table().assign(a=np.nan), tmp_path)
    with pytest.raises(lk.DataError, match="1,200 rows dropped for missing a"):
        lk.fit(FORMULA, lk.scan(tmp_path))


def test_scan_checks_its_arguments(tmp_path):
    with pytest.raises(lk.DataError, match="has no Parquet, CSV or TSV files"):
        lk.scan(tmp_path)
    write_parts(make_table(30), write_parts(make_table(30), tmp_path), kind="csv")
    first = tmp_path / "part-0.csv"
    for arguments, options, words in [
        (tmp_path, {}, "both Parquet files and text files"),
        (tmp_path / "*.xyz", {}, "No file matches"),
        ([], {}, "is empty"),
        ([first, tmp_path / "*.csv"], {}, "would count twice"),
        ("-", {}, "several times"),
        (7, {}, "paths of files"),
        (first, {"client": "an address"}, r"distributed\.Client"),
        (first, {"separator": ";"}, "no option 'separator'"),
    ]:
        with pytest.raises(lk.DataError, match=words):
            lk.scan(arguments, **options)


@pytest.mark.parametrize("formula", ["y ~ a + g + C(n)", "y ~ g + n + . - grade - events"])
def test_columns_are_read_from_the_names_of_folders(formula, tmp_path):
    table = make_table().replace({"g": {"west": "far/west"}})
    table.to_parquet(tmp_path, partition_cols=["y", "g", "n"])
    assert_same_fit(lk.fit(formula, lk.scan(tmp_path)), lk.fit(formula, table))


def test_a_column_in_the_files_wins_over_a_folder_of_its_name(tmp_path):
    table, folder = make_table(), tmp_path / "g=all"
    folder.mkdir()
    assert_same_fit(lk.fit(FORMULA, lk.scan(write_parts(table, folder))), lk.fit(FORMULA, table))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_command_scores_many_files_as_one_table_or_not_at_all(kind, tmp_path):
    table, folder, scored = make_table(), tmp_path / "parts", tmp_path / "scored.csv"
    folder.mkdir()
    model = lk.fit(FORMULA, table)
    model.save(tmp_path / "model.json")
    write_parts(table, folder, kind=kind)
    command = ["predict", str(tmp_path / "model.json"), str(folder / "*"), "-o", str(scored)]

    assert CliRunner().invoke(app, command).exit_code == 0
    assert_allclose(pd.read_csv(scored)["probability"], model.predict_proba(table)[:, 1])

    scored.unlink()
    getattr(table.drop(columns="w"), f"to_{kind}")(folder / f"part-9.{kind}", index=False)
    assert f"part-9.{kind}': Its columns" in str(CliRunner().invoke(app, command).exception)
    assert not scored.exists()


def test_files_that_spell_a_label_differently_give_the_clean_model(tmp_path):
    table = make_table().assign(y=lambda rows: rows["y"].map({0: "no", 1: "yes"}))
    typed = table.assign(y=table["y"].mask(table.index < 400, table["y"].str.upper()))
    streamed = lk.fit(FORMULA, lk.scan(write_parts(typed, tmp_path, kind="csv")))
    assert_same_fit(streamed, lk.fit(FORMULA, table))


def test_percentages_in_only_some_files_are_refused(tmp_path):
    table = make_table()
    typed = table.assign(site=table["site"].astype(str) + np.where(table.index < 400, "%", ""))
    with pytest.raises(lk.DataError, match=r"part-1.*'site' holds numbers here, but percentages"):
        lk.fit("y ~ a + site", lk.scan(write_parts(typed, tmp_path, kind="csv")))


@pytest.mark.parametrize("kind", ["rare flag", "outlier", "long tail", "heavy rows"])
def test_far_values_do_not_cost_many_reads(kind, tmp_path, monkeypatch, rng):
    monkeypatch.setattr("logitkit.problem.sample.SAMPLE_ROWS", 4_000)
    table = make_table(60_000, seed=1).assign(w=1.0, far=rng.normal(size=60_000))
    few = table.groupby("y").tail(3).index
    if kind == "rare flag":
        table["far"] = table.index.isin(few) * 1.0
    elif kind == "outlier":
        table.loc[table.index[table["y"] == 0][-1], "a"] = 1e5
    elif kind == "long tail":
        table["far"] = np.exp(2.5 * table["far"])
    else:
        table.loc[few, "w"] = 1e7
    reads, fold = [], Chunks.fold_chunks
    monkeypatch.setattr(Chunks, "fold_chunks", lambda *given: reads.append(1) or fold(*given))

    streamed = lk.fit("y ~ a + far", lk.scan(write_parts(table, tmp_path)), weights="w")
    expected = lk.fit("y ~ a + far", table, weights="w")

    assert np.abs((streamed.coef - expected.coef) / streamed.se).max() < 0.01
    # Where a few rows hold a column's curvature, the fit goes on to full precision, to be safe.
    assert len(reads) <= (8 if kind in ("outlier", "long tail") else 6)
