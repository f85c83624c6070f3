"""One problem, solved by logitkit and by each peer at the loosest tolerance that is enough."""

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import solvers, trials
from benchmarks.data import Data, size_in_bytes
from benchmarks.problems import Problem, Referee
from benchmarks.solvers import Solver
from benchmarks.worker import ROOT, Worker, WorkerError

Result = dict[str, Any]

LOGITKIT = Solver("logitkit", "logitkit", solvers.logitkit, environment=None)
LOOSEST, TIGHTEST = -1, 15  # Digits: k stands for the tolerance 10 ** -k.
# A peer is stopped once it is this far behind the fastest, but never before the grace period,
# which leaves room for a slow first call.
BEHIND, GRACE_SECONDS = 1.25, 0.5
# Until a peer has finished, a quick search allows each fit this long, or this many of logitkit's.
QUICK_SECONDS, QUICK_FITS = 20.0, 10
SMALLEST_READ = 100e6  # Bytes. A smaller X may be read from the processor's cache.


class Settings(NamedTuple):
    """The command line's options."""

    scale: float = 1.0
    time_limit: float = 240.0
    quick: bool = False
    thorough: bool = False


class Entry(NamedTuple):
    solver: Solver
    start: int  # The digits of the tolerance to try first.


@dataclass(frozen=True)
class Race:
    workload: str
    about: str
    problem: Problem
    entries: Sequence[Entry]  # The likeliest winner first.
    long_shots: Sequence[Entry] = ()  # Expected to be far behind, and so left out with --quick.
    ours: Solver = LOGITKIT
    certified: bool = False  # Judge by a lower bound, where no peer reaches the optimum in time.
    as_script: bool = False  # Time first runs: see `solvers.script`.
    turns: int = 3

    def run(self, settings: Settings, last: Result) -> Result:
        """Race the peers, starting from the winner of the `last` result if that has one.

        If no peer finishes, the ratio is a lower bound and `fastest` is None.
        """
        data = Data(self.workload, settings.scale)
        referee = Referee(data, self.problem)
        with self._loaded(self.ours, data) as worker:
            ours, value = self._measure(worker, data, referee)
            rivals, searched = self._search(data, referee, settings, last, ours["seconds"])
            finished = [rival for rival in rivals if "seconds" in rival]
            fastest = min(finished, key=lambda rival: rival["seconds"], default=None)
            self._repeat(worker, ours, fastest, data)
        limits = [rival["over"] for rival in rivals if "over" in rival]
        if not (fastest or limits):
            raise WorkerError(f"No peer was accurate enough: {rivals}")
        ratio = (fastest["seconds"] if fastest else min(limits)) / ours["seconds"]
        # logitkit is not judged by its own answer alone.
        judged = self.certified or referee.has_record or any("gap" in rival for rival in rivals)
        ours["gap"] = referee.gap(value) if judged else None
        result = {"logitkit": ours, "fastest": fastest, "ratio": ratio, "peers": rivals}
        if searched:
            return result
        ran = {rival["name"] for rival in rivals}
        rest = [p for p in last["peers"] if p["name"] not in ran and self._entry(p["name"])]
        return result | {"searched": last["searched"], "peers": rivals + rest}

    def compare(self, scale: float, checkouts: Sequence[Path], profile: bool) -> list[Result]:
        """Time the logitkit of each checkout, taking turns, and run no peer."""
        data = Data(self.workload, scale)
        referee = Referee(data, self.problem)
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(self._loaded(self.ours, data, c)) for c in checkouts]
            measured = [self._measure(worker, data, referee) for worker in workers]
            for _ in range(self.turns):
                for worker, (result, _) in zip(workers, measured, strict=True):
                    _take_turn(worker, result, self.as_script)
            if profile:
                print(workers[0].call(trials.profile))
        judged = self.certified or referee.has_record or len(checkouts) > 1
        return [one | {"gap": referee.gap(value) if judged else None} for one, value in measured]

    @contextlib.contextmanager
    def _loaded(self, solver: Solver, data: Data, checkout: Path = ROOT) -> Iterator[Worker]:
        with Worker(solver.environment, checkout) as worker:
            worker.call(trials.load, solver, data, self.problem, self.as_script)
            yield worker

    def _measure(self, worker: Worker, data: Data, referee: Referee) -> tuple[Result, np.ndarray]:
        """Return logitkit's time and memory, and its objective."""
        if self.as_script:
            coef, seconds = worker.call(trials.run, 0.0)
            return {"seconds": seconds}, referee.judge(coef)
        coef, seconds, extra_bytes = worker.call(trials.measure_loaded)
        X = data.load(mapped=True)[0]
        ours = {"seconds": seconds, "extra_bytes": extra_bytes, "input_bytes": size_in_bytes(X)}
        if isinstance(X, np.ndarray) and X.nbytes > SMALLEST_READ:
            ours["read_seconds"] = worker.call(trials.read_seconds, data)
        if self.certified:
            referee.certify(worker.call(trials.tight_ridge_fit, data, self.problem))
        return ours, referee.judge(coef)

    def _repeat(self, worker: Worker, ours: Result, fastest: Result | None, data: Data) -> None:
        """Time logitkit and the winner in turns, so that both meet the same noise."""
        with contextlib.ExitStack() as stack:
            sides = [(worker, ours)]
            if fastest and (self.as_script or fastest["seconds"] < trials.LONGEST_REPEATED):
                solver = self._entry(fastest["name"]).solver
                sides.append((stack.enter_context(self._loaded(solver, data)), fastest))
            for _ in range(self.turns - self.as_script):  # A script's first run was a fair one.
                for side in sides:
                    _take_turn(*side, self.as_script)

    def _entry(self, name: str | None) -> Entry | None:
        return next((e for e in [*self.entries, *self.long_shots] if e.solver.name == name), None)

    def _search(
        self, data: Data, referee: Referee, settings: Settings, last: Result, our_seconds: float
    ) -> tuple[list[Result], bool]:
        """Return each peer's result, and False if the last search's losers were not run again."""
        cutoff, entries = settings.time_limit, list(self.entries)
        if not settings.quick:
            entries += self.long_shots
        if winner := self._entry((last.get("fastest") or {}).get("name")):
            others = [entry for entry in entries if entry is not winner]
            winner = winner._replace(start=round(-math.log10(last["fastest"]["tolerance"])))
            entries = [winner, *others]
        tried = {peer["name"] for peer in last.get("peers", []) if "note" not in peer}
        losers = [entry for entry in entries[1:] if settings.quick and entry.solver.name in tried]
        if settings.quick and not winner:
            cutoff = min(cutoff, max(QUICK_SECONDS, QUICK_FITS * our_seconds))
        if not (referee.has_record or self.certified or settings.quick):
            self.set_record(entries[0], data, referee, cutoff)
        rivals: list[Result] = []
        for entry in entries:
            # A loser gets another chance only while every peer so far has been inaccurate.
            if entry in losers and any("seconds" in rival or "over" in rival for rival in rivals):
                continue
            loosen = not (settings.quick and entry is winner)
            rivals.append(self._time(entry, data, referee, cutoff, settings, loosen))
            if "seconds" in rivals[-1] and not settings.thorough:
                cutoff = min(cutoff, max(BEHIND * rivals[-1]["seconds"], GRACE_SECONDS))
        return rivals, len(rivals) == len(entries)

    def set_record(self, entry: Entry, data: Data, referee: Referee, cutoff: float) -> None:
        """Solve far more tightly than needed, to have an optimum that is not logitkit's own."""
        with contextlib.suppress(TimeoutError, WorkerError):  # The search will report either.
            with self._loaded(entry.solver, data) as worker:
                coef, _ = worker.call(trials.run, 10.0 ** -(entry.start + 3), timeout=cutoff)
            referee.judge(coef)
            referee.keep_record()

    def _time(
        self,
        entry: Entry,
        data: Data,
        referee: Referee,
        cutoff: float,
        settings: Settings,
        loosen: bool,
    ) -> Result:
        """Give `seconds` if some tolerance passed, `over` if time ran out, or else the `gap`."""
        solver, digits = entry
        version = _version(solver.environment, solver.package)
        rival = {"name": solver.name, "package": solver.package, "version": version}
        if version is None:
            return rival | {"note": "not installed"}
        print(f"  {solver.name}", file=sys.stderr)
        worker = passed = stopped = failed = None
        low, high = LOOSEST - 1, TIGHTEST + 1  # The digits strictly between these are undecided.
        with contextlib.ExitStack() as workers:
            while high - low > 1:
                digits = min(max(digits, low + 1), high - 1)
                tolerance = 10.0**-digits
                try:
                    worker = worker or workers.enter_context(self._loaded(solver, data))
                    coef, seconds = worker.call(trials.run, tolerance, timeout=cutoff)
                except WorkerError as error:
                    print(error, file=sys.stderr)
                    return rival | (passed or {"note": "failed"})
                except TimeoutError:
                    worker, high, stopped = None, digits, {"over": cutoff, "tolerance": tolerance}
                    if not (failed or settings.thorough):
                        break
                    continue
                gap = referee.gap(referee.judge(coef))
                excess = gap / self.problem.allowed_gap
                if excess > 1:
                    stalled = failed and gap > failed["gap"] / 2
                    low, failed = digits, {"gap": gap, "tolerance": tolerance}
                    # A gap usually shrinks with the square of the tolerance.
                    digits += 3 if stalled else round(min(math.log10(excess) / 2, 3))
                    continue
                if seconds < GRACE_SECONDS:  # One run is too noisy to choose the winner by.
                    seconds = min(seconds, worker.call(trials.take_turn, tolerance))
                if passed is None or seconds < passed["seconds"]:
                    passed = {"seconds": seconds, "gap": gap, "tolerance": tolerance}
                high = digits
                if excess > 0.1 or not loosen:  # Looser gives this same answer or a tenfold gap.
                    break
        return rival | (passed or stopped or failed)


def _take_turn(worker: Worker, result: Result, always: bool) -> None:
    if always or result["seconds"] < trials.LONGEST_REPEATED:
        seconds = worker.call(trials.take_turn, result.get("tolerance", 0.0))
        result["seconds"] = min(result["seconds"], seconds)


@cache
def _version(environment: str | None, package: str) -> str | None:
    with Worker(environment) as worker:
        return worker.call(trials.version, package, package == "glmnet")
