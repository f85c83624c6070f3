"""The schema of the model file, with the checks within each of its parts."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from logitkit.estimators import ESTIMATORS
from logitkit.estimators.correlation import WorkingCorrelation
from logitkit.estimators.covariance_types import COVARIANCE_TYPES
from logitkit.estimators.smooth_curves import Smooth
from logitkit.families import FAMILIES
from logitkit.families.family import Family
from logitkit.families.partial_odds import PartialOdds
from logitkit.fitted.absorbed_effects import SavedAbsorbed
from logitkit.fitted.covariance_json import SavedCovariance
from logitkit.fitted.distributions import Distributions
from logitkit.fitted.facts import Facts
from logitkit.fitted.imputations import ImputationFacts
from logitkit.fitted.random_effects_json import SavedRandom
from logitkit.fitted.selection import Selection
from logitkit.formula.encoder_json import (
    Count,
    Finite,
    Positive,
    SavedEncoder,
    SavedLevel,
    Size,
    are_levels,
    expect,
)
from logitkit.problem.observations import Incomplete
from logitkit.problem.options import CORRELATIONS
from logitkit.problem.survey import LONELY_PSU, ROW_ARGUMENTS, SurveyFacts
from logitkit.problem.weights import WeightKind
from logitkit.solve.separation import EITHER, FALLS, FINITE, RISES, UNDETERMINED, Separated


class SavedOutcome(Struct):
    name: str
    family: str
    classes: list[SavedLevel]
    special: Count | None  # the event, or the reference class
    nonproportional: list[Count] = []  # the columns with a coefficient for each cutpoint

    @classmethod
    def of(cls, family: Family) -> "SavedOutcome":
        special = family.reference if family.event is None else family.event
        return cls(family.response, family.name, family.classes, special, list(family.varying))

    def restored(self) -> Family:
        classes, special = self.classes, self.special
        expect("outcome", self.family in FAMILIES and are_levels(classes) and len(classes) >= 2)
        expect("outcome", len({isinstance(label, str) for label in classes}) == 1)
        expect("outcome", (special or 0) < len(classes))
        if self.nonproportional:
            expect("outcome", self.family == PartialOdds.name and len(classes) > 2)
            return PartialOdds(self.name, classes, varying=tuple(self.nonproportional))
        if (kind := FAMILIES[self.family]).is_two_class:
            expect("outcome", len(classes) == 2 and special is not None)
            return kind(self.name, classes, event=special)
        return kind(self.name, classes, reference=special if kind.has_relative_equations else None)


class SavedSeparation(Struct):
    """`rows` counts those predicted perfectly. Each coefficient and cutpoint has a `status`."""

    kind: str
    rows: Count
    status: list[str]

    def restored(self) -> Separated:
        expect("facts", set(self.status) <= {FINITE, RISES, FALLS, EITHER, UNDETERMINED})
        return Separated(**asdict(self))


class SavedSurvey(Struct):
    """A survey's design, without any of its rows.

    `given` maps each argument to a column or a condition, or to "" for values. Each column of the
    `replicates` has a `scale`. The counts describe the rows used, and `population` is the sum of
    their weights.
    """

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
    """A GEE's working correlation. Separation can leave its `value` and `scale` null.

    An AR(1) may have `typical`, its value across the usual gap in time, `typical_lag`.
    """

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
    selection: Selection | None = None
    slope: Size | None = None
    has_stated_cov: bool | None = None
    weight_kind: WeightKind = "counts"
    dispersion: Size | None = None
    smooths: list[Smooth] = []

    @classmethod
    def of(cls, facts: Facts) -> "SavedFacts":
        values = dict(vars(facts))
        values["dropped"] = {str(reason): count for reason, count in facts.dropped.items()}
        return cls(**values)

    def restored(self) -> Facts:
        expect("facts", self.method in ESTIMATORS and self.covariance in COVARIANCE_TYPES)
        expect("facts", self.nobs > 0 and self.sum_weights > 0)
        expect("facts", (self.covariance == "survey") == (self.survey is not None))
        expect("facts", (self.method == "gee") == (self.correlation is not None))
        expect("facts", self.selected or self.selection is None)
        values = asdict(self)
        for name in ("separation", "survey", "correlation"):
            values[name] = values[name] and values[name].restored()
        # Early files of format 2 lack `weight_kind`, but a survey's weights are always sampling
        # weights.
        if self.survey:
            values["weight_kind"] = "sampling"
        # JSON keeps the reasons as plain text, so their type is restored here.
        values["dropped"] = {
            Incomplete(reason) if reason.startswith(Incomplete.OPENING) else reason: count
            for reason, count in self.dropped.items()
        }
        return Facts(**values)


class SavedModel(SavedCovariance, kw_only=True):
    """The model file, besides `kind`, `format_version`, `written_by` and `groups_chosen`.

    Numbers are finite, and have all the digits of a double. A part with a default is optional: if
    it is absent or null, it does not apply or is not known. `groups_chosen` is true if the author
    chose ``with_random("group")``. A file that holds groups' labels without it can be saved again,
    but is exported only after `with_random`.

    Attributes:
        encoder: How a table becomes columns. It is null for a model of an array.
        intercept: Whether the first coefficient is an intercept.
        coef: A row for the one equation, or for each class or cutpoint, and an entry per column.
            A reference class and an aliased column have zeros.
        cutpoints: Those of an ordinal model, and otherwise empty.
        direction: Null unless the fit is separated. The model is then `coef` and `cutpoints` plus
            an infinite multiple of this and `cutpoint_direction`. A row's product with them is a
            tie if it is within 1e-9 of zero, or of the top class's product.
        cone: For a fit in memory with several separating directions, a row per standard error.
            Its columns span those directions, and the first is one of them.
        cone_constraints: A combination ``v`` of the cone's columns separates if this times ``v``
            is at least 0. It is null if it would hold a number from a row, or pass 1,000 rows.
        null_direction: With aliased columns, a weight per column and then a constant. Where that
            sum exceeds 1 in size, the data does not determine a row's prediction.
        stratum_direction: Such weights for a conditional model. Where their sum varies by more
            than 1 within a stratum, the data does not determine its probabilities.
        offset: The offset's columns. It is empty if the offset was an array, and null without one.
        positional: Whether new rows may come as an array, without names.
        threshold: The probability from which the event is predicted.
        column_means: Each column's training mean, for `explain`.
        costs: The cost of each observed class (rows) and predicted class. They decide where no
            threshold does.
        percentiles: Each transformed number's 1st, 25th, 50th, 75th and 99th percentiles. Without
            them, the odds ratios of a curve compare values among its knots.
        distributions: The training histograms, for `stability` and `recalibrate`. Above 100,000
            rows they may be those of a sample. The weights of their `quadrature` sum to 1, and can
            be negative.
        profile: For a Firth fit, each coefficient's 95% profile limits and its p-value.
    """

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
    stratum_direction: list[Finite] | None = None
    offset: tuple[str, ...] | None
    positional: bool
    threshold: Annotated[float, Meta(ge=0, le=1)]
    column_means: list[Finite] | None = None
    costs: list[list[Finite]] | None = None
    percentiles: dict[str, list[Finite]] | None = None
    distributions: Distributions | None = None
    facts: SavedFacts
    random: SavedRandom | None = None
    absorbed: SavedAbsorbed | None = None
    profile: list[tuple[Finite | None, Finite | None, Finite | None]] | None = None
