"""An account of a fit, and its layout as text and as HTML."""

from dataclasses import dataclass
from html import escape

from logitkit.text import paragraph, printable


@dataclass(frozen=True)
class Account:
    title: str
    facts: list[tuple[str, str]]
    warnings: list[str]
    headings: list[str]
    sections: list[tuple[str, list[list[str]]]]  # a caption, and rows of cells
    fit: list[tuple[str, str]]
    remarks: list[str]


class Summary(str):
    """Text that also shows itself well at a prompt, in a notebook and through Rich."""

    account: Account

    @classmethod
    def of(cls, account: Account) -> "Summary":
        summary = cls(_as_text(account))
        summary.account = account
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _as_html(self.account)


def _as_text(account: Account) -> str:
    lines = [paragraph(account.title, "  ")]
    label_width = max(len(label) for label, _ in account.facts) + 2
    lines += [
        paragraph(f"{label + ':':<{label_width}}{text}", " " * label_width)
        for label, text in account.facts
    ]
    for warning in account.warnings:
        lines += ["", paragraph(f"Note: {warning}")]
    sections = [
        (caption, [[printable(cell) for cell in row] for row in rows])
        for caption, rows in account.sections
    ]
    every_row = [account.headings, *(row for _, rows in sections for row in rows)]
    widths = [max(map(len, column)) for column in zip(*every_row, strict=True)]

    def line(cells: list[str]) -> str:
        numbers = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return "  ".join([cells[0].ljust(widths[0]), *numbers]).rstrip()

    for caption, rows in sections:
        lines += [
            "",
            *([printable(caption)] if caption else []),
            line(account.headings),
            *map(line, rows),
        ]
    lines += ["", "   ".join(f"{label} {text}" for label, text in account.fit)]
    return "\n".join(lines + [paragraph(remark) for remark in account.remarks])


def _as_html(account: Account) -> str:
    def row(cells: list[str], tag: str) -> str:
        numbers = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{numbers}</tr>'

    def pairs(lines: list[tuple[str, str]], separator: str) -> str:
        return (
            "<p>"
            + separator.join(f"<b>{escape(label)}:</b> {escape(text)}" for label, text in lines)
            + "</p>"
        )

    parts = [f"<h4>{escape(account.title)}</h4>", pairs(account.facts, "<br>")]
    parts += [pairs([("Note", warning)], "") for warning in account.warnings]
    for caption, rows in account.sections:
        body = "".join(row(cells, "td") for cells in rows)
        head = f"<caption>{escape(caption)}</caption>{row(account.headings, 'th')}"
        parts.append(f"<table>{head}{body}</table>")
    parts += [
        pairs(account.fit, " &nbsp; "),
        *(f"<p>{escape(remark)}</p>" for remark in account.remarks),
    ]
    # The classes stop Jupyter from reading a pair of dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
