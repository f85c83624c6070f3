"""The schema of the model file, with the checks within each of its parts."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict

from logitkit.arrays import Floats
from logitkit.estimators import ESTIMATORS
from logitkit.estimators.bias_reduction import CompactMoments
from logitkit.estimators.correlation import WorkingCorrelation
from logitkit.estimators.covariance import BlindSpots, Covariance, Satterthwaite
from logitkit.estimators.covariance_types import COVARIANCE_TYPES
from logitkit.estimators.pooling import PooledCovariance
from logitkit.families import FAMILIES
from logitkit.families.family import Family
from logitkit.fitted.distributions import Distributions
from logitkit.fitted.fitted import Facts
from logitkit.fitted.imputations import ImputationFacts
from logitkit.fitted.random_effects_json import SavedRandom
from logitkit.formula.encoder_json import (
    Count,
    Finite,
    Positive,
    SavedEncoder,
    SavedLevel,
    Size,
    are_levels,
    expect,
    nullable,
)
from logitkit.problem.options import CORRELATIONS
from logitkit.problem.survey import LONELY_PSU, ROW_ARGUMENTS, SurveyFacts
from logitkit.problem.weights import WeightKind
from logitkit.solve.separation import EITHER, FALLS, FINITE, RISES, UNDETERMINED, Separated


class SavedOutcome(Struct):
    name: str
    family: str
    classes: list[SavedLevel]
    special: Count | None  # the event, or the reference class

    def restored(self) -> Family:
        classes, special = self.classes, self.special
        expect("outcome", self.family in FAMILIES and are_levels(classes) and len(classes) >= 2)
        expect("outcome", len({isinstance(label, str) for label in classes}) == 1)
        expect("outcome", (special or 0) < len(classes))
        if (kind := FAMILIES[self.family]).is_two_class:
            expect("outcome", len(classes) == 2 and special is not None)
            return kind(self.name, classes, event=special)
        return kind(self.name, classes, reference=special if kind.has_relative_equations else None)


class SavedSeparation(Struct):
    kind: str
    rows: Count
    status: list[str]

    def restored(self) -> Separated:
        expect("facts", set(self.status) <= {FINITE, RISES, FALLS, EITHER, UNDETERMINED})
        return Separated(**asdict(self))


class SavedSurvey(Struct):
    given: dict[str, str]
    replicates: list[str]
    scale: list[Positive]
    lonely_psu: str | None
    strata: Count
    units: Count
    df: Count
    population: Finite

    def restored(self) -> SurveyFacts:
        expect(
            "facts",
            self.given.keys() <= set(ROW_ARGUMENTS) and self.lonely_psu in (None, *LONELY_PSU),
        )
        expect("facts", len(self.scale) == len(self.replicates))
        return SurveyFacts(**asdict(self))


class SavedCorrelation(Struct):
    structure: str
    value: Annotated[float, Meta(ge=-1, le=1)] | None
    scale: Positive | None
    typical: Annotated[float, Meta(ge=-1, le=1)] | None = None
    typical_lag: Positive | None = None

    def restored(self) -> WorkingCorrelation:
        expect("facts", self.structure in CORRELATIONS)
        expect("facts", self.value is None or self.scale is not None)
        expect("facts", (self.typical is None) == (self.typical_lag is None))
        return WorkingCorrelation(**asdict(self))


class SavedSatterthwaite(Struct):
    """Sums over the clusters, which hold nothing of any one. Matrices are flat."""

    df: list[Positive | None]
    basis: list[Finite] | None = None
    expected: list[Finite] = []  # upper triangles, by rows
    form: list[Finite] = []

    @classmethod
    def of(cls, covariance: Covariance | None) -> "SavedSatterthwaite | None":
        if isinstance(covariance, BlindSpots):
            covariance = covariance.seen
        if not isinstance(covariance, Satterthwaite):
            return None
        df = nullable(covariance.own_df)
        moments = covariance.moments.compact() if covariance.moments else None
        if moments is None or covariance.basis is None:
            return cls(df)
        expected, form = (
            matrix[np.triu_indices_from(matrix)].tolist()
            for matrix in (moments.expected, moments.form)
        )
        return cls(df, covariance.basis.ravel().tolist(), expected, form)

    def restored(self, plain: Covariance) -> Satterthwaite:
        size, basis, moments = len(plain.errors), None, None
        expect("satterthwaite", len(self.df) == size > 0)
        if self.basis is not None:
            width, left = divmod(len(self.basis), size)
            pairs = width * (width + 1) // 2
            expect("satterthwaite", width > 0 and not left and len(self.expected) == pairs)
            expect("satterthwaite", len(self.form) == pairs * (pairs + 1) // 2)
            basis = np.reshape(self.basis, (size, width))
            moments = CompactMoments(_symmetric(self.expected, width), _symmetric(self.form, pairs))
        own_df = np.array(self.df, np.float64)
        return Satterthwaite(**plain.shared_fields(), basis=basis, moments=moments, own_df=own_df)


class SavedBlindSpots(Struct):
    """Matrices are flat, with a row for each reported number."""

    withheld: list[Count]
    whole: list[Finite] | None = None
    unseen: list[Finite] | None = None
    of_bounds: bool = False

    @classmethod
    def of(cls, covariance: Covariance | None, is_small: bool) -> "SavedBlindSpots | None":
        if not isinstance(covariance, BlindSpots):
            return None
        withheld = np.flatnonzero(covariance.is_blind).tolist()
        if not is_small or covariance.whole is None or covariance.unseen is None:
            return cls(withheld, of_bounds=covariance.is_of_bounds)
        return cls(
            withheld,
            covariance.whole.ravel().tolist(),
            covariance.unseen.ravel().tolist(),
            covariance.is_of_bounds,
        )

    def restored(self, seen: Covariance) -> BlindSpots:
        size = len(seen.errors)
        expect("blind_spots", size > max(self.withheld, default=0))
        expect("blind_spots", (self.whole is None) == (self.unseen is None) == (seen.root is None))
        roots = []
        for flat in (self.whole, self.unseen):
            expect("blind_spots", flat is None or (len(flat) > 0 and len(flat) % size == 0))
            roots.append(None if flat is None else np.reshape(flat, (size, -1)))
        marks = np.isin(np.arange(size), self.withheld)
        shared = seen.shared_fields()
        return BlindSpots(
            **shared,
            seen=seen,
            whole=roots[0],
            unseen=roots[1],
            is_blind=marks,
            is_of_bounds=self.of_bounds,
        )


def _symmetric(triangle: list[float], size: int) -> Floats:
    matrix, upper = np.empty((size, size)), np.triu_indices(size)
    matrix[upper] = matrix.T[upper] = triangle
    return matrix


class SavedFacts(Struct):
    """The fields of `Facts`, under the same names, with the types that a file must have."""

    formula: str | None
    method: str
    penalty: str
    covariance: str
    nobs: Count
    sum_weights: Finite
    rank: Count
    loglik: Finite
    null_loglik: Finite
    saturated_loglik: Finite
    converged: bool
    history: list[Finite]
    dropped: dict[str, Count]
    aliased: dict[str, list[str]]
    columns: dict[str, str]
    notes: list[str]
    separation: SavedSeparation | None = None
    class_weighted: bool = False
    labels: dict[str, str] = {}
    survey: SavedSurvey | None = None
    correlation: SavedCorrelation | None = None
    event_rate: Annotated[float, Meta(ge=0, le=1)] | None = None
    imputation: ImputationFacts | None = None
    bounds: str = ""
    active: dict[Literal["lower", "upper", "fixed"], list[Count]] = {}
    class_counts: list[Size] | None = None
    gaps: dict[str, Count] | None = None
    selected: bool = False
    has_stated_cov: bool | None = None
    weight_kind: WeightKind = "counts"
    dispersion: Size | None = None

    @classmethod
    def of(cls, facts: Facts) -> "SavedFacts":
        return cls(**vars(facts))

    def restored(self) -> Facts:
        expect("facts", self.method in ESTIMATORS and self.covariance in COVARIANCE_TYPES)
        expect("facts", self.nobs > 0 and self.sum_weights > 0)
        expect("facts", (self.covariance == "survey") == (self.survey is not None))
        expect("facts", (self.method == "gee") == (self.correlation is not None))
        values = asdict(self)
        for name in ("separation", "survey", "correlation"):
            values[name] = values[name] and values[name].restored()
        if self.survey:  # format 2 began without `weight_kind`
            values["weight_kind"] = "sampling"
        return Facts(**values)


class SavedPooling(Struct):
    within: Count  # how many columns of the covariance's root are of that within imputations
    riv: list[Size]

    def restored(self, plain: Covariance, m: int) -> Covariance:
        """If the df of complete data vary by contrast, `plain` also holds those."""
        columns = self.within if plain.root is None else plain.root.shape[1]
        expect("pooling", m > 1 and len(self.riv) == len(plain.errors) and self.within <= columns)
        shared = plain.shared_fields()
        complete = plain if plain.has_varying_df else None
        riv = np.array(self.riv)
        return PooledCovariance(**shared, m=m, within=self.within, riv=riv, complete=complete)


class SavedModel(Struct, kw_only=True):
    """The parts that docs/model-file.md describes."""

    outcome: SavedOutcome
    encoder: SavedEncoder | None = None
    intercept: bool
    coef: list[list[Finite]]
    cutpoints: list[Finite]
    direction: list[list[Finite]] | None = None
    cutpoint_direction: list[Finite] | None = None
    cone: list[list[Finite]] | None = None
    cone_constraints: list[list[Finite]] | None = None
    null_direction: list[Finite] | None = None
    offset: tuple[str, ...] | None
    positional: bool
    threshold: Annotated[float, Meta(ge=0, le=1)]
    column_means: list[Finite] | None = None
    costs: list[list[Finite]] | None = None
    percentiles: dict[str, list[Finite]] | None = None
    distributions: Distributions | None = None
    facts: SavedFacts
    random: SavedRandom | None = None
    standard_errors: list[Size] | None = None
    covariance_root: list[list[Finite]] | None = None
    clusters: Annotated[int, Meta(gt=1, lt=2**62)] | None = None
    df: Annotated[float, Meta(gt=0)] | None = None
    matrix_df: Positive | None = None
    satterthwaite: SavedSatterthwaite | None = None
    blind_spots: SavedBlindSpots | None = None
    profile: list[tuple[Finite | None, Finite | None, Finite | None]] | None = None
    pooling: SavedPooling | None = None

    def array(self, part: str, *shape: int) -> Floats:
        """Return a part that must have `shape`, in which -1 stands for any length."""
        try:
            values = np.array(getattr(self, part), np.float64)
        except ValueError:  # rows of unequal length
            values = np.array(0.0)
        expect(part, values.ndim == len(shape))
        expect(part, all(size in (-1, values.shape[axis]) for axis, size in enumerate(shape)))
        return values
