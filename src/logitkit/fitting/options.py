"""The options of a fit, checked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from logitkit.choices import (
    AnyPenalty,
    GradientDescent,
    Shrinking,
    require_count,
    require_number,
    require_one_of,
)
from logitkit.errors import DataError
from logitkit.text import closest

FAMILIES = ("binary", "multinomial", "one-vs-rest", "ordinal", "conditional")
COVARIANCES = ("model", "HC0", "HC1", "HC3", "cluster")
PER_ROW = ("weights", "offset", "trials", "strata", "cluster")


@dataclass(frozen=True)
class Options:
    """See `logitkit.fit`."""

    family: str | None = None
    event: Any = None
    reference: Any = None
    order: Sequence[Any] | None = None
    weights: Any = None
    offset: Any = None
    trials: Any = None
    strata: Any = None
    cluster: Any = None
    penalty: AnyPenalty | None = None
    cov: str | None = None
    missing: str = "drop"
    solver: GradientDescent | None = None
    intercept: bool = True
    class_weight: Mapping[Any, float] | str | None = None
    tol: float | None = None
    max_iter: int | None = None
    threads: int | None = None
    progress: bool = False
    # Columns that serve some other purpose, and so are no predictors.
    reserved: tuple[str, ...] = ()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls) if field.name != "reserved"]
        for name in keywords.keys() - known:
            close = closest(name, known)
            raise DataError(
                f"There is no option `{name}`." + (f" Did you mean `{close}`?" if close else "")
            )
        return cls(**keywords)

    def __post_init__(self) -> None:
        if isinstance(self.offset, list) and column_names(tuple(self.offset)):
            object.__setattr__(self, "offset", tuple(self.offset))
        if isinstance(self.threads, int) and self.threads == -1:  # as n_jobs=-1 in scikit-learn
            object.__setattr__(self, "threads", None)
        if self.family is not None:
            require_one_of("family", self.family, FAMILIES)
        require_one_of("cov", self.covariance, COVARIANCES)
        require_one_of("missing", self.missing, ("drop", "error", "impute"))
        if not isinstance(self.penalty, AnyPenalty | None):
            raise DataError(
                f"`penalty` must be an object such as lk.Ridge(0.01) or lk.Firth(), "
                f"not {self.penalty!r}."
            )
        if not isinstance(self.solver, GradientDescent | None):
            raise DataError(
                f"`solver` must be lk.GradientDescent(...), not {self.solver!r}. Leave it out, and "
                "the best method is chosen for you."
            )
        if self.tol is not None:
            require_number("tol", self.tol, 0, above=True)
        for name in ("max_iter", "threads"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if (self.covariance == "cluster") != (self.cluster is not None):
            raise DataError(
                "cov='cluster' and `cluster`, the column of cluster labels, go together."
            )
        if self.family is not None and (self.family == "conditional") != (self.strata is not None):
            raise DataError(
                "family='conditional' and `strata`, the column of matched sets, go together."
            )

    @property
    def covariance(self) -> str:
        if self.cov is not None:
            return self.cov
        return "model" if self.cluster is None else "cluster"

    @property
    def shrinks(self) -> bool:
        return isinstance(self.penalty, Shrinking) and self.penalty.alpha > 0

    def named_columns(self) -> tuple[str, ...]:
        """The table's columns that options refer to."""
        named = (name for option in PER_ROW for name in column_names(getattr(self, option)))
        return (*named, *self.reserved)

    def label_columns(self) -> tuple[str, ...]:
        """Those of them that only group the rows, and so may mix numbers and words."""
        return (*column_names(self.strata), *column_names(self.cluster), *self.reserved)

    def for_classes(self, family: str, classes: Sequence[Any], present: Iterable[int]) -> "Options":
        """Adapt to a resample of the rows, in which only some of the `classes` are `present`."""
        labels = [classes[index] for index in present]
        if len(labels) == len(classes):
            return replace(self, family=family)
        weights = self.class_weight
        if isinstance(weights, Mapping):
            weights = {label: weight for label, weight in weights.items() if label in labels}
        reference = self.reference if self.reference in labels else None
        return replace(self, family=family, order=labels, class_weight=weights, reference=reference)


def column_names(given: Any) -> list[str]:
    """The columns that a per-row option names: one, one per class for an offset, or none."""
    if isinstance(given, str):
        return [given]
    return (
        list(given) if isinstance(given, tuple) and all(isinstance(n, str) for n in given) else []
    )
