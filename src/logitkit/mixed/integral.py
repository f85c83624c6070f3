"""What integrating the random effects out of some rows gives."""

from typing import Any, NamedTuple

from logitkit.arrays import Floats


class Integral(NamedTuple):
    loss: float  # the negative log of the marginal likelihood
    slopes: Floats  # its derivative by each row's fixed score
    by_factor: list[Floats]  # and by each entry of each term's covariance factor
    state: Any  # the modes, from which a nearby evaluation starts


class Posterior(NamedTuple):
    """The normal approximation to one term's standardised effects, with groups on the last axis."""

    modes: Floats
    covariances: Floats
