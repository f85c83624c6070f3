"""Learn `center`, `scale`, `poly` and the splines, each as a piecewise polynomial.

A spline's `knots` are sorted and have the two bounds at their ends. Its first and last pieces lie
outside the bounds, and so decide how a model extrapolates.
"""

from functools import partial
from math import inf, sqrt

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.formula.chunk_statistics import (
    Learner,
    Quadrature,
    QuantileSketch,
    Total,
    learn_quantiles,
    sketch_of,
)
from logitkit.formula.evaluator import Evaluator, WeightedValues
from logitkit.formula.expression import Piecewise, Transform, variables_of
from logitkit.formula.restricted_splines import learn_knots, restricted_cubic_splines
from logitkit.text import plural, preview

_OUT_OF_RANGE = "Its values are too large or too close to compute with. Rescale them."
_NO_VALUES = "No row gives it a finite value to learn from. Check the expression."


def learn_transform(transform: Transform, name: str) -> Learner[Piecewise]:
    """Learn `transform`, which is the factor called `name` or a part of it."""
    try:
        if transform.kind == "raw":
            basis = Piecewise.polynomials(0.0, 1.0, np.eye(transform.degree + 1)[1:])
        elif transform.kind == "scale":
            basis = yield from _scale(transform)
        elif transform.kind == "poly":
            basis = yield from _poly(transform)
        elif transform.kind == "rcs":
            basis = yield from _restricted_spline(transform)
        else:
            basis = yield from _spline(transform)
        if not all(np.isfinite(part).all() for part in basis):
            raise DataError(_OUT_OF_RANGE)
    except DataError as error:
        columns = preview(variables_of(transform))
        raise DataError(f"Cannot compute {name} from column {columns}. {error}") from None
    return basis


def _values(transform: Transform, rows: Evaluator) -> WeightedValues:
    sample = rows.sample(transform.argument)
    if transform.lower is None and transform.upper is None:
        return sample
    lower = -inf if transform.lower is None else transform.lower
    upper = inf if transform.upper is None else transform.upper
    return sample.take((lower <= sample.values) & (sample.values <= upper))


def _quadrature(transform: Transform, size: int, rows: Evaluator) -> Quadrature:
    sample = _values(transform, rows)
    if np.abs(sample.values).max(initial=0) > 1e300:
        raise DataError(
            f"Column {preview(variables_of(transform))} gives values beyond 1e300, "
            "which are too large to centre or scale. Rescale them."
        )
    return Quadrature.of(sample, size)


def _scale(transform: Transform) -> Learner[Piecewise]:
    rule = yield partial(_quadrature, transform, 2)
    if not rule.rows.total:
        raise DataError(_NO_VALUES)
    origin, unit, shifts, steps = rule.recurrence()
    mean = origin + unit * shifts[0]
    center = mean if transform.center is None else transform.center
    if (scale := transform.scale) is None:
        spread = np.hypot(unit * steps[0] if steps.size else 0.0, mean - center)
        if spread == 0 or rule.rows.n <= transform.ddof:
            raise DataError("It does not vary, so it cannot be scaled. Remove it from the formula.")
        scale = float(spread * sqrt(rule.rows.n / (rule.rows.n - transform.ddof)))
    return Piecewise.polynomials(center, scale, np.array([[0.0, 1.0]]))


def _poly(transform: Transform) -> Learner[Piecewise]:
    rule = yield partial(_quadrature, transform, transform.degree + 1)
    if not rule.rows.total:
        raise DataError(_NO_VALUES)
    recurrence = rule.recurrence()
    if (distinct := recurrence.shifts.size) <= transform.degree:
        raise DataError(
            f"It has only {plural(distinct, 'distinct value')}, and the degree must be less than "
            "that. Lower the degree."
        )
    coefficients = recurrence.coefficients() / sqrt(rule.rows.n)
    return Piecewise.polynomials(recurrence.origin, recurrence.unit, coefficients)


def _restricted_spline(transform: Transform) -> Learner[Piecewise]:
    if transform.knots is not None:
        return restricted_cubic_splines(np.array(transform.knots))
    read = partial(_values, transform)
    sketch = yield partial(sketch_of, read)
    if not sketch.values.size:
        raise DataError(_NO_VALUES)
    return restricted_cubic_splines((yield from learn_knots(read, sketch, transform.knot_count)))


def _spline(transform: Transform) -> Learner[Piecewise]:
    sketch = yield partial(sketch_of, partial(_values, transform))
    knots = yield from _knots(transform, sketch)
    if transform.kind == "bs":
        basis = b_splines(knots, transform.degree)
        basis = basis._replace(coefficients=basis.coefficients[-transform.width :])
    elif not np.all(np.diff((knots - knots[0]) / (knots[-1] - knots[0])) > 1e-100):
        raise DataError(
            f"Its knots {preview(knots.tolist())} are not all different, as happens when many "
            "values are tied. Lower df, or choose knots= yourself."
        )
    elif transform.kind == "ns":
        basis = natural_b_splines(knots)
    else:
        basis = cardinal_splines(knots)
    if transform.clip:
        basis = truncate_outside(basis, degree=0)
    if transform.centered:
        if not sketch.slack and transform.lower is None and transform.upper is None:
            sums = np.array(basis(sketch.values)) @ sketch.weights
        else:
            (sums,) = yield partial(_column_sums, transform, basis)
        basis = constrain(basis, sums[:, np.newaxis])
    return basis


def _knots(transform: Transform, sketch: QuantileSketch) -> Learner[Floats]:
    if not sketch.values.size:
        raise DataError(_NO_VALUES)
    lower = float(sketch.values[0]) if transform.lower is None else transform.lower
    upper = float(sketch.values[-1]) if transform.upper is None else transform.upper
    if not lower < upper:
        raise DataError("It does not vary, so no spline fits it. Remove it from the formula.")
    if upper - lower == inf:
        raise DataError(_OUT_OF_RANGE)
    shares = np.linspace(0, 1, transform.knot_count + 2)[1:-1]
    if transform.knots is not None:
        if outside := [knot for knot in transform.knots if not lower <= knot <= upper]:
            raise DataError(
                f"The knots {preview(outside)} lie outside its range, {lower:g} to {upper:g}. "
                "Move them inside, or set lower_bound= and upper_bound=."
            )
        inner = np.array(transform.knots)
    elif transform.kind == "cr" and not sketch.slack:
        # formulaic spaces these knots over the distinct values, which needs all of them at hand.
        inner = np.quantile(sketch.values, shares)
    else:
        inner = yield from learn_quantiles(partial(_values, transform), sketch, shares)
    return np.concatenate([[lower], inner, [upper]])


def _column_sums(transform: Transform, basis: Piecewise, rows: Evaluator) -> Total:
    values, weights = rows.sample(transform.argument)
    return Total(np.array(basis(values)) @ (np.ones(values.size) if weights is None else weights))


def b_splines(knots: Floats, degree: int) -> Piecewise:
    """Build every B-spline on the knots. Beyond the bounds, the end polynomials continue."""
    breaks, origins, unit = _pieces(knots)
    padded = np.pad(knots, degree, mode="edge")
    left_edges = np.concatenate([breaks[:1], breaks[:-1], breaks[-2:-1]])
    intervals = np.searchsorted(padded, left_edges, side="right") - 1

    # The Cox-de Boor recursion, on polynomial coefficients where it is usually on values.
    basis = np.zeros((padded.size - 1, degree + 1, origins.size))
    basis[intervals, 0, np.arange(origins.size)] = 1.0
    for order in range(1, degree + 1):
        starts, ends = padded[:-order, None, None], padded[order:, None, None]
        widths = np.where(ends > starts, ends - starts, np.inf)
        times_t = np.roll(basis, 1, axis=1) * (unit / widths)
        rising = basis * ((origins - starts) / widths) + times_t
        falling = basis * ((ends - origins) / widths) - times_t
        basis = rising[:-1] + falling[1:]
    return Piecewise(breaks, origins, unit, basis)


def natural_b_splines(knots: Floats) -> Piecewise:
    """Build the basis of R's ``ns``: cubic B-splines combined to have no curvature at the ends."""
    splines = b_splines(knots, degree=3)
    splines = splines._replace(coefficients=splines.coefficients[1:])
    natural = constrain(splines, splines.coefficients[:, 2, [0, -1]])
    return truncate_outside(natural, degree=1)


def cardinal_splines(knots: Floats) -> Piecewise:
    """Build the natural cubic splines that are each 1 at one knot and 0 at the others."""
    from scipy.interpolate import CubicSpline

    breaks, origins, unit = _pieces(knots)
    identity = np.eye(breaks.size)
    spline = CubicSpline((breaks - breaks[0]) / unit, identity, bc_type="natural")
    coefficients = np.zeros((breaks.size, 4, origins.size))
    coefficients[:, :, 1:-1] = spline.c[::-1].transpose(2, 0, 1)
    for end, position in ((0, 0.0), (-1, 1.0)):
        coefficients[:, 0, end] = identity[end]
        coefficients[:, 1, end] = spline(position, 1)
    return Piecewise(breaks, origins, unit, coefficients)


def constrain(basis: Piecewise, constraints: Floats) -> Piecewise:
    """Keep the combinations of columns that are orthogonal to each column of `constraints`."""
    free = np.linalg.qr(constraints, mode="complete").Q[:, constraints.shape[1] :]
    return basis._replace(coefficients=np.tensordot(free.T, basis.coefficients, axes=1))


def truncate_outside(basis: Piecewise, degree: int) -> Piecewise:
    """Make the basis constant (degree 0) or straight (degree 1) beyond its bounds."""
    coefficients = basis.coefficients.copy()
    coefficients[:, degree + 1 :, [0, -1]] = 0.0
    return basis._replace(coefficients=coefficients)


def _pieces(knots: Floats) -> tuple[Floats, Floats, float]:
    breaks = np.unique(knots)
    return breaks, np.concatenate([breaks[:1], breaks]), float(breaks[-1] - breaks[0])
