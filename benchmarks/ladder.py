"""Find the loosest tolerance at which a peer is accurate enough, and time it there.

Rung k of the ladder is the tolerance 10 ** -k.
"""

import contextlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks import trials
from benchmarks.data import Data
from benchmarks.problems import Problem
from benchmarks.referee import Referee
from benchmarks.solvers import Solver
from benchmarks.worker import Worker

LOOSEST, TIGHTEST = -1, 15


class Entry(NamedTuple):
    solver: Solver
    start: int  # The rung to try first.


@dataclass
class Climb:
    entry: Entry
    data: Data
    problem: Problem
    referee: Referee

    def set_record(self, time_limit: float) -> None:
        """Solve far more tightly than needed, to have an optimum that is not logitkit's own."""
        with self._loaded() as worker, contextlib.suppress(TimeoutError):
            tolerance = 10.0 ** -(self.entry.start + 2)
            self.referee.judge(worker.call(trials.run, tolerance, timeout=time_limit)[0])

    def run(self, cutoff: float, thorough: bool) -> dict[str, Any]:
        """Return `seconds` if some rung passed, `over` if time ran out, or else just the `gap`."""
        rung, worker = self.entry.start, None
        passed = stopped = failed = None
        low, high = LOOSEST - 1, TIGHTEST + 1  # The rungs strictly between these are undecided.
        with contextlib.ExitStack() as workers:
            while high - low > 1:
                rung = min(max(rung, low + 1), high - 1)
                tolerance = 10.0**-rung
                worker = worker or workers.enter_context(self._loaded())
                try:
                    coef, seconds = worker.call(trials.run, tolerance, timeout=cutoff)
                except TimeoutError:
                    worker, high, stopped = None, rung, {"over": cutoff, "tolerance": tolerance}
                    if not (failed or thorough):
                        break
                    continue
                gap = self.referee.gap(self.referee.judge(coef))
                excess = gap / self.problem.allowed_gap
                if excess > 1:
                    stalled = failed and gap > failed["gap"] / 2
                    low, failed = rung, {"gap": gap, "tolerance": tolerance}
                    # A gap usually shrinks with the square of the tolerance.
                    rung += 3 if stalled else round(min(math.log10(excess) / 2, 3))
                    continue
                seconds = worker.call(trials.repeat, tolerance, seconds)
                if passed is None or seconds < passed["seconds"]:
                    passed = {"seconds": seconds, "gap": gap, "tolerance": tolerance}
                high = rung
                if excess > 0.1:  # A looser rung gives this same answer or a tenfold gap.
                    break
        return passed or stopped or failed

    def _loaded(self) -> Worker:
        with contextlib.ExitStack() as on_error:
            worker = on_error.enter_context(Worker(self.entry.solver.environment))
            worker.call(trials.load, self.entry.solver, self.data, self.problem, True)
            on_error.pop_all()
        return worker
