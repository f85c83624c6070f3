"""The random effects' part of the model file: its schema, and the checks between its fields."""

import math
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from logitkit.arrays import Floats
from logitkit.choices import RANDOM
from logitkit.estimators.few_groups import GroupDf
from logitkit.fitted.random_effects import Component, GroupEffects, RandomEffects
from logitkit.formula import Encoder, encoder_json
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
from logitkit.formula.formula import RandomSpec
from logitkit.formula.groups import Groups, Slopes
from logitkit.limits import RANDOM_COLUMNS

# A matrix with an eigenvalue below this is not a correlation matrix, even allowing for rounding.
LEAST_EIGENVALUE = -1e-9
# If the matrices that give the degrees of freedom of contrasts hold more numbers than this, a model
# file leaves them out. It still keeps each coefficient's degrees of freedom.
SAVED_FORMS = 1_000_000


def _array(values: list[Any], *shape: int) -> Floats:
    """Arrays are stored flat, row by row. A null becomes NaN."""
    expect("random", len(values) == math.prod(shape))
    return np.array(values, np.float64).reshape(shape)


def _covariance(values: list[float], width: int) -> Floats:
    covariance = _array(values, width, width)
    sizes = np.sqrt(np.abs(covariance.diagonal())).clip(1e-150)
    with np.errstate(over="ignore"):
        scaled = covariance / np.outer(sizes, sizes)
    expect("random", bool(np.abs(scaled).max() < 2 and np.allclose(scaled, scaled.T)))
    expect("random", covariance.diagonal().min() >= 0)
    expect("random", np.linalg.eigvalsh(scaled)[0] > LEAST_EIGENVALUE)
    return covariance


class SavedGroupDf(Struct):
    """Sums over the groups that give a contrast's degrees of freedom, at least `least_df`."""

    basis: list[Finite]
    forms: list[Finite]
    least_df: Positive

    def restored(self, size: int) -> GroupDf:
        width = len(self.basis) // max(size, 1)
        expect("random", 0 < width**2 <= len(self.forms))
        forms = _array(self.forms, len(self.forms) // width**2, width, width)
        return GroupDf(_array(self.basis, size, width), forms, self.least_df)


class SavedGroups(Struct):
    """The `levels` of each column of labels, and each group's `modes` and their covariance."""

    levels: list[list[SavedLevel]]
    # If several columns define the groups, this lists each group's level in each of the columns.
    cells: list[list[Count]] | None
    modes: list[Finite]
    covariances: list[Finite]

    def restored(self, variables: tuple[str, ...], count: int, width: int) -> GroupEffects:
        modes, sizes = _array(self.modes, count, width), [len(one) for one in self.levels]
        cells = self.cells or [list(range(count))]
        expect("random", len(self.levels) == len(cells) == len(variables))
        expect("random", math.prod(sizes) < 2**62 and (len(sizes) > 1 or not self.cells))
        for levels, places in zip(self.levels, cells, strict=True):
            expect("random", are_levels(levels) and len({type(x) is str for x in levels}) == 1)
            expect("random", len(places) == count and len(set(places)) == len(levels) > max(places))
        expect("random", len(set(zip(*cells, strict=True))) == count)
        groups = Groups(variables, self.levels, np.array(cells).T)
        return GroupEffects(groups, modes, _array(self.covariances, count, width, width))


class SavedComponent(Struct):
    """The random effects of one grouping. Arrays are flat, row by row.

    Attributes:
        encoders: One for each of the grouping's terms.
        count: The number of groups.
        covariance: That of the effects.
        sd_errors: The standard error of each standard deviation.
        mean_variance: The variance of a row's effect, averaged over the training rows.
        singular: Whether the fit is on the boundary.
        groups: Null unless the model's `mode` is "group".
        whitening: The groups' covariances, and the model's `sensitivity` and `residual_root`,
            refer to the columns times this matrix. If it is absent, they refer to the columns.
        whitened: The covariance of the effects in those terms.
        sd_df: A pair per column: the degrees of freedom of its variance, and those that the
            coefficients took.
    """

    encoders: list[SavedEncoder]
    count: Annotated[int, Meta(ge=2, lt=2**62)]
    covariance: list[Finite]
    sd_errors: list[Size | None]
    mean_variance: Size
    singular: bool
    groups: SavedGroups | None
    whitening: list[Finite] | None = None
    whitened: list[Finite] | None = None
    sd_df: list[Size] | None = None

    def restored(self, spec: RandomSpec) -> Component:
        expect("random", [one.formula for one in self.encoders] == [f.text for f, _ in spec.parts])
        slopes = Slopes([one.restored() for one in self.encoders], [on for _, on in spec.parts])
        expect("random", (width := len(slopes.names)) <= RANDOM_COLUMNS)
        covariance = whitened = _covariance(self.covariance, width)
        whitening: Floats = np.eye(width)
        sd_df = None
        if self.whitening is not None:
            whitening = _array(self.whitening, width, width)
            whitened = _covariance(self.whitened or [], width)
            expect("random", bool(whitening.diagonal().all()) and not np.tril(whitening, -1).any())
        if self.sd_df is not None:
            sd_df = _array(self.sd_df, width, 2)
        return Component(
            spec.variables,
            slopes,
            self.count,
            covariance,
            _array(self.sd_errors, width),
            self.mean_variance,
            self.singular,
            self.groups.restored(spec.variables, self.count, width) if self.groups else None,
            whitening,
            whitened,
            sd_df,
        )


class SavedRandom(Struct):
    """The random effects of a model.

    Attributes:
        points: The number of quadrature points.
        outer: The index of the outer component.
        sensitivity: The errors of the covariances' lower triangles are this times the errors of
            the coefficients and cutpoints, plus independent ones with the root `residual_root`.
        mode: How the model predicts, as chosen by `with_random`.
        sd_limits: The 95% profile limits of each standard deviation.
        df: With few groups, each coefficient's and cutpoint's degrees of freedom.
    """

    components: list[SavedComponent]  # in the order of the formula's groupings
    points: Annotated[int, Meta(ge=1, lt=2**31)]
    outer: Count
    sensitivity: list[Finite]
    residual_root: list[Finite]
    mode: str
    sd_limits: list[Size | None] | None = None  # null stands for infinity
    df: list[Positive | None] | None = None  # null where a coefficient has no valid error
    group_df: SavedGroupDf | None = None

    def restored(self, encoder: Encoder | None, size: int) -> tuple[RandomEffects, Floats | None]:
        """Also return the profile limits of the standard deviations, if they were kept.

        `size` is the number of coefficients and cutpoints.
        """
        formula = encoder.recipe.formula if encoder else None
        specs = formula.random if formula else ()
        expect("random", self.outer < len(self.components) == len(specs) and self.mode in RANDOM)
        parts = [one.restored(spec) for one, spec in zip(self.components, specs, strict=True)]
        expect("random", all((one.known is None) != (self.mode == "group") for one in parts))
        entries = sum(len(one.entries) for one in parts)
        sensitivity = _array(self.sensitivity, entries, size)
        root, limits = _array(self.residual_root, entries, entries), None
        if self.sd_limits is not None:
            limits = _array(self.sd_limits, sum(len(one.sd) for one in parts), 2)
            limits[np.isnan(limits)] = np.inf
        df = None if self.df is None else _array(self.df, size)
        group_df = self.group_df.restored(size) if self.group_df else None
        fields = parts, self.points, self.outer, sensitivity, root, self.mode, df, group_df
        return RandomEffects(*fields), limits


def to_saved(random: RandomEffects, sd_limits: Floats | None) -> SavedRandom:
    group_df = None
    if (groups := random.group_df) and groups.forms.size <= SAVED_FORMS:
        basis, forms = groups.basis.ravel().tolist(), groups.forms.ravel().tolist()
        group_df = SavedGroupDf(basis, forms, groups.least_df)
    return SavedRandom(
        [_saved_component(one) for one in random.components],
        int(random.points),
        random.outer,
        random.sensitivity.ravel().tolist(),
        random.residual_root.ravel().tolist(),
        random.mode,
        None if sd_limits is None else nullable(sd_limits),
        None if random.own_df is None else nullable(random.own_df),
        group_df,
    )


def _saved_component(component: Component) -> SavedComponent:
    groups = None
    if known := component.known:
        groups = SavedGroups(
            known.groups.levels,
            known.groups.cells.T.tolist() if len(known.groups.variables) > 1 else None,
            known.modes.ravel().tolist(),
            known.covariances.ravel().tolist(),
        )
    encoders: list[Any] = [encoder_json.to_plain(one) for one in component.slopes.encoders]
    return SavedComponent(
        encoders,
        component.count,
        component.covariance.ravel().tolist(),
        nullable(component.sd_errors),
        component.mean_variance,
        component.is_singular,
        groups,
        component.whitening.ravel().tolist(),
        component.whitened.ravel().tolist(),
        None if component.sd_df is None else component.sd_df.ravel().tolist(),
    )
