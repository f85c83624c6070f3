"""What a model calls its variables, its event and its odds ratios."""

from typing import Any

import pandas as pd

from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.inference.terms import level_name, term_name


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
