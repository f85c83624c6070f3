"""Reword advice that names Python arguments so that it names command-line flags."""

import re

_OPTIONS = (
    "event|reference|order|weights|offset|trials|strata|cluster|"
    "tol|max_iter|threshold|prefix|class_weight"
)
_REWRITES = (
    (r"(?i)back-quotes", r"\g<0> (with single quotes around the formula)"),
    (r"(?:penalty=)?lk\.Firth\(\)", "--penalty firth"),
    (r"(?:penalty=)?lk\.StudentTPrior\(\)", "--penalty student-t"),
    (
        r"(?:penalty=)?lk\.Ridge\(([\w.-]+), standardize=False\)",
        r"--penalty ridge --alpha \1 --no-standardize",
    ),
    (r"(?:penalty=)?lk\.Ridge\(([\w.]+)\)", r"--penalty ridge --alpha \1"),
    (r"\b(unseen|missing|cov|family)='([\w-]+)'", r"--\1 \2"),
    (r"order=\[lowest, \.\.\., highest\]", "--order LOWEST,...,HIGHEST"),
)


def with_flags(text: str) -> str:
    for pattern, flag in _REWRITES:
        text = re.sub(pattern, flag, text)
    return re.sub(f"`({_OPTIONS})`", lambda found: "--" + found[1].replace("_", "-"), text)
