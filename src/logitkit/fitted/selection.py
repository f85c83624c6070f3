"""The record of a stepwise selection, which a model and its file keep."""

from dataclasses import dataclass
from typing import Literal

from logitkit.lazy import pd
from logitkit.text import plural, preview

Action = Literal["start", "dropped", "added"]
Criterion = Literal["aic", "bic"]
Direction = Literal["backward", "forward", "both"]

# A summary lists no more steps than this.
MOST_LISTED = 30


@dataclass(frozen=True)
class Step:
    action: Action
    term: str  # empty at the start
    parameters: int  # of the model after this step
    value: float  # its AIC or BIC


@dataclass(frozen=True)
class Selection:
    criterion: Criterion
    direction: Direction
    offered: int  # how many terms the whole formula had
    kept: list[str]  # the terms that had to stay
    steps: list[Step]

    def table(self) -> "pd.DataFrame":
        rows = [(one.action, one.term, one.parameters, one.value) for one in self.steps]
        columns = ["action", "term", "parameters", self.criterion]
        return pd.DataFrame(rows, columns=columns).rename_axis("step")

    def describe(self) -> list[tuple[str, str]]:
        """The lines of a summary, each with its label."""
        name = self.criterion.upper()
        way = "in both directions" if self.direction == "both" else self.direction
        kept = f", always keeping {preview(self.kept)}" if self.kept else ""
        lines = [("Selection", f"{way} by {name} among {plural(self.offered, 'term')}{kept}")]
        for number, step in enumerate(self.steps[: MOST_LISTED + 1]):
            what = f"{step.action} {step.term}" if number else plural(step.parameters, "parameter")
            label = f"Step {number}" if number else "Start"
            lines.append((label, f"{what} ({name} {step.value:,.2f})"))
        if (unlisted := len(self.steps) - 1 - MOST_LISTED) > 0:
            lines.append(("Later steps", f"{unlisted:,} more"))
        return lines
