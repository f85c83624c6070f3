"""Run benchmark cases. A full-size run with the peers also updates the published results."""

import argparse
import sys

from benchmarks import results, tables
from benchmarks.cases import CASES
from benchmarks.settings import Settings
from benchmarks.worker import WorkerError


def parse_arguments() -> tuple[list[str], Settings]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="case", help=f"any of {', '.join(CASES)} (default: all)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply the number of rows by F")
    limit = Settings.time_limit
    add("--time-limit", type=float, default=limit, metavar="S", help="seconds for one peer's fit")
    add("--only", choices=["logitkit"], help="run no peers")
    add("--thorough", action="store_true", help="let every peer run up to the time limit")
    add("--skip-compile", action="store_true", help="do not time the first call")
    args = parser.parse_args()
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if not (args.scale > 0 and args.time_limit > 0):
        parser.error("--scale and --time-limit must be positive")
    options = args.scale, args.time_limit, bool(args.only), args.thorough, args.skip_compile
    return args.cases or list(CASES), Settings(*options)


def main() -> int:
    names, settings = parse_arguments()
    status = 0
    for name in names:
        print(name, file=sys.stderr)
        try:
            rows = [row for part in CASES[name] for row in part(settings)]
        except (WorkerError, FileNotFoundError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
            continue
        print(tables.render(rows), end="\n\n", flush=True)
        if settings.scale == 1 and not settings.only_logitkit:
            results.publish(name, rows, order=list(CASES))
    return status


if __name__ == "__main__":
    sys.exit(main())
