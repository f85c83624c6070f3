"""The values of a number at which to compute its effect, so that lines between them are true."""

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.display.bins import within_bins
from logitkit.fitted.fitted import Fitted
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.effects import effect_table
from logitkit.inference.scenarios import as_kind

# A curve starts from this many evenly spaced values.
EVEN_VALUES = 25
# A point that is further than this share of the curve's height from the line between its
# neighbours gets a new point on each side.
LARGEST_BEND = 0.005
# Halving a step in the curve never ends by itself. After this many, it is thinner than a line.
MOST_HALVINGS = 10
# Each value takes a pass over the rows, so no more are added beyond this many.
MOST_VALUES = 300
# A bin's edge gets a point on each side, at this share of the axis from it.
BESIDE_EDGE = 1e-7


def filled_in(
    fitted: Fitted, variable: str, table: pd.DataFrame, level: float, is_logged: bool
) -> pd.DataFrame:
    """Add rows to an `effect_table` until straight lines between them follow the fitted curve.

    `is_logged` says that they will be drawn on a log axis.
    """
    kind = fitted.predictor.kind(variable)

    def places_of(rows: pd.DataFrame) -> Floats:
        numbers = FrameReader(rows[["value"]]).numbers("value", kind)
        return np.log(numbers) if is_logged else numbers

    def with_places(rows: pd.DataFrame, places: Floats) -> pd.DataFrame:
        values = list(pd.Series(as_kind(np.exp(places) if is_logged else places, kind)))
        return pd.concat([rows, effect_table(fitted, variable, values, level)], ignore_index=True)

    known = np.unique(places_of(table))
    if len(known) < 2:
        return table
    low, high = known[0], known[-1]
    if np.diff(known).max() > 1.01 * (high - low) / (EVEN_VALUES - 1):
        wanted = np.linspace(low, high, EVEN_VALUES)[1:-1]
    else:
        wanted = np.empty(0)
    encoder = fitted.predictor.encoder
    jumps, special_codes = encoder.jumps(variable) if encoder else ([], [])
    if jumps or special_codes:
        edges = np.array([edge for edge in jumps if low <= edge <= high])
        beside = np.add.outer(edges, np.array([-1, 1]) * BESIDE_EDGE * (high - low))
        new = within_bins(fitted, variable, np.union1d(wanted, beside.clip(low, high)))
        return with_places(table, new) if len(new) else table
    if len(new := np.setdiff1d(wanted, known)):
        table = with_places(table, new)
    for _ in range(MOST_HALVINGS):
        curves = table.assign(place=places_of(table)).drop_duplicates(
            ["place", *table.columns.intersection(["class"])]
        )
        heights = curves.sort_values("place", kind="stable")["probability"].to_numpy()
        places = np.unique(curves["place"])
        new = _beside_bends(places, heights.reshape(len(places), -1))
        if not len(new) or len(places) + len(new) > MOST_VALUES:
            break
        table = with_places(table, new)
    return table


def _beside_bends(places: Floats, heights: Floats) -> Floats:
    """The midpoints of the intervals next to a bend. `heights` has a column for each curve."""
    shares = ((places[1:-1] - places[:-2]) / (places[2:] - places[:-2]))[:, None]
    bends = np.abs(heights[1:-1] - (1 - shares) * heights[:-2] - shares * heights[2:])
    is_bent = (bends > LARGEST_BEND * np.nan_to_num(heights).max()).any(axis=1)
    is_halved = np.append(is_bent, False) | np.append(False, is_bent)
    return np.asarray((places[:-1] + places[1:])[is_halved] / 2)
