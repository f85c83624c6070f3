"""What a model calls its variables, its event and its odds ratios."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor


def is_categorical(predictor: Predictor, variable: str) -> bool:
    return predictor.encoder is not None and variable in predictor.encoder.levels


def describe_event(fitted: Fitted) -> str:
    """What a two-class model gives the odds of."""
    family = fitted.family
    if "trials" in fitted.facts.columns:
        return family.response if family.event else f"not {family.response}"
    return f"{family.response} = {family.classes[family.event or 0]}"


def ratio_name(key: Any, row: "pd.Series[Any]") -> str:
    """A row of `Model.odds_ratios` in words: ``race: black`` for ``C(race)[T.black]``."""
    labels = row.attrs.get("labels")
    if not pd.isna(row["level"]):
        return f"{term_name(row['term'], labels)}: {level_name(row['level'])}"
    return term_name(str(key[-1] if isinstance(key, tuple) else key), labels)


def term_name(term: str, labels: Mapping[str, str] | None = None) -> str:
    """A term or column as a reader knows it, with the `labels` of its variables if it has any."""
    name = _unwrapped(term)
    if not labels:
        return name

    def labelled(found: re.Match[str]) -> str:
        variable = _unwrapped(found[0])
        if (label := labels.get(variable)) is None:
            return found[0]
        return label if list(labels.values()).count(label) == 1 else f"{label} ({variable})"

    # Each factor of an interaction, but neither a level in brackets nor a function's argument.
    factors = r"\[[^\]]*\]|`[^`]*`|[\w.]*\((?:[^()]|\([^()]*\))*\)|[^:\[(`]+"
    return re.sub(r"(?s).+", labelled, name) if name in labels else re.sub(factors, labelled, name)


def _unwrapped(term: str) -> str:
    """A term without the formula's wrapping: ``race`` for ``C(race, baseline=2)``."""
    category = r"C\((?:([\w.]+)|`([^`]+)`)(?:, [^:]*)?\)"
    found = re.fullmatch(rf"{category}|I\(((?:`[^`]+`|[^():`])+)\)|`([^`]+)`", term)
    return next(filter(None, found.groups())).replace("`", "") if found else term


def level_name(level: object) -> str:
    """One gap turns a column of whole numbers into floats, but a reader still expects 2."""
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)
