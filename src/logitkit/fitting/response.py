"""What the response means: its classes, the family of model, and the event or reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers
from logitkit.errors import DataError
from logitkit.fitting.features import as_numbers
from logitkit.fitting.options import Options
from logitkit.limits import CLASSES
from logitkit.text import in_formula, plural, preview

Label = str | int | float | bool


@dataclass(frozen=True)
class Outcome:
    name: str
    family: str
    classes: list[Label]
    # The event of a binary or conditional model; the reference class of a multinomial one.
    special: int | None

    @property
    def is_two_class(self) -> bool:
        return self.family in ("binary", "conditional")


def distinct_labels(name: str, values: Any) -> tuple[Array, list[Label]]:
    """Return each row's index into the sorted labels, and those labels as plain Python values."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        low, high = values.min(), values.max()
        is_high = values == high
        if low < high and np.count_nonzero(is_high) + np.count_nonzero(values == low) == len(
            values
        ):
            return is_high.view(np.int8), _plain(name, [low, high])
    if values.dtype.kind in "Mm":
        raise DataError(f"The response {name!r} holds dates or durations, which are not classes.")
    codes, found = pd.factorize(values)
    if len(found) > CLASSES:
        raise _not_classes(name, found)
    labels = _plain(name, list(found))
    if isinstance(values, pd.Categorical) and values.ordered:
        order = np.argsort(values.categories.get_indexer(found))
    else:
        order = np.array(sorted(range(len(labels)), key=labels.__getitem__))
    return np.argsort(order).astype(np.int32)[codes], [labels[k] for k in order]


def _plain(name: str, found: Sequence[Any]) -> list[Label]:
    labels = [label.item() if isinstance(label, np.generic) else label for label in found]
    if all(isinstance(label, str) for label in labels):
        return labels
    if not all(isinstance(label, int | float) for label in labels):
        raise DataError(
            f"The response {name!r} must hold only numbers, only text or only booleans, but it "
            f"has {preview(labels)}."
        )
    if any(label in (np.inf, -np.inf) for label in labels):
        raise DataError(f"The response {name!r} has infinite values.")
    return labels


def _not_classes(name: str, labels: Any) -> DataError:
    """Say why a response with these distinct values is not taken for a set of classes."""
    start, column = f"The response {name!r} has {len(labels):,} distinct values", in_formula(name)
    numbers = pd.to_numeric(pd.Series(labels).astype(object), errors="coerce").astype(float)
    if numbers.between(0, 1).all():
        return DataError(
            f"{start} from 0 to 1, so it looks like a proportion. Give the counts instead: with "
            f"the group sizes in a column n, write the response as I(round({column} * n)) and "
            "pass trials='n' in place of `weights`."
        )
    if len(labels) > CLASSES:
        cause = f"and the most classes allowed is {CLASSES:,}"
    elif numbers.notna().all() and (numbers % 1).any():
        cause = "some of them fractions"
    else:
        cause = "some in very few rows (pass `family` if they are classes)"
    return DataError(
        f"{start}, {cause}, so it looks continuous (or like an ID). Cut it at a threshold, as in "
        f"I({column} > 0), or pass `trials` if it counts events."
    )


def find_label(option: str, wanted: Any, classes: Sequence[Label]) -> int:
    """Locate `wanted`, which may have been typed as text, among the classes."""
    for index, label in enumerate(classes):
        if (
            isinstance(wanted, str) == isinstance(label, str)
            and np.ndim(wanted) == 0
            and wanted == label
        ):
            return index
    for index, label in enumerate(classes):
        spellings = {str(label).casefold(), f"{label:g}" if isinstance(label, float) else ""}
        if str(wanted).casefold() in spellings - {""}:
            return index
    hint = f" For a predictor, write C(x, baseline={wanted!r})." * (option == "reference")
    raise DataError(
        f"`{option}` names {wanted!r}, but the classes are {preview(classes, 12)}.{hint}"
    )


def interpret(
    name: str, labels: list[Label], counts: Integers, is_ordered: bool, options: Options
) -> Outcome:
    """Decide the family and the role of each class. `counts` is the number of rows per label."""
    if len(labels) < 2:
        raise DataError(
            f"The response {name!r} has only one class, {labels[0]!r}, in the rows that count. "
            "Logistic regression needs at least two."
        )
    inferred = "binary" if len(labels) == 2 else "multinomial"
    family = options.family or (inferred if options.strata is None else "conditional")
    if len(labels) > 2 and not isinstance(labels[0], str) and not is_ordered:
        fractional = any(label != int(label) for label in labels)
        scattered = len(labels) > 20 and counts.min() < 5
        if (fractional and (scattered or family != "ordinal")) or (
            scattered and not options.family
        ):
            raise _not_classes(name, labels)
    if len(labels) > 20 and counts.sum() < 2 * len(labels) and not options.family:
        raise _not_classes(name, labels)

    if options.order is not None:
        order = [find_label("order", label, labels) for label in options.order]
        if sorted(order) != list(range(len(labels))):
            raise DataError(f"`order` must list each class once: {preview(labels, 20)}.")
        labels = [labels[index] for index in order]
    elif family == "ordinal" and isinstance(labels[0], str) and not is_ordered:
        raise DataError(
            f"An ordinal model needs the order of {preview(labels, 12)}, which need not be "
            "alphabetical. Pass order=[lowest, ..., highest], or make the response an ordered "
            "categorical."
        )

    two_class = family in ("binary", "conditional")
    if two_class and len(labels) > 2:
        raise DataError(f"A {family} model needs two classes, but {name!r} has {preview(labels)}.")
    if options.event is not None and not two_class:
        raise DataError(
            f"`event` is for two classes, but this is a {family} model of {preview(labels)}. "
            f"To set one class against the rest, write the response as "
            f"I({in_formula(name)} == {options.event!r})."
        )
    if options.reference is not None and family in ("one-vs-rest", "ordinal"):
        raise DataError(f"A {family} model has no reference class.")
    special = (
        None if options.reference is None else find_label("reference", options.reference, labels)
    )
    if two_class:
        event = (
            1 - (special or 0)
            if options.event is None
            else find_label("event", options.event, labels)
        )
        if event == special:
            raise DataError("`event` and `reference` name the same class.")
        special = event
    elif family == "multinomial" and not options.shrinks:
        special = special or 0
    elif special is not None:
        raise DataError(
            "Under ridge, lasso or elastic net every class has coefficients; leave out `reference`."
        )
    return Outcome(name, family, labels, special)


def event_counts(name: str, values: Any, trials: Floats) -> Floats:
    events = as_numbers(f"With `trials`, the response {name!r} counts events. It", values)
    wrong = np.flatnonzero((events < 0) | (events > trials))
    if len(wrong):
        raise DataError(
            f"The response {name!r} must count events from 0 to `trials`, but does not in "
            f"{plural(len(wrong), 'row')}: the first has {events[wrong[0]]:g} of "
            f"{trials[wrong[0]]:g}."
        )
    if (events % 1).any() or (trials % 1).any():
        raise DataError(
            f"With `trials`, both it and the response {name!r} must be whole numbers. If the "
            "response is a proportion, multiply it by the number of trials."
        )
    return events
