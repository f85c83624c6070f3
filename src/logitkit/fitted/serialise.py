"""A fitted model to and from plain JSON values. Nothing read here is trusted, or ever run."""

import math
import re
import types
import typing
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataError, warn
from logitkit.estimators import ESTIMATORS
from logitkit.estimators.covariance import COVARIANCE_TYPES, Covariance
from logitkit.families import FAMILIES
from logitkit.families.family import Label
from logitkit.fitted.fitted import PROFILE_LIMITS, PROFILE_P, Facts, Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.solve.separation import EITHER, FALLS, FINITE, RISES, UNDETERMINED

# Beyond this many numbers a file keeps the standard errors, but not the covariance.
SAVED_COVARIANCE = 1_000


@dataclass(frozen=True)
class _Outcome:
    name: str
    family: str
    classes: list[Label]
    special: int | None  # the event, or the reference class


def to_content(fitted: Fitted) -> dict[str, Any]:
    predictor, uncertainty = fitted.predictor, fitted.known_covariance
    family = fitted.family
    special = family.reference if family.event is None else family.event
    is_small = len(fitted.shown) <= SAVED_COVARIANCE
    try:
        fitted.training_means()
    except DataError as error:  # the model stands even if its rows were changed
        message = f"This copy of the model lacks the baseline of `explain`. {error}"
        warn(message)
    return {
        "outcome": asdict(_Outcome(family.response, family.name, family.classes, special)),
        "encoder": predictor.encoder and predictor.encoder.to_dict(),
        "intercept": bool(predictor.intercept),
        "coef": _listed(predictor.coef),
        "cutpoints": _listed(predictor.cutpoints),
        "direction": _listed(predictor.direction),
        "cutpoint_direction": _listed(predictor.cutpoint_direction),
        "null_direction": _listed(predictor.null_direction),
        "offset": None if predictor.offset is None else list(predictor.offset),
        "positional": predictor.positional,
        "threshold": predictor.threshold,
        "column_means": _listed(fitted.column_means),
        "facts": asdict(fitted.facts),
        "standard_errors": uncertainty and _listed(uncertainty.errors),
        "covariance_root": _listed(uncertainty.root) if uncertainty and is_small else None,
        "clusters": uncertainty and uncertainty.clusters,
        "profile": _profile(fitted),
    }


def _profile(fitted: Fitted) -> list[list[float | None]] | None:
    cache = fitted.cache
    if not fitted.estimator.prefers_profile or not {PROFILE_LIMITS, PROFILE_P} <= cache.keys():
        return None
    rows = np.column_stack([cache[PROFILE_LIMITS], cache[PROFILE_P]]).tolist()
    return [[value if math.isfinite(value) else None for value in row] for row in rows]


def _listed(values: Floats | None) -> Any:
    return None if values is None else values.tolist()


def from_content(content: dict[str, Any]) -> Fitted:
    """Rebuild a model, raising a `DataError` that names the first part that is wrong."""
    outcome = _typed(content, "outcome", _Outcome)
    classes, special = outcome.classes, outcome.special
    is_text = [isinstance(label, str) for label in classes]
    _expect("outcome", outcome.family in FAMILIES and len(set(classes)) == len(classes) >= 2)
    _expect("outcome", all(is_text) or not any(is_text))
    _expect("outcome", special is None or 0 <= special < len(classes))
    if (kind := FAMILIES[outcome.family]).is_two_class:
        _expect("outcome", len(classes) == 2 and special is not None)
        family = kind(outcome.name, classes, event=special)
    else:
        family = kind(
            outcome.name, classes, reference=special if kind.has_relative_scores else None
        )

    stored = content.get("encoder")
    encoder = None
    if stored is not None:
        from logitkit.formula import Encoder

        encoder = Encoder.from_dict(stored)
    _expect("outcome", _are_text(map(str, classes)))
    _expect("encoder", encoder is None or _are_text([*encoder.names, *encoder.variables]))
    intercept = _typed(content, "intercept", bool)
    coef = _numbers(content, "coef", (family.scores, None))
    cutpoints = _numbers(content, "cutpoints", (len(family.cutpoint_names()),))
    _expect("coef", coef.shape[1] >= intercept and not (intercept and family.absorbs_intercept))
    _expect(
        "intercept",
        not encoder or intercept == (encoder.intercept and not family.absorbs_intercept),
    )

    facts = _typed(content, "facts", Facts)
    size, separation = coef.size + cutpoints.size, facts.separation
    _expect("facts", facts.method in ESTIMATORS and facts.covariance in COVARIANCE_TYPES)
    _expect("facts", facts.nobs > 0 and facts.sum_weights > 0 and facts.rank >= 0)
    if separation:
        _expect("facts", len(separation.status) == size)
        _expect("facts", set(separation.status) <= {FINITE, RISES, FALLS, EITHER, UNDETERMINED})
    offset = _typed(content, "offset", list[str] | None)
    predictor = Predictor(
        family,
        encoder,
        intercept,
        coef,
        cutpoints,
        _numbers(content, "direction", coef.shape) if separation else None,
        _numbers(content, "cutpoint_direction", cutpoints.shape) if separation else None,
        None if offset is None else tuple(offset),
        _typed(content, "positional", bool),
        _typed(content, "threshold", float),
        None
        if content.get("null_direction") is None
        else _numbers(content, "null_direction", (coef.shape[1] + 1,)),
    )
    _expect("threshold", 0 <= predictor.threshold <= 1)
    _expect("coef", encoder is None or len(predictor.names) == coef.shape[1])

    uncertainty = None
    if content.get("standard_errors") is not None:
        has_root = content.get("covariance_root") is not None
        root = _numbers(content, "covariance_root", (size, None)) if has_root else None
        clusters = _typed(content, "clusters", int | None) if "clusters" in content else None
        _expect("clusters", clusters is None or clusters > 1)
        uncertainty = Covariance(_numbers(content, "standard_errors", (size,)), root, clusters)
        _expect("standard_errors", bool((uncertainty.errors >= 0).all()))
    fitted = Fitted(predictor, facts, None, uncertainty)
    if content.get("column_means") is not None:
        fitted.column_means = _numbers(content, "column_means", coef.shape[1:])
    if content.get("profile") is not None:
        rows = _typed(content, "profile", list[list[float | None]])
        _expect("profile", fitted.estimator.prefers_profile and not cutpoints.size)
        _expect("profile", len(rows) == len(fitted.shown) and all(len(row) == 3 for row in rows))
        profile = np.array(rows, np.float64).reshape(-1, 3)
        fitted.cache |= {PROFILE_LIMITS: profile[:, :2], PROFILE_P: profile[:, 2]}
    return fitted


def _expect(part: str, holds: bool) -> None:
    if not holds:
        raise DataError(f"its part {part!r} is missing or wrong.")


def _are_text(names: Iterable[str]) -> bool:
    """JSON can spell half of a character, which pandas cannot hold in an index."""
    return not re.search(r"[\ud800-\udfff]", "".join(names))


def _numbers(content: dict[str, Any], part: str, shape: tuple[int | None, ...]) -> Floats:
    try:
        values = np.array(content.get(part))
    except ValueError:
        values = np.array(None)
    _expect(part, values.dtype.kind in "if" and values.ndim == len(shape))
    _expect(
        part,
        all(wanted in (None, found) for wanted, found in zip(shape, values.shape, strict=True)),
    )
    _expect(part, bool(np.isfinite(values).all()))
    return values.astype(np.float64)


def _typed(content: dict[str, Any], part: str, kind: Any) -> Any:
    _expect(part, part in content)
    try:
        return _convert(content[part], kind)
    except TypeError:
        _expect(part, False)


def _convert(value: Any, kind: Any) -> Any:
    """Check `value` against a type annotation, and build the dataclasses in it."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        scalar = type(value) in arguments
        return _convert(value, type(value) if scalar else arguments[0])
    if origin is list and isinstance(value, list):
        return [_convert(item, arguments[0]) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _convert(item, arguments[1]) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        known = {field.name: field.type for field in fields(kind)}
        return kind(
            **{name: _convert(item, known[name]) for name, item in value.items() if name in known}
        )
    if type(value) in (int, float) and not (abs(value) < 1e308 and math.isfinite(value)):
        raise TypeError
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise TypeError
