"""The report as one HTML file, with its figures inside and no script."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from .comparison import Comparison
from .forms import Table

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff; max-width: 920px; margin: 2.5em auto;
       padding: 0 1em; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; } h2 { margin: 2em 0 .2em; }
p { color: #555; margin-top: .2em; }
img { display: block; width: 100%; margin: 1em 0; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 14px; }
th, td { text-align: left; padding: .35em .7em; border-bottom: 1px solid #e4e4e4; }
th { border-bottom-color: #1c1e21; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.cautions { background: #fff7e6; border-left: 4px solid #e69f00; padding: .7em 1em .7em 2em; margin: 1.5em 0; }
summary { margin-top: 2em; cursor: pointer; font-weight: 600; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
#: A title, what the reader is looking at, its figures and its table.
_SECTIONS = (
    (
        "Final scores",
        "A run's score is from its last policy's evaluation, or for another metric the mean over the last tenth of "
        "training. IQM is the mean of the middle half of the runs, and the best is in bold. Bars and brackets are 95% "
        "intervals over seeds. Fewer than five runs, or fewer than ten that all tie, give none.",
        (),
        "results",
    ),
    ("Over all tasks", "Each tick is one run.", ("iqm",), "summary"),
    (
        "Is the difference real?",
        "The probability that a run of A beats a run of B on the same task, averaged over the tasks that both have. "
        "Where its interval holds 0.5 there is no detectable difference, which does not show that there is none. "
        "The intervals are corrected for the number of pairs: all of them hold together with 95% confidence.",
        ("improvement",),
        "improvement",
    ),
    (
        "Learning curves",
        "The IQM over seeds at each evaluation or in each of 50 slices, by steps and by clock time. "
        "The legend says what the bands are. A run that has ended keeps its last value. "
        "A level line is the final evaluation of a baseline that learns nothing.",
        ("curves-steps", "curves-time"),
        "",
    ),
    (
        "Performance profiles",
        "The share of runs that reach each score, with its 95% interval from 20 runs on. profiles.csv has all.",
        ("profiles",),
        "",
    ),
    ("Task by task", "Scores as they are. Steps and seconds of training are medians over seeds.", (), "scores"),
    ("Settings that differ", "Among those that decide the weights.", (), "settings"),
    (
        "Best runs",
        "On each task, the best score in the group with the best IQM. The best of several is partly the "
        "luckiest: score it again on new episodes with runner eval.",
        (),
        "best",
    ),
    (
        "Normalisation",
        "Before tasks are pooled, a score becomes (score − score at 0) / (score at 1 − score at 0), and every "
        "task weighs the same. The start of training is the median over runs of their first ten episodes' mean. "
        "Ends that are taken from the runs move when runs are added: fix them with --range TASK=LOW:HIGH.",
        (),
        "normalisation",
    ),
)


def page(
    title: str,
    comparison: Comparison,
    cautions: Sequence[str],
    figures: Mapping[str, Path],
    tables: Mapping[str, Table],
) -> str:
    counts = {"finished run": len(comparison.counted), "group": len(comparison.groups), "task": len(comparison.tasks)}
    lead = ", ".join(f"{count:,} {name}{'s' * (count != 1)}" for name, count in counts.items())
    if (window := comparison.rules.options.smooth // 2 * 2 + 1) > 1:
        lead += f". Curves are smoothed over {window} points."
    body = [f"<h1>{escape(title)}</h1><p>{lead}</p>"]
    if cautions:
        body.append(f'<ul class="cautions">{"".join(f"<li>{escape(text)}</li>" for text in cautions)}</ul>')
    for heading, explanation, names, table in _SECTIONS:
        content = [_image(figures[name], heading) for name in names if name in figures]
        content += [tables[table].html()] if table in tables else []
        body += [f"<h2>{heading}</h2><p>{escape(explanation)}</p>", *content] if content else []
    body.append(f"<details><summary>Every run</summary>{tables['runs'].html()}</details>")
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    return "\n".join(["<!doctype html>", f'<html lang="en"><head>{head}</head><body>', *body, "</body></html>\n"])


def _image(file: Path, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()}">'
