"""Learn `center`, `scale`, `poly` and the splines, each as a piecewise polynomial.

A spline's `knots` are sorted and have the two bounds at their ends. Its first and last pieces lie
outside the bounds, and so decide how a model extrapolates.
"""

from functools import partial
from math import comb, factorial, inf, sqrt
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.formula.chunk_statistics import (
    Learner,
    Quadrature,
    QuantileSketch,
    Read,
    Summariser,
    Total,
    learn_quantiles,
    sketch_of,
)
from logitkit.formula.evaluator import Evaluator, WeightedValues
from logitkit.formula.expression import Piecewise, Transform, variables_of
from logitkit.formula.smooth_basis import smooth_basis
from logitkit.text import plural, preview

# In `rcs`, an extreme value that this share of the rows have, such as a dose of 0, gets a knot
# beside it.
TIED_SHARE = 0.05
# With fewer rows than this, `rcs` places its outer knots by rank and not by quantile.
SMALL_SAMPLE = 100
# In a small sample, the outer knots of `rcs` are this many values in from each end.
FROM_END = 5

# The reason given when a basis overflows.
_OUT_OF_RANGE = "Its values are too large or too close to compute with. Rescale them."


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
            basis = restricted_cubic_splines((yield from _rcs_knots(transform)))
        elif transform.kind == "s":
            sketch = yield from _summary(partial(sketch_of, partial(_values, transform)))
            # Past `SKETCH_SIZE` distinct values, the knots depend slightly on how the rows are
            # split into chunks.
            basis = smooth_basis(sketch, transform.knot_count)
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


def _between(read: Read, low: float, high: float, rows: Evaluator) -> WeightedValues:
    sample = read(rows)
    return sample.take((low < sample.values) & (sample.values < high))


def _summary(summarise: Summariser) -> Learner[Any]:
    """Read a quadrature rule or a sketch, which must have some rows."""
    summary = yield summarise
    if not summary.rows.total:
        raise DataError("No row gives it a finite value to learn from. Check the expression.")
    return summary


def _quadrature(transform: Transform, size: int, rows: Evaluator) -> Quadrature:
    sample = _values(transform, rows)
    if np.abs(sample.values).max(initial=0) > 1e300:
        raise DataError(
            f"Column {preview(variables_of(transform))} gives values beyond 1e300, "
            "which are too large to centre or scale. Rescale them."
        )
    return Quadrature.of(sample, size)


def _scale(transform: Transform) -> Learner[Piecewise]:
    rule = yield from _summary(partial(_quadrature, transform, 2))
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
    rule = yield from _summary(partial(_quadrature, transform, transform.degree + 1))
    recurrence = rule.recurrence()
    if (distinct := recurrence.shifts.size) <= transform.degree:
        raise DataError(
            f"It has only {plural(distinct, 'distinct value')}, and the degree must be less than "
            "that. Lower the degree."
        )
    coefficients = recurrence.coefficients() / sqrt(rule.rows.n)
    return Piecewise.polynomials(recurrence.origin, recurrence.unit, coefficients)


def _spline(transform: Transform) -> Learner[Piecewise]:
    sketch = yield from _summary(partial(sketch_of, partial(_values, transform)))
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
        # The formulaic library spaces these knots over the distinct values. That can be matched
        # only when the sketch holds every distinct value.
        inner = np.quantile(sketch.values, shares)
    else:
        inner = yield from learn_quantiles(partial(_values, transform), sketch, shares)
    return np.concatenate([[lower], inner, [upper]])


def _rcs_knots(transform: Transform) -> Learner[Floats]:
    """Place knots as R's `Hmisc::rcspline.eval` does, or say that the values are too few."""
    if transform.knots is not None:
        return np.array(transform.knots)
    read, count = partial(_values, transform), transform.knot_count
    sketch = yield from _summary(partial(sketch_of, read))
    knots: Floats = sketch.values[1:-1]
    if knots.size > count:
        knots = np.unique((yield from _quantile_knots(read, sketch, count)))
    if knots.size == count:
        return knots
    listed = ", ".join(f"{knot:.10g}" for knot in knots)
    advice = f"Ask for fewer, or give them, as in rcs(x, [{listed}])."
    raise DataError(
        f"Its values are so few or so tied that they give {plural(knots.size, 'knot')}, not "
        f"{count}. " + (advice if knots.size >= 3 else "Use it as it is, or as a category.")
    )


def _quantile_knots(read: Read, sketch: QuantileSketch, count: int) -> Learner[Floats]:
    outer = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025
    is_tied = sketch.weights / sketch.rows.total >= TIED_SHARE
    first: list[float] = []
    last: list[float] = []
    if not is_tied[1:-1].any() and is_tied.any():
        # A quantile sketch of many values keeps the extremes, but not always the values next to
        # them, so the values between the extremes are read again.
        inner = yield partial(sketch_of, partial(_between, read, *sketch.values[[0, -1]]))
        first = [inner.values[0]] if is_tied[0] else []
        last = [inner.values[-1]] if is_tied[-1] else []
        read = partial(_between, read, max(first, default=-inf), min(last, default=inf))
        sketch = yield partial(sketch_of, read)
    count -= len(first) + len(last)
    shares = np.linspace(outer if count > 2 else 0.5, 1 - outer, count)
    knots = yield from learn_quantiles(read, sketch, shares)
    if count > 1 and np.unique(knots).size < min(count, 3):
        knots = yield from learn_quantiles(read, sketch, np.linspace(outer, 1 - outer, 2 * count))
    if count > 1 and sketch.rows.n < SMALL_SAMPLE:
        rank = (FROM_END - 0.5) * sketch.rows.total / sketch.rows.n
        low, high = sketch.at(np.array([rank, sketch.rows.total - rank]))
        knots[0] = knots[0] if first else low
        knots[count - 1] = knots[count - 1] if last else high
    return np.concatenate([first, knots, last])


def _column_sums(transform: Transform, basis: Piecewise, rows: Evaluator) -> Total:
    values, weights = rows.sample(transform.argument)
    return Total(np.array(basis(values)) @ (np.ones(values.size) if weights is None else weights))


def b_splines(knots: Floats, degree: int) -> Piecewise:
    """Build every B-spline on the knots. Beyond the bounds, the end polynomials continue.

    Where ties put a knot on the upper bound, the basis stays continuous there, unlike formulaic's.
    """
    from scipy.interpolate import BSpline

    breaks, origins, unit = _pieces(knots)
    padded = (np.pad(knots, degree, mode="edge") - breaks[0]) / unit
    splines = BSpline(padded, np.eye(padded.size - degree - 1), degree)
    # The piece beyond the upper bound continues the polynomial before it, so its Taylor series is
    # taken just inside that bound.
    points = np.minimum((origins - breaks[0]) / unit, np.nextafter(1, 0))
    taylor = [splines(points, order).T / factorial(order) for order in range(degree + 1)]
    return Piecewise(breaks, origins, unit, np.stack(taylor, axis=1))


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


def restricted_cubic_splines(knots: Floats) -> Piecewise:
    """Build the basis of Harrell's `rms`: x, and a cubic for each knot t but the last two, u and v.

    The cubic is ``(x - t)+^3 - (x - u)+^3 (v - t) / (v - u) + (x - v)+^3 (u - t) / (v - u)``,
    divided by the square of the knots' range. It is straight beyond the ends.
    """
    knots, origins, unit = _pieces(knots)
    distances = (origins - knots[:, None]) / unit
    is_past = np.arange(origins.size) > np.arange(knots.size)[:, None]
    cubes = np.stack([comb(3, k) * distances ** (3 - k) * is_past for k in range(4)], axis=1)
    share = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None, None]
    curves = unit * (cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1])
    # Past the last knot the squares and cubes cancel exactly, so their rounding error is cleared.
    curves[:, 2:, -1] = 0.0
    line = np.zeros((1, 4, origins.size))
    line[0, 0], line[0, 1] = origins, unit
    return Piecewise(knots, origins, unit, np.concatenate([line, curves]))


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
