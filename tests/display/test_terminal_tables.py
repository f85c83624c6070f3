"""Tables and summaries as a terminal shows them."""

import pandas as pd
import pytest
from rich.console import Console

import logitkit as lk
from logitkit.display.paper import PaperTable
from logitkit.display.writers.terminal import as_rich, as_text


def test_tables_under_one_another_keep_their_columns_in_line():
    first = PaperTable("", ["", "level", "n"], [["site", "a", 1200]], text_columns=2)
    second = PaperTable("Rest", ["", "", "n"], [["x\x1b", "longer", 5]], ["A note."], 2, {0})

    assert as_text(first, second).splitlines() == [
        "         level       n",
        "site     a       1,200",
        "",
        "Rest",
        "                     n",
        "  x\\x1b  longer      5",
        "A note.",
    ]


def test_rich_reads_no_markup_in_a_title_a_heading_or_a_cell():
    table = PaperTable.of_frame(pd.DataFrame({"[bold]h": ["[/x]"]}), str)
    console = Console(width=60)
    with console.capture() as drawn:
        console.print(as_rich(PaperTable("[i]t", table.headings, table.rows)))

    assert all(text in drawn.get() for text in ("[i]t", "[bold]h", "[/x]"))


def test_a_fit_that_stopped_early_shows_no_criteria():
    penguins = lk.datasets.penguins().dropna()
    with pytest.warns(lk.ConvergenceWarning):
        account = lk.fit("sex ~ body_mass_g", penguins, max_iter=1).summary().account

    assert [label for label, _ in account.fit] == ["Log-likelihood", "Null", "Pseudo-R² (McFadden)"]
    assert "AIC, BIC" in account.remarks[-1]


def test_a_long_name_goes_above_its_numbers_so_that_the_summary_fits_the_page():
    formula = "Status ~ Seniority + C(Job, baseline='partime')"
    model = lk.fit(formula, lk.datasets.loans())
    lines, name = model.summary().splitlines(), model.coef.index[-1]

    assert max(map(len, lines)) <= 100
    assert lines[lines.index(name) + 1].split()[0] == f"{model.coef[name]:.4f}"
    assert any(line.startswith("Seniority  ") for line in lines)
