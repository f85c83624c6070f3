"""Resample a model with random effects, so that it is judged on groups that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from logitkit.arrays import is_constant_within
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.inference.sampling.plan import for_resampling
from logitkit.problem.groupings import Grouping
from logitkit.problem.observations import Observations


@dataclass(frozen=True)
class HeldOutGroups:
    """The groupings whose groups are drawn or held out whole. Without random effects, none."""

    groupings: list[Grouping]
    fixed: set[str]  # the columns that the rest of the model reads

    @classmethod
    def of(cls, fitted: Fitted, rows: Observations) -> tuple["HeldOutGroups", Observations]:
        """Also return the rows, clustered so that related ones stay together."""
        if (random := fitted.predictor.random) is None:
            return cls([], set()), for_resampling(fitted, rows, "`validate`")
        groupings = (
            next(iter(fitted.members()))
            .require_training("`validate`", reads_rows=False)
            .problem.groupings
        )
        if rows.cluster is None:
            rows = replace(rows, cluster=np.resize(groupings[random.outer].codes, rows.rows))
        clusters = pd.factorize(rows.cluster)[0]
        whole = [
            one for one in groupings if is_constant_within(clusters[: len(one.codes)], one.codes)
        ]
        fixed = set(fitted.predictor.variables)
        for one in groupings:
            fixed.update(one.slopes.variables, () if one in whole else one.groups.variables)
        return cls(whole, fixed), rows

    def as_new(self, predictor: Predictor, like: Predictor) -> Predictor:
        """Predict as the model `like` does, but treat these groups as new."""
        if not (predictor.random and like.random):
            return predictor
        random = predictor.random.using(like.random.mode)
        return replace(predictor, random=random.forgetting([one.name for one in self.groupings]))

    def told_apart(self, sample: Observations) -> Observations:
        """Relabel a bootstrap sample, in which a group that was drawn twice is two groups."""
        if not self.groupings:
            return sample
        assert sample.positions is not None
        # The copies of a row are next to each other. With `trials`, each class is a row.
        keys = 2 * sample.positions + pd.factorize(sample.response)[0]
        places = np.arange(sample.rows)
        copies = places - np.maximum.accumulate(places * (np.diff(keys, prepend=-1) != 0))
        features = sample.features.rename(columns=str)
        for grouping in self.groupings:
            if not (free := [name for name in grouping.groups.variables if name not in self.fixed]):
                raise UnavailableError(
                    f"The bootstrap must relabel the groups of {grouping.name!r}, but other terms "
                    "use those labels too. Cross-validate instead, with model.validate('cv') in "
                    "Python."
                )
            features[free[0]] = pd.factorize(features[free[0]])[0] * sample.rows + copies
        return replace(sample, features=features)
