"""Compare the runs under a folder: one HTML page, figures as PNG and PDF, and tables as CSV, Markdown and LaTeX."""

import math
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import runner
from runner import InputError, provisional

from .cautions import cautions
from .comparison import Comparison
from .curves import TRAINING_RETURN
from .entries import Entry
from .figures import save_figures
from .folder import publish, set_unlisted_report_aside
from .names import name_entries
from .page import page
from .searches import SELECTION, mark_search_runs
from .tables import Table, make_tables

_EVALUATED = "eval/return"
_TABLE_FORMS = {"csv": Table.csv, "md": Table.markdown, "tex": Table.latex}


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("report", __doc__)
    parser.add_argument("roots", nargs="*", metavar="ROOT", help="roots, studies or runs (default: runs)")
    parser.add_argument("--out", metavar="DIR", type=Path, help="where to write (default: ROOT/report)")
    parser.add_argument(
        "--metric", help=f"what the curves show (default: {TRAINING_RETURN}; with evaluator.env, {_EVALUATED})"
    )
    parser.add_argument(
        "--range", action="append", default=[], metavar="TASK=LOW:HIGH", help="the returns that count as 0 and 1"
    )
    parser.add_argument(
        "--same-task",
        action="append",
        default=[],
        metavar="KEY",
        help="compare runs that differ in it, as env.wrappers",
    )
    options = parser.read(words)
    roots = [Path(root.removeprefix("root=")).expanduser() for root in options.roots or ["runs"]]
    ranges = dict(map(_range, options.range))
    entries, damaged = _read(roots)
    name_entries(entries, options.same_task)
    comparison = Comparison(entries, options.metric or _usual_metric(entries), ranges)
    _check_metric(comparison)
    warnings, tables = [*damaged, *cautions(comparison)], make_tables(comparison)
    out = (options.out or roots[0] / "report").expanduser()
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        for name, table in tables.items():
            for suffix, form in _TABLE_FORMS.items():
                (draft / f"{name}.{suffix}").write_text(form(table), encoding="utf-8")
        figures = {name: draft / f"{name}.png" for name in save_figures(comparison, draft)}
        title = ", ".join(root.resolve().name for root in roots)
        (draft / "report.html").write_text(page(title, comparison, warnings, figures, tables), encoding="utf-8")
        try:
            if options.out is None:
                set_unlisted_report_aside(out)
            publish(draft, out)
        except OSError as error:
            raise InputError(f"{out} cannot be written: {error.strerror}. Choose another with --out DIR") from None
    names = ("scores", *(["summary"] if comparison.scales else []), "improvement", "best")
    print("\n\n".join(tables[name].text() for name in names if name in tables) + "\n", flush=True)
    for warning in warnings:
        runner.tell(warning, "warning")
    runner.tell(f"Wrote {os.path.relpath(out / 'report.html')}, with its figures and tables beside it.")


def _read(roots: Sequence[Path]) -> tuple[list[Entry], list[str]]:
    """The runs that can be read, and a warning for each of the others."""
    folders: dict[Path, runner.RunFolder] = {}
    for root in roots:
        if not (found := runner.RunFolder.under(root)):
            raise InputError(provisional.no_runs_under(root))
        folders |= {folder.dir.resolve(): folder for folder in found}
    stored, damaged = [], []
    for folder in folders.values():
        try:
            stored.append((folder, folder.state, folder.record, folder.config))
        except InputError as error:
            damaged.append(f"A run is left out. {error}")
    settings = provisional.comparable_settings([it[2:] for it in stored])
    entries = [Entry(*it[:3], values) for it, values in zip(stored, settings, strict=True)]
    if all(entry.score is None for entry in entries):
        states = Counter([entry.state for entry in entries] + ["damaged"] * len(damaged))
        raise InputError(
            f"No run has finished with a return ({', '.join(f'{count} {state}' for state, count in states.items())}).\n"
            "A report compares final scores. Wait for the runs, or run their command again to finish them."
        )
    mark_search_runs(entries)
    if all(entry.score is None or entry.role == SELECTION for entry in entries):
        raise InputError(
            "Every finished run is one that a search chose its winner on, so none is evidence for it.\n"
            "Let the search finish, or train on new seeds: runner -m best.yaml 'seed=range(1000,1005)'"
        )
    return entries, damaged


def _usual_metric(entries: Sequence[Entry]) -> str:
    """Training returns on one env would not compare with a baseline's score on another."""
    learners = [it for it in entries if it.score is not None and not it.is_baseline]
    evaluated = all(it.has_own_evaluation_env or it.values.get("evaluator.every") for it in learners)
    return _EVALUATED if evaluated and any(it.has_own_evaluation_env for it in learners) else TRAINING_RETURN


def _range(word: str) -> tuple[str, tuple[float, float]]:
    task, _, ends = word.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        low = high = math.nan
    if not (task and -math.inf < low < high < math.inf):
        raise InputError(f"--range {word} must be TASK=LOW:HIGH with LOW below HIGH, such as acrobot=-500:-70")
    return task, (low, high)


def _check_metric(comparison: Comparison) -> None:
    drawn = any(comparison.curves(*cell) or comparison.level(*cell) is not None for cell in comparison.cells)
    if comparison.metric != TRAINING_RETURN and not drawn:
        longest = max(comparison.counted, key=lambda it: it.record["steps"])
        logged = {key for row, _ in longest.folder.metrics() for key in row}
        keys = sorted(logged - set(provisional.ROW_KEYS))
        hint = runner.suggest(comparison.metric, keys)
        raise InputError(f"No run has the metric {comparison.metric}.{hint}\nOne of them has: {', '.join(keys)}")
