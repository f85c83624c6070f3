"""SciPy is slow to import, and the usual summary can do without it."""

import subprocess
import sys

PROGRAM = """
import sys
import logitkit as lk

model = lk.fit("y ~ x + g", {"y": [0, 1, 0, 1, 1, 0], "x": range(6), "g": list("aaabbb")})
assert "95% lower" in str(model.summary())
model.save(sys.argv[1])
assert "scipy" not in sys.modules
"""


def test_a_plain_fit_is_summarised_and_saved_without_scipy(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "model.json"], check=True)
