"""Names and numbers as a reader sees them, and the filling in of templates."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from logitkit.fitted.fitted import Fitted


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
    category = r"(?:C|cut|bin)\((?:([\w.]+)|`([^`]+)`)(?:, [^:]*)?\)"
    found = re.fullmatch(rf"{category}|I\(((?:`[^`]+`|[^():`])+)\)|`([^`]+)`", term)
    return next(filter(None, found.groups())).replace("`", "") if found else term


def level_name(level: object) -> str:
    """One gap turns a column of whole numbers into floats, but a reader still expects 2."""
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def power_of_ten(power: int) -> str:
    return "10" + str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def brief(value: float) -> str:
    """Three significant digits, without an exponent for everyday sizes."""
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e6:
        digits, power = f"{value:.1e}".split("e")
        return f"{digits}×{power_of_ten(int(power))}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def format_ratio(value: float) -> str:
    """Round a ratio for a reader: two decimals, none from 100 up, and more close to 0 or 1."""
    if not 0 < value < math.inf:
        return "not estimable" if math.isnan(value) else "∞" if value else "0"
    if not 1e-4 <= value < 1e5:
        return f"{value:.2e}"
    if round(value, 2) >= 100:
        return f"{value:,.0f}"
    # Show the distance from 0 or 1: a ratio per gram would otherwise be 1.00.
    distance = min(value, abs(value - 1) * 10) or 1.0
    return f"{value:.{min(max(2, 1 - math.floor(math.log10(distance))), 6)}f}"


def format_interval(lower: float, upper: float) -> str:
    """The interval of a ratio, or nothing if it has none."""
    if math.isnan(lower) and math.isnan(upper):
        return ""
    return f"{format_ratio(lower)} to {format_ratio(upper)}"


def format_estimate(ratio: float, lower: float, upper: float) -> str:
    """A ratio with its interval: ``1.52 (0.98 to 2.36)``."""
    interval = format_interval(lower, upper)
    return format_ratio(ratio) + (f" ({interval})" if interval else "")


def format_p_value(p: float) -> str:
    """Round a p-value for a reader: three decimals, and four where that would hide p < 0.05."""
    if math.isnan(p):
        return ""
    return "<0.001" if p < 0.001 else f"{p:.4f}" if 0.0495 <= p < 0.05 else f"{p:.3f}"


def format_p(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def render(template: str, finalize: Callable[[str], str] | None = None, **context: Any) -> str:
    """Fill in a template. Each value is escaped: for HTML, or else by `finalize`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("logitkit.display"),
        autoescape=template.endswith(".html"),
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(context).lstrip()
