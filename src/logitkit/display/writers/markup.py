"""Tables as HTML, Markdown and LaTeX. The markup itself is in ``templates/table.*``."""

import html
import re
from collections.abc import Callable

from logitkit.display.formatting import render
from logitkit.display.paper import PaperTable
from logitkit.text import printable

# How to write each character that LaTeX would interpret, or that its default fonts lack.
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "∞": r"$\infty$"}
    | {"×": r"$\times$", "≤": r"$\leq$", "≥": r"$\geq$", "−": "$-$"}
    # At the start of a row, these would be read as options of the line break before them.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def _for_html(text: str) -> str:
    """Jinja does the escaping. The output of a macro is already HTML, and must be left alone."""
    return text if hasattr(text, "__html__") else printable(text)


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(printable(text), quote=False))


# How each text format keeps a cell from being read as markup.
ESCAPES: dict[str, Callable[[str], str]] = {
    "html": _for_html,
    "md": _for_markdown,
    "tex": lambda text: printable(text).translate(LATEX),
}


def as_markup(table: PaperTable, suffix: str) -> str:
    """Write a table as ``"html"``, ``"md"`` or ``"tex"``."""
    return render(
        f"table.{suffix}",
        ESCAPES[suffix],
        table=table,
        headings=table.full_headings(),
        rows=table.text_rows(),
    )
