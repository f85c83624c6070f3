"""Keep results in results.json, and make from it the tables of the manual and the README."""

import datetime
import json
import os
import platform
import re
import statistics
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from benchmarks.cases import CASES, CHECKS, FEATURES, FIRST_RUNS, OTHER_REAL, RACES, REAL, SYNTHETIC
from benchmarks.race import Result
from benchmarks.worker import ROOT

Results = dict[str, Result]

RESULTS = ROOT / "benchmarks" / "results.json"
START, END = "<!-- results: start -->", "<!-- results: end -->"
FITS = {
    "none": "no penalty",
    "ridge": "ridge, C = {:g}",
    "lasso": "lasso, C = {:g}",
    "lasso-path": "lasso path",
    "lasso-cv": "cross-validated lasso",
    "firth": "Firth, with profile intervals",
}
IN_README = ["dense", "raw", "categorical", "text", "multiclass", "wide", "small", "dask"]


def recorded() -> Results:
    return json.loads(RESULTS.read_text("utf-8"))


def record(name: str, result: Result) -> None:
    today = datetime.date.today().isoformat()
    versions = {"Python": platform.python_version()}
    versions |= {package: metadata.version(package) for package in ["logitkit", "numpy", "scipy"]}
    ran = [peer for peer in result.get("peers", []) if "note" not in peer]
    if "searched" in result:  # Its other peers are those of an earlier run.
        ran = [result["fastest"]] if result["fastest"] else ran[:1]
    versions |= {peer["package"]: peer["version"] for peer in ran}
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    cpu = models[0] if models else platform.machine()
    conditions = {"date": today, "cpu": cpu, "cores": os.cpu_count(), "versions": versions}
    if name in RACES:
        conditions["searched"] = today
    results = recorded() | {name: conditions | result}
    results = {name: results[name] for name in CASES if name in results}
    RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    write_pages()


def write_pages() -> None:
    results = recorded()
    texts = {
        "docs/benchmarks.md": f"{_sections(results)}\n\n{_conditions(results)}",
        "README.md": _table(_headlines(results)),
    }
    for name, text in texts.items():
        before, found, rest = (ROOT / name).read_text("utf-8").partition(START)
        if found:
            page = f"{before}{START}\n\n{text}\n\n{END}{rest.partition(END)[2]}"
            (ROOT / name).write_text(page, "utf-8")


def _sections(results: Results) -> str:
    def races(names: dict) -> str:
        return _table([_race(name, results[name]) for name in names if name in results])

    sections = {
        "First runs": [races(FIRST_RUNS)],
        "Real problems": [_overall(results), races(REAL | OTHER_REAL)],
        "Synthetic problems": [races(SYNTHETIC)],
        "Features": [_table([_feature(n, results[n]) for n in FEATURES if n in results])],
        "Other methods": [methods(results)],
        "Other measurements": [checks(results)],
    }
    return "\n\n".join(
        "\n\n".join([f"## {title}", *filter(None, parts)])
        for title, parts in sections.items()
        if any(parts)
    )


def outcome(name: str, result: Result) -> str:
    """Return a line on a race, for the terminal."""
    cells = _race(name, result)
    tolerance = f" at {result['fastest']['tolerance']:.0e}" if result["fastest"] else ""
    peer = f"; {cells['Fastest peer']}{tolerance}; ratio {cells['Ratio']}"
    return comparison(name, result["logitkit"]) + peer


def contest(name: str, result: Result) -> str:
    """Return a line on a feature, for the terminal."""
    cells = _feature(name, result)
    peer = f"; {cells['Peer']}; ratio {cells['Ratio']}; difference {cells['Largest difference']}"
    return comparison(name, result["logitkit"]) + peer


def comparison(name: str, ours: Result, other: Result | None = None) -> str:
    """Return a line on logitkit alone, or on it and that of another checkout."""
    line = f"{name:<22}" + "; other: ".join(
        _seconds(side["seconds"])
        + (f", gap {_gap(side['gap']) or 'unknown'}" if "gap" in side else "")
        + (f", {side['extra_bytes'] / 1e6:.0f} MB extra" if side.get("extra_bytes") else "")
        for side in filter(None, [ours, other])
    )
    return line + (f"; other / this = {other['seconds'] / ours['seconds']:.2f}" if other else "")


def _feature(name: str, result: Result) -> dict[str, str]:
    (peer,), agreement = result["peers"], FEATURES[name].agreement
    return {
        "Case": name,
        "Task": FEATURES[name].about,
        "logitkit": _seconds(result["logitkit"]["seconds"]),
        "Peer": f"{peer['name']}, {_seconds(peer['seconds'])}",
        "Ratio": _ratio(name, result),
        "Largest difference": f"{_gap(result['difference'])} ({agreement.about})",
    }


def _race(name: str, result: Result) -> dict[str, str]:
    ours, fastest = result["logitkit"], result["fastest"]
    extra, read = ours.get("extra_bytes"), ours.get("read_seconds")
    memory = "" if extra is None else f"{extra / 1e6:.0f} / {_figure(ours['input_bytes'] / 1e6)}"
    peer = f"{fastest['name']}, {_seconds(fastest['seconds'])}" if fastest else "none finished"
    return {
        "Case": name,
        "Data": _about(name),
        "logitkit": _seconds(ours["seconds"]),
        "Fastest peer": peer,
        "Ratio": _ratio(name, result),
        "Gap": _gap(ours["gap"]),
        "Extra / input MB": memory,
        "Reads of X": _figure(ours["seconds"] / read) if read else "",
    }


def _about(name: str) -> str:
    problem = RACES[name].problem
    return f"{RACES[name].about}; {FITS[problem.penalty].format(problem.C)}"


def _ratio(name: str, result: Result) -> str:
    text = _figure(result["ratio"]) + "×"
    if name in FEATURES:
        agrees = result["difference"] <= FEATURES[name].agreement.allowed
        return text if agrees else f"{text}, **answers differ**"
    inaccurate = (result["logitkit"]["gap"] or 0) > RACES[name].problem.allowed_gap
    return ("" if result["fastest"] else "over ") + text + ", **less accurate**" * inaccurate


def _mean_and_worst(names: dict, results: Results) -> tuple[int, str, str] | None:
    """Return how many of the cases have results, their geometric mean ratio, and the worst one."""
    if not (ratios := {name: results[name]["ratio"] for name in names if name in results}):
        return None
    mean = statistics.geometric_mean(ratios.values())
    return len(ratios), _figure(mean) + "×", min(ratios, key=ratios.get)


def _overall(results: Results) -> str:
    if not (summary := _mean_and_worst(REAL, results)):
        return ""
    count, mean, worst = summary
    return (
        f"Over the first {count}, the geometric mean is {mean}. "
        f"The worst is {worst}, at {_ratio(worst, results[worst])}."
    )


def _headlines(results: Results) -> list[dict[str, str]]:
    def row(name: str, prefix: str) -> list[str]:
        cells = (_feature if name in FEATURES else _race)(name, results[name])
        about, *figures = list(cells.values())[1:5]
        return [prefix + about, *figures]

    rows = [row(name, "First run of a script: ") for name in FIRST_RUNS if name in results]
    for title, names in {"real problems": REAL, "features as users call them": FEATURES}.items():
        if summary := _mean_and_worst(names, results):
            count, mean, worst = summary
            rows.append([f"{count} {title}, geometric mean", "", "", mean])
            rows.append(row(worst, "The worst of them: "))
    rows += [row(name, "Synthetic: ") for name in IN_README if name in results]
    header = ["Data", "logitkit", "Fastest peer", "Ratio"]
    return [dict(zip(header, cells, strict=True)) for cells in rows]


def methods(results: Results) -> str:
    def cell(seconds: float | None, usual: float | None = None) -> str:
        if seconds is None:
            return "refused"
        return _seconds(seconds) + (f" ({_figure(seconds / usual)}×)" if usual else "")

    return _table(
        [
            {
                "Method": row["title"],
                "Usual size": cell(row["usual"]),
                "Ten times the rows": cell(row["rows"], row["usual"]),
                "Ten times the numeric predictors": cell(row["columns"], row["usual"]),
            }
            for row in results.get("methods", {}).get("rows", [])
        ]
    )


def checks(results: Results) -> str:
    groups = defaultdict(list)
    for name in CHECKS:
        for row in results.get(name, {}).get("rows", []):
            value = _figure(row["value"]) + row["unit"]
            cells = {row["group"]: row["title"], "Result": value, "Detail": row["detail"]}
            groups[row["group"]].append(cells)
    return "\n\n".join(map(_table, groups.values()))


def _conditions(results: Results) -> str:
    names, versions, repeated = defaultdict(list), defaultdict(dict), defaultdict(list)
    for name, case in results.items():
        run = f"{case['date']}, {case['cpu']}, {case['cores']} cores"
        names[run].append(name)
        versions[run] |= dict.fromkeys(" ".join(pair) for pair in case["versions"].items())
        if case.get("searched", case["date"]) != case["date"]:
            repeated[case["searched"]].append(name)
    runs = sorted(names, key=lambda run: len(names[run]))
    lines = [
        f"{'Measured' if len(runs) == 1 else 'The rest'} on {run}, with {', '.join(versions[run])}."
        if run == runs[-1]
        else f"Measured on {run}, with {', '.join(versions[run])}: {', '.join(names[run])}."
        for run in runs
    ]
    lines += [
        f"Peers that lost the search of {date} were not run again for {', '.join(cases)}."
        for date, cases in repeated.items()
    ]
    return "\n".join(lines)


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def _seconds(value: float) -> str:
    return _figure(1000 * value) + " ms" if value < 0.1 else _figure(value) + " s"


def _gap(value: float | None) -> str:
    return "" if value is None else f"{value:.0e}" if value else "0"


def _table(rows: list[dict[str, str]]) -> str:
    """Return Markdown, without the columns that are empty."""
    if not rows:
        return ""
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [header, ["---"] * len(header), *([row[name] for name in header] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
