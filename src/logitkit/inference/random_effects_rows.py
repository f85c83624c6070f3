"""What random effects add to the log-odds of some rows, and to the errors of those."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from logitkit.arrays import Floats
from logitkit.families.averaged import averaged_log_odds
from logitkit.fitted.predictor import Predictor

# The averaged log-odds are differenced over this change of the linear predictor. It leaves them
# six digits.
STEP = 1e-3
CONSERVATIVE = (
    "For a known group, the uncertainty of its own effect is added to that of the coefficients. "
    "The two partly cancel, so the interval errs on the wide side, most of all for a large group."
)


@dataclass(frozen=True)
class FixedRows:
    """Rows without random effects, whose linear predictors are left as they are."""

    linear_predictors: Floats  # rows x equations

    def chain(self, rows: slice, changes: Floats, of_variances: Floats) -> Floats:
        """How these `rows` move, given `changes` of their fixed part and those `of_variances`."""
        return changes

    def own_variance(self, rows: slice) -> Floats | None:
        """The variance of the log-odds that is due to known groups' effects."""
        return None

    def notes(self) -> list[str]:
        return []

    @property
    def variances(self) -> int:
        """How many variances and covariances the rows depend on."""
        return 0


@dataclass(frozen=True)
class GroupedRows(FixedRows):
    """Rows whose one linear predictor is their log-odds, with known groups or averaged over new."""

    by_fixed: Floats  # the derivative by the fixed part
    by_entry: Floats  # rows x the entries of the covariance matrices
    of_known_groups: Floats  # the variance of those groups' effects on the linear predictor

    def chain(self, rows: slice, changes: Floats, of_variances: Floats) -> Floats:
        return np.asarray(self.by_fixed[rows, None] * changes + self.by_entry[rows] @ of_variances)

    def own_variance(self, rows: slice) -> Floats:
        return self.by_fixed[rows] ** 2 * self.of_known_groups[rows]

    def notes(self) -> list[str]:
        return [CONSERVATIVE] if (self.own_variance(slice(None)) > 0).any() else []

    @property
    def variances(self) -> int:
        return int(self.by_entry.shape[1])


def with_random_effects(predictor: Predictor, fixed: Floats, frame: Any, unseen: str) -> FixedRows:
    """Add any random effects to the `fixed` linear predictors of the rows of `frame`."""
    if predictor.random is None:
        return FixedRows(fixed)
    with np.errstate(invalid="ignore", over="ignore"):  # unscorable rows hold anything
        shift, variance, own, products = predictor.random.row_effects(frame, unseen, errors=True)
        moved = (fixed[:, 0] + shift + move for move in (-STEP, 0.0, STEP))
        down, centre, up = (averaged_log_odds(one, variance) for one in moved)
        slope, curvature = (up - down) / (2 * STEP), (up - 2 * centre + down) / STEP**2
        # A probability's derivative by the variance is half of its second derivative by the mean.
        by_variance = (curvature + (1 - 2 * expit(centre)) * slope**2) / 2
        return GroupedRows(centre[:, None], slope, by_variance[:, None] * products, own)
