"""Odd names and large models, on every engine."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from export_support import ENGINES, assert_scores_alike
from support import quiet_fit

import logitkit as lk

pytestmark = pytest.mark.parametrize("engine", ENGINES)

ODD_TEXT = [
    *("it's", 'say "no"', "back\\slash", "end\\", "\\'; SELECT 1; --", "100%", "%s", "?", ":name"),
    *("$1", "/* no */", "two\n  lines", " padded ", "naïve 日本", "NULL", "null", "{x}", "`"),
]


def test_names_levels_and_labels_stay_text(engine, tmp_path, rng):
    names = ['a"b', "it's", "c\\", "50% ?", "select", "x.y", "two\n lines", "value", "_0", "é" * 31]
    X = pd.DataFrame(rng.normal(size=(90, len(names))), columns=names)
    X["le'vel\""] = ODD_TEXT * 5
    model = lk.fit(X, rng.choice(ODD_TEXT[:6], 90), penalty=lk.Ridge(0.1))
    assert np.isfinite(assert_scores_alike(model, X.head(20), engine, tmp_path)).all()


@cache
def large(shape):
    rng = np.random.default_rng(0)
    if shape == "columns":
        X = pd.DataFrame(rng.normal(size=(40, 1_010))).add_prefix("c")
    elif shape == "levels":
        X = pd.DataFrame({"zip": [f"z{i % 2_600}" for i in range(5_200)]})
    elif shape == "cells":  # only those that occur get columns
        X = pd.DataFrame({"a": rng.integers(0, 110, 900), "b": rng.integers(0, 110, 900)})
    else:
        X = pd.DataFrame({"x": rng.normal(size=520)})
    y = (np.arange(len(X)) % 130 if shape == "classes" else rng.integers(0, 2, len(X))).astype(str)
    right = {"cells": "0 + C(a):C(b)", "depth": f"I({'1 / (2 + ' * 28}abs(x){')' * 28})"}
    model = quiet_fit(f"y ~ {right.get(shape, '.')}", X.assign(y=y), penalty=lk.Ridge(0.1))
    rows = X.sample(12, random_state=0)
    return model, pd.concat([rows, rows.assign(b=rows.a)]) if shape == "cells" else rows


@pytest.mark.parametrize("shape", ["columns", "levels", "cells", "classes", "depth"])
def test_large_models(shape, engine, tmp_path):
    model, rows = large(shape)
    assert_scores_alike(model, rows, engine, tmp_path, unseen="baseline")
