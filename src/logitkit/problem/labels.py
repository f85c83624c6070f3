"""What the labels of a response mean: its classes, and the family of model that they call for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from logitkit.arrays import Array, Floats, as_numbers
from logitkit.errors import DataError
from logitkit.families.binary import Binary
from logitkit.families.family import Family, Label
from logitkit.families.multinomial import Multinomial
from logitkit.lazy import pd
from logitkit.limits import CLASSES
from logitkit.problem.options import Options
from logitkit.text import (
    Spelling,
    fold,
    in_formula,
    level_name,
    option,
    plural,
    preview,
    quoted_level,
)

# A response with more labels than this may be a measurement, and not a set of classes.
MANY_CLASSES = 20
# Such a response is taken for a measurement if its labels are numbers and some of them have fewer
# rows than this.
FEW_ROWS = 5
# A share that was computed, such as a sum of others, may stray this far outside 0 to 1.
ROUNDING = 1e-12
# Labels that stand for the lack of an answer.
_NO_ANSWER = re.compile(
    r"unknown|unk|missing|n/?a|null|nan|refused|no (answer|response)|prefer not to (say|answer)|"
    r"(don.?t|do not) know|dk|not (known|recorded|stated|available|applicable)|[-?.]*"
)
# Numbers that surveys use for the lack of an answer. The number 9 is not listed, because it means
# this only beside the usual codes of two classes.
_NO_ANSWER_CODES = {-9999, -999, -99, -9, 99, 999, 9999}


def distinct_labels(name: str, values: Any) -> tuple[Array, list[Label]]:
    """Return each row's index into the sorted labels, and those labels as plain Python values."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        low, high = values.min(), values.max()
        is_high = values == high
        ends = np.count_nonzero(is_high) + np.count_nonzero(values == low)
        if low < high and ends == len(values):
            return is_high.view(np.int8), _plain(name, [low, high])
        if values.dtype.kind == "i" and low >= 0 and high < CLASSES:
            is_present = np.bincount(values) > 0
            places = np.cumsum(is_present, dtype=np.int32) - 1
            return places[values], _plain(name, list(np.flatnonzero(is_present)))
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
    if np.inf in labels or -np.inf in labels:
        raise DataError(f"The response {name!r} has infinite values.")
    return labels


def _not_classes(name: str, labels: Any) -> DataError:
    """Say why a response with these distinct values is not taken for a set of classes."""
    start, column = f"The response {name!r} has {len(labels):,} distinct values", in_formula(name)
    numbers = pd.to_numeric(pd.Series(labels).astype(object), errors="coerce").astype(float)
    if numbers.between(0, 1).all():
        return DataError(
            f"{start} from 0 to 1, so it looks like a proportion. Pass "
            f"{option('family', 'fractional')} to model its mean. Or, if it is events out of group "
            f"sizes in a column n, write the response as I(round({column} * n)) and pass "
            f"{option('trials', 'n')} in place of {option('weights')}."
        )
    if len(labels) > CLASSES:
        cause = f"and the most classes allowed is {CLASSES:,}"
    elif numbers.notna().all() and (numbers % 1).any():
        cause = "some of them fractions"
    else:
        cause = (
            f"some in very few rows (pass {option('family', 'multinomial')} if they are classes)"
        )
    as_shares = ""
    if numbers.between(0, 100).all():
        as_shares = (
            f" If it is a percentage, write it as I({column} / 100) and pass "
            f"{option('family', 'fractional')}."
        )
    return DataError(
        f"{start}, {cause}, so it looks continuous (or like an ID). Cut it at a threshold, as in "
        f"I({column} > 0), or pass {option('trials')} if it counts events.{as_shares}"
    )


def find_label(keyword: str, wanted: Any, classes: Sequence[Label]) -> int:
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
    # A Stata or SPSS label can also be named by the number that stands for it in the file.
    for index, label in enumerate(classes):
        if level_name(getattr(label, "code", None)) == level_name(wanted) != "None":
            return index
    hint = ""
    if keyword == "reference":
        hint = f" For a predictor, write C(x, baseline={quoted_level(wanted)})."
    raise DataError(
        f"{option(keyword)} names {wanted!r}, but the classes are {preview(classes, 12)}.{hint}"
    )


def choose_family(
    name: str, labels: list[Label], counts: Array, is_ordered: bool, options: Options
) -> Family:
    """Decide the family and the role of each class. `counts` is the number of rows per label."""
    family = options.declared_family or (Binary if len(labels) == 2 else Multinomial)
    if family.is_fractional:
        _check_fractional(name, labels, options)
        return family.of(name, labels, None, None, options.shrinks)
    if options.trials is not None and options.family and not family.is_two_class:
        raise DataError(
            f"{option('trials')} is for two classes, and is undefined in {family.name} models. "
            f"Give each class its own row, and pass the counts as {option('weights')}."
        )
    if len(labels) < 2:
        raise DataError(
            f"The response {name!r} has only one class, {labels[0]!r}, in the rows that count. "
            "Logistic regression needs at least two."
        )
    is_text, is_many = isinstance(labels[0], str), len(labels) > MANY_CLASSES
    if len(labels) > 2 and not is_text and not is_ordered:
        is_scattered = is_many and counts.min() < FEW_ROWS
        if any(label != int(label) for label in labels) and (is_scattered or not family.is_ordered):
            raise _not_classes(name, labels)
        if is_scattered and not options.family:
            raise _not_classes(name, labels)
    if is_many and counts.sum() < 2 * len(labels) and not options.family:
        raise _not_classes(name, labels)
    if len(labels) > 2 and not options.declared_family:
        _refuse_stray_classes(name, labels)

    if options.order is not None:
        order = [find_label("order", label, labels) for label in options.order]
        if sorted(order) != list(range(len(labels))):
            raise DataError(f"{option('order')} must list each class once: {preview(labels, 20)}.")
        labels = [labels[index] for index in order]
    elif family.is_ordered and is_text and not is_ordered:
        raise DataError(
            f"An ordinal model needs the order of {preview(labels, 12)}, which need not be "
            f"alphabetical. Pass them as {option('order')}, lowest first, or make the response an "
            "ordered categorical."
        )
    if family.is_two_class and len(labels) > 2:
        raise DataError(
            f"A {family.name} model needs two classes, but {name!r} has {preview(labels)}."
        )
    if options.event is not None and not family.is_two_class:
        raise DataError(
            f"{option('event')} is for two classes, and is undefined in this {family.name} "
            f"model of {preview(labels)}. To set one class against the rest, write the response as "
            f"I({in_formula(name)} == {quoted_level(options.event)})."
        )
    event, reference = (
        None if label is None else find_label(keyword, label, labels)
        for keyword, label in (("event", options.event), ("reference", options.reference))
    )
    # A Stata or SPSS label is a subclass of str, but a model holds only plain values.
    labels = [str(label) if isinstance(label, str) else label for label in labels]
    return family.of(name, labels, event, reference, options.shrinks)


def _check_fractional(name: str, labels: list[Label], options: Options) -> None:
    """Refuse what a model of shares cannot take. `labels` lacks 0 or 1 if no share is off it."""
    if len(labels) < 2:
        raise DataError(
            f"The response {name!r} is {labels[0]} in all the rows that count, so there is nothing "
            "to explain."
        )
    if options.trials is not None:
        raise DataError(
            f"{option('trials')} is for a response that counts events, and a fractional one is a "
            f"share already. For counts leave out {option('family')}. To give larger groups "
            f"more weight, pass their sizes as {option('weights')}."
        )
    for keyword in ("event", "reference", "order", "class_weight"):
        # A refit names the order of the classes, whatever the family.
        if getattr(options, keyword) is not None and not (keyword == "order" and options.is_refit):
            raise DataError(
                f"{option(keyword)} is undefined in a fractional model, whose response has no "
                f"classes. To model the rest of the share, write it as I(1 - {in_formula(name)})."
            )
    if options.absorb:
        raise DataError(
            f"{option('absorb')} is not implemented for a fractional model: its bias correction is "
            "for binomial outcomes. Add each group's means of the predictors as terms, and pass "
            f"the groups as {option('cluster')}."
        )
    if options.has_random_terms:
        raise DataError(
            "Random effects are undefined in a fractional model, which has no likelihood to "
            f"integrate. Drop the terms with a |, and pass the groups as {option('cluster')}."
        )


def _refuse_stray_classes(name: str, labels: list[Label]) -> None:
    """Refuse a model that would be multinomial because of Yes beside yes, or of Unknown."""
    to_keep = f"pass {option('family', 'multinomial')}"
    if twins := _spelled_alike(labels, fold):
        raise DataError(
            f"The response {name!r} has {preview(twins)}, which differ only in capitals or spaces. "
            f"Spell each label one way, as data[{name!r}].str.split().str.join(' ').str.lower() "
            f"does. To keep them as different classes, {to_keep}."
        )
    if twins := _spelled_alike(labels, _as_meant):
        raise DataError(
            f"The response {name!r} has {preview(twins)}, which differ only in a final full stop "
            f"or comma, or in the form of their letters. Spell each label one way. To keep them as "
            f"different classes, {to_keep}."
        )
    stray = [label for label in labels if _is_no_answer(label)]
    if labels in ([0, 1, 9], [1, 2, 9], [0, 1, 8, 9], [1, 2, 8, 9]):
        stray = labels[2:]
    if len(labels) - len(stray) == 2:
        remedy = f"data[{name!r}].mask(data[{name!r}].isin({stray!r})) does"
        if Spelling.as_flags:
            remedy = f"{option('na', stray)} does in every column"
        raise DataError(
            f"The response {name!r} has {preview(stray)} beside two other labels, which seems to "
            f"mean no answer. For a binary model make those values missing, as {remedy}. To keep "
            f"them as a class, {to_keep}."
        )


def _spelled_alike(labels: list[Label], reduced: Callable[[Label], str]) -> list[Label]:
    spellings = Counter(map(reduced, labels))
    return [label for label in labels if spellings[reduced(label)] > 1]


def _as_meant(label: Label) -> str:
    """Undo slips of typing: a stray stop at the end, and full-width letters."""
    return fold(unicodedata.normalize("NFKC", str(label))).rstrip(".,; ")


def _is_no_answer(label: Label) -> bool:
    if isinstance(label, str):
        return bool(_NO_ANSWER.fullmatch(fold(label)))
    return label in _NO_ANSWER_CODES


def event_counts(name: str, values: Any, trials: Floats) -> Floats:
    events = as_numbers(f"With {option('trials')}, the response {name!r} counts events. It", values)
    wrong = np.flatnonzero((events < 0) | (events > trials))
    if len(wrong):
        raise DataError(
            f"The response {name!r} must count events from 0 to {option('trials')}, but does not "
            f"in {plural(len(wrong), 'row')}: the first has {events[wrong[0]]:g} of "
            f"{trials[wrong[0]]:g}."
        )
    if (events % 1).any() or (trials % 1).any():
        raise DataError(
            f"With {option('trials')}, both it and the response {name!r} must be whole numbers. "
            "If the response is a proportion, multiply it by the number of trials."
        )
    return events


def as_shares(name: str, values: Any) -> Floats:
    """Read a fractional response, with NaN for missing."""
    shares = as_numbers(f"In a fractional model, the response {name!r} is a share. It", values)
    if len(wrong := np.flatnonzero((shares < -ROUNDING) | (shares > 1 + ROUNDING))):
        remedy = "Correct those values, or make them missing."
        if np.nanmin(shares) >= 0 and np.nanmax(shares) <= 100:
            remedy = f"If it is a percentage, write it as I({in_formula(name)} / 100)."
        raise DataError(
            f"In a fractional model, the response {name!r} must lie from 0 to 1, but does not in "
            f"{plural(len(wrong), 'row')}: the first has {shares[wrong[0]]:.10g}. {remedy}"
        )
    return shares.clip(0, 1)
