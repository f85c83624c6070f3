"""Huge requests are refused quickly, and large real ones are served."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from formula_support import learn, learn_frame

from logitkit.errors import DataError

UNDER_CAPS = """
import os, resource
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np, pandas as pd
from logitkit.errors import DataError
from logitkit.formula import Encoder, parse
from logitkit.formula.encoder_json import SavedEncoder, convert, to_plain

names = [f"x{i}" for i in range(400)]
frame = pd.DataFrame(np.random.default_rng(0).random((120, 400)), columns=names)
learn = lambda text: Encoder.learn(parse(text), lambda read, _: read(frame), frame.columns)
saved = to_plain(learn("y ~ C(x0)"))
with open("/proc/self/statm") as status:
    in_use = int(status.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

for right in [
    "x0 + " * 200_000 + "x0",
    "(" * 10_000 + "x0" + ")" * 10_000,
    "log(" * 10_000 + "x0" + ")" * 10_000,
    "I(" + "-" * 100_000 + "x0)",
    "I(" + "x0 + " * 50_000 + "x0)",
    "I(" + "0 < (" * 25 + "x0" + ") < 1" * 25 + ")",
    "(" + "+".join(names[:40]) + ")**20",
    "*".join(names[:40]),
    ":".join(names),
    ".**3",
    ".:.:.",
    ":".join(f"C({name} > 0.5)" for name in names[:20]),
    "I(x0 * 9**9**9)",
    "I(x0 * 0x" + "f" * 100_000 + ")",
    "poly(x0, 1000000)",
    "bs(x0, df=1000000000)",
    "bs(x0, degree=1000000000)",
    "bs(x0, df=100):bs(x1, df=100):bs(x2, df=100)",
    "scale(" * 20 + "x0" + ")" * 20,
]:
    try:
        learn("y ~ " + right)
        print("accepted", right[:40])
    except DataError as error:
        assert len(str(error)) < 600

long = "x" * 200_000
category = {"levels": list(range(100_000)), "baseline": 0, "if_missing": None}
saved |= {"formula": "y ~ " + long, "kinds": {long: "category"}, "categories": {long: category}}
try:
    convert(saved, SavedEncoder).restored()
except DataError:
    print("all refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap needs Linux.")
def test_huge_requests_are_refused_within_memory_and_time():
    run = subprocess.run(
        [sys.executable, "-c", UNDER_CAPS], capture_output=True, text=True, timeout=120
    )
    assert (run.stdout, run.returncode) == ("all refused\n", 0), run.stderr


def test_five_thousand_columns():
    names = [f"x{i}" for i in range(5000)]
    frame = pd.DataFrame(np.ones((3, 5000)), columns=names)
    by_sum = learn("y ~ " + " + ".join(names), frame)

    assert by_sum.names == ["Intercept", *names]
    assert learn("y ~ .", frame).names == by_sum.names
    assert learn_frame(frame, all_levels=False).names == by_sum.names
    assert len(by_sum.encode(frame).numeric) == 5000


def test_many_levels_stay_small_codes():
    codes = np.arange(60_000) % 20_000
    frame = pd.DataFrame({"g": pd.Categorical.from_codes(codes, [f"g{i}" for i in range(20_000)])})
    (coded,) = learn_frame(frame, all_levels=True).encode(frame).coded

    assert coded.codes.dtype == np.int16
    assert np.array_equal(coded.positions[coded.places[coded.codes]], codes + 1)


def test_identifier_is_not_a_category():
    frame = pd.DataFrame({"id": [f"P{i}" for i in range(1000)]})
    with pytest.raises(DataError, match=r"1,000 different values in 1,000 rows.*Leave it out"):
        learn("y ~ .", frame)
