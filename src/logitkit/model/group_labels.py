"""When a model may write its groups' labels, which beside their effects can give outcomes away."""

from collections.abc import Collection
from enum import IntEnum

from logitkit.errors import DataError
from logitkit.text import Spelling, option, preview

# The field of a model file which records that its author chose to keep the labels.
CHOSEN = "groups_chosen"


class Permission(IntEnum):
    """Where the labels may be written. Each member allows what those before it do."""

    NOWHERE = 0
    # The model was read from a file that held the labels before there was a choice.
    MODEL_FILE = 1
    ANYWHERE = 2


def choice_needed(groupings: Collection[str]) -> DataError:
    """The refusal to save or export the labels of these groupings."""
    keep, drop = (
        option("random", mode) if Spelling.as_flags else f"model.with_random({mode!r})"
        for mode in ("group", "average")
    )
    return DataError(
        f"This would write the label of every group of {preview(groupings)} beside its effect, "
        f"which can give away a person's outcomes. Use {drop} to leave them out and predict "
        f"every group as a new one, or {keep} to keep them and predict known groups by their own "
        "effects."
    )
