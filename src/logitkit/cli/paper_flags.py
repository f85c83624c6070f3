"""The flags for a table of odds ratios and for the report."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from logitkit.cli import flags
from logitkit.cli.flags import File, Given
from logitkit.display.formatting import split_outside
from logitkit.errors import DataError

if TYPE_CHECKING:
    from logitkit.model import Model

_PAPER = flags._group(
    "The table of odds ratios, and the report",
    crude=(bool, "Add the ratio of each variable alone.", "--crude"),
    labels=(list[str], "A name for a reader, as 'trt=Treatment' or 'trt[2]=Placebo'.", "--label"),
    per=(list[str], "A unit other than 1, as age=10 or 'age=10 years'."),
    at=(list[str], "A reference value and those to compare with it, as bili=1,4."),
    title=("TEXT", "The title of the table and of the report."),
    validate=(int, "Correct the report for optimism, with this many bootstrap samples."),
)
PaperFlags = Annotated[Given, _PAPER]


class Paper:
    """What the flags ask for. It is made before the fit, so that a slip is found at once."""

    def __init__(
        self, given: Given, table: File, report: File, has_subgroups: bool = False
    ) -> None:
        from logitkit.display.paper import table_format

        for name in given:
            if not (
                report or (table and name != "validate") or (has_subgroups and name == "labels")
            ):
                needed = "--report" if name == "validate" else "--odds-ratios or --report"
                raise DataError(f"--{name.removesuffix('s')} needs {needed}, with a file to write.")
        if table:
            table_format(table)
        self._table, self._report, self._given = table, report, given
        self.labels = _pairs(given.get("labels"), "--label", "trt=Treatment", str)
        self._keywords = {
            "crude": given.get("crude", False),
            "labels": self.labels,
            "per": _pairs(given.get("per"), "--per", "age=10", str),
            "at": _pairs(given.get("at"), "--at", "bili=1,4", _values),
        }

    def write_table(self, model: "Model") -> None:
        if self._table:
            model.odds_ratios(**self._keywords).save(self._table, title=self._given.get("title"))

    def write_report(self, model: "Model", data: Any = None, y: Any = None, **options: Any) -> None:
        if self._report:
            if (resamples := self._given.get("validate")) is not None:
                options["validation"] = model.validate(resamples=resamples)
            title = self._given.get("title")
            model.report(self._report, data, y, title=title, **self._keywords, **options)


def _pairs(texts: list[str] | None, name: str, example: str, read: Callable[[str], Any]) -> Any:
    pairs = {}
    for text in texts or ():
        key, *rest = split_outside(text, "=")  # a name may be I(status == 2)
        if not ((value := "=".join(rest)) and key.strip() and value.strip()):
            raise DataError(f"{name} takes NAME=VALUE, such as {example}, not {text!r}.")
        pairs[key.strip()] = read(value.strip())
    return pairs or None


def _values(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]
