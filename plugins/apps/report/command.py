"""Compare the runs under a folder: one HTML page, figures as PNG and PDF, and tables as CSV, Markdown and LaTeX."""

import argparse
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import runner
from runner import InputError, provisional

from .comparison import Comparison
from .figures import fonts, save_figures
from .folder import publish, set_unlisted_report_aside
from .forms import Table
from .latex import beyond_pdflatex
from .page import page
from .reading import Reader
from .rules import Options, Rules, read_range, read_rules
from .tables import figure_data, make_tables

_TABLE_FORMS = {"csv": Table.csv, "md": Table.markdown, "tex": Table.latex}


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("report", __doc__)
    add = parser.add_argument
    add("roots", nargs="*", metavar="[RULES.yaml] ROOT", help="roots, studies or runs (default: runs)")
    add("--out", metavar="DIR", type=Path, help="where to write (default: ROOT/report)")
    add("--metric", metavar="KEY", help="what curves and scores measure (default: the return)")
    add("--score", metavar="KEY", help="what scores measure, if not the same as the curves")
    add("--lower-is-better", action="store_true", default=None, help="the score is a cost")
    add("--smooth", metavar="N", type=int, help="each point of a curve is the mean of N, centred on it")
    add("--width", help="of figures: column, page (the default), or a length such as 8.5cm")
    add("--font", help="of figures, such as STIXGeneral, which is like Times")
    add("--range", action="append", default=[], metavar="TASK=LOW:HIGH", help="the scores that count as 0 and 1")
    add("--same-task", action="append", metavar="KEY", help="compare runs that differ in it, as env.wrappers")
    options = parser.read(words)
    rules = _rules(options)
    comparison, warnings = Reader().compare(_folders(rules.roots), rules)
    warnings += _unprintable(comparison)
    tables, out = make_tables(comparison), rules.out or rules.roots[0] / "report"
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        for name, table in tables.items():
            for suffix, form in _TABLE_FORMS.items():
                (draft / f"{name}.{suffix}").write_text(form(table), encoding="utf-8")
        for name, table in figure_data(comparison).items():
            (draft / f"{name}.csv").write_text(table.csv(), encoding="utf-8")
        figures = {name: draft / f"{name}.png" for name in save_figures(comparison, draft)}
        title = ", ".join(root.resolve().name for root in rules.roots)
        (draft / "report.html").write_text(page(title, comparison, warnings, figures, tables), encoding="utf-8")
        try:
            if rules.out is None:
                set_unlisted_report_aside(out)
            publish(draft, out)
        except OSError as error:
            raise InputError(f"{out} cannot be written: {error.strerror}. Choose another with --out DIR") from None
    names = ("scores", *(["summary"] if comparison.scales else []), "improvement", "best")
    print("\n\n".join(tables[name].text() for name in names if name in tables) + "\n", flush=True)
    for warning in warnings:
        runner.tell(warning, "warning")
    runner.tell(f"Wrote {os.path.relpath(out / 'report.html')}, with its figures and tables beside it.")


def _rules(options: argparse.Namespace) -> Rules:
    paths = [Path(word.removeprefix("root=")).expanduser() for word in options.roots]
    files = [it for it in paths if it.suffix.lower() in (".yaml", ".yml") and not it.is_dir()]
    if len(files) > 1:
        raise InputError(f"A report takes one file of rules, and {files[0]} and {files[1]} are two.")
    flags = {it.name: getattr(options, it.name, None) for it in dataclasses.fields(Options)}
    rules = read_rules(files[0] if files else None, {key: it for key, it in flags.items() if it is not None})
    rules.roots = [it for it in paths if it not in files] or rules.roots or [Path("runs")]
    rules.out = options.out.expanduser() if options.out else rules.out
    for word in options.range:
        task, _, ends = word.rpartition("=")
        rules.ranges[task] = read_range(ends if task else "", f"--range {word}, after TASK=,")
    return rules


def _folders(roots: Sequence[Path]) -> Iterator[runner.RunFolder]:
    for root in roots:
        if not (found := runner.RunFolder.under(root)):
            raise InputError(provisional.no_runs_under(root))
        yield from found


def _unprintable(comparison: Comparison) -> Iterator[str]:
    if letters := fonts(comparison).lacking:
        yield f"No installed font has {letters}, so figures show boxes. Install one that does, such as Noto Sans."
    if letters := beyond_pdflatex(" ".join([*comparison.groups, *comparison.tasks])):
        yield f"For {letters}, the .tex tables need XeLaTeX or LuaLaTeX and a font that has those letters."
