"""Share reads of the data between the things that are learned from it.

A learner is a generator. It yields a question, which summarises one chunk, and is sent the merged
summary of all the chunks. Each read answers the next question of every learner.
"""

from collections.abc import Callable, Generator, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from logitkit.errors import DataError
from logitkit.formula.rows import Rows


class Summary(Protocol):
    def merge(self, later: Self) -> Self: ...


Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)
Question: TypeAlias = Callable[[Rows], Summary]
Learner: TypeAlias = Generator[Question, Any, Result]
Gather: TypeAlias = Callable[[Callable[[pd.DataFrame], Any], Callable[[Any, Any], Any]], Any]


class Total(NamedTuple):
    value: Any

    def merge(self, later: "Total") -> "Total":
        return Total(self.value + later.value)


def learn_together(
    learners: Mapping[Key, Learner[Any]], gather: Gather, open_rows: Callable[[pd.DataFrame], Rows]
) -> dict[Key, Any]:
    """Run every learner to its result, in as many reads as the longest of them needs."""
    results = {}
    answers: dict[Key, Any] = dict.fromkeys(learners)
    while True:
        questions = {}
        for key, answer in answers.items():
            try:
                with np.errstate(all="ignore"):
                    questions[key] = learners[key].send(answer)
            except StopIteration as finished:
                results[key] = finished.value
        if not questions:
            return results
        summaries = gather(partial(_summarise, open_rows, list(questions.values())), _merge)
        if summaries is None:
            raise DataError("The data has no rows to learn from. Check that it is not empty.")
        answers = dict(zip(questions, summaries, strict=True))


def _summarise(
    open_rows: Callable[[pd.DataFrame], Rows], questions: list[Question], frame: pd.DataFrame
) -> list[Summary] | None:
    if not len(frame):
        return None  # The dtypes of an empty chunk are guesses, and must not count.
    rows = open_rows(frame)
    with np.errstate(all="ignore"):
        return [question(rows) for question in questions]


def _merge(earlier: list[Summary] | None, later: list[Summary] | None) -> list[Summary] | None:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    with np.errstate(all="ignore"):
        return [first.merge(second) for first, second in zip(earlier, later, strict=True)]
