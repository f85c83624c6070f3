"""The steps that read the codes of a Stata or SPSS column, as `Codebook.decode` does."""

from math import ceil, floor, nan

from logitkit.errors import UnavailableError
from logitkit.export import graph
from logitkit.export.graph import Capabilities, Lookup, Node, Value, choose, is_nan, look_up
from logitkit.formula.expression import Level
from logitkit.tables.codebooks import Codebook
from logitkit.text import level_name, preview

# What a lookup gives for text that it does not list. No level's result is this number.
UNMATCHED = -2.0
# Text cannot be compared with a range of missing-value codes, so the codes in a range up to this
# wide are listed one by one.
WIDEST_LISTED_RANGE = 100


def without_missing_codes(number: Value, book: Codebook) -> Value:
    return _unless_missing(number, book, nan, number)


def _unless_missing(number: Value, book: Codebook, if_missing: float, otherwise: Value) -> Value:
    for low, high, _ in book.missing:
        is_covered = choose(number < low, 0.0, number <= high, 1.0, 0.0)
        otherwise = choose(graph.equal(is_covered, 1.0), if_missing, otherwise)
    return otherwise


def _spellings(code: float | str) -> set[str]:
    """A database writes a whole number of a floating-point column as 1.0, or as 1."""
    return {level_name(code), str(code)}


def missing_texts(book: Codebook) -> list[str]:
    """The labels and codes that mean a missing value, as a column of text would hold them."""
    texts = {one.label for one in book.missing if one.label}
    for low, high, _ in book.missing:
        whole = range(ceil(low), floor(high) + 1) if high - low <= WIDEST_LISTED_RANGE else ()
        for code in (low,) if low == high else whole:
            texts |= _spellings(float(code))
    return sorted(texts)


def match_labelled(
    given: Node,
    book: Codebook,
    values: dict[Level, float],
    default: float,
    if_missing: float,
    target: Capabilities,
) -> Value:
    """Look up `values`, which are keyed by label, in a column that holds labels or their codes."""
    if book.is_ambiguous:
        pairs = [f"{level_name(code)} = {label}" for code, label in book.labels.items()]
        raise UnavailableError(
            f"Column {given.detail!r} was fitted with {preview(pairs)}, so an export could not "
            "tell its codes from its labels. Give it labels that are words, or remove its labels, "
            "and fit again."
        )
    by_label = {str(level): value for level, value in values.items()}
    by_code = {code: by_label.get(label, default) for code, label in book.labels.items()}
    spelled = {text: value for code, value in by_code.items() for text in sorted(_spellings(code))}
    spelled |= by_label | dict.fromkeys(missing_texts(book), if_missing)
    if not target.casts:
        return Node("lookup", (given,), Lookup(spelled, default, if_missing))
    found = Node("lookup", (given,), Lookup(spelled, UNMATCHED, if_missing))
    number = graph.column(given.detail, "any number")
    numeric = {code: value for code, value in by_code.items() if not isinstance(code, str)}
    by_number = _unless_missing(number, book, if_missing, look_up(number, numeric, default))
    return choose(graph.equal(found, UNMATCHED), choose(is_nan(number), default, by_number), found)
