"""Share reads of the data between the things that are learned from it.

A learner is a generator. It yields a question, which summarises one chunk, and is sent the merged
summary of all the chunks. Each read answers the next question of every learner.
"""

from collections.abc import Callable, Generator, Hashable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.formula.rows import Rows


class Summary(Protocol):
    def merge(self, later: Self) -> Self: ...


Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)
Question: TypeAlias = Callable[[Rows], Summary]
Learner: TypeAlias = Generator[Question, Any, Result]
Gather: TypeAlias = Callable[[Callable[..., Any], Callable[[Any, Any], Any]], Any]
_OpenRows: TypeAlias = Callable[[pd.DataFrame, Floats | None], Rows]


class Total(NamedTuple):
    value: Any

    def merge(self, later: "Total") -> "Total":
        return Total(self.value + later.value)


def learn_together(
    learners: Mapping[Key, Learner[Any]], gather: Gather, open_rows: _OpenRows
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
        runs = gather(partial(_summarise, open_rows, list(questions.values())), _merge)
        if not runs:
            raise DataError("The data has no rows to learn from. Check that it is not empty.")
        answers = dict(zip(questions, reduce(_Run.merge, runs).summaries, strict=True))


class _Run(NamedTuple):
    """The summaries of some consecutive chunks."""

    chunks: int
    summaries: list[Summary]

    def merge(self, later: "_Run") -> "_Run":
        pairs = zip(self.summaries, later.summaries, strict=True)
        with np.errstate(all="ignore"):
            return _Run(self.chunks + later.chunks, [first.merge(then) for first, then in pairs])


def _summarise(
    open_rows: _OpenRows,
    questions: list[Question],
    frame: pd.DataFrame,
    weights: Floats | None = None,
) -> list[_Run]:
    if not len(frame):
        return []  # The dtypes of an empty chunk are guesses, and must not count.
    rows = open_rows(frame, weights)
    with np.errstate(all="ignore"):
        return [_Run(1, [question(rows) for question in questions])]


def _merge(earlier: list[_Run] | None, later: list[_Run] | None) -> list[_Run]:
    """Merge only runs of like length, as merge sort does.

    A summary is then copied, and a tally thinned, about log(chunks) times and not once per chunk.
    """
    stack = list(earlier or ())
    for run in later or ():
        while stack and stack[-1].chunks < 2 * run.chunks:
            run = stack.pop().merge(run)
        stack.append(run)
    return stack
