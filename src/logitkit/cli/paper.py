"""What `fit` and `report` write for a paper: odds ratios, risk ratios, subgroups and the report."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitkit.cli.flags import File, Given, split_list
from logitkit.display.formatting import split_outside
from logitkit.errors import DataError
from logitkit.lazy import pd
from logitkit.tables.atomic import replacing

if TYPE_CHECKING:
    from logitkit.model import Model


# The formats in which a plot can be saved.
PICTURES = (".png", ".svg", ".pdf")
# The outputs that each flag affects. A flag that would affect none is refused.
_SHOWN_IN = {
    "crude": ("--odds-ratios", "--report"),
    "per": ("--odds-ratios", "--report", "--risk-ratios", "--by"),
    "decimals": ("--odds-ratios",),
    "at": ("--odds-ratios", "--report", "--risk-ratios"),
    "title": ("--odds-ratios", "--report"),
    "identify": ("--report",),
    "validate": ("--report",),
}


class PaperOutputs:
    """The table and report that the flags ask for, checked before the fit so as to fail early."""

    def __init__(
        self, given: Given, table: File, report: File, trial: Collection[str] = (), seed: int = 0
    ) -> None:
        from logitkit.display.writers.files import check_report_name, table_format

        outputs: dict[str, object] = {"--odds-ratios": table, "--report": report}
        outputs |= {"--risk-ratios": "risk_ratios" in trial, "--by": "by" in trial}
        for name in given:
            if name in _SHOWN_IN and not any(outputs[one] for one in _SHOWN_IN[name]):
                raise DataError(f"--{name} needs {' or '.join(_SHOWN_IN[name])}.")
        self._seed = seed
        if table:
            table_format(table)
        if report:
            check_report_name(report)
        self._table, self._report, self._given = table, report, given
        self.labels = read_labels(given.get("labels"))
        self._keywords = {
            "crude": given.get("crude", False),
            "labels": self.labels,
            "per": _pairs(given.get("per"), "--per", "age=10", str),
            "at": _pairs(given.get("at"), "--at", "bili=1,4", split_list),
        }

    def print_summary(self, model: "Model", in_words: bool) -> None:
        """A user who wrote no formula, or gave labels, is not shown a formula's names for rows."""
        from logitkit.display.names import Names
        from logitkit.display.summary import describe

        reader = None
        if in_words or self.labels:
            # The labels are not checked here, since they may be for subgroups outside the model.
            reader = Names(model._fitted).relabelled(self.labels or {})
        describe(model._fitted, reader=reader).show()

    def write_table(self, model: "Model") -> None:
        if self._table:
            layout = {name: self._given.get(name) for name in ("title", "decimals")}
            model.odds_ratios(**self._keywords).save(self._table, **layout)

    def write_report(self, model: "Model", data: Any = None, y: Any = None, **options: Any) -> None:
        if self._report:
            if (resamples := self._given.get("validate")) is not None:
                options["validation"] = model.validate(resamples=resamples, seed=self._seed)
            options |= {
                name: self._given[name] for name in ("title", "identify") if name in self._given
            }
            model.report(self._report, data, y, **self._keywords, **options)

    def unit_of(self, variable: str) -> str | None:
        unit: str | None = (self._keywords["per"] or {}).get(variable)
        return unit

    def risk_ratios(self, model: "Model") -> "pd.DataFrame":
        """Compare the same values as the odds ratios do."""
        from logitkit.display.risk_ratios import risk_ratio_frame
        from logitkit.inference.study import OddsRequest, named_steps

        request = OddsRequest(per=self._keywords["per"], at=self._keywords["at"])
        return risk_ratio_frame(model._fitted, named_steps(model._fitted, request), request.level)


def read_labels(texts: list[str] | None) -> Any:
    return _pairs(texts, "--label", "trt=Treatment", str)


def _pairs(texts: list[str] | None, name: str, example: str, read: Callable[[str], Any]) -> Any:
    pairs = {}
    for text in texts or ():
        key, *rest = split_outside(text, "=")  # a name such as I(status == 2) has its own =
        if not ((value := "=".join(rest)) and key.strip() and value.strip()):
            raise DataError(f"{name} takes NAME=VALUE, such as {example}, not {text!r}.")
        pairs[key.strip()] = read(value.strip())
    return pairs or None


def trial_columns(given: Given) -> tuple[str, ...]:
    """Check the flags before any work is done, and return the columns that they need."""
    if not given.keys() - {"risk_ratios"}:
        return ()
    from logitkit.display.writers.files import table_format
    from logitkit.inference.subgroup_levels import subgroup_factor

    if not {"treatment", "by"} <= given.keys():
        raise DataError("Subgroup effects need both --treatment and --by.")
    if table := given.get("subgroups"):
        table_format(table)
    if plot := given.get("subgroup_plot"):
        check_picture(plot)
    return tuple(subgroup_factor(text).variables[0] for text in given["by"])


def trial_tables(
    model: "Model", data: Any, given: Given, paper: PaperOutputs
) -> dict[str, "pd.DataFrame"]:
    """Compute the tables that the flags ask for, and write their files."""
    tables: dict[str, pd.DataFrame] = {}
    if given.get("risk_ratios"):
        tables["risk_ratios"] = paper.risk_ratios(model)
    if "by" in given:
        tables["subgroups"] = found = model.subgroups(
            given["treatment"],
            given["by"],
            data=data,
            labels=paper.labels,
            per=paper.unit_of(given["treatment"]),
            differences="risk_differences" in given,
        )
        if path := given.get("subgroups"):
            found.save(path)
        if path := given.get("subgroup_plot"):
            from logitkit.display.subgroups import plot_size

            save_picture(found.plot, path, plot_size(found))
    return tables


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in PICTURES:
        raise DataError(f"Cannot tell the format of {str(path)!r}. End it with .png, .svg or .pdf.")


def save_picture(
    draw: Callable[[Any], object], path: Path, size: tuple[float, float] | None = None
) -> None:
    from matplotlib.figure import Figure

    from logitkit.display.canvas import SIZE, tidy

    figure = Figure(size or SIZE, layout="constrained")  # without pyplot, so without a display
    draw(tidy(figure.add_subplot()))
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix.lower()[1:], dpi=300)


def print_trial_tables(model: "Model", tables: dict[str, "pd.DataFrame"], labels: Any) -> None:
    from logitkit.display.names import Names
    from logitkit.display.risk_ratios import risk_ratio_table
    from logitkit.display.subgroups import lay_out
    from logitkit.display.writers.terminal import as_text

    if (ratios := tables.get("risk_ratios")) is not None:
        names = Names(model._fitted)
        # Added without the usual check, since some may name columns that only the subgroups use.
        names.labels |= labels or {}
        print("", as_text(risk_ratio_table(ratios, names, ratios.attrs["notes"])), sep="\n")
    if (subgroups := tables.get("subgroups")) is not None:
        print("", as_text(lay_out(subgroups)[0]), sep="\n")
