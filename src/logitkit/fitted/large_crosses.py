"""Find the rows that fall in a cell of a large cross of categories which no training row had.

In a small cross such a cell has a column of zeros, which is found to be aliased. In a large one it
has no column, so it would silently get no effect of its own. That is right only under a penalty.
"""

from typing import Any

import numpy as np

from logitkit.arrays import Mask
from logitkit.formula import Encoder


def seen_cells_encoder(encoder: Encoder) -> Encoder | None:
    """An encoder of just the large crosses, with every cell seen at fitting, baselines' included.

    It is for matching rows to cells: the positions of its columns mean nothing.
    """
    seen = encoder.state.cells
    blocks = [block for block in encoder.blocks if block.categories in seen]
    if not blocks:
        return None
    crossed = {block.term for block in blocks}
    is_read = np.zeros(len(encoder.names), bool)
    for term in encoder.terms:
        is_read[term.positions] = term.name in crossed
    part = encoder.only(is_read)
    part.blocks = [
        block._replace(
            cells=seen[block.categories],
            positions=np.zeros((len(block.products), len(seen[block.categories])), np.intp),
        )
        for block in part.blocks
        if block.categories in seen
    ]
    return part


def in_unseen_cell(cells: Encoder, features: Any) -> Mask:
    """Mark the rows that would need the coefficient of a cell that `seen_cells_encoder` lacks."""
    encoded = cells.encode(features, unseen="baseline")
    marked = np.zeros(encoded.rows, bool)
    for coded in encoded.coded[: sum(len(block.products) for block in cells.blocks)]:
        is_unseen = coded.places[coded.codes] < 0
        # The slope within a cell does not matter where its variable is zero.
        marked |= is_unseen if coded.values is None else is_unseen & (coded.values != 0)
    return marked if encoded.unscorable is None else marked & ~encoded.unscorable
