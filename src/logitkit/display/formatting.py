"""Names and numbers as a reader sees them, and the filling in of templates."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Functions that only say how a variable is coded, which a reader need not see.
_WRAPPERS = r"C|I|factor|as\.factor|cut|bin|rcs|ns|bs|cr|cs|poly"
# Those that change a coefficient's units or origin, which a reader must be told.
_RESCALED = {"scale": "per SD", "center": "centred"}
# Quoted text in a formula, within which nothing is a name or a separator.
_TEXT = r"""'[^']*'|"[^"]*\""""
# Rounding to suit a number gives at most this many decimals.
_MOST_DECIMALS = 8
# A limit gets up to this many decimals to show on which side of 1 it lies.
_DECIMALS_NEAR_ONE = 4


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


def ratio_cells(ratio: float, lower: float, upper: float, decimals: int | None = None) -> list[str]:
    """Round a ratio and its limits to the same decimals. A limit that is missing is left empty."""
    values = (ratio, lower, upper)
    has_limits = not (math.isnan(lower) and math.isnan(upper))
    is_chosen = decimals is not None
    if decimals is None:
        if not has_limits:
            return [format_ratio(ratio), "", ""]
        decimals = _ratio_decimals(*values)

    def cell(value: float) -> str:
        is_plain = (0 if is_chosen else 1e-4) <= value < 1e5 and value > 0
        return f"{value:,.{decimals}f}" if is_plain else format_ratio(value)

    return [cell(ratio), *(cell(limit) if has_limits else "" for limit in (lower, upper))]


def _ratio_decimals(ratio: float, lower: float, upper: float) -> int:
    """Two, or as many more as tell the three numbers from each other, from 0 and from 1."""
    plain = {value for value in (ratio, lower, upper) if 1e-4 <= value < 1e5}
    if min(plain, default=100) >= 100 and len(set(map(round, plain))) == len(plain):
        return 0
    limits = plain - {ratio, 1.0}
    least = max(2, _decimals_for(ratio, 2)) if ratio in plain else 2
    for decimals in range(least, _MOST_DECIMALS):
        shown = {round(value, decimals) for value in plain}
        hides_side = decimals < _DECIMALS_NEAR_ONE and any(round(x, decimals) == 1 for x in limits)
        if len(shown) == len(plain) and 0 not in shown and not hides_side:
            return decimals
    return _MOST_DECIMALS


def _decimals_for(size: float, digits: int) -> int:
    """The decimals that show this many significant digits of a positive number."""
    return min(max(digits - 1 - math.floor(math.log10(size)), 0), _MOST_DECIMALS)


def _usual_decimals(largest: float) -> int:
    """Three below 10, two below 1,000 and then one, or enough for two digits of a small number."""
    usual = 3 if largest < 10 else 2 if largest < 1000 else 1
    return max(usual, _decimals_for(largest, 2)) if largest >= 10**-_MOST_DECIMALS else usual


def column_decimals(values: Sequence[float]) -> int:
    """The decimals for a column of numbers, which are none if all are whole."""
    sizes = [abs(value) for value in values if math.isfinite(value)]
    return _usual_decimals(max(sizes)) if any(size % 1 for size in sizes) else 0


def interval_decimals(estimate: float, lower: float, upper: float) -> int:
    """The decimals for an estimate and its limits: enough to show two digits of the width."""
    sizes = [abs(value) for value in (estimate, lower, upper) if math.isfinite(value)]
    usual, width = _usual_decimals(max(sizes, default=0)), upper - lower
    return max(usual, _decimals_for(width, 2)) if 10**-_MOST_DECIMALS < width < math.inf else usual


def with_decimals(value: float, decimals: int) -> str:
    """Write a number, or nothing if it is missing."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else brief(value)
    return f"{value:.2e}" if abs(value) >= 1e15 else f"{value:z,.{decimals}f}"


def ratio_and_interval(
    ratio: float, lower: float, upper: float, decimals: int | None = None
) -> tuple[str, str]:
    """A ratio and its interval, if any, for two cells: ``1.52`` and ``0.98 to 2.36``."""
    estimate, *limits = ratio_cells(ratio, lower, upper, decimals)
    return estimate, " to ".join(filter(None, limits))


def format_estimate(ratio: float, lower: float, upper: float, decimals: int | None = None) -> str:
    """A ratio with its interval: ``1.52 (0.98 to 2.36)``."""
    estimate, interval = ratio_and_interval(ratio, lower, upper, decimals)
    return estimate + (f" ({interval})" if interval else "")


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
