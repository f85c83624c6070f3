"""Results for a person at a terminal, or for a program."""

import json
import math
import sys
from typing import TYPE_CHECKING, Any

from logitkit.errors import UnavailableError
from logitkit.text import aligned, paragraph, printable

if TYPE_CHECKING:
    from logitkit.display.summary import Summary
    from logitkit.model import Model


def print_summary(summary: "Summary") -> None:
    """Draw tables on a terminal that is wide enough for them; otherwise print plain text."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console, account = Console(), summary.account
    lines = [account.headings, *(row for _, rows in account.sections for row in rows)]
    widest = max(sum(len(cell) + 2 for cell in line) for line in lines)
    if not sys.stdout.isatty() or widest + 8 > console.width:
        return print(summary)

    def text(words: str, style: str = "") -> Text:
        return Text(printable(words), style)  # never parsed as markup

    def pairs(facts: list[tuple[str, str]]) -> Table:
        grid = Table.grid(padding=(0, 2))
        for label, value in facts:
            grid.add_row(text(label, "dim"), text(value))
        return grid

    console.print(text(account.title, "bold"), pairs(account.facts))
    for caption, rows in account.sections:
        title = text(caption) if caption else None
        table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        for place, heading in enumerate(account.headings):
            table.add_column(heading, justify="right" if place else "left")
        for row in rows:
            table.add_row(*map(text, row))
        console.print(table)
    console.print(pairs(account.fit), *(text(one, "dim") for one in account.remarks), sep="\n")
    for warning in account.warnings:
        console.print(text(f"Note: {warning}", "yellow"))


def print_table(table: Any, as_csv: bool) -> None:
    """Print every row and column. Beside CSV, the notes go to standard error."""
    from logitkit.tables.writers import write_frame

    flat = table.reset_index(allow_duplicates=True, drop=not any(table.index.names))
    if as_csv:
        write_frame(flat)
    else:
        cells = flat.astype(object).map(_cell)
        print(*aligned([list(map(str, flat)), *cells.to_numpy().tolist()]), sep="\n")
    for note in table.attrs.get("notes", ()):
        print(paragraph(note), file=sys.stderr if as_csv else sys.stdout)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value.is_integer() else f"{value:.4f}"


def plain(value: Any) -> Any:
    """Make `value` strict JSON, in which a number that is not finite can only be null."""
    if hasattr(value, "items"):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def model_as_json(model: "Model", tables: dict[str, Any] | None = None) -> str:
    """Each of any `tables` becomes a list of its rows."""
    separation, facts = model.separation, model._fitted.facts
    notes = list(facts.notes)
    try:
        errors = model.se
    except UnavailableError as reason:
        errors = model.coef * math.nan
        notes = list(dict.fromkeys([*notes, str(reason)]))
    result = {"coef": model.coef, "se": errors}
    names = ["loglik", "nobs", "family", "classes", "event", "cutpoints", "aliased", "converged"]
    names += [
        "deviance",
        "null_deviance",
        "aic",
        "bic",
        *(["correlation"] if facts.correlation else []),
    ]
    for name in names:
        try:
            result[name] = getattr(model, name)
        except UnavailableError:  # the model has no likelihood
            result[name] = None
    if facts.bounds:
        active = model.active_bounds.items()
        result["active_bounds"] = {
            f"{key[1]} for {key[0]}" if isinstance(key, tuple) else key: side
            for key, side in active
        }
    result |= {"penalty": facts.penalty, "dropped": facts.dropped, "notes": notes}
    if random := model.random:
        result["random"] = {
            name: getattr(random, name) for name in ("sd", "corr", "icc", "singular")
        }
    if facts.imputation:
        result |= {"imputations": facts.imputation.m, "pooling": model.pooling}
    for name, table in (tables or {}).items():
        named = table if table.index.nlevels > 1 else table.rename_axis("variable")
        result[name] = tuple(named.reset_index().to_dict("records"))
    return json.dumps(plain(result | {"separation": separation and vars(separation)}), indent=2)
