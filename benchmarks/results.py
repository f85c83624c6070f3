"""Store a case's results, and rebuild the tables and the chart of the manual from all of them."""

import datetime
import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import tables

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results.json"
PAGE = ROOT / "docs" / "benchmarks.md"
CHART = ROOT / "docs" / "benchmarks.svg"
START, END = "<!-- results: start -->", "<!-- results: end -->"


def publish(name: str, rows: list[dict[str, Any]], order: list[str]) -> None:
    from benchmarks import chart

    cases = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
    cases[name] = _conditions(rows) | {"rows": rows}
    cases = {name: cases[name] for name in order if name in cases}
    RESULTS.write_text(json.dumps(cases, indent=1, ensure_ascii=False) + "\n", "utf-8")

    rows = [row for case in cases.values() for row in case["rows"]]
    parts = [tables.render(rows), tables.conditions(cases)]
    if races := [row for row in rows if row.get("ratio")]:
        chart.draw(races, CHART)
        parts.insert(0, f"![Speed against the fastest peer, with targets]({CHART.name})")
    before, rest = PAGE.read_text("utf-8").split(START)
    PAGE.write_text("\n\n".join([before + START, *parts, END + rest.split(END)[1]]), "utf-8")


def _conditions(rows: list[dict[str, Any]]) -> dict[str, Any]:
    ours = ["logitkit", "numpy", "scipy", "numba", "pandas"]
    versions = {"Python": platform.python_version()} | {p: metadata.version(p) for p in ours}
    for peer in (peer for row in rows for peer in row.get("peers", []) if "note" not in peer):
        versions[peer["package"]] = peer["version"]
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "date": datetime.date.today().isoformat(),
        "cpu": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "versions": versions,
    }
