"""Help with wording messages, and with showing users' text safely."""

import json
import re
import shlex
import textwrap
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice

# Control codes, line separators, marks that reorder a line, and code points that XML forbids.
# Special spaces and joiners are not among them, because many languages are written with those.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# These keywords take a dict. Their flags take one item at a time, so have singular names.
_SINGULAR = {"labels": "label", "factors": "factor"}
# These flags take one list with commas. Any other is repeated for each of its values.
_COMMA_LISTS = ("absorb", "nonproportional", "cluster", "order", "names", "auxiliary", "replicates")


def preview(values: Collection[object], most: int = 6) -> str:
    """List the first few of `values`, and say how many more there are."""
    plain = (value.item() if hasattr(value, "item") else value for value in islice(values, most))
    shown = ", ".join(repr(value) for value in plain)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def as_given(value: object) -> str:
    """Quote a wrong argument. A table is named by its type, since its rows may be private."""
    return type(value).__name__ if getattr(value, "shape", ()) else f"{value!r:.200}"


def in_formula(name: str) -> str:
    """Write a column's name as a formula needs it."""
    return name if name.replace(".", "_").isidentifier() and name[0] != "." else f"`{name}`"


def plural(count: int, noun: str) -> str:
    """Write `count` with its noun: ``1 row``, ``1,200 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def paragraph(text: str, indent: str = "") -> str:
    """Wrap `text` for a terminal, with `indent` before all lines but the first."""
    return textwrap.fill(
        printable(text),
        96,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def closest(name: str, known: Sequence[str]) -> str | None:
    """Return the name that was likely meant, if any is near."""
    if same := _but_for_case(name, known):
        return same
    return next(iter(get_close_matches(name[:200], known[:10_000], n=1)), None)


def _but_for_case(name: str, known: Sequence[object]) -> str | None:
    folded = fold(name)
    texts = (one for one in known[:10_000] if isinstance(one, str))
    return next((one for one in texts if fold(one) == folded), None)


def case_hint(values: Sequence[object], levels: Sequence[object]) -> str:
    """A sentence to add to an error, if an unknown value is a level but for case or spacing."""
    for value in values[:10]:
        if isinstance(value, str) and (level := _but_for_case(value, levels)):
            return f" {value!r} differs from {level!r} only in case or spacing."
    return ""


def fold(name: object) -> str:
    """Reduce a name to what is left when case and spacing are ignored."""
    return " ".join(tidy(str(name)).casefold().split())


def tidy(text: str) -> str:
    """Remove differences that a reader cannot see: outer spaces and the form of accents."""
    return unicodedata.normalize("NFC", text.strip())


class Spelling:
    """How messages name options: as Python's keywords or, under the command line, as flags."""

    as_flags = False
    # Whether the formula on the command line has characters that only single quotes protect.
    in_single_quotes = False
    # If the rows at hand came from a file: the number of each, as a spreadsheet shows it.
    row_numbers: Sequence[int] | None = None


@contextmanager
def numbered_rows(numbers: Sequence[int] | None) -> Iterator[None]:
    """Within this context, a command's messages call rows by these numbers."""
    before, Spelling.row_numbers = Spelling.row_numbers, numbers
    try:
        yield
    finally:
        Spelling.row_numbers = before


def at_row(position: int) -> str:
    """Say where a row is, as in "first at position 3" or "first in row 5"."""
    numbers = Spelling.row_numbers
    if numbers is not None and position < len(numbers):
        return f"in row {numbers[position]}"
    return f"at position {position}"


def option(name: str, value: object = ...) -> str:
    """Name an option, with a `value` if given, as a keyword or a flag that the user can paste."""
    if not Spelling.as_flags:
        return f"`{name}`" if value is ... else f"{name}={value!r}"
    flag = "--" + _SINGULAR.get(name, name).replace("_", "-")
    if value is ... or value is True:
        return flag
    if value is False:
        return "--no-" + flag[2:]
    if isinstance(value, Mapping):
        value = [f"{key}={one}" for key, given in value.items() for one in _as_list(given)]
    values = _as_list(value)
    if name in _COMMA_LISTS:
        values = [",".join(map(str, values))]
    return " ".join(f"{flag} {shlex.quote(str(one))}" for one in values)


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def quoted_level(level: object) -> str:
    """Write a level as a formula needs it, in quotes that the user's shell will leave alone."""
    if not isinstance(level, str):
        return repr(level)
    if Spelling.as_flags and Spelling.in_single_quotes:
        return json.dumps(str(level), ensure_ascii=False)
    return repr(str(level))


def penalty_option(kind: str, alpha: float | str | None = None, standardize: bool = True) -> str:
    """Name a penalty in a message. `kind` is ``"Ridge"``, ``"Firth"`` or ``"StudentTPrior"``."""
    if not Spelling.as_flags:
        return f"penalty=lk.{kind}({alpha or ''}{'' if standardize else ', standardize=False'})"
    name = "student-t" if kind == "StudentTPrior" else kind.lower()
    strength = f" --alpha {alpha}" if alpha else ""
    return f"--penalty {name}{strength}{'' if standardize else ' --no-standardize'}"


def level_name(level: object) -> str:
    """Write the level 2.0 as 2: one missing value turns a column of whole numbers into floats."""
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def split_level(key: str, variables: Collection[str]) -> tuple[str, str]:
    """Split ``trt[2]`` into its variable and level. Either may have brackets of its own."""
    places = [place for place, character in enumerate(key) if character == "["]
    known = [place for place in places if key[:place] in variables]
    place = (known or places or [len(key)])[0]
    return key[:place], key[place + 1 :].removesuffix("]")


def at_level(name: str, level: object) -> str:
    """Write ``sex = male``, or ``age > 65`` for a bin whose label is already a comparison."""
    is_comparison = str(level).startswith(("< ", "<= ", "> ", ">= "))
    return f"{name} {level}" if is_comparison else f"{name} = {level}"


def quoting_note(name: str) -> str:
    """End advice that writes `name` in a formula, if a shell would act on its back-quotes."""
    is_at_risk = Spelling.as_flags and not Spelling.in_single_quotes and in_formula(name) != name
    return " Put single quotes around the formula." if is_at_risk else ""


class Message(str):
    """A message that has a second wording for the reader of a report, who cannot call anything."""

    for_reader: str


def advised(reason: str, advice: str = "", *, subject: str = "") -> Message:
    """Join a `reason` and `advice` on what to do about it. A report gives only the reason.

    `subject` starts the sentence with a method's name, which a report replaces with "This".
    """
    message = Message(" ".join(filter(None, [subject, reason, advice])))
    message.for_reader = f"This {for_reader(reason)}" if subject else for_reader(reason)
    return message


def for_reader(message: str | Exception) -> str:
    """The wording of a note, or of an error's message, for the reader of a report."""
    text = message.args[0] if isinstance(message, Exception) and message.args else message
    return text.for_reader if isinstance(text, Message) else str(text)


def prefaced(opening: str, message: str, *, subject: str = "") -> Message:
    """Put `opening` before a `message`, whose advice a report still leaves out."""
    start = advised(opening, subject=subject)
    whole = Message(f"{start} {message}")
    whole.for_reader = f"{start.for_reader} {for_reader(message)}"
    return whole
