"""The parts of a model file that hold the covariance, each kind with its own checks."""

import math
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from logitkit.arrays import Floats
from logitkit.estimators.bias_reduction import CompactMoments
from logitkit.estimators.covariance import BlindSpots, Covariance, Satterthwaite
from logitkit.estimators.covariance_types import CR2, Clustered, TwoWayClustered
from logitkit.estimators.pooling import PooledCovariance
from logitkit.fitted.fitted import Fitted
from logitkit.formula.encoder_json import Count, Finite, Positive, Size, expect, nullable


class SavedSatterthwaite(Struct):
    """The degrees of freedom of CR2 errors, as sums that hold nothing of any one cluster.

    `df` has an entry per standard error. A small model also has the matrices, which are flat. For a
    contrast ``c``, let ``u = c basis``, and let ``v`` be the upper triangle of ``u'u``. Its degrees
    of freedom are ``2 (u expected u')**2 / (v form v')``.
    """

    df: list[Positive | None]
    basis: list[Finite] | None = None
    expected: list[Finite] = []  # the upper triangle of each matrix, row by row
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
    """The places of the errors that are `withheld`, and what decides that for a contrast.

    `whole` is a root of the model-based covariance. `unseen` is a root of the part that rests on
    single clusters or, with `of_bounds`, on an active bound. Both are flat, with a row for each
    reported number.
    """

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


class SavedPooling(Struct):
    """`riv` is the relative increase in variance of each standard error."""

    # How many columns of the covariance's square root belong to the within-imputation covariance.
    within: Count
    riv: list[Size]

    def restored(self, plain: Covariance, m: int) -> Covariance:
        """If the df of complete data vary by contrast, `plain` also holds those."""
        columns = self.within if plain.root is None else plain.root.shape[1]
        expect("pooling", m > 1 and len(self.riv) == len(plain.errors) and self.within <= columns)
        shared = plain.shared_fields()
        complete = plain if plain.has_varying_df else None
        riv = np.array(self.riv)
        return PooledCovariance(**shared, m=m, within=self.within, riv=riv, complete=complete)


class SavedCovariance(Struct, kw_only=True):
    """These lie at the top level of the file, among the other parts of a `SavedModel`.

    Attributes:
        standard_errors: Those of `coef`, row by row, and then those of the cutpoints.
        covariance_root: A matrix ``R`` with a row per standard error. The covariance is ``R R'``.
        clusters: The number of clusters, for cluster-robust errors.
        df: The degrees of freedom of Wald tests, which otherwise use the normal distribution. For
            a pooled model, they are those of complete data.
        matrix_df: The degrees of freedom of the covariance itself, for Hotelling's test.
    """

    standard_errors: list[Size] | None = None
    covariance_root: list[list[Finite]] | None = None
    clusters: Annotated[int, Meta(gt=1, lt=2**62)] | None = None
    df: Annotated[float, Meta(gt=0)] | None = None
    matrix_df: Positive | None = None
    satterthwaite: SavedSatterthwaite | None = None
    blind_spots: SavedBlindSpots | None = None
    pooling: SavedPooling | None = None

    def covariance(self, fitted: Fitted) -> Covariance | None:
        """`fitted` is the rest of the model, with which these parts must agree."""
        facts, size, covariance = fitted.facts, fitted.parameters.reported, None
        if self.standard_errors is not None:
            covariance = Covariance(
                self.array("standard_errors", size),
                None if self.covariance_root is None else self.array("covariance_root", size, -1),
                self.clusters,
                self.df or math.inf,
                matrix_df=self.matrix_df or math.inf,
            )
            # The plain cluster covariance is exempt from this check, because it has a Satterthwaite
            # correction in some fits and not in others.
            if facts.covariance not in (Clustered.name, TwoWayClustered.name):
                is_adjusted = facts.covariance == CR2.name and self.clusters is not None
                expect("satterthwaite", is_adjusted == (self.satterthwaite is not None))
            for part in filter(None, [self.satterthwaite, self.blind_spots]):
                covariance = part.restored(covariance)
            covariance = fitted.with_group_df(covariance)
        # A stacked fit and a rescaled one have no covariance to pool.
        is_pooled = facts.imputation and not facts.imputation.is_stacked and facts.slope is None
        expect("pooling", bool(is_pooled) == bool(self.pooling and covariance))
        if facts.imputation and self.pooling and covariance:
            return self.pooling.restored(covariance, facts.imputation.m)
        return covariance

    def array(self, part: str, *shape: int) -> Floats:
        """Return a part that must have `shape`, in which -1 stands for any length."""
        try:
            values = np.array(getattr(self, part), np.float64)
        except ValueError:  # NumPy raises this if the rows have unequal lengths.
            values = np.array(0.0)
        expect(part, values.ndim == len(shape))
        expect(part, all(size in (-1, values.shape[axis]) for axis, size in enumerate(shape)))
        return values


def covariance_parts(covariance: Covariance | None, is_small: bool) -> dict[str, Any]:
    """The fields of a `SavedCovariance`. Only a model that `is_small` keeps its matrices."""
    if covariance is None:
        return dict.fromkeys(SavedCovariance.__struct_fields__)
    complete: Covariance | None = covariance
    pooling = None
    if isinstance(covariance, PooledCovariance):
        complete = covariance.complete
        pooling = SavedPooling(covariance.within, covariance.riv.tolist())
    return {
        "standard_errors": covariance.errors,
        "covariance_root": covariance.root if is_small else None,
        "clusters": covariance.clusters,
        "df": covariance.df if covariance.df < math.inf else None,
        "matrix_df": covariance.matrix_df if covariance.matrix_df < math.inf else None,
        "satterthwaite": SavedSatterthwaite.of(complete),
        "blind_spots": SavedBlindSpots.of(complete, is_small),
        "pooling": pooling,
    }
