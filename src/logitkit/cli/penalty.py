"""The flags that choose a penalty."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from logitkit.choices import (
    AnyPenalty,
    ElasticNet,
    Firth,
    Lasso,
    NormalPrior,
    Ridge,
    StudentTPrior,
)
from logitkit.cli.flags import flag
from logitkit.errors import DataError

PANEL = "Penalties and priors"
Name = Literal["ridge", "lasso", "elastic-net", "firth", "normal", "student-t"]

_SHRINKING = ("alpha", "standardize", "factors")
_KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "ridge": (Ridge, _SHRINKING),
    "lasso": (Lasso, _SHRINKING),
    "elastic-net": (ElasticNet, (*_SHRINKING, "l1_ratio")),
    "firth": (Firth, ("correct_intercept",)),
    "normal": (NormalPrior, ("scale", "standardize")),
    "student-t": (StudentTPrior, ("df", "scale", "standardize")),
}


@dataclass(frozen=True)
class PenaltyFlags:
    penalty: Annotated[Name | None, flag(PANEL, "None by default.")] = None
    alpha: Annotated[
        float | None, flag(PANEL, "Its strength. Left out, cross-validation chooses it.")
    ] = None
    l1_ratio: Annotated[float | None, flag(PANEL, "The elastic net's share of lasso (0.5).")] = None
    standardize: Annotated[
        bool | None,
        flag(
            PANEL, "Penalise standardised columns (the default).", "--standardize/--no-standardize"
        ),
    ] = None
    factors: Annotated[
        list[str] | None,
        flag(PANEL, "Scale one column's penalty. Repeatable.", "--factor", metavar="NAME=NUMBER"),
    ] = None
    scale: Annotated[float | None, flag(PANEL, "The prior's scale (2.5).")] = None
    df: Annotated[float | None, flag(PANEL, "The Student t prior's degrees of freedom (1).")] = None
    correct_intercept: Annotated[
        bool | None, flag(PANEL, "Refit the intercept after Firth (FLIC).", "--correct-intercept")
    ] = None

    @property
    def needs_tuning(self) -> bool:
        return self.penalty in ("ridge", "lasso", "elastic-net") and self.alpha is None

    def build(self) -> AnyPenalty | None:
        kind, allowed = _KINDS.get(self.penalty or "", (None, ()))
        given = {
            name: value
            for name, value in vars(self).items()
            if value is not None and name != "penalty"
        }
        for name in given.keys() - allowed:
            users = " or ".join(key for key, (_, names) in _KINDS.items() if name in names)
            raise DataError(
                f"--{name.replace('_', '-').removesuffix('s')} needs --penalty {users}."
            )
        if "factors" in given:
            given["factors"] = dict(map(_factor, given["factors"]))
        return kind and kind(**({"alpha": 1.0} if self.needs_tuning else {}) | given)  # type: ignore[no-any-return]

    def path_keywords(self) -> dict[str, Any]:
        penalty = self.build()
        if not isinstance(penalty, Ridge | Lasso | ElasticNet) or self.alpha is not None:
            raise DataError("A path is for --penalty ridge, lasso or elastic-net, without --alpha.")
        return {
            "l1_ratio": penalty.l1_ratio,
            "standardize": penalty.standardize,
            "factors": penalty.factors,
        }


def _factor(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name.strip(), float(number)
    except ValueError:
        raise DataError(f"--factor takes NAME=NUMBER, such as age=0, not {text!r}.") from None


TUNING = "Cross-validation (when --alpha is left out)"


@dataclass(frozen=True)
class TuningFlags:
    folds: Annotated[str | None, flag(TUNING, "How many (5), or a column of fold labels.")] = None
    groups: Annotated[
        str | None, flag(TUNING, "Keep rows with one label in one fold.", metavar="COLUMN")
    ] = None
    metric: Annotated[
        Literal["log_loss", "brier", "accuracy", "auc"] | None, flag(TUNING, "log_loss by default.")
    ] = None
    choose: Annotated[
        Literal["min", "1se"] | None, flag(TUNING, "The best alpha, or the simplest near it.")
    ] = None
    seed: Annotated[int | None, flag(TUNING, "For sharing out the rows (0).")] = None

    def keywords(self) -> dict[str, Any]:
        folds = int(self.folds) if self.folds and self.folds.isdecimal() else self.folds
        return {
            name: value
            for name, value in (vars(self) | {"folds": folds}).items()
            if value is not None
        }
