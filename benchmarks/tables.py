"""Rows of results as Markdown, for the terminal and the manual alike."""

from collections import defaultdict
from typing import Any

Row = dict[str, Any]

VERDICTS = {True: "met", False: "**missed**", None: ""}


def render(rows: list[Row]) -> str:
    races = [row for row in rows if row["kind"] == "race"]
    sections = {
        "Against the fastest peer": [_speed(race) for race in races],
        "What logitkit's fit costs": [_costs(race) for race in races],
        "Every peer": [_peer(race, peer) for race in races for peer in race["peers"]],
        "Other checks": [_check(row) for row in rows if row["kind"] == "check"],
    }
    return "\n\n".join(f"### {name}\n\n{_table(body)}" for name, body in sections.items() if body)


def conditions(cases: dict[str, Row]) -> str:
    names, versions = defaultdict(list), defaultdict(dict)
    for name, case in cases.items():
        run = case["date"], f"{case['cpu']}, {case['cores']} cores"
        names[run].append(name)
        versions[run] |= dict.fromkeys(" ".join(pair) for pair in case["versions"].items())
    return "### Conditions\n\n" + "\n".join(
        f"- {', '.join(run)}: {', '.join(names[run])}. With {', '.join(versions[run])}."
        for run in names
    )


def ratio(race: Row) -> str:
    return ("" if race["fastest"] else "over ") + _figure(race["ratio"], "×")


def _speed(race: Row) -> dict[str, str]:
    fastest = race["fastest"] or {}
    return {
        "Workload": race["title"],
        "logitkit": _seconds(race["logitkit"]["seconds"]),
        "Fastest peer": fastest.get("name", ""),
        "Its time": _seconds(fastest.get("seconds")),
        "Ratio": ratio(race) if race["ratio"] else "",
        "Target": f"{race['target']:g}×",
        "Result": VERDICTS[race["met"]],
    }


def _costs(race: Row) -> dict[str, str]:
    ours = race["logitkit"]
    extra = ours["extra_bytes"]
    return {
        "Workload": race["title"],
        "Objective gap": _gap(ours["gap"]),
        "Input": _figure(ours["input_bytes"] / 1e6, " MB"),
        "Extra memory": "" if extra is None else f"{extra / 1e6:.0f} MB",
        "Reads of X": _figure(ours.get("reads"), ""),
        "First call, compiling": _seconds(ours.get("compiling_call_seconds")),
        "First call, cached": _seconds(ours.get("cached_call_seconds")),
    }


def _peer(race: Row, peer: Row) -> dict[str, str]:
    unfinished = f"over {_seconds(peer['over'])}" if "over" in peer else "never accurate enough"
    return {
        "Workload": race["title"],
        "Peer": peer["name"],
        "Time": peer.get("note") or _seconds(peer.get("seconds")) or unfinished,
        "Tolerance": f"{peer['tolerance']:.0e}" if "tolerance" in peer else "",
        "Objective gap": _gap(peer.get("gap")),
    }


def _check(row: Row) -> dict[str, str]:
    return {
        "Check": row["title"],
        "Measured": _figure(row["value"], row["unit"]),
        "From": row["detail"],
        "At most": f"{row['limit']:g}{row['unit']}",
        "Result": VERDICTS[row["met"]],
    }


def _figure(value: float | None, unit: str) -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):g}{unit}"


def _seconds(value: float | None) -> str:
    return _figure(1000 * value, " ms") if value and value < 0.1 else _figure(value, " s")


def _gap(value: float | None) -> str:
    return "" if value is None else f"{value:.1e}" if value else "0"


def _table(rows: list[dict[str, str]]) -> str:
    header = list(rows[0])
    widths = [max(len(name), *(len(row[name]) for row in rows)) for name in header]
    lines = [header, ["-" * width for width in widths], *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
