"""Restricted cubic splines, with the knots and the basis of Harrell's `rms` package."""

from collections.abc import Callable
from functools import partial
from math import comb, inf

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.formula.chunk_statistics import Learner, QuantileSketch, learn_quantiles, sketch_of
from logitkit.formula.evaluator import Evaluator, WeightedValues
from logitkit.formula.expression import Piecewise
from logitkit.text import plural

# An extreme value that this share of the rows have, such as a dose of 0, gets a knot beside it.
TIED_SHARE = 0.05
# In a smaller sample, the outer knots are the fifth values from each end.
SMALL_SAMPLE, FROM_END = 100, 5

_Read = Callable[[Evaluator], WeightedValues]


def restricted_cubic_splines(knots: Floats) -> Piecewise:
    """Build x and, for each knot t but the last two, a cubic that is straight beyond the ends.

    With u and v the last two knots, that is ``(x - t)+^3 - (x - u)+^3 (v - t) / (v - u)
    + (x - v)+^3 (u - t) / (v - u)``, divided by the square of the knots' range.
    """
    origins, unit = np.r_[knots[0], knots], float(knots[-1] - knots[0])
    distances = (origins - knots[:, None]) / unit
    is_past = np.arange(origins.size) > np.arange(knots.size)[:, None]
    cubes = np.stack([comb(3, k) * distances ** (3 - k) * is_past for k in range(4)], axis=1)
    share = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None, None]
    curves = unit * (cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1])
    curves[:, 2:, -1] = 0.0  # these cancel, but for rounding
    line = np.zeros((1, 4, origins.size))
    line[0, 0], line[0, 1] = origins, unit
    return Piecewise(knots, origins, unit, np.concatenate([line, curves]))


def learn_knots(read: _Read, sketch: QuantileSketch, count: int) -> Learner[Floats]:
    """Place `count` knots as `rcspline.eval` does, or say why the values have no room for them."""
    if sketch.values.size - 2 <= count:
        knots = sketch.values[1:-1]
    else:
        knots = yield from _quantile_knots(read, sketch, count)
    knots = np.unique(knots)
    if knots.size == count:
        return knots
    listed = ", ".join(f"{knot:.10g}" for knot in knots)
    advice = f"Ask for fewer, or give them, as in rcs(x, [{listed}])."
    raise DataError(
        f"Its values are so few or so tied that they give {plural(knots.size, 'knot')}, not "
        f"{count}. " + (advice if knots.size >= 3 else "Use it as it is, or as a category.")
    )


def _quantile_knots(read: _Read, sketch: QuantileSketch, count: int) -> Learner[Floats]:
    outer = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025
    is_tied = sketch.weights / sketch.rows.total >= TIED_SHARE
    first: list[float] = []
    last: list[float] = []
    if not is_tied[1:-1].any() and is_tied.any():
        # A sketch of many values keeps its extremes, but not always their neighbours.
        inner = yield partial(sketch_of, partial(_between, read, *sketch.values[[0, -1]]))
        first, last = [inner.values[0]] * int(is_tied[0]), [inner.values[-1]] * int(is_tied[-1])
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


def _between(read: _Read, low: float, high: float, rows: Evaluator) -> WeightedValues:
    sample = read(rows)
    return sample.take((low < sample.values) & (sample.values < high))
