"""Run benchmark cases. A full-size run with the peers records each result as it comes."""

import argparse
import sys
from pathlib import Path

from benchmarks import report, rows
from benchmarks.cases import CASES, FEATURES, GROUPS, RACES
from benchmarks.race import Settings
from benchmarks.worker import ROOT, Worker, WorkerError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = ", ".join([*GROUPS, *CASES])
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("cases", nargs="*", metavar="case", help=f"groups or cases: {known} (default: all)")
    add("--scale", type=float, default=1.0, metavar="F", help="F times the rows; records nothing")
    limit = Settings().time_limit
    add("--time-limit", type=float, default=limit, metavar="S", help="seconds for one peer's fit")
    add_mode(
        "--quick", action="store_true", help="skip the peers that lost last time, and long shots"
    )
    add_mode("--thorough", action="store_true", help="let every peer run up to the time limit")
    add_mode("--alone", action="store_true", help="time only logitkit; records nothing")
    add_mode("--profile", action="store_true", help="as --alone, with a profile of a race's fit")
    add_mode("--against", type=Path, metavar="PATH", help="as --alone, beside the checkout at PATH")
    add_mode("--pages", action="store_true", help="only rewrite the tables from results.json")
    args = parser.parse_args()
    names = [name for given in args.cases for name in GROUPS.get(given, [given])]
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {known}")
    if not (args.scale > 0 and args.time_limit > 0):
        parser.error("--scale and --time-limit must be positive")
    if args.against and not (args.against / "src" / "logitkit").is_dir():
        parser.error(f"{args.against} is no checkout: it has no src/logitkit")
    if args.against and "streamed" in names:
        parser.error("streamed counts reads inside this checkout, so it cannot run in another")
    args.cases = list(dict.fromkeys(names or (RACES if args.against else CASES)))
    return args


def run(name: str, args: argparse.Namespace) -> None:
    checkouts = [ROOT, args.against.resolve()] if args.against else [ROOT]
    without_peers = args.alone or args.profile or args.against
    if name in RACES and without_peers:
        sides = RACES[name].compare(args.scale, checkouts, args.profile)
        print(report.comparison(name, *sides), flush=True)
    elif name in RACES:
        settings = Settings(args.scale, args.time_limit, args.quick, args.thorough)
        result = RACES[name].run(settings, report.recorded().get(name, {}))
        print(report.outcome(name, result), flush=True)
    elif name in FEATURES:
        results = []
        for checkout in checkouts:
            with Worker(checkout=checkout) as worker:
                results.append(worker.call(FEATURES[name].run, args.scale, not without_peers))
        result, sides = results[0], [each["logitkit"] for each in results]
        line = report.comparison(name, *sides) if without_peers else report.contest(name, result)
        print(line, flush=True)
    else:
        for checkout in checkouts:
            with Worker(checkout=checkout) as worker:
                result = {"rows": worker.call(rows.collect, CASES[name], args.scale)}
            tables = report.methods({name: result}) or report.checks({name: result})
            print(f"{checkout}:\n" * bool(args.against) + tables + "\n", flush=True)
    if args.scale == 1 and not without_peers:
        report.record(name, result)


def main() -> int:
    args, status = parse_arguments(), 0
    if args.pages:
        report.write_pages()
        return 0
    for name in args.cases:
        try:
            run(name, args)
        except WorkerError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
