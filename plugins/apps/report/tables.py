"""The report's tables, and their forms: CSV, Markdown, LaTeX, HTML and plain text. A name is always just text."""

import csv
import html
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .comparison import Comparison
from .estimates import Estimate

Cell = str | int | float | Estimate | None

#: Columns that a table has only if some row needs them.
_FAILED, _CUT = "failed runs", "episodes cut short"
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "−": "$-$", "–": "--"},
}


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def csv(self) -> str:
        """In full precision, with an interval's ends in columns of their own."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        ends = [("", " low", " high") if isinstance(cell, Estimate) else ("",) for cell in self.rows[0]]
        writer.writerow(header + end for header, own in zip(self.headers, ends, strict=True) for end in own)
        for row in self.rows:
            writer.writerow(_inert(it) for cell in row for it in (cell if isinstance(cell, Estimate) else [cell]))
        return out.getvalue()

    def markdown(self) -> str:
        header, *rows = self._texts(lambda text: re.sub(r"([\\`*_|<>&$~]|\](?=[(\[]))", r"\\\1", text))
        rule = ["---:" if numeric else "---" for numeric in self._numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def latex(self) -> str:
        header, *rows = (
            " & ".join(row) + r" \\" for row in self._texts(lambda it: it.translate(str.maketrans(_LATEX)))
        )
        begin = rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in self._numeric)}}}"
        lines = [r"% Needs \usepackage{booktabs}", begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def html(self) -> str:
        styles = [' class="number"' if numeric else "" for numeric in self._numeric]
        lines = []
        for index, row in enumerate(self._texts(html.escape)):
            tag = "td" if index else "th"
            lines.append("".join(f"<{tag}{style}>{it}</{tag}>" for style, it in zip(styles, row, strict=True)))
        return '<div class="table"><table>' + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"

    def text(self) -> str:
        rows = self._texts(str)
        columns = [(max(map(len, it)), numeric) for it, numeric in zip(zip(*rows), self._numeric)]  # noqa: B905
        padded = [
            [it.rjust(width) if numeric else it.ljust(width) for it, (width, numeric) in zip(row, columns, strict=True)]
            for row in rows
        ]
        return "\n".join("  ".join(row).rstrip() for row in padded)

    @property
    def _numeric(self) -> list[bool]:
        return [not isinstance(cell, str) for cell in self.rows[0]]

    def _texts(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [[escape(shown(cell)) for cell in row] for row in (self.headers, *self.rows)]


def shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return "".join(letter if letter.isprintable() else " " for letter in cell)
    if isinstance(cell, Estimate):
        value, low, high = (_number(it, np.nanmax(np.abs(cell))) for it in cell)
        return value if math.isnan(cell.low) else f"{value} [{low}, {high}]"
    return "–" if cell is None else f"{cell:,}" if isinstance(cell, int) else _number(cell, abs(cell))


def _number(value: float, size: float) -> str:
    """To three figures of `size`, so that a value and its interval have the same decimals."""
    decimals = 2 if not size or 0.1 <= size < 1 else max(2 - math.floor(math.log10(size)), 0)
    return f"{value:z,.{decimals}f}".replace("-", "−")


def _inert(cell: Cell) -> Cell:
    if isinstance(cell, str):
        # A spreadsheet would run these as a formula.
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def make_tables(comparison: Comparison) -> dict[str, Table]:
    """By the name of their files. One that would be empty is left out."""
    summary, scores, pairs = [], [], []
    metrics = _other_metrics(comparison)
    for group, estimate in sorted(comparison.overall.items(), key=lambda pair: -pair[1].value):
        runs = sum(map(len, comparison.pooled(group)))
        failed = sum(comparison.failures[it, group] for it in comparison.shared)
        flaws = (failed, comparison.capped(group, comparison.shared))
        presets = ", ".join(comparison.presets(group)) or "none"
        summary.append((group, len(comparison.shared), runs, estimate, presets, *flaws))
    for task, group in sorted(comparison.cells, key=lambda it: (it[0], comparison.groups.index(it[1]))):
        entries, returns = comparison.cells[task, group], comparison.returns(task, group)
        spread = float(returns.std(ddof=1)) if len(returns) > 1 else None
        steps, seconds = np.median([(it.record["steps"], it.record["seconds"]["train"]) for it in entries], 0)
        finals = (comparison.finals(task, group, metric) for metric in metrics.values())
        means = [float(np.mean(it)) if it else None for it in finals]
        numbers = (comparison.by_task[task, group], float(returns.mean()), spread, *means, int(steps), float(seconds))
        flaws = (comparison.failures[task, group], comparison.capped(group, [task]))
        scores.append((task, group, len(entries), *numbers, ", ".join(sorted({it.preset for it in entries})), *flaws))
    for pair in comparison.pairs:
        capped = comparison.capped(pair.first, pair.tasks) + comparison.capped(pair.second, pair.tasks)
        pairs.append((pair.first, pair.second, len(pair.tasks), pair.chance, pair.verdict, capped))
    measures = ("IQM return", "mean", "s.d.", *metrics)
    tables = {
        "summary": Table(("group", "tasks", "runs", f"IQM {comparison.unit}", "presets", _FAILED, _CUT), summary),
        "scores": Table(
            ("task", "group", "seeds", *measures, "steps", "seconds", "preset", _FAILED, _CUT),
            scores,
        ),
        "improvement": Table(("A", "B", "tasks", "P(A beats B)", "verdict", _CUT), pairs),
        "best": Table(
            ("task", "group", "return", "best run", _CUT),
            [(it.task, it.group, it.score, it.path, it.capped) for it in map(comparison.best, comparison.tasks)],
        ),
        "normalisation": Table(
            ("task", "return at 0", "return at 1", "taken from"),
            [(task, *scale) for task, scale in comparison.scales.items()],
        ),
        "runs": Table(
            ("task", "group", "seed", "state", "return", "steps", "folder", _CUT),
            [
                (it.task, it.group, it.seed, it.role or it.state, it.score, it.record["steps"], it.path, it.capped)
                for it in sorted(comparison.every, key=lambda it: (it.task, it.group, it.seed))
            ],
        ),
    }
    return {name: _without_idle_columns(table) for name, table in tables.items() if table.rows}


def _other_metrics(comparison: Comparison) -> dict[str, str]:
    """By the header of its column: success, and the curves' metric, if some final evaluation has it."""
    wanted = (it for it in ("final/success", comparison.metric) if it.partition("/")[2] != "return")
    known = (it for it in wanted if any(comparison.finals(*cell, it) for cell in comparison.cells))
    return {f"mean {it.partition('/')[2]}": it for it in known}


def _without_idle_columns(table: Table) -> Table:
    kept = [
        at for at, it in enumerate(table.headers) if it not in (_FAILED, _CUT) or any(row[at] for row in table.rows)
    ]
    return Table([table.headers[at] for at in kept], [[row[at] for at in kept] for row in table.rows])
