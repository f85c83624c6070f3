"""The random effects of a fitted model: their distribution, each group's own, and scoring."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import RANDOM
from logitkit.errors import UnavailableError, require_one_of
from logitkit.estimators.covariance import Covariance
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.pooling import between_root, joined_roots, pool_scalars
from logitkit.families.averaged import averaged_log_odds
from logitkit.formula.groups import NEW, UNLABELLED, Groups, Slopes
from logitkit.problem.groupings import outermost
from logitkit.tables.request import ColumnRequest
from logitkit.text import option

NO_GROUPS = (
    "This copy of the model was made by `with_random`, and so does not hold the groups' own "
    "effects. Use the model that it was made from."
)


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """Each training group's conditional mode and covariance, given the estimates."""

    groups: Groups
    modes: Floats  # groups x columns
    covariances: Floats  # groups x columns x columns

    @property
    def errors(self) -> Floats:
        return np.asarray(np.sqrt(self.covariances.diagonal(0, 1, 2).clip(0)))


@dataclass(frozen=True, eq=False)
class Component:
    """The effects of one grouping, which are normal with mean zero."""

    variables: tuple[str, ...]  # whose labels define the groups
    slopes: Slopes
    count: int  # of groups in the training rows
    covariance: Floats
    sd_errors: Floats  # NaN where there is none
    mean_variance: float  # of a row's effect, over the training rows
    is_singular: bool
    known: GroupEffects | None  # None if every group is to be treated as new

    @property
    def name(self) -> str:
        return ":".join(self.variables)

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def is_zero(self) -> bool:
        """Whether it leaves every score as it is, so that scoring need not read its columns."""
        return not self.covariance.any()

    @property
    def entries(self) -> Floats:
        """The covariance's lower triangle, row by row."""
        return np.asarray(self.covariance[np.tril_indices(len(self.covariance))])

    @staticmethod
    def products(columns: Floats) -> Floats:
        """Return rows x `entries`: what each is multiplied by in the variance of a row's effect."""
        i, j = np.tril_indices(columns.shape[1])
        return np.asarray(columns[:, i] * columns[:, j] * np.where(i == j, 1.0, 2.0))


class RowEffects(NamedTuple):
    shift: Floats  # the sum of the effects of each row's known groups
    variance: Floats  # of the sum of those of its new groups
    # If asked for: the conditional variance of `shift`, and the `products` that give `variance`.
    shift_variance: Floats
    products: Floats


@dataclass(frozen=True, eq=False)
class RandomEffects:
    components: Sequence[Component]
    points: int  # of quadrature; 1 is the Laplace approximation
    outer: int  # the component whose groups are the independent units
    # The error of the `entries` is `sensitivity` times that of the coefficients, plus an
    # independent one whose covariance has the root `residual_root`.
    sensitivity: Floats
    residual_root: Floats
    mode: str = "group"  # one of `RANDOM`

    @classmethod
    def of(cls, estimate: Estimate) -> "RandomEffects":
        assert estimate.random is not None
        fit, groupings, components = estimate.random.fit, estimate.mapping.problem.groupings, []
        for k, grouping in enumerate(groupings):
            count, width = grouping.count, len(grouping.slopes.names)
            known = GroupEffects(
                grouping.groups,
                fit.modes[k] if fit else np.zeros((count, width)),
                fit.mode_covariances[k] if fit else np.zeros((count, width, width)),
            )
            component = Component(
                grouping.groups.variables,
                grouping.slopes,
                count,
                fit.covariances[k] if fit else np.zeros((width, width)),
                fit.sd_errors[k] if fit and fit.converged else np.full(width, np.nan),
                estimate.random.mean_variances[k],
                bool(fit and fit.is_singular[k]),
                known,
            )
            components.append(component)
        errors = _entry_errors(estimate, sum(len(one.entries) for one in components))
        return cls(components, max(fit.points) if fit else 1, outermost(groupings), *errors)

    @property
    def parameters(self) -> int:
        return sum(one.slopes.parameters for one in self.components)

    @property
    def entries(self) -> Floats:
        return np.concatenate([one.entries for one in self.components])

    def with_df(self, covariance: Covariance) -> Covariance:
        """Give the coefficients' covariance the degrees of freedom that the groups leave it."""
        return covariance

    def as_clusters(self) -> dict[str, str]:
        """The option that would make the outermost groups clusters, if one column labels them."""
        outer = self.components[self.outer]
        return {"cluster": outer.name} if len(outer.variables) == 1 else {}

    def outline(self) -> list[Any]:
        """What must be the same in the fits that are pooled."""
        return [
            (
                one.name,
                one.slopes.names,
                one.count,
                one.known and one.known.groups.labels().tolist(),
            )
            for one in self.components
        ]

    def pooled(self, each: Sequence["RandomEffects"], coef: Floats) -> "RandomEffects":
        """Apply Rubin's rules to the fits to several completed tables, whose `coef` are rows."""
        m, by_fit = len(each), (one.components for one in each)
        components = [_pooled(fits) for fits in zip(*by_fit, strict=True)]
        sensitivity = np.mean([one.sensitivity for one in each], axis=0)
        residuals = np.array([one.entries for one in each]) - coef @ sensitivity.T
        within = (one.residual_root / np.sqrt(m) for one in each)
        root = joined_roots(*within, between_root(residuals))
        return replace(self, components=components, sensitivity=sensitivity, residual_root=root)

    def joint_root(self, root: Floats) -> Floats:
        """Extend a root of the coefficients' covariance with a row for each of the `entries`."""
        blank = np.zeros((len(root), self.residual_root.shape[1]))
        return np.block([[root, blank], [self.sensitivity @ root, self.residual_root]])

    def using(self, mode: str) -> "RandomEffects":
        """Predict in another way. Only ``"group"`` keeps the groups' labels and effects."""
        require_one_of("random", mode, RANDOM)
        if mode == "group" and self.mode != "group":
            raise UnavailableError(f"{option('random', 'group')} is not possible. {NO_GROUPS}")
        everything = [one.name for one in self.components]
        return self if mode == self.mode else replace(self.forgetting(everything), mode=mode)

    def forgetting(self, names: Collection[str]) -> "RandomEffects":
        """Treat every group of these groupings as new."""
        kept = [replace(one, known=None) if one.name in names else one for one in self.components]
        return replace(self, components=kept)

    @cached_property
    def active(self) -> list[Component]:
        """The components that can move a score."""
        return [] if self.mode == "zero" else [one for one in self.components if not one.is_zero]

    @cached_property
    def label_levels(self) -> dict[str, Sequence[object]]:
        """The columns of labels that scoring reads, with the labels seen at fitting."""
        groups = [one.known.groups for one in self.active if one.known]
        return {name: one.levels[k] for one in groups for k, name in enumerate(one.variables)}

    def extend(self, request: ColumnRequest) -> ColumnRequest:
        """Add the columns that the random effects need to those of the fixed ones."""
        encoders = [encoder for one in self.active for encoder in one.slopes.encoders]
        levels = {name: found for one in encoders for name, found in one.levels.items()}
        kinds = {name: kind for one in encoders for name, kind in one.state.kinds.items()}
        numbers = (name for name in kinds if kinds[name] == "number" and name not in levels)
        columns = tuple(dict.fromkeys((*request.columns, *kinds, *self.label_levels)))
        return replace(
            request,
            columns=columns,
            optional=tuple(name for name in request.optional if name not in columns),
            levels={**self.label_levels, **levels, **request.levels},
            numeric=tuple(dict.fromkeys((*request.numeric, *numbers))),
        )

    def row_effects(self, frame: pd.DataFrame, unseen: str, errors: bool = False) -> RowEffects:
        """`shift` is NaN for a row that cannot be scored. `errors` asks for all four parts."""
        shift, variance, shift_variance = np.zeros((3, len(frame)))
        products = np.zeros((len(frame), len(self.sensitivity) * errors))
        ends = np.cumsum([len(one.entries) for one in self.components])
        for component, end in zip(self.components, ends, strict=True):
            if component not in self.active:
                continue
            columns, known = component.slopes.matrix(frame, unseen), component.known
            codes = known.groups.find(frame) if known else np.full(len(frame), NEW)
            columns[codes == UNLABELLED] = np.nan
            new, old = np.flatnonzero(codes < 0), np.flatnonzero(codes >= 0)
            variance[new] += (columns[new] @ component.covariance * columns[new]).sum(axis=1)
            if errors:
                products[new, end - len(component.entries) : end] = component.products(columns[new])
            if known:
                columns, codes = columns[old], codes[old]
                shift[old] += (columns * known.modes[codes]).sum(axis=1)
            if known and errors:
                spreads = known.covariances[codes]
                shift_variance[old] += np.einsum("ij,ijk,ik->i", columns, spreads, columns)
        shift[~np.isfinite(variance)] = np.nan
        return RowEffects(shift, variance.clip(0), shift_variance.clip(0), products)

    def log_odds(self, fixed: Floats, frame: pd.DataFrame, unseen: str) -> Floats:
        """Add known groups' effects to the `fixed` scores, and average over those of new groups."""
        with np.errstate(invalid="ignore", over="ignore"):  # unscorable rows hold anything
            effects = self.row_effects(frame, unseen)
            return averaged_log_odds(fixed + effects.shift, effects.variance)


def _pooled(fits: Sequence[Component]) -> Component:
    """Average the variances and the groups' effects, and add to their errors how they differ."""
    m, first, known = len(fits), fits[0], None
    if found := [one.known for one in fits if one.known]:
        modes = np.array([one.modes for one in found])
        apart = modes - modes.mean(axis=0)
        between = np.einsum("kgi,kgj->gij", apart, apart) * (1 + 1 / m) / (m - 1)
        within = np.mean([one.covariances for one in found], axis=0)
        known = GroupEffects(found[0].groups, modes.mean(axis=0), within + between)
    sds, errors = np.array([one.sd for one in fits]), np.array([one.sd_errors for one in fits])
    return replace(
        first,
        covariance=np.mean([one.covariance for one in fits], axis=0),
        sd_errors=pool_scalars(sds, errors, np.inf)[1],
        mean_variance=sum(one.mean_variance for one in fits) / m,
        is_singular=all(one.is_singular for one in fits),
        known=known,
    )


def _entry_errors(estimate: Estimate, entries: int) -> tuple[Floats, Floats]:
    """Regress the errors of the covariances' entries on those of the coefficients."""
    mapping, free = estimate.mapping, estimate.objective.free
    fit, width = estimate.random and estimate.random.fit, len(mapping.layout.positions)
    if not (fit and fit.converged):
        return np.zeros((entries, width)), np.zeros((entries, entries))
    joint, size = fit.joint_covariance, len(free)
    scales = np.sqrt(joint.diagonal()[:size])
    correlations = joint[:size, :size] / np.outer(scales, scales)
    by_error = np.linalg.lstsq(correlations, joint[:size, size:] / scales[:, None], rcond=None)[0]
    residual = joint[size:, size:] - joint[size:, :size] / scales @ by_error
    sizes = np.sqrt(joint.diagonal()[size:]).clip(1e-150)
    variances, axes = np.linalg.eigh(residual / np.outer(sizes, sizes))
    # The coefficients are a linear function of the free parameters, and determine them.
    reported = mapping.report(np.eye(mapping.likelihood.size)[free]) * scales[:, None]
    lengths = np.linalg.norm(reported, axis=0)
    lengths[lengths == 0] = 1.0
    sensitivity = np.linalg.lstsq(reported / lengths, by_error, rcond=None)[0].T / lengths
    return sensitivity, sizes[:, None] * axes * np.sqrt(variances.clip(0))
