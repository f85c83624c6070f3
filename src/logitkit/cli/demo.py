"""`logitkit demo`."""

from pathlib import Path
from typing import Annotated

import typer

import logitkit as lk
from logitkit.cli.output import print_summary
from logitkit.text import printable

FORMULA = "sex ~ species + bill_length_mm + bill_depth_mm + I(body_mass_g / 100)"
CREDIT = "Palmer penguins (Gorman, Williams and Fraser 2014; Horst, Hill and Gorman 2020), CC0."


def demo(
    report: Annotated[Path, typer.Option(help="Write the report here, as HTML.")] = Path(
        "penguins-report.html"
    ),
) -> None:
    """Fit a model to the Palmer penguins, test it on other penguins, and write a report."""
    print("Can a penguin's sex be told from its measurements?")
    print(f"Data: {CREDIT}\n")
    train, test = lk.split(lk.datasets.penguins().dropna(), "sex")
    model = lk.fit(FORMULA, train)
    print_summary(model.summary())
    held_out = model.evaluate(test)
    print(
        f"\nOn {held_out.nobs} penguins held out from the fit: accuracy {held_out.accuracy:.1%}, "
        f"AUC {held_out.auc:.3f}."
    )
    model.report(report, test)
    print(f"Open {printable(str(report))} in a browser for the full report.")
