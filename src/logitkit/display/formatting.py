"""Names and numbers as a reader sees them, and the filling in of templates."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

# Functions that only say how a variable is coded, which a reader need not see.
_WRAPPERS = r"C|I|factor|as\.factor|cut|bin|rcs|ns|bs|cr|cs|poly"
# Those that change a coefficient's units or origin, which a reader must be told.
_RESCALED = {"scale": "per SD", "center": "centred"}
# Quoted text in a formula, within which nothing is a name or a separator.
_TEXT = r"""'[^']*'|"[^"]*\""""


def term_name(term: str, labels: Mapping[str, str] | None = None) -> str:
    """A term as a reader knows it: ``Race × log(Age)`` for ``C(race, baseline=2):log(age)``."""
    labels = labels or {}

    def labelled(name: str) -> str:
        if (label := labels.get(name)) is None:
            return name
        return label if list(labels.values()).count(label) == 1 else f"{label} ({name})"

    def factor_name(factor: str) -> str:
        if factor in labels or not re.fullmatch(r"(?s)`.*`|[\w.]+\(.*\)|.*[-+*/<>=] .*", factor):
            return labelled(factor)
        if found := re.fullmatch(rf"(?s)({'|'.join(_RESCALED)})\((.*)\)", factor):
            inner, *settings = split_outside(found[2], ",")
            return f"{factor_name(inner)} ({'rescaled' if settings else _RESCALED[found[1]]})"
        if found := re.fullmatch(rf"(?s)(?:{_WRAPPERS})\((.*)\)", factor):
            factor = split_outside(found[1], ",")[0]
        names = rf"{_TEXT}|`([^`]+)`|([\w.]+)(?![\w.(=])"
        return re.sub(names, lambda one: labelled(one[1] or one[2] or one[0]), factor)

    return (
        labelled(term) if term in labels else " × ".join(map(factor_name, split_outside(term, ":")))
    )


def split_outside(text: str, separator: str) -> list[str]:
    """Split outside brackets and quotes. No formula has a space after a colon, but a name may."""
    parts, depth = [""], 0
    for token in re.findall(rf"(?s){_TEXT}|`[^`]*`|: |.", text):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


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
    gap = round(abs(value - 1), 8)
    distance = min(value, round(gap, 3) * 10 if gap >= 1e-3 else gap) or 1.0
    return f"{value:.{max(2, 1 - math.floor(math.log10(distance)))}f}"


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
