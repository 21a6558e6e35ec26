"""A table for a paper or a page. Names from users stay text in each form."""

import html
import re

import numpy as np
import pandas as pd

from jaxrl.errors import find_name

# A spreadsheet runs a cell that starts like this. A quote is escaped too, so that escaping can be undone.
_FORMULA = re.compile(r"[=+\-@\t\r\n']")
_LATEX = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "|": "bar", "<": "less", ">": "greater"}

Cells = list[list[str]]


def written(kind: str, cells: Cells, numbers: pd.DataFrame) -> str:
    """`cells`, whose first row is the heading, as "md" or "tex"; or the `numbers` as "csv"."""
    kind = find_name("kind of table", str(kind).lstrip("."), ("md", "tex", "csv"))
    return to_csv(numbers) if kind == "csv" else _latex(cells) if kind == "tex" else _markdown(cells)


def to_csv(table: pd.DataFrame) -> str:
    """CSV text in which a quote goes before any name or text that a spreadsheet would run."""

    def escape(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    text = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: text[name].map(escape) for name in text}).rename(columns=escape)
    return safe.to_csv(index=False, lineterminator="\n")


def as_html(cells: Cells) -> str:
    rows = "".join(
        f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"
        for tag, row in zip(["th", *["td"] * (len(cells) - 1)], cells, strict=True)
    )
    return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _markdown(cells: Cells) -> str:
    # An underscore within a word is plain text already.
    special = r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])"
    rows = [[re.sub(special, r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in cells]
    rows.insert(1, ["---", *["---:"] * (len(cells[0]) - 1)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(cells: Cells) -> str:
    table = {ord(x): f"\\{x}" for x in "&%$#_{}"} | {
        ord(x): f"\\text{name}{{}}" for x, name in _LATEX.items()
    }
    # After a row's end, these would be read as its options.
    table |= {ord(x): f"{{{x}}}" for x in "[*"}
    head, *body = (
        " & ".join(" ".join(cell.split()).translate(table) for cell in row) + r" \\" for row in cells
    )
    start = f"\\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    return "\n".join([start, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
