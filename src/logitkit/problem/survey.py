"""`Survey`, which declares how a sample was drawn, and what a fitted model keeps of it."""

import fnmatch
import re
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.errors import DataError, require_number, require_one_of
from logitkit.text import Spelling, option, plural

if TYPE_CHECKING:
    from logitkit.formula.condition import Condition
    from logitkit.tables.request import ColumnRequest

ROW_ARGUMENTS = ("weights", "strata", "psu", "fpc", "subset")
LONELY_PSU = ("fail", "adjust", "average", "certainty", "remove")
# These arguments have command-line flags with other names, because another option already has a
# flag of the argument's own name.
FLAG_NAMES = {"weights": "survey_weights", "strata": "survey_strata", "scale": "replicate_scale"}
_CONDITION = re.compile(r"[<>=&|~!(`]|\b(and|or|not) | in \[")
_REGULAR_EXPRESSION = re.compile(r"[+\\^$(|{]|\.\*")


def argument(name: str, value: object = ...) -> str:
    """Name an argument of `Survey` in a message, as `text.option` names an option."""
    if name in FLAG_NAMES and Spelling.as_flags:
        return option(FLAG_NAMES[name], value)
    return f"{option(name, value)} of lk.Survey" if name in FLAG_NAMES else option(name, value)


def survey_weights() -> str:
    """How to pass sampling weights, for a message."""
    return argument("weights") if Spelling.as_flags else "survey=lk.Survey(weights, strata=, psu=)"


@dataclass(frozen=True, eq=False)
class Survey:
    """The design of a sample survey, for ``fit(..., survey=)``. Standard errors follow it.

    An argument with a value per row takes a column's name or an array. Pass the whole sample
    and choose rows with `subset`, since the rows left out still count in the design.

    Args:
        weights: Sampling weights, on any scale. By default they are equal. A row whose weight is
            zero or missing is left out.
        strata: The strata of the first stage.
        psu: The primary sampling units, whose labels may repeat across strata. By default each
            row is one.
        fpc: Each stratum's population count of primary units, or the fraction of them sampled.
            The values are fractions if none is above 1. One number serves for all strata.
        subset: The rows to analyse: a column or array of booleans, or a condition such as
            ``"age >= 20"``. A condition has a formula's comparisons and ``in``, joined by ``&``,
            ``|`` and ``!``, or by ``and``, ``or`` and ``not``. A row for which the whole
            condition is missing is outside the subset.
        replicates: Complete replicate weights, in place of `strata`, `psu` and `fpc`: a list of
            columns, a pattern such as ``"rep*"``, a regular expression, or an array with a column
            for each. The model is refitted with each, and the variance is taken about the mean of
            those estimates.
        scale: What multiplies the replicates' sum of squares: a number, or one for each.
        lonely_psu: For a stratum with one primary unit: ``"fail"`` (the default), ``"adjust"``,
            ``"average"``, or ``"certainty"``, which is the same as ``"remove"``.
    """

    weights: Any = None
    _: KW_ONLY
    strata: Any = None
    psu: Any = None
    fpc: Any = None
    subset: Any = None
    replicates: Any = None
    scale: Any = None
    lonely_psu: str | None = None

    def __post_init__(self) -> None:
        if self.lonely_psu is not None:
            require_one_of("lonely_psu", self.lonely_psu, LONELY_PSU)
        if self.replicates is None:
            if self.scale is not None:
                raise DataError(f"{argument('scale')} is for {argument('replicates')}.")
            return
        for name in ("strata", "psu", "fpc", "lonely_psu"):
            if getattr(self, name) is not None:
                raise DataError(
                    f"{argument('replicates')} already describe the design, so {argument(name)} "
                    "would be ignored. Leave out one of them."
                )
        if self.weights is None:
            raise DataError(f"{argument('replicates')} need the full-sample {argument('weights')}.")
        if self.scale is None:
            raise DataError(
                f"{argument('replicates')} need {argument('scale')}, which the survey's "
                "documentation gives. For R replicates it is usually (R - 1) / R for a jackknife, "
                "1 / R for balanced repeated replication, 1 / (R (1 - k)^2) with Fay's factor k, "
                "4 / R for successive differences, and 1 / (R - 1) for a bootstrap."
            )
        is_one = np.ndim(self.scale) == 0
        for one in [self.scale] if is_one else self.scale:
            require_number(
                FLAG_NAMES["scale"] if Spelling.as_flags else "scale", one, 0, above=True
            )
        given = self.replicates
        if not isinstance(given, str) and getattr(given, "ndim", 1) == 1 and np.iterable(given):
            names = tuple(given)
            vars(self)["replicates"] = names if all(isinstance(n, str) for n in names) else given

    @property
    def condition(self) -> "Condition | None":
        """`subset`, if that is a condition and not a column's name."""
        if not (isinstance(self.subset, str) and _CONDITION.search(self.subset)):
            return None
        from logitkit.formula.condition import parse_condition

        try:
            return parse_condition(self.subset)
        except DataError as error:
            raise DataError(f"Cannot read {argument('subset', self.subset)}. {error}") from None

    @property
    def pattern(self) -> "re.Pattern[str] | None":
        """What to search the columns' names for, if `replicates` is a pattern."""
        if not isinstance(given := self.replicates, str):
            return None
        try:
            is_regular = _REGULAR_EXPRESSION.search(given)
            return re.compile(given if is_regular else "^" + fnmatch.translate(given))
        except re.error as error:
            raise DataError(f"{argument('replicates', given)} is no pattern: {error}.") from None

    def matches(self, columns: Iterable[Any], taken: Collection[str]) -> list[Any]:
        """The columns that the `pattern` finds, other than those `taken` for another purpose."""
        if (pattern := self.pattern) is None:
            return []
        return [name for name in columns if pattern.search(str(name)) and name not in taken]

    def extend(self, request: "ColumnRequest") -> "ColumnRequest":
        """Ask a table for the condition's and the pattern's columns too."""
        tested = condition.variables if (condition := self.condition) else ()
        return replace(
            request,
            columns=tuple(dict.fromkeys((*request.columns, *tested))),
            excluded=tuple(name for name in request.excluded if name not in tested),
            pattern=self.pattern,
        )

    def columns(self, *kinds: str) -> tuple[str, ...]:
        """The columns that are named outright; with `kinds`, only the "numbers" or "labels"."""
        replicates = self.replicates if isinstance(self.replicates, tuple) else ()
        named = {
            "numbers": (self.weights, self.fpc, *replicates),
            "labels": (self.strata, self.psu),
            "marks": (None if self.condition else self.subset,),
        }
        given = (one for kind in kinds or named for one in named.get(kind, ()))
        return tuple(one for one in given if isinstance(one, str))


@dataclass(frozen=True)
class SurveyFacts:
    """A design, as a fit used it."""

    # The text of each of weights, strata, psu, fpc and subset that was given. The text is "" for an
    # argument that was given as an array.
    given: dict[str, str]
    replicates: list[str]  # the columns of replicate weights ("" for an array)
    scale: list[float]  # one for each replicate
    lonely_psu: str | None
    # The remaining fields describe only the rows that the fit used.
    strata: int
    units: int
    df: int
    population: float  # the sum of the sampling weights

    def columns(self) -> dict[str, tuple[str, ...]]:
        """For each argument that was given, the columns that it needs; "" stands for values."""
        needed: dict[str, tuple[str, ...]] = {name: (text,) for name, text in self.given.items()}
        if condition := Survey(subset=self.given.get("subset")).condition:
            needed["subset"] = condition.variables
        return needed | ({"replicates": tuple(self.replicates)} if self.replicates else {})

    def describe(self) -> list[tuple[str, str]]:
        """The lines of a summary."""

        def named(name: str) -> str:
            return f" ({self.given[name]})" if self.given.get(name) else ""

        if names := self.replicates:
            low, high = min(self.scale), max(self.scale)
            parts = [
                plural(len(names), "replicate")
                + (f" ({names[0]} to {names[-1]})" if names[0] else ""),
                f"scale {low:.6g} to {high:.6g}" if high > low else f"scale {low:.6g}",
            ]
        else:
            units = plural(self.units, "primary unit") + named("psu")
            strata = f" in {self.strata:,} strat{'um' if self.strata == 1 else 'a'}"
            parts = [
                (units if "psu" in self.given else "rows sampled singly")
                + (strata + named("strata") if "strata" in self.given else ""),
                "finite population" + named("fpc") if "fpc" in self.given else "",
                f"lonely units: {self.lonely_psu}" if self.lonely_psu else "",
            ]
        weights = "equal"
        if "weights" in self.given:
            total = (
                f"{self.population:,.0f}" if self.population >= 1e3 else f"{self.population:.4g}"
            )
            weights = f"{self.given['weights'] or 'given'} (sum {total})"
        lines = [("Design", ", ".join(filter(None, [*parts, f"{self.df:,} df"])))]
        lines.append(("Sampling weights", weights))
        if "subset" in self.given:
            lines.append(("Subset", self.given["subset"] or "given"))
        return lines
