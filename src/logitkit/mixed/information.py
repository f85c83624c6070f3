"""How well the groups determine their variances, and what that means for the other estimates.

Near the fit the model is a linear mixed one. With ``C`` a group's conditional covariance, its rows
give the information ``N = I - C`` on its standardised effects, and the coefficients take ``L L'``
of it. What remains is the information of restricted maximum likelihood, as in Kenward and Roger
(1997), so a balanced design gets the degrees of freedom of its analysis of variance. Each term is
treated apart from the others.
"""

from dataclasses import dataclass, replace

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.lazy import cached_property, special
from logitkit.mixed.objective import MarginalObjective
from logitkit.mixed.search import Iterate
from logitkit.threads import linalg

# Standardised random effects carry no information when their variance is zero, so this small
# standard deviation is added to the estimate.
ADDED_SD = 0.01
# The derivatives of the random effects' modes are found by a finite difference with this step in
# the log-odds, which gives four correct digits.
DIFFERENCE = 1e-4
# If the groups outnumber the coefficients by this many, normal 95% intervals cover over 94% of the
# time.
MANY_GROUPS = 100
# Information below this share of one group's is treated as zero, since it may be only the error of
# the finite differences.
NO_INFORMATION = 1e-2


@dataclass(frozen=True)
class TermInformation:
    """Arrays have the groups on their first axis, and are for standardised effects."""

    factor: Floats  # the matrix that maps standardised effects to those of the whitened columns
    whitening: Floats
    pattern: Mask
    modes: Floats
    own: Floats  # ``N``
    taken: Floats | None = None  # ``L``, which is found only if the groups are few

    @cached_property
    def _unit(self) -> Floats:
        """A root of the covariance of an average group's own estimates of its effects."""
        sizes, axes = np.linalg.eigh(self.own.mean(axis=0))
        return np.asarray(axes / np.sqrt(sizes.clip(np.finfo(float).eps)))

    @cached_property
    def sd_df(self) -> Floats:
        """For each column: the df of its variance, and how many more the coefficients took."""
        found = []
        for loading in self.whitening @ self.factor @ self._unit:
            direction = self._unit @ loading / np.linalg.norm(loading)
            own = np.einsum("a,gab,b->g", direction, self.own, direction)
            # With many groups, assume that the coefficients use one degree of freedom, for the mean
            # of the effects.
            if self.taken is None:
                found.append([max(own.sum() ** 2 / (own @ own) - 1, NO_INFORMATION), 1.0])
                continue
            taken = np.einsum("a,gap->gp", direction, self.taken)
            shares = np.square(taken).sum(axis=1)
            squares = own @ own - 2 * own @ shares + np.square(taken.T @ taken).sum()
            scale = max((own - shares).sum(), 0.0) / max(squares, NO_INFORMATION)
            found.append([max(scale * (own - shares).sum(), NO_INFORMATION), scale * shares.sum()])
        return np.array(found)

    def forms(self) -> Floats:
        """The change in the whitened coefficients' covariance along each variance parameter.

        The parameters are independent, and have a variance of 2.
        """
        assert self.taken is not None
        own, taken, (i, j) = self.own, self.taken, np.nonzero(self.pattern)
        forms = np.array([taken[:, a].T @ taken[:, b] for a, b in zip(i, j, strict=True)])
        forms += forms.transpose(0, 2, 1).copy()

        def traces(left: Floats, right: Floats) -> Floats:
            """Sum ``trace(left E right F)`` over the groups, for each two parameters' changes."""
            sums = np.tensordot(left, right, (0, 0))
            pairs = [
                (a[:, None], c, b[:, None], d)
                for a, b in [(i, j), (j, i)]
                for c, d in [(i, j), (j, i)]
            ]
            return np.asarray(sum(sums[places] for places in pairs))

        flat, whole = forms.reshape(len(forms), -1), traces(own, own)
        restricted = whole - 2 * traces(own, taken @ taken.transpose(0, 2, 1)) + flat @ flat.T
        sizes, axes = linalg().eigh(restricted, whole)
        return np.tensordot(axes / np.sqrt(sizes.clip(NO_INFORMATION / len(own))), forms, (0, 0))

    def squared_errors(self) -> Floats:
        """Each group's matrix for the whitened columns, allowing for the variances' own error.

        It is the mean squared error of the group's modes if the variances are one standard error
        above their unbiased estimates. Without that, a variance that is estimated as zero would
        make every effect certain.
        """
        df, lost = max(self.sd_df[:, 0].min(), 1.0), self.sd_df[:, 1].max()
        identity = np.eye(len(self.factor))
        ratio = (df + lost) / special.chdtri(df, special.ndtr(1.0))
        wider = identity + (ratio - 1) * self._unit @ self._unit.T
        precision = np.linalg.inv(identity - self.own)
        errors = np.linalg.inv(precision - identity + np.linalg.inv(wider))
        moves = (errors @ precision - identity) @ self.modes[:, :, None]
        return np.asarray(self.factor @ (errors + moves * moves.transpose(0, 2, 1)) @ self.factor.T)


@dataclass(frozen=True)
class Information:
    terms: list[TermInformation]
    # A square root of the free coefficients' covariance. It is needed only if some term has few
    # groups.
    root: Floats | None

    @classmethod
    def at(
        cls, objective: MarginalObjective, fit: Iterate, root: Floats, whole: bool = False
    ) -> "Information":
        """`root` is roughly that of the coefficients' covariance.

        With `whole`, every term is treated as if its groups were few.
        """
        variances, fixed = objective.variances, len(objective.columns)
        objective = replace(objective, points=(1,) * len(variances.terms))
        x = np.append(fit.x[:fixed], variances.near(objective.factors(fit.x), ADDED_SD))
        point, terms = objective(x, fit), []
        posteriors = objective.likelihood.posteriors(point.state)
        for term, factor, one in zip(
            variances.terms, objective.factors(x), posteriors, strict=True
        ):
            own = np.eye(term.size) - one.covariances.T
            terms.append(TermInformation(factor, term.whitening, term.pattern, one.modes.T, own))
        many = np.inf if whole else MANY_GROUPS
        few = [k for k, one in enumerate(terms) if one.sd_df[:, 0].min() - fixed < many]
        if not (few and fixed):
            return cls(terms, None)

        curvatures, slopes = [], {k: list[Floats]() for k in few}
        for direction in np.pad(root, ((0, len(x) - fixed), (0, 0))).T:
            step = DIFFERENCE / objective.reach(direction)
            moved = objective(x + step * direction, point)
            curvatures.append((moved.gradient - point.gradient)[:fixed] @ root / step)
            after = objective.likelihood.posteriors(moved.state)
            for k in few:
                slopes[k].append((after[k].modes - posteriors[k].modes) / step)
        sizes, axes = np.linalg.eigh(np.add(curvatures, np.transpose(curvatures)) / 2)
        axes /= np.sqrt(np.abs(sizes))
        for k in few:
            terms[k] = replace(terms[k], taken=np.transpose(slopes[k]) @ axes)
        found = cls(terms, root @ axes)
        return found if found.least_df < many else cls(terms, None)

    @property
    def least_df(self) -> float:
        return float(min(one.sd_df[:, 0].min() for one in self.terms))

    def within_root(self) -> Floats:
        """A root of the part of the coefficients' covariance that the rows' own noise causes.

        The rest, ``L' L`` for whitened coefficients, is caused by the groups' effects.
        """
        assert self.root is not None
        size = len(self.root)
        taken = [one.taken.reshape(-1, size) for one in self.terms if one.taken is not None]
        shares, axes = np.linalg.eigh(np.eye(size) - sum(one.T @ one for one in taken))
        return np.asarray(self.root @ axes * np.sqrt(shares.clip(0)))

    def forms(self) -> Floats:
        return np.concatenate([one.forms() for one in self.terms if one.taken is not None])
