"""Notice labels that suggest the user meant another model than the defaults give."""

import re
from collections import Counter

from logitkit.fitting.options import Options
from logitkit.fitting.response import Label, Outcome
from logitkit.io.header import fold
from logitkit.text import preview

_NO_ANSWER = re.compile(
    r"(?i)unknown|unk|missing|n/?a|null|nan|refused|don.?t know|dk|"
    r"not (known|recorded|stated|available)|[-?.]*"
)
_NO_ANSWER_CODES = (-9999, -999, -99, -9, 99, 999, 9999)
_ABSENCE = re.compile(r"(?i)controls?|healthy|normal|none|no|(no|not|non)[-_ ].*")


def extra_classes(outcome: Outcome, options: Options) -> str | None:
    """Say so if the model is multinomial because of labels such as Unknown, or Yes beside yes."""
    if options.family or outcome.family != "multinomial":
        return None
    spellings = Counter(map(fold, outcome.classes))
    if twins := [label for label in outcome.classes if spellings[fold(label)] > 1]:
        return (
            f"The response {outcome.name!r} has {preview(twins)}, which were taken for different "
            "classes. Spell each label one way, as .str.strip().str.lower() would; to keep them "
            "apart, pass family='multinomial'."
        )
    doubtful = [label for label in outcome.classes if _is_no_answer(label)]
    if len(outcome.classes) - len(doubtful) != 2:
        return None
    return (
        f"The response {outcome.name!r} has {preview(doubtful)} beside two other labels, so the "
        "model is multinomial. For a binary model, make those values missing; to keep them as a "
        "class, pass family='multinomial'."
    )


def _is_no_answer(label: Label) -> bool:
    if isinstance(label, str):
        return bool(_NO_ANSWER.fullmatch(label.strip()))
    return label in _NO_ANSWER_CODES


def reversed_event(outcome: Outcome, options: Options) -> str | None:
    """Say so if the order of the labels made a label such as Control the event."""
    is_chosen = any(x is not None for x in (options.event, options.reference, options.order))
    if is_chosen or not outcome.is_two_class:
        return None
    other, event = map(str, outcome.classes)
    if not _ABSENCE.fullmatch(event) or _ABSENCE.fullmatch(other):
        return None
    return (
        f"The event is {event!r}, because that label comes last, so a ratio above 1 favours it. "
        f"To model {other!r} instead, name it as the `event`."
    )
