"""Carry out a fit from start to finish."""

from collections.abc import Callable
from typing import Any, TypeVar

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.fitting.methods import estimate, stopping, subproblems
from logitkit.fitting.observations import gather
from logitkit.fitting.options import Options
from logitkit.fitting.problem import Problem, prepare
from logitkit.io.lazy import is_lazy
from logitkit.io.options import ReadOptions
from logitkit.progress import progress_line
from logitkit.results.assemble import Notice, assemble
from logitkit.results.fitted import Fitted
from logitkit.solve.objective import NotFinite
from logitkit.sources.threads import parallel

Result = TypeVar("Result")


def with_problem(
    first: Any,
    second: Any,
    options: Options,
    work: Callable[[Problem], Result],
    read: ReadOptions | None = None,
) -> Result:
    """Prepare the two leading arguments of `fit`, and do `work` on the problem."""

    def attempt(problem: Problem) -> Result:
        try:
            return work(problem)
        except NotFinite:
            if problem.observations is not None and not problem.observations.is_checked:
                return attempt(prepare(gather(first, second, options, read=read), options))
            raise DataError(
                "Some values are too large to compute with. Rescale the largest columns."
            ) from None

    with parallel(options.threads):
        if is_lazy(first) or is_lazy(second):
            from logitkit.streaming.problem import prepare_streamed

            return attempt(prepare_streamed(first, second, options))
        return attempt(prepare(gather(first, second, options, check=False, read=read), options))


def fit_problem(
    problem: Problem, options: Options, guess: Floats | None = None
) -> tuple[Fitted, list[Notice]]:
    with parallel(options.threads), progress_line(options.progress, "Fitting") as report:
        stop = stopping(options, report)
        return assemble(
            problem,
            options,
            [estimate(part, options, stop, guess) for part in subproblems(problem)],
        )
