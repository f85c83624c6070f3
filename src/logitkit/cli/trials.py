"""The flags of `fit` for a trial: subgroup effects and risk ratios."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitkit.cli.flags import Given
from logitkit.errors import DataError
from logitkit.lazy import pd
from logitkit.tables.atomic import replacing
from logitkit.text import printable

if TYPE_CHECKING:
    from logitkit.model import Model

PICTURES = (".png", ".svg", ".pdf")


def trial_columns(given: Given) -> tuple[str, ...]:
    """Check the flags before any work is done, and return the columns that they need."""
    if not given.keys() - {"risk_ratios"}:
        return ()
    from logitkit.display.paper import table_format
    from logitkit.evaluation.subgroups import subgroup_factor

    if not {"treatment", "by"} <= given.keys():
        raise DataError("Subgroup effects need both --treatment and --by.")
    if table := given.get("subgroups"):
        table_format(table)
    if (plot := given.get("subgroup_plot")) and plot.suffix.lower() not in PICTURES:
        raise DataError(f"Cannot tell the format of {str(plot)!r}. End it with .png, .svg or .pdf.")
    return tuple(subgroup_factor(text).variables[0] for text in given["by"])


def trial_tables(model: "Model", data: Any, given: Given, labels: Any) -> dict[str, "pd.DataFrame"]:
    """Compute the tables that the flags ask for, and write their files."""
    tables: dict[str, pd.DataFrame] = {}
    if given.get("risk_ratios"):
        tables["risk_ratios"] = model.marginal_effects(scale="ratio")
    if "by" in given:
        tables["subgroups"] = found = model.subgroups(
            given["treatment"], given["by"], data=data, labels=labels
        )
        if path := given.get("subgroups"):
            found.save(path)
        if path := given.get("subgroup_plot"):
            _save_plot(found, path)
    return tables


def _save_plot(table: "pd.DataFrame", path: Path) -> None:
    from matplotlib.figure import Figure

    from logitkit.display.subgroups import draw_subgroups, plot_size

    figure = Figure(plot_size(table), layout="constrained")  # without pyplot, so without a display
    draw_subgroups(table, figure.add_subplot())
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix.lower()[1:], dpi=300)


def print_trial_tables(tables: dict[str, "pd.DataFrame"]) -> None:
    from logitkit.display.subgroups import lay_out
    from logitkit.text import aligned, paragraph

    if (ratios := tables.get("risk_ratios")) is not None:
        text = ratios.to_string(float_format="{:.4g}".format)
        print("", "Adjusted risk ratios", *map(printable, text.splitlines()), sep="\n")
        print(*map(paragraph, ratios.attrs["notes"]), sep="\n")
    if (subgroups := tables.get("subgroups")) is not None:
        paper = lay_out(subgroups)[0]
        rows = [
            ["  " * (line in paper.indented) + name, *cells]
            for line, (name, *cells) in enumerate(paper.text_rows())
        ]
        lines = map(str.rstrip, aligned([list(paper.headings), *rows]))
        print("", printable(paper.title), *lines, *map(paragraph, paper.notes), sep="\n")
