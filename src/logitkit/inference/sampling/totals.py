"""The covariances of totals over a sample, from sums that are added up a run of rows at a time.

A unit moves an average over a population in two ways: *directly*, since its rows are among those
averaged, and *indirectly*, through the coefficients. The error of the average is the design's error
of their sum, which is the whole linearisation of Graubard and Korn (1999).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix, as_dense, scale_rows
from logitkit.estimators.sandwich import Totals, combined_totals, merge_totals, summed


class Contributions(NamedTuple):
    """What each of some rows or units adds, weights included."""

    direct: Floats  # to each of the totals that averages are made of
    gradients: Matrix  # to the gradient of the fit's loss, which may be sparse


class Moments(NamedTuple):
    """The three blocks of the cross-products, or of the covariance, of `Contributions`."""

    direct: Floats
    mixed: Floats  # totals x parameters
    gradients: Floats

    @classmethod
    def of(cls, contributions: Contributions, factors: Floats) -> "Moments":
        """Sum each row's cross-products times its factor."""
        direct, gradients = contributions
        weighted = direct * factors[:, None]
        squares = as_dense(gradients.T @ scale_rows(gradients, factors))
        return cls(direct.T @ weighted, np.asarray(gradients.T @ weighted).T, squares)

    def plus(self, other: "Moments") -> "Moments":
        return Moments(*map(np.add, self, other))


@dataclass(frozen=True)
class Tally:
    """Sums over some rows, which a `Sampling` makes and can `finish` into covariances."""

    finish: Callable[["Tally"], Moments]
    rows: int
    # By group, which is a cluster, a stratum or a replicate. A group may be in several of each.
    direct: list[Totals]
    gradients: list[Totals]
    squares: Moments | None  # of the rows, if each is a unit

    @classmethod
    def by_group(
        cls,
        groups: Integers,
        contributions: Contributions,
        finish: Callable[["Tally"], Moments],
        squares: Moments | None = None,
    ) -> "Tally":
        direct, gradients = (summed(groups, part) for part in contributions)
        return cls(finish, len(groups), [direct], [gradients], squares)

    def merge(self, later: "Tally") -> "Tally":
        return Tally(
            self.finish,
            self.rows + later.rows,
            merge_totals(self.direct, later.direct),
            merge_totals(self.gradients, later.gradients),
            self.squares and later.squares and self.squares.plus(later.squares),
        )

    def groups(self) -> tuple[Integers, Contributions]:
        """The groups, and the total of each."""
        keys, direct = combined_totals(self.direct)
        return keys, Contributions(as_dense(direct), combined_totals(self.gradients).gradients)

    def moments(self) -> Moments:
        return self.finish(self)


def as_one_stratum(squares: Moments, parts: Contributions, units: int) -> Moments:
    """The covariances of totals over independent `units`, which are the sums of `parts`."""
    totals = Contributions(*(np.asarray(part.sum(axis=0)).reshape(1, -1) for part in parts))
    centred = squares.plus(Moments.of(totals, np.array([-1 / units])))
    return Moments(*(block * units / (units - 1) for block in centred))


@dataclass(frozen=True)
class Population:
    """What the errors of averages over a population need, beyond the model's covariance."""

    covariance: Moments
    # Parameters x reported numbers: how those move when the gradient of the loss is disturbed.
    response: Floats

    def errors(self, jacobian: Floats, by_total: Floats, errors: Floats) -> Floats:
        """Add the direct part to `errors`, which are those of the indirect part alone.

        The averages have the derivatives `jacobian` by the reported numbers, and `by_total` by the
        totals.
        """

        def form(left: Floats, matrix: Floats, right: Floats) -> Floats:
            return np.asarray(((left @ matrix) * right).sum(axis=1))

        by_gradient, covariance = jacobian @ self.response.T, self.covariance
        indirect = np.maximum(form(by_gradient, covariance.gradients, by_gradient), 0.0)
        # The model's covariance may be refitted or bias-reduced, so scale this part to agree.
        scale = errors / np.where(indirect > 0, np.sqrt(indirect), 1.0)
        variances = scale**2 * indirect + form(by_total, covariance.direct, by_total)
        variances += 2 * scale * form(by_total, covariance.mixed, by_gradient)
        return np.asarray(np.sqrt(np.maximum(variances, 0.0)))
