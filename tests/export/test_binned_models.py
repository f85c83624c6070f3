"""Exported bins put every awkward value where Python does."""

import numpy as np
import pandas as pd
import pytest
from export_support import ENGINES, assert_scores_alike, awkward, run_sql, sample

import logitkit as lk

FORMULAS = [
    "y ~ bin(x, monotone=True, special=[-999, 0.7]) + woe(z) + woe(g) + bin(h) + woe(flag)",
    "y ~ cut(x, [-0.1, 0.1, 1e6]) * flag + woe(cut(z, [1.1, 2.3], right=False)) + woe(C(n)):h",
    "y ~ bin(day) + woe(log(z) / (n - 1)) + cut(x * (g == 'a'), [0.2]) + C(n, min_count=50)",
    "grade ~ cut(z, [1.1], special=[2]) + C(g, min_count=125)",
]


def training_rows():
    frame = sample(400)
    frame.loc[:30, "x"], frame.loc[31:60, "x"], frame.loc[61:90, "g"] = np.nan, -999, None
    return frame


def edge_rows(model):
    """`awkward` rows, then for each edge and code: itself, its neighbours, its float32."""
    parts = [awkward()]
    encoder = model._fitted.predictor.encoder
    for name, bins in encoder.state.bins.items():
        column = getattr(encoder.structure.binned[name].argument, "name", None)
        if column in ("x", "z"):
            marks = np.r_[bins.edges, bins.values]
            near = [np.nextafter(marks, way) for way in (-np.inf, np.inf)]
            values = np.r_[marks, *near, marks.astype(np.float32), np.inf, -np.inf, np.nan]
            parts.append(parts[0].iloc[[-1] * len(values)].assign(**{column: values}))
    rows = pd.concat(parts, ignore_index=True)
    return rows.assign(g=rows.g.astype(object).where(rows.g.notna(), None))  # NaN is for numbers


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("formula", FORMULAS)
def test_bins_score_alike(formula, engine, tmp_path):
    model = lk.fit(formula, training_rows())
    rows = edge_rows(model)
    for unseen in ("missing", "average", "baseline"):
        scored = assert_scores_alike(model, rows, engine, tmp_path, unseen, unseen == "average")
        assert np.isnan(np.asarray(scored)).any(axis=1).mean() < 0.5


def test_a_word_in_sqlite_is_not_taken_for_infinity():
    model = lk.fit("y ~ woe(x)", training_rows())
    scored = run_sql(model, pd.DataFrame({"x": ["many", "1.5", None]}), "sqlite")
    assert scored.probability.isna().tolist() == [True, False, False]
