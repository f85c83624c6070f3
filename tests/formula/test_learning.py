"""Learned transforms, and learning from chunks in few reads."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from formula_support import Chunks, dense, learn, sample_table
from numpy.testing import assert_allclose

from logitkit.errors import DataError
from logitkit.formula import categories, chunk_statistics

TABLE = sample_table()


def split(frame, size):
    return Chunks([frame.iloc[start : start + size] for start in range(0, len(frame), size)])


@pytest.mark.parametrize(
    ("right", "impute", "reads"),
    [
        ("g*C(k) + center(x) + scale(z) + poly(n, 3)", False, 1),
        ("g + bs(x, df=6) + ns(z, df=3) + cr(x, df=4)", False, 2),
        ("g + x + scale(z) + bs(z, df=5)", True, 2),
    ],
)
def test_number_of_reads(right, impute, reads, monkeypatch):
    monkeypatch.setattr(chunk_statistics, "SKETCH_SIZE", 10)
    chunks = split(TABLE, 25)
    chunks.learn(f"y ~ {right}", impute=impute)
    assert chunks.reads == reads


@pytest.mark.parametrize("seed", range(6))
def test_knots_and_medians_are_exact_from_a_thinned_sketch(seed, monkeypatch):
    monkeypatch.setattr(chunk_statistics, "SKETCH_SIZE", 16)
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=1000 + seed).round(1 + seed % 3)
    frame = pd.DataFrame({"x": np.sort(x) if seed % 2 else x})
    encoder = split(frame, 37).learn("y ~ bs(x, df=9)", impute=True)
    (basis,) = encoder.state.bases.values()

    assert_allclose(basis.breaks, np.quantile(x, np.linspace(0, 1, 8)), rtol=1e-14)
    assert encoder.imputed["x"] == pytest.approx(np.median(x), rel=1e-14)


def test_centred_spline_sums_to_zero_with_a_thinned_sketch(monkeypatch):
    monkeypatch.setattr(chunk_statistics, "SKETCH_SIZE", 10)
    encoder = split(TABLE, 25).learn("y ~ 0 + cr(x, df=3, constraints='center')")
    assert_allclose(dense(encoder, TABLE).sum(axis=0), 0, atol=1e-12)


def test_polynomials_are_orthonormal_far_from_zero():
    frame = pd.DataFrame({"t": 1.7e9 + np.sort(np.random.default_rng(0).random(500)) * 1000})
    matrix = dense(split(frame, 7).learn("y ~ 0 + poly(t, 10)"), frame)
    assert_allclose(matrix.T @ matrix, np.eye(10), atol=1e-9)


def test_chunks_may_differ_in_type_and_dictionary():
    chunks = Chunks(
        [
            pd.DataFrame({"k": [], "g": []}),
            pd.DataFrame({"k": [2, 1], "g": pd.Categorical(["z", "m"], ["z", "m"])}),
            pd.DataFrame({"k": [1.0, 3.0], "g": [np.nan, np.nan]}),
            pd.DataFrame({"k": [2.0, 3.0], "g": pd.Categorical(["a", "z"])}),
        ]
    )
    encoder = chunks.learn("y ~ C(k) * g", impute=True)

    assert encoder.levels["g"] == ["a", "m", "z", "(missing)"]
    assert encoder.names[1:3] == ["C(k)[T.2.0]", "C(k)[T.3.0]"]


def test_large_cross_is_the_same_in_chunks():
    frame = pd.DataFrame({"a": np.arange(600) % 150, "b": (np.arange(600) % 120).astype(str)})
    frame.loc[:99, "b"] = None
    chunks = split(frame, 100)
    names = chunks.learn("y ~ C(a) * b", impute=True).names

    assert names == learn("y ~ C(a) * b", frame, impute=True).names
    assert names[-1] == "C(a)[T.99]:b[T.(missing)]"
    assert chunks.reads == 2  # the levels, then the cells


@pytest.mark.parametrize("term", ["v", "C(v)"])
def test_text_in_one_chunk_of_a_numeric_column_is_an_error(term):
    chunks = Chunks([pd.DataFrame({"v": [1, 2]}), pd.DataFrame({"v": ["3", "oops"]})])
    with pytest.raises(DataError, match="'oops'"):
        chunks.learn(f"y ~ {term}")


def test_ns_equals_r():
    heights = pd.DataFrame({"height": np.arange(58, 73)})
    matrix = dense(learn("y ~ 0 + ns(height, df=5)", heights), heights)
    # The second row of R's ns(women$height, df = 5).
    assert_allclose(matrix[1], [0.007592323, 0, -0.08670223, 0.2601067, -0.17340445], atol=1e-7)


@pytest.mark.parametrize(
    "term",
    ["bs(z, df=5, extrapolation='extend')", "bs(z, df=5, extrapolation='clip')", "cr(z, df=4)"],
)
def test_splines_extrapolate_as_formulaic_does(term):
    new = pd.DataFrame({"z": [-5.0, 0, 5, 10, 20]})
    expected = formulaic.model_matrix(term, TABLE).model_spec.get_model_matrix(new)
    assert_allclose(dense(learn(f"y ~ {term}", TABLE), new), expected, rtol=1e-9, atol=1e-12)


def test_natural_spline_is_straight_beyond_the_data():
    matrix = dense(learn("y ~ ns(z, df=4)", TABLE), pd.DataFrame({"z": [10.0, 20, 30]}))
    assert_allclose(np.diff(matrix, n=2, axis=0), 0, atol=1e-12)


LEARNED = (
    "y ~ g + x + scale(z) + center(n) + poly(x, 3) + ns(z, df=4)"
    " + cr(n, df=3, constraints='center') + bs(x, df=6, lower_bound=-1) + C(scale(x) > 0.3)"
)
GAPPY = TABLE.assign(x=TABLE.x.mask(TABLE.n < 6))
NEW = GAPPY.assign(g=GAPPY.g.mask(TABLE.n > 20))


@pytest.mark.parametrize("size", [7, 80])
@pytest.mark.parametrize("sketch", [10, 1000])
def test_whole_weights_are_copies(size, sketch, monkeypatch):
    monkeypatch.setattr(chunk_statistics, "SKETCH_SIZE", sketch)
    weight = 1 + 7 * (TABLE.z > 6) + 3 * (TABLE.g == "b")
    weighted = split(GAPPY.assign(weight=weight), size).learn(LEARNED, impute=True)
    copies = learn(LEARNED, GAPPY.loc[GAPPY.index.repeat(weight)], impute=True)

    assert weighted.imputed == copies.imputed
    assert weighted.imputed["g"] == "b"
    assert_allclose(dense(weighted, NEW), dense(copies, NEW), atol=1e-11)


@pytest.mark.parametrize("weight", [1 - 1e-13, 0.5, 1 / 80, 1e-200])
@pytest.mark.parametrize("sketch", [10, 1000])
def test_equal_small_weights_change_nothing(weight, sketch, monkeypatch):
    monkeypatch.setattr(chunk_statistics, "SKETCH_SIZE", sketch)
    weighted = split(GAPPY.assign(weight=weight), 7).learn(LEARNED, impute=True)
    plain = learn(LEARNED, GAPPY, impute=True)
    assert_allclose(dense(weighted, GAPPY), dense(plain, GAPPY), atol=1e-10)


def test_what_is_learned_is_continuous_in_the_weights():
    weight = 1.0 + TABLE.k
    whole, near = (
        dense(split(GAPPY.assign(weight=w), 30).learn(LEARNED, impute=True), GAPPY)
        for w in (weight, weight + 1e-9 * TABLE.x)
    )
    assert_allclose(near, whole, atol=1e-6)


def test_many_chunks_of_new_levels_are_not_copied_for_each_chunk(monkeypatch):
    copied, merge = [], categories.LevelCounts.merge

    def counting(self, later):
        copied.append(len(self.counts) + len(later.counts))
        return merge(self, later)

    monkeypatch.setattr(categories.LevelCounts, "merge", counting)
    split(pd.DataFrame({"g": np.arange(512) // 2}), 2).learn("y ~ C(g)")
    assert sum(copied) == 256 * 8
