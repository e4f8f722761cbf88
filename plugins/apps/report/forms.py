"""A table and its forms: CSV, Markdown, LaTeX, HTML and plain text. A name is always just text."""

import csv
import html
import io
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from . import latex
from .estimates import Estimate

Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    #: The row and the column of each cell that is set in bold.
    bold: Collection[tuple[int, int]] = ()
    #: For a table that goes into a paper: what a caption should say. Its LaTeX shrinks, if need be, to fit the line.
    caption: str = ""
    #: Whether its LaTeX has each interval under its value.
    narrow: bool = False

    def csv(self) -> str:
        """In full precision, with an interval's ends in columns of their own."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        widths = [3 if any(isinstance(it, Estimate) for it in column) else 1 for column in zip(*self.rows, strict=True)]
        headers = zip(self.headers, widths, strict=True)
        writer.writerow(_inert(header + end) for header, width in headers for end in ("", " low", " high")[:width])
        for row in self.rows:
            cells = (it if isinstance(it, Estimate) else [it] * width for it, width in zip(row, widths, strict=True))
            writer.writerow(_inert(it) for cell in cells for it in cell)
        return out.getvalue()

    def markdown(self) -> str:
        header, *rows = self._texts(lambda text: re.sub(r"([\\`*_|<>&$~]|\](?=[(\[]))", r"\\\1", text), "**{}**")
        rule = ["---:" if numeric else "---" for numeric in self.numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def latex(self) -> str:
        header, *rows = self._texts(latex.escape, r"\textbf{{\boldmath {}}}")
        lines = []
        for row, cells in zip(rows, self.rows, strict=True):
            split = [
                text.partition(" {[}") if self.narrow and isinstance(cell, Estimate) else (text, "", "")
                for text, cell in zip(row, cells, strict=True)
            ]
            lines.append(" & ".join(value for value, _, _ in split) + r" \\")
            if any(ends for _, _, ends in split):
                lines[-1] += "[-0.3ex]"
                lines.append(" & ".join(ends and rf"{{\scriptsize {{[}}{ends}}}" for _, _, ends in split) + r" \\")
        kinds = "".join("l" if not numeric else "c" if self.caption else "r" for numeric in self.numeric)
        lines = [rf"\begin{{tabular}}{{{kinds}}}", r"\toprule", " & ".join(header) + r" \\", r"\midrule", *lines]
        lines += [r"\bottomrule", r"\end{tabular}"]
        if not self.caption:
            return "\n".join([r"% Needs \usepackage{booktabs}", *lines, ""])
        fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", f"% {shown(self.caption)}", fit, *lines]) + "}\n"

    def html(self) -> str:
        styles = [' class="number"' if numeric else "" for numeric in self.numeric]
        lines = []
        for index, row in enumerate(self._texts(html.escape, "<strong>{}</strong>")):
            tag = "td" if index else "th"
            lines.append("".join(f"<{tag}{style}>{it}</{tag}>" for style, it in zip(styles, row, strict=True)))
        return '<div class="table"><table>' + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"

    def text(self) -> str:
        rows = self._texts(str)
        columns = [(max(map(len, it)), numeric) for it, numeric in zip(zip(*rows), self.numeric)]  # noqa: B905
        padded = [
            [it.rjust(width) if numeric else it.ljust(width) for it, (width, numeric) in zip(row, columns, strict=True)]
            for row in rows
        ]
        return "\n".join("  ".join(row).rstrip() for row in padded)

    @property
    def numeric(self) -> list[bool]:
        return [not isinstance(cell, str) for cell in self.rows[0]]

    def _texts(self, escape: Callable[[str], str], bold: str = "{}") -> list[list[str]]:
        texts = [[escape(shown(cell)) for cell in row] for row in (self.headers, *self.rows)]
        for row, column in self.bold:
            value, space, interval = texts[row + 1][column].partition(" ")
            texts[row + 1][column] = bold.format(value) + space + interval
        return texts


def shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return "".join(letter if letter.isprintable() or letter in "\u200c\u200d" else " " for letter in cell)
    if isinstance(cell, Estimate):
        value, low, high = (number(it, np.nanmax(np.abs(cell))) for it in cell)
        return value if math.isnan(cell.low) else f"{value} [{low}, {high}]"
    return "–" if cell is None else f"{cell:,}" if isinstance(cell, int) else number(cell, abs(cell))


def number(value: float, size: float) -> str:
    """To three figures of `size`, so that a value and its interval have the same decimals."""
    decimals = 2 if not size or 0.1 <= size < 1 else max(2 - math.floor(math.log10(size)), 0)
    return f"{value:z,.{decimals}f}".replace("-", "−")


def _inert(cell: Cell) -> Cell:
    if isinstance(cell, str):
        # A spreadsheet would run these as a formula.
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell
