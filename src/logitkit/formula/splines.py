"""Spline bases on given knots, as piecewise polynomials.

`knots` is sorted and has the two bounds at its ends. The first and last pieces lie outside the
bounds, and so decide how a model extrapolates.
"""

import numpy as np

from logitkit.arrays import Floats
from logitkit.formula.piecewise import Piecewise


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
