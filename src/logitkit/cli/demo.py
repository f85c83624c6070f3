"""`logitkit demo`."""

import logitkit as lk
from logitkit.cli.output import print_summary

FORMULA = "sex ~ species + bill_length_mm + bill_depth_mm + I(body_mass_g / 100)"


def demo() -> None:
    """Fit a model to the Palmer penguins, and print its summary."""
    print("Can a penguin's sex be told from its measurements?")
    print(
        "Data: Palmer penguins (Gorman, Williams and Fraser 2014; Horst, Hill and Gorman 2020), CC0.\n"
    )
    print_summary(lk.fit(FORMULA, lk.datasets.penguins()).summary())
