"""Any text and any damaged encoder gives a result or a LogitkitError, and nothing else.

Set LOGITKIT_FUZZ_EXAMPLES for a longer run.
"""

import json
import os
from contextlib import suppress

import numpy as np
from formula_support import dense, from_plain, learn, sample_table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from logitkit.errors import LogitkitError
from logitkit.formula import parse
from logitkit.formula.encoder_json import to_plain

fuzz = settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("LOGITKIT_FUZZ_EXAMPLES", "150")),
)

TABLE = sample_table(rows=240).assign(
    gappy=lambda table: table.x.mask(table.index < 9),
    day=np.datetime64("2024-01-01") + np.arange(240) % 50,
    a=np.arange(240) % 110,
    b=np.arange(240) % 120,
)
COLUMNS = st.sampled_from(["x", "z", "n", "k", "flag", "g", "h", "`my col`", "gappy", "day"])
LITERALS = st.sampled_from(
    [
        "0",
        "1",
        "2",
        "5",
        "-1",
        "0.5",
        "1e307",
        "1e-320",
        "1e999",
        "True",
        "None",
        "'a'",
        "'2024-01-09'",
        "'center'",
        "'clip'",
        "[]",
        "[2,2,3]",
        "1j",
    ]
)
OPTIONS = st.sampled_from(
    [
        "df",
        "knots",
        "degree",
        "raw",
        "levels",
        "baseline",
        "lower_bound",
        "upper_bound",
        "constraints",
        "extrapolation",
        "center",
        "scale",
        "ddof",
        "include_intercept",
    ]
)
TRANSFORMS = st.sampled_from(["C", "C", "I", "center", "scale", "poly", "bs", "cr", "ns", "rcs"])
expressions = st.recursive(
    COLUMNS,
    lambda inner: (
        st.builds(
            "{}({})".format,
            st.sampled_from(["log", "exp", "-", "~", "center", "scale", "Q"]),
            inner,
        )
        | st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "*", "/", "**", "//", "%", ">", "==", "&", "and"]),
            inner | LITERALS,
        )
    ),
    max_leaves=3,
)
arguments = st.lists(
    st.builds(", {}".format, LITERALS) | st.builds(", {}={}".format, OPTIONS, LITERALS), max_size=2
)
factors = COLUMNS | st.builds("{}({}{})".format, TRANSFORMS, expressions, arguments.map("".join))
grammatical = st.builds(
    "{} ~ {} {} {}".format, st.just("y") | factors, factors, st.sampled_from("+-*:/"), factors
)
fragments = st.sampled_from([*"~+-*:/^|.,()[]{}`'\"\\#=01 \n\0", "%in%", "**", "I(", "C("])
jumbled = st.lists(fragments | factors | st.text(max_size=3), max_size=8).map("".join)


def assert_scorable_rows_are_finite(encoder):
    unscorable = encoder.encode(TABLE, unseen="missing").unscorable
    matrix = dense(encoder, TABLE, unseen="missing")
    assert np.isfinite(matrix if unscorable is None else matrix[~unscorable]).all()


def test_any_text():
    accepted = []

    @fuzz
    @given(grammatical | st.builds("y ~ {}".format, jumbled) | jumbled, st.booleans())
    def attempt(text, impute):
        accepted.append(False)
        try:
            assert len(parse(text).response(TABLE)) == len(TABLE)
            encoder = learn(text, TABLE, impute=impute)
            assert_scorable_rows_are_finite(encoder)
        except LogitkitError:
            return
        saved = json.dumps(to_plain(encoder), allow_nan=False)
        assert from_plain(json.loads(saved)).names == encoder.names
        accepted[-1] = True

    attempt()
    assert 0.03 < np.mean(accepted) < 1


SAVED = json.dumps(
    to_plain(
        learn("y ~ g*scale(gappy) + ns(z, 2) + day + C(a):C(b) + C(x > 0)", TABLE, impute=True)
    )
)
json_values = st.recursive(
    st.sampled_from(
        [None, True, 0, 1, -1, 10**400, 1e308, "category", "date", "g", "C(a)", "y ~ ."]
    )
    | st.floats()
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


def damaged(data):
    root = {"encoder": json.loads(SAVED)}
    parent, key = root, "encoder"
    for _ in range(data.draw(st.sampled_from([5, 4, 3, 2, 1, 0]))):
        if isinstance(child := parent[key], dict | list) and child:
            keys = list(child) if isinstance(child, dict) else range(len(child))
            parent, key = child, data.draw(st.sampled_from(keys))
    if data.draw(st.booleans()):
        del parent[key]
    else:
        parent[key] = data.draw(st.floats(-9, 9) | json_values)
    return root.get("encoder")


def test_any_damage():
    accepted = []

    @fuzz
    @given(st.data())
    def attempt(data):
        accepted.append(False)
        with suppress(LogitkitError):
            assert_scorable_rows_are_finite(from_plain(damaged(data)))
            accepted[-1] = True

    attempt()
    assert 0.02 < np.mean(accepted) < 1
