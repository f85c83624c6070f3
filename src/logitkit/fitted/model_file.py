"""The model file: its schema, and a fitted model to and from it. Nothing is run."""

import json
import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict

from logitkit.arrays import Floats
from logitkit.errors import DataError, warn
from logitkit.estimators import ESTIMATORS
from logitkit.estimators.bias_reduction import CompactMoments
from logitkit.estimators.correlation import WorkingCorrelation
from logitkit.estimators.covariance import COVARIANCE_TYPES, Covariance, Satterthwaite
from logitkit.estimators.pooling import PooledCovariance
from logitkit.estimators.random_effects import MixedLikelihood
from logitkit.families import FAMILIES
from logitkit.families.family import Family
from logitkit.fitted.distributions import Distributions, is_valid
from logitkit.fitted.fitted import PROFILE_LIMITS, PROFILE_P, SD_LIMITS, Facts, Fitted
from logitkit.fitted.imputations import ImputationFacts
from logitkit.fitted.percentiles import PERCENTILES, SHARES, percentiles_to_save
from logitkit.fitted.predictor import Predictor
from logitkit.fitted.random_effects_json import SavedRandom, to_saved
from logitkit.formula import encoder_json
from logitkit.formula.encoder_json import Finite, SavedEncoder, SavedLevel, are_levels, expect
from logitkit.limits import MODEL_FILE_BYTES
from logitkit.problem.options import CORRELATIONS
from logitkit.problem.survey import LONELY_PSU, PER_ROW, SurveyFacts
from logitkit.solve.separation import EITHER, FALLS, FINITE, RISES, UNDETERMINED, Separated
from logitkit.tables.atomic import replacing
from logitkit.version import __version__

KIND = "logitkit model"
FORMAT = 2
# Beyond this many numbers a file keeps the standard errors, but not the covariance.
SAVED_COVARIANCE = 1_000
_BLOCK_BYTES = 1 << 20

_Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**62)]


class SavedOutcome(Struct):
    name: str
    family: str
    classes: list[SavedLevel]
    special: _Count | None  # the event, or the reference class

    def restored(self) -> Family:
        classes, special = self.classes, self.special
        expect("outcome", self.family in FAMILIES and are_levels(classes) and len(classes) >= 2)
        expect("outcome", len({isinstance(label, str) for label in classes}) == 1)
        expect("outcome", (special or 0) < len(classes))
        if (kind := FAMILIES[self.family]).is_two_class:
            expect("outcome", len(classes) == 2 and special is not None)
            return kind(self.name, classes, event=special)
        return kind(self.name, classes, reference=special if kind.has_relative_scores else None)


class SavedSeparation(Struct):
    kind: str
    rows: _Count
    status: list[str]


class SavedSurvey(Struct):
    given: dict[str, str]
    replicates: list[str]
    scale: list[Annotated[float, Meta(gt=0, lt=1e308)]]
    lonely_psu: str | None
    strata: _Count
    units: _Count
    df: _Count
    population: Finite

    def restored(self) -> SurveyFacts:
        expect(
            "facts", self.given.keys() <= set(PER_ROW) and self.lonely_psu in (None, *LONELY_PSU)
        )
        expect("facts", len(self.scale) == len(self.replicates))
        return SurveyFacts(**asdict(self))


class SavedCorrelation(Struct):
    structure: str
    value: Annotated[float, Meta(ge=-1, le=1)] | None
    scale: Annotated[float, Meta(gt=0, lt=1e308)] | None

    def restored(self) -> WorkingCorrelation:
        expect("facts", self.structure in CORRELATIONS)
        expect("facts", self.value is None or self.scale is not None)
        return WorkingCorrelation(**asdict(self))


class SavedSatterthwaite(Struct):
    """Sums over the clusters, which hold nothing of any one. Matrices are flat."""

    df: list[Annotated[float, Meta(gt=0, lt=1e308)] | None]
    basis: list[Finite] | None = None
    expected: list[Finite] = []  # upper triangles, by rows
    form: list[Finite] = []

    @classmethod
    def of(cls, covariance: Covariance | None) -> "SavedSatterthwaite | None":
        if not isinstance(covariance, Satterthwaite):
            return None
        df = [value if math.isfinite(value) else None for value in covariance.own_df.tolist()]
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
        return Satterthwaite(**vars(plain), basis=basis, moments=moments, own_df=own_df)


def _symmetric(triangle: list[float], size: int) -> Floats:
    matrix, upper = np.empty((size, size)), np.triu_indices(size)
    matrix[upper] = matrix.T[upper] = triangle
    return matrix


class SavedFacts(Struct):
    """The keys of `Facts`, in its order. They stay as they are if its fields are renamed."""

    formula: str | None
    method: str
    penalty: str
    covariance: str
    nobs: _Count
    sum_weights: Finite
    rank: _Count
    loglik: Finite
    null_loglik: Finite
    saturated_loglik: Finite
    converged: bool
    history: list[Finite]
    dropped: dict[str, _Count]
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
    active: dict[Literal["lower", "upper", "fixed"], list[_Count]] = {}
    class_counts: list[Annotated[float, Meta(ge=0, lt=1e308)]] | None = None
    gaps: dict[str, _Count] | None = None

    def restored(self) -> Facts:
        expect("facts", self.method in ESTIMATORS and self.covariance in COVARIANCE_TYPES)
        expect("facts", self.nobs > 0 and self.sum_weights > 0)
        expect("facts", (self.covariance == "survey") == (self.survey is not None))
        values = asdict(self)
        values["survey"] = self.survey and self.survey.restored()
        expect("facts", (self.method == "gee") == (self.correlation is not None))
        values["correlation"] = self.correlation and self.correlation.restored()
        if found := self.separation:
            expect("facts", set(found.status) <= {FINITE, RISES, FALLS, EITHER, UNDETERMINED})
            values["separation"] = Separated(found.kind, found.rows, found.status)
        return Facts(*values.values())


class SavedPooling(Struct):
    within: _Count  # how many columns of the covariance's root are of that within imputations
    riv: list[Annotated[float, Meta(ge=0, lt=1e308)]]

    def restored(self, plain: Covariance, m: int) -> Covariance:
        """If the df of complete data vary by contrast, `plain` also holds those."""
        columns = self.within if plain.root is None else plain.root.shape[1]
        expect("pooling", m > 1 and len(self.riv) == len(plain.errors) and self.within <= columns)
        shared = plain.errors, plain.root, plain.clusters, plain.df
        complete = plain if plain.has_varying_df else None
        riv = np.array(self.riv)
        return PooledCovariance(*shared, m=m, within=self.within, riv=riv, complete=complete)


class SavedModel(Struct, kw_only=True):
    """The parts that docs/model-file.md describes."""

    outcome: SavedOutcome
    encoder: SavedEncoder | None = None
    intercept: bool
    coef: list[list[Finite]]
    cutpoints: list[Finite]
    direction: list[list[Finite]] | None = None
    cutpoint_direction: list[Finite] | None = None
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
    standard_errors: list[Annotated[float, Meta(ge=0, lt=1e308)]] | None = None
    covariance_root: list[list[Finite]] | None = None
    clusters: Annotated[int, Meta(gt=1, lt=2**62)] | None = None
    df: Annotated[float, Meta(gt=0)] | None = None
    satterthwaite: SavedSatterthwaite | None = None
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


def to_content(fitted: Fitted) -> dict[str, Any]:
    """Describe a model in plain JSON values, without its training rows."""
    predictor, family, covariance = fitted.predictor, fitted.family, fitted.known_covariance
    special = family.reference if family.event is None else family.event
    percentiles: dict[str, Floats] = {}
    try:
        fitted.training_means()
        percentiles = percentiles_to_save(fitted)
        fitted.training_distributions()
    except DataError as error:  # the model stands even if its rows were changed
        warn(f"This copy of the model lacks the baseline of `explain` and `stability`. {error}")
    profile, cache = None, fitted.cache
    if fitted.estimator.prefers_profile and {PROFILE_LIMITS, PROFILE_P} <= cache.keys():
        rows = np.column_stack([cache[PROFILE_LIMITS], cache[PROFILE_P]]).tolist()
        profile = [[value if math.isfinite(value) else None for value in row] for row in rows]
    is_small = len(fitted.shown) <= SAVED_COVARIANCE
    content: dict[str, Any] = {
        "outcome": SavedOutcome(family.response, family.name, family.classes, special),
        "encoder": predictor.encoder and encoder_json.to_plain(predictor.encoder),
        "intercept": bool(predictor.intercept),
        "coef": predictor.coef,
        "cutpoints": predictor.cutpoints,
        "direction": predictor.direction,
        "cutpoint_direction": predictor.cutpoint_direction,
        "null_direction": predictor.null_direction,
        "offset": None if predictor.offset is None else list(predictor.offset),
        "positional": predictor.positional,
        "threshold": predictor.threshold,
        "column_means": fitted.column_means,
        "costs": predictor.costs,
        "percentiles": percentiles or None,
        "distributions": fitted.distributions,
        "facts": SavedFacts(*(getattr(fitted.facts, name) for name in Facts.__match_args__)),
        "random": predictor.random and to_saved(predictor.random, cache.get(SD_LIMITS)),
        "standard_errors": covariance and covariance.errors,
        "covariance_root": covariance.root if covariance and is_small else None,
        "clusters": covariance and covariance.clusters,
        "df": covariance.df if covariance and covariance.df < math.inf else None,
        "satterthwaite": SavedSatterthwaite.of(covariance),
        "profile": profile,
    }
    if isinstance(covariance, PooledCovariance):
        content["satterthwaite"] = SavedSatterthwaite.of(covariance.complete)
        content["pooling"] = SavedPooling(covariance.within, covariance.riv.tolist())
    return dict(msgspec.to_builtins(content, enc_hook=lambda array: array.tolist()))


def from_content(content: dict[str, Any]) -> Fitted:
    """Rebuild a model, raising a `DataError` that names the first part that is wrong."""
    saved = encoder_json.convert(content, SavedModel)
    family, facts, intercept = saved.outcome.restored(), saved.facts.restored(), saved.intercept
    encoder = saved.encoder.restored() if saved.encoder else None
    coef = saved.array("coef", family.scores, -1)
    cutpoints = saved.array("cutpoints", len(family.cutpoint_names()))
    size, width = coef.size + cutpoints.size, coef.shape[1]
    expect("coef", width >= intercept and not (intercept and family.absorbs_intercept))
    if encoder:
        expect("intercept", intercept == (encoder.intercept and not family.absorbs_intercept))
    expect("facts", not facts.separation or len(facts.separation.status) == size)
    formula = encoder.recipe.formula if encoder else None
    is_mixed = facts.method == MixedLikelihood.name
    expect("random", bool(saved.random) == bool(formula and formula.random) == is_mixed)
    expect("random", family.has_threshold or not is_mixed)
    random, sd_limits = saved.random.restored(encoder) if saved.random else (None, None)
    expect("facts", all(at < coef.size for places in facts.active.values() for at in places))
    predictor = Predictor(
        family,
        encoder,
        intercept,
        coef,
        cutpoints,
        saved.array("direction", *coef.shape) if facts.separation else None,
        saved.array("cutpoint_direction", cutpoints.size) if facts.separation else None,
        saved.offset,
        saved.positional,
        saved.threshold,
        None if saved.null_direction is None else saved.array("null_direction", width + 1),
        random=random,
    )
    expect("coef", encoder is None or len(predictor.names) == width)

    if saved.costs is not None:
        expect("costs", family.has_probabilities)
        predictor = replace(predictor, costs=saved.array("costs", *[len(family.classes)] * 2))
    expect("distributions", not saved.distributions or is_valid(saved.distributions, predictor))

    fitted = Fitted(predictor, facts, distributions=saved.distributions)
    if saved.standard_errors is not None:
        errors = saved.array("standard_errors", size)
        root = None if saved.covariance_root is None else saved.array("covariance_root", size, -1)
        fitted.known_covariance = Covariance(errors, root, saved.clusters, saved.df or math.inf)
        is_adjusted = facts.covariance == "CR2" and saved.clusters is not None
        expect("satterthwaite", is_adjusted == (saved.satterthwaite is not None))
        if saved.satterthwaite:
            fitted.known_covariance = saved.satterthwaite.restored(fitted.known_covariance)
    expect("pooling", bool(facts.imputation) == bool(saved.pooling and fitted.known_covariance))
    if facts.imputation and saved.pooling:
        fitted.known_covariance = saved.pooling.restored(fitted.covariance(), facts.imputation.m)
    if sd_limits is not None:
        fitted.cache[SD_LIMITS] = sd_limits
    expect("facts", len(facts.class_counts or family.classes) == len(family.classes))
    for name, values in (saved.percentiles or {}).items():
        expect("percentiles", name in predictor.variables and len(values) == len(SHARES))
        expect("percentiles", values == sorted(values))
        fitted.cache.setdefault(PERCENTILES, {})[name] = np.array(values)
    if saved.column_means is not None:
        fitted.column_means = means = saved.array("column_means", width)
        if encoder and not encoder.state.shares:  # format 1: the mean of an indicator is its share
            means = np.pad(means, (len(encoder.names) - width, 0))
            for term in encoder.terms:
                if (places := term.level_positions) is not None:
                    shares = np.where(places < 0, 1 - means[term.positions].sum(), means[places])
                    encoder.state.shares[next(iter(term.factors))] = shares.clip(0, 1)
    if saved.profile is not None:
        expect("profile", fitted.estimator.prefers_profile and not cutpoints.size)
        profile = saved.array("profile", len(fitted.shown), 3)
        fitted.cache |= {PROFILE_LIMITS: profile[:, :2], PROFILE_P: profile[:, 2]}
    return fitted


def write_model_file(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Write the result of `to_content`, whole or not at all."""
    header = {"kind": KIND, "format_version": FORMAT, "written_by": f"logitkit {__version__}"}
    text = json.dumps(header | content, indent=1, allow_nan=False) + "\n"
    text = re.sub(r"\n +(?=-?\d)|(?<=\d)\n +(?=\])", "", text)  # a list of numbers takes one line
    if len(text) > MODEL_FILE_BYTES:
        raise DataError(
            f"The model file would be larger than the limit of {MODEL_FILE_BYTES:,} bytes."
        )
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_model_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file's content for `from_content`, checking only its size, kind and format."""
    name = repr(str(path))
    try:
        # Unlike msgspec's parser, this one accepts a byte-order mark and UTF-16.
        content = json.loads(_read_within_limit(Path(path).expanduser()))
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read the model file {name}: {error.strerror}.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(
            f"{name} is damaged, or is not a model file: it is not valid JSON ({error})."
        ) from None
    if not isinstance(content, dict) or content.get("kind") != KIND:
        raise DataError(f"{name} is not a logitkit model file.")
    version = content.get("format_version")
    if type(version) is not int or version < 1:
        raise DataError(f"The model file {name} is damaged: it has no format version.")
    if version > FORMAT:
        raise DataError(
            f"{name} has format version {version}, from a newer logitkit. This one reads up to "
            f"version {FORMAT}; upgrade logitkit to open it."
        )
    return content


def _read_within_limit(path: Path) -> bytearray:
    size, content = path.stat().st_size, bytearray()
    with path.open("rb") as file:
        while size <= MODEL_FILE_BYTES and (block := file.read(_BLOCK_BYTES)):
            content += block
            size = len(content)  # a pipe has no size to check beforehand
            if b"{" not in content:  # a large table, given by mistake, need not be read to its end
                break
    if size > MODEL_FILE_BYTES:
        raise DataError(
            f"{str(path)!r} is larger than the {MODEL_FILE_BYTES:,} bytes that a model file may be."
        )
    return content
