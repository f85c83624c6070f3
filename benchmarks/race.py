"""One problem, solved by logitkit and then by each peer."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from benchmarks import peers, trials
from benchmarks.data import Data, size_in_bytes
from benchmarks.ladder import Climb, Entry
from benchmarks.problems import Problem
from benchmarks.referee import Referee
from benchmarks.settings import Settings
from benchmarks.solvers import Solver
from benchmarks.worker import Worker, WorkerError

# A peer is stopped once it is this far behind the fastest, but never before the grace period.
BEHIND, GRACE_SECONDS = 1.25, 3.0
SMALLEST_READ = 100e6  # Bytes. A smaller X may be read from the processor's cache.


@dataclass(frozen=True)
class Race:
    workload: str
    problem: Problem
    target: float
    entries: Sequence[Entry]  # The likeliest winner first.
    long_shots: Sequence[Entry] = ()  # Too costly for an ordinary run: only with --thorough.
    formula: bool = False
    ours: Solver | None = None  # If logitkit is to be called in some other way than usual.
    compiles: bool = True  # False skips the compile time, where another race has the same kernels.
    certified: bool = False  # Judge by a lower bound, where no peer reaches the optimum in time.

    def __call__(self, settings: Settings) -> list[dict[str, Any]]:
        data = Data(self.workload, settings.scale)
        referee = Referee(data, self.problem)
        ours, coef = self._time_logitkit(data, settings)
        if self.certified:
            with Worker() as worker:
                referee.certify(worker.call(trials.tight_ridge_fit, data, self.problem))
        rivals = [] if settings.only_logitkit else self._time_peers(data, referee, settings)
        # Judged last, and never allowed to set the first record, so it cannot mark its own work.
        value = referee.judge(coef, record=referee.best is not None)
        ours["gap"] = None if referee.best is None else referee.gap(value)
        title = self.workload + (" by formula" if self.formula else "")
        result = {"kind": "race", "title": title, "target": self.target, "logitkit": ours}
        return [result | {"peers": rivals} | self._verdict(ours, rivals)]

    def _time_logitkit(self, data: Data, settings: Settings) -> tuple[dict[str, Any], np.ndarray]:
        load = trials.load, self.ours or peers.logitkit(self.formula), data, self.problem, False
        ours = {}
        with tempfile.TemporaryDirectory() as fresh_cache:
            variables = {}
            if self.compiles and not settings.skip_compile:
                variables = {"NUMBA_CACHE_DIR": fresh_cache}
                with Worker(**variables) as worker:
                    worker.call(*load)
                    ours["compiling_call_seconds"] = worker.call(trials.run, 0.0)[1]
            with Worker(**variables) as worker:
                worker.call(*load)
                measurement = worker.call(trials.measure)
                if variables:
                    ours["cached_call_seconds"] = measurement.first_seconds
                X = data.load(mapped=True)[0]
                if isinstance(X, np.ndarray) and X.nbytes > SMALLEST_READ:
                    ours["reads"] = measurement.seconds / worker.call(trials.read_seconds, data)
        ours |= {"seconds": measurement.seconds, "extra_bytes": measurement.extra_bytes}
        return ours | {"input_bytes": size_in_bytes(X)}, measurement.result

    def _time_peers(self, data: Data, referee: Referee, settings: Settings) -> list[dict[str, Any]]:
        if referee.best is None:
            Climb(self.entries[0], data, self.problem, referee).set_record(settings.time_limit)
        rivals, cutoff = [], settings.time_limit
        for entry in [*self.entries, *self.long_shots]:
            solver = entry.solver
            version = _version(solver.environment, solver.package)
            rival = {"name": solver.name, "package": solver.package, "version": version}
            rivals.append(rival)
            if version is None:
                rival["note"] = "not installed"
            elif entry in self.long_shots and not settings.thorough:
                rival["note"] = "not run"
            else:
                print(f"  {solver.name}", file=sys.stderr)
                try:
                    climb = Climb(entry, data, self.problem, referee)
                    rival |= climb.run(cutoff, settings.thorough)
                except WorkerError as error:
                    print(error, file=sys.stderr)
                    rival["note"] = "failed"
            if "seconds" in rival and not settings.thorough:
                cutoff = min(cutoff, max(BEHIND * rival["seconds"], GRACE_SECONDS))
        return rivals

    def _verdict(self, ours: dict[str, Any], rivals: list[dict[str, Any]]) -> dict[str, Any]:
        """If no peer finished, the ratio is a lower bound and `fastest` is None."""
        finished = [rival for rival in rivals if "seconds" in rival]
        fastest = min(finished, key=lambda rival: rival["seconds"], default=None)
        limits = [rival["over"] for rival in rivals if "over" in rival]
        if not (finished or limits):
            return {"fastest": None, "ratio": None, "met": None}
        ratio = (fastest["seconds"] if fastest else min(limits)) / ours["seconds"]
        if ours["gap"] is None:  # No peer gave any answer to compare with.
            return {"fastest": fastest, "ratio": ratio, "met": None}
        accurate = ours["gap"] <= self.problem.allowed_gap
        return {"fastest": fastest, "ratio": ratio, "met": accurate and ratio >= self.target}


@cache
def _version(environment: str | None, package: str) -> str | None:
    with Worker(environment) as worker:
        return worker.call(trials.version, package)
