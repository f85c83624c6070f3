"""What an encoder makes of a table: numeric columns and category codes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from logitkit.arrays import Array, Floats, Integers, Mask

if TYPE_CHECKING:
    from logitkit.formula.averaging import Averaged


class Coded(NamedTuple):
    """Model columns of which at most one is non-zero in any row.

    Row ``i`` has ``values[i]`` (1 if `values` is None) in column ``positions[places[codes[i]]]``.
    A place of -1 stands for no column, as for a baseline level. Codes are the table's own where
    possible, and never negative; `positions` is the same for every table.
    """

    codes: Integers
    places: Integers
    positions: Integers
    values: Floats | None = None


class Encoded(NamedTuple):
    """The model columns of some rows. Positions index the encoder's `names`.

    The intercept, if any, has position 0 and appears in neither `numeric` nor `coded`. A numeric
    column is the table's own array wherever no arithmetic was needed, so it must not be written
    to. Rows marked in `unscorable` hold arbitrary numbers and valid codes.
    """

    rows: int
    numeric: list[Array]
    numeric_positions: Integers
    coded: list[Coded]
    unscorable: Mask | None = None
    # For rows with a level that was not seen at fitting, these add an average over the known
    # levels.
    averaged: Sequence["Averaged"] = ()

    def narrowed(self, intercept: bool) -> tuple["Encoded", Integers]:
        """Leave out the coded columns that are zero in every row. Also return which are kept."""
        reached = [np.unique(one.places[one.places >= 0]) for one in self.coded]
        used = [one.positions[places] for one, places in zip(self.coded, reached, strict=True)]
        first = np.arange(int(intercept))
        kept = np.sort(np.concatenate([first, self.numeric_positions, *used]))
        coded = [
            one._replace(
                places=np.where(one.places < 0, -1, places.searchsorted(one.places)),
                positions=kept.searchsorted(positions),
            )
            for one, places, positions in zip(self.coded, reached, used, strict=True)
        ]
        numeric_positions = kept.searchsorted(self.numeric_positions)
        return self._replace(numeric_positions=numeric_positions, coded=coded), kept
