"""The report's figures. A group has the same colour and dashes in all of them, so they read in grey too."""

import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from .comparison import MOST_DRAWN, Comparison
from .curves import TRAINING_RETURN, band
from .estimates import FEWEST_SEEDS, Estimate, profile

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#999933")
_DASHES = ("-", "--", "-.", ":")
_WIDTH = 7.0
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # A dollar sign in a name is no formula, and publishers refuse Type 3 fonts.
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
}


def save_figures(comparison: Comparison, out: Path) -> list[str]:
    """Write each figure that the runs allow as PNG and PDF, and return their names."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figures = {
            "curves-steps": _curves(comparison, "steps"),
            "curves-time": _curves(comparison, "seconds"),
            "iqm": _iqm(comparison),
            "improvement": _improvement(comparison),
            "profiles": _profiles(comparison),
        }
        for name, figure in figures.items():
            if figure is not None:
                figure.savefig(out / f"{name}.png", dpi=200)
                figure.savefig(out / f"{name}.pdf", metadata={"CreationDate": None})
    return [name for name, figure in figures.items() if figure is not None]


def _curves(comparison: Comparison, axis: str) -> Figure | None:
    styles = _styles(comparison)
    levels = {
        cell: it for cell in comparison.cells if cell[1] in styles and (it := comparison.level(*cell)) is not None
    }
    drawn = {task for task, group in comparison.cells if group in styles and comparison.curves(task, group)}
    tasks = sorted(drawn | {task for task, _ in levels})
    if not tasks:
        return None
    columns = 2 if len(tasks) == 4 else min(len(tasks), 3)
    rows = math.ceil(len(tasks) / columns)
    figure = _with_legend(comparison, rows * (3.2, 2.7, 2.1)[columns - 1], _of_curve)
    for index, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, index + 1)
        bands = {
            it: band(runs, axis) for it in styles if (task, it) not in levels and (runs := comparison.curves(task, it))
        }
        lines = {group: levels[task, group] for group in styles if (task, group) in levels}
        for group, level in lines.items():
            axes.axhline(level, linewidth=1.2, **styles[group])
        for group, (x, centre, low, high, seeds) in bands.items():
            axes.plot(x, centre, marker="o" if len(x) == 1 else "", **styles[group])
            axes.fill_between(x, low, high, color=styles[group]["color"], alpha=0.16, linewidth=0)
            if 1 < len(seeds) < FEWEST_SEEDS:
                axes.plot(x, seeds.T, color=styles[group]["color"], alpha=0.35, linewidth=0.5)
        # The interval of a few seeds can be so wide that it would flatten the curves.
        extents = np.concatenate([*(it.seeds.ravel() for it in bands.values()), list(lines.values())])
        # A level line alone does not widen the axis enough to stand clear of its edge.
        axes.update_datalim([(0, level) for level in lines.values()], updatex=False)
        axes.autoscale_view()
        bottom, top = axes.get_ylim()
        if 0 < (margin := 0.25 * np.ptp(extents)) < math.inf:
            axes.set_ylim(max(bottom, extents.min() - margin), min(top, extents.max() + margin))
        ends = [it.x[-1] for it in bands.values()]
        # On a plain axis a much quicker group would be a sliver.
        if ends and 0 < 10 * min(ends) < max(ends):
            axes.set_xscale("log")
        elif not ends:
            axes.set_xticks([])
        else:
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.set(title=_wrapped(task, 80 // columns), xlabel="env steps" if axis == "steps" else "seconds")
        if index % columns == 0:
            axes.set_ylabel("training return" if comparison.metric == TRAINING_RETURN else comparison.metric)
    return figure


def _iqm(comparison: Comparison) -> Figure | None:
    if not comparison.overall:
        return None
    styles = _styles(comparison)
    rows = [(_scored(comparison, group), comparison.overall[group], it["color"]) for group, it in styles.items()]
    figure, axes = _intervals(rows)
    for place, (group, style) in enumerate(styles.items()):
        scores = np.concatenate(comparison.pooled(group))
        axes.plot(scores, np.full(len(scores), place + 0.33), "|", color=style["color"], alpha=0.6, markersize=4)
    axes.set_xlabel(f"IQM {comparison.unit}")
    return figure


def _improvement(comparison: Comparison) -> Figure | None:
    styles = _styles(comparison)
    pairs = [it for it in comparison.pairs if it.first in styles and it.second in styles]
    if not pairs:
        return None
    colours = [styles[it.first]["color"] if it.chance.low > 0.5 or it.chance.high < 0.5 else "#888888" for it in pairs]
    cut = [comparison.capped(it.first, it.tasks) + comparison.capped(it.second, it.tasks) for it in pairs]
    labels = [f"P({it.first} beats {it.second}){_cut(count)}" for it, count in zip(pairs, cut, strict=True)]
    figure, axes = _intervals(list(zip(labels, (it.chance for it in pairs), colours, strict=True)))
    axes.axvline(0.5, color="#333333", linewidth=0.8, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), xlabel="probability, for one run of each")
    return figure


def _profiles(comparison: Comparison) -> Figure | None:
    if not comparison.overall:
        return None
    styles = _styles(comparison)
    scores = np.concatenate([stratum for group in styles for stratum in comparison.pooled(group)])
    low, high = min(scores.min(), 0 if comparison.scales else math.inf), scores.max()
    margin = 0.02 * (high - low or 1)
    thresholds = np.unique([low - margin, *scores, high + margin])
    figure = _with_legend(comparison, 3.0, _scored)
    axes = figure.add_subplot()
    for group, style in styles.items():
        share, lower, upper = profile(comparison.pooled(group), thresholds)
        lower = np.minimum(lower, profile(comparison.pooled(group, with_failed=True), thresholds)[1])
        axes.step(thresholds, share, where="pre", **style)
        axes.fill_between(thresholds, lower, upper, step="pre", color=style["color"], alpha=0.08, linewidth=0)
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02), xlabel=comparison.unit, ylabel="share of runs that reach it")
    return figure


def _intervals(rows: Sequence[tuple[str, Estimate, str]]) -> tuple[Figure, Axes]:
    labels = [_wrapped(label, 40) for label, _, _ in rows]
    lines = max(label.count("\n") for label in labels)
    figure = Figure((_WIDTH, 0.7 + len(rows) * (0.36 + 0.12 * lines)))
    axes = figure.add_subplot()
    for place, (_, (value, low, high), colour) in enumerate(rows):
        axes.plot([low, high], [place, place], color=colour, linewidth=9, alpha=0.4, solid_capstyle="butt")
        axes.plot(value, place, "o", color=colour, markersize=5.5)
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return figure, axes


def _with_legend(comparison: Comparison, height: float, name: Callable[[Comparison, str], str]) -> Figure:
    styles = _styles(comparison)
    labels = [_wrapped(name(comparison, group), 90) for group in styles]
    columns = min(max(100 // (max(map(len, labels)) + 8), 1), len(labels))
    figure = Figure((_WIDTH, height + 0.2 * math.ceil(len(labels) / columns)))
    figure.legend([Line2D([], [], **it) for it in styles.values()], labels, loc="outside lower center", ncols=columns)
    return figure


def _styles(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """In order of rank, but coloured in order of name, so that more seeds do not swap the colours."""
    drawn = comparison.groups[:MOST_DRAWN]
    numbers = {group: sorted(drawn).index(group) for group in drawn}
    return {it: {"color": _COLOURS[n], "linestyle": _DASHES[n % len(_DASHES)]} for it, n in numbers.items()}


def _named(comparison: Comparison, group: str) -> str:
    if all(entry.is_baseline for entry in comparison.counted if entry.group == group):
        return f"{group} (baseline)"
    tuned = {entry.preset != "none" for entry in comparison.counted if entry.group == group}
    if "preset=" in group or not any(tuned):
        return group
    return f"{group} (preset)" if all(tuned) else f"{group} (preset on some tasks)"


def _of_curve(comparison: Comparison, group: str) -> str:
    return _named(comparison, group) + " (on its training env)" * (group in comparison.drawn_from_another_env())


def _scored(comparison: Comparison, group: str) -> str:
    return _named(comparison, group) + _cut(comparison.capped(group, comparison.shared))


def _cut(episodes: int) -> str:
    return f" ({episodes:,} cut short)" if episodes else ""


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=5, placeholder=" …")
