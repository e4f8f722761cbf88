"""The report's figures, at the size at which they are printed."""

import contextlib
import io
import math
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from .comparison import Comparison
from .estimates import Estimate
from .fonts import Fonts, fonts_for
from .styles import curve_name, cut_short, metric_name, score_name, styles

#: With fewer runs than this, the interval of a profile would cover the figure.
_FEWEST_FOR_A_BAND = 20
#: Letters that fit an inch, at most.
_LETTERS = 13
_STYLE: dict[str, Any] = {
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.1,
    "figure.constrained_layout.use": True,
    # A dollar sign in a name is no formula, and publishers refuse Type 3 fonts.
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
}
_NARROW: dict[str, Any] = {"font.size": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "lines.linewidth": 1.2}
_NARROW |= {f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("size", "pad")} | {"axes.labelpad": 2}
#: By the name of its files.
_FIGURES: dict[str, Callable[[Comparison], Figure | None]] = {
    "curves-steps": lambda it: _curves(it, "steps"),
    "curves-time": lambda it: _curves(it, "seconds"),
    "iqm": lambda it: _iqm(it),
    "improvement": lambda it: _improvement(it),
    "profiles": lambda it: _profiles(it),
}


def save_figures(comparison: Comparison, out: Path) -> list[str]:
    """Write each figure that the runs allow as PNG and PDF, and return their names."""
    with _styled(comparison):
        figures = {name: figure for name, draw in _FIGURES.items() if (figure := draw(comparison)) is not None}
        for name, figure in figures.items():
            for form in ("png", "pdf"):
                (out / f"{name}.{form}").write_bytes(_rendered(figure, form))
    return list(figures)


def figure_file(comparison: Comparison, name: str, form: str) -> bytes | None:
    with _styled(comparison):
        return None if (figure := _FIGURES[name](comparison)) is None else _rendered(figure, form)


def fonts(comparison: Comparison) -> Fonts:
    names = [*comparison.members, *comparison.panels, metric_name(comparison), comparison.measure]
    return fonts_for("".join(sorted(set("".join(names)))), comparison.rules.options.font)


@contextlib.contextmanager
def _styled(comparison: Comparison) -> Iterator[None]:
    size = _NARROW if comparison.rules.inches < 5 else {"font.size": 9}
    style: Any = _STYLE | size | {"font.family": list(fonts(comparison).families)}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # The report names those letters itself, once.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _rendered(figure: Figure, form: str) -> bytes:
    file, dots = io.BytesIO(), max(200, 1000 / figure.get_figwidth())
    figure.savefig(file, format=form, dpi=dots, metadata={"CreationDate": None} if form == "pdf" else None)
    return file.getvalue()


def _curves(comparison: Comparison, axis: str) -> Figure | None:
    looks, width = _lines(comparison), comparison.rules.inches
    panels = {task: it for task in comparison.panels if any(it := comparison.panel(task, axis))}
    if not panels:
        return None
    columns = 2 if len(panels) == 4 else min(len(panels), 3, max(int(width / 1.5), 1))
    titles = {task: _wrapped(task, width / columns - 0.2) for task in panels}
    height = min(0.75 + 0.52 * width / columns, 3.2) + 0.14 * max(it.count("\n") for it in titles.values())
    rows, shown = math.ceil(len(panels) / columns), {it for panel in panels.values() for part in panel for it in part}
    names = {it: curve_name(comparison, it) for it in looks if it in shown}
    shaded = any(np.isfinite(it.low).any() for panel in panels.values() for it in panel.bands.values())
    figure = _with_legend(comparison, rows * height, names, comparison.shading * shaded)
    for index, (task, (bands, levels)) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for group, level in levels.items():
            axes.axhline(level, linewidth=1, **looks[group])
        for group, (x, centre, low, high, _) in bands.items():
            axes.plot(x, centre, marker="o" if len(x) == 1 else "", **looks[group])
            axes.fill_between(x, low, high, color=looks[group]["color"], alpha=0.16, linewidth=0)
        # The interval of a few seeds can be so wide that it would flatten the curves.
        extents = np.concatenate([*(it.seeds.ravel() for it in bands.values()), list(levels.values())])
        # A level line alone does not widen the axis enough to stand clear of its edge.
        axes.update_datalim([(0, level) for level in levels.values()], updatex=False)
        axes.autoscale_view()
        (bottom, top), least, most = axes.get_ylim(), np.nanmin(extents), np.nanmax(extents)
        if 0 < (margin := 0.1 * (most - least)) < math.inf:
            axes.set_ylim(max(bottom, least - margin), min(top, most + margin))
        ends = [it.x[-1] for it in bands.values()]
        # On a plain axis a much quicker group would be a sliver.
        if ends and 0 < 10 * min(ends) < max(ends):
            # Linear at first, which keeps step 0.
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(min(ends) / 5)), linscale=0.5)
        elif ends:
            axes.xaxis.set_major_locator(MaxNLocator(min(int(2 * width / columns), 5), steps=[1, 2, 2.5, 5, 10]))
        else:
            axes.set_xticks([])
        axes.set_xlim(0, max(ends, default=0) * 1.01 or 1)
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.set(title=titles[task], xlabel="env steps" if axis == "steps" else "wall-clock seconds")
        if index % columns == 0:
            axes.set_ylabel(_wrapped(metric_name(comparison), height))
    return figure


def _iqm(comparison: Comparison) -> Figure | None:
    if not comparison.overall:
        return None
    looks = {group: it for group, it in styles(comparison).items() if group in comparison.overall}
    rows = [(score_name(comparison, group), comparison.overall[group], it.colour) for group, it in looks.items()]
    figure, axes = _intervals(comparison, rows)
    for place, (group, style) in enumerate(looks.items()):
        scores = np.concatenate(comparison.pooled(group))
        axes.plot(scores, np.full(len(scores), place + 0.33), "|", color=style.colour, alpha=0.6, markersize=4)
    axes.set_xlabel(f"IQM {comparison.unit}")
    return figure


def _improvement(comparison: Comparison) -> Figure | None:
    looks = styles(comparison)
    pairs = [it for it in comparison.pairs if it.first in looks and it.second in looks]
    if not pairs:
        return None
    colours = [looks[it.first].colour if it.chance.low > 0.5 or it.chance.high < 0.5 else "#aaaaaa" for it in pairs]
    cut = [comparison.capped(it.first, it.tasks) + comparison.capped(it.second, it.tasks) for it in pairs]
    labels = [f"P({it.first} beats {it.second}){cut_short(count)}" for it, count in zip(pairs, cut, strict=True)]
    figure, axes = _intervals(comparison, list(zip(labels, (it.chance for it in pairs), colours, strict=True)))
    axes.axvline(0.5, color="#333333", linewidth=0.8, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), xlabel="probability")
    return figure


def _profiles(comparison: Comparison) -> Figure | None:
    if not comparison.overall:
        return None
    looks, (thresholds, profiles) = _lines(comparison), comparison.profiles()
    height = min(0.75 + 0.35 * comparison.rules.inches, 3.0)
    figure = _with_legend(comparison, height, {group: score_name(comparison, group) for group in profiles})
    axes = figure.add_subplot()
    side: Any = "pre" if comparison.pooled_sign > 0 else "post"
    for group, (share, lower, upper) in profiles.items():
        axes.step(thresholds, share, where=side, **looks[group])
        if sum(map(len, comparison.pooled(group))) >= _FEWEST_FOR_A_BAND and not comparison.is_baseline(group):
            axes.fill_between(thresholds, lower, upper, step=side, color=looks[group]["color"], alpha=0.1, linewidth=0)
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.03, 1.03), xlabel=f"{comparison.unit} x")
    axes.set_ylabel(f"share of runs {'≥' if comparison.pooled_sign > 0 else '≤'} x")
    return figure


def _intervals(comparison: Comparison, rows: Sequence[tuple[str, Estimate, str]]) -> tuple[Figure, Axes]:
    width = comparison.rules.inches
    labels = [_wrapped(label, 0.45 * width) for label, _, _ in rows]
    lines = max(label.count("\n") for label in labels)
    figure = Figure((width, 0.5 + len(rows) * (0.28 + 0.12 * lines) + 0.2 * bool(comparison.undrawn)))
    axes = figure.add_subplot()
    for place, (_, (value, low, high), colour) in enumerate(rows):
        axes.plot([low, high], [place, place], color=colour, linewidth=7, alpha=0.4, solid_capstyle="butt")
        axes.plot(value, place, "o", color=colour, markersize=4.5)
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    if comparison.undrawn:
        figure.supxlabel(_undrawn(comparison), fontsize="medium")
    return figure, axes


def _with_legend(comparison: Comparison, height: float, names: Mapping[str, str], shading: str = "") -> Figure:
    """The legend has as many columns as fit, and `height` is left above it."""
    looks, figure = _lines(comparison), Figure((width := comparison.rules.inches, height))
    handles: list[Any] = [Line2D([], [], **looks[group]) for group in names]
    labels = [_wrapped(name, width - 0.4) for name in names.values()]
    if shading:
        handles, labels = [*handles, Patch(color="#dddddd", linewidth=0)], [*labels, shading]
    if comparison.undrawn:
        handles, labels = [*handles, Line2D([], [], linestyle="")], [*labels, _undrawn(comparison)]
    for columns in sorted({math.ceil(len(labels) / rows) for rows in range(1, len(labels) + 1)}, reverse=True):
        figure.legends.clear()
        # Matplotlib leaves out a label that is given with a leading underscore.
        legend = figure.legend(handles, ["-"] * len(labels), loc="outside lower center", ncols=columns)
        for text, label in zip(legend.texts, labels, strict=True):
            text.set_text(label)
        if (extent := legend.get_window_extent()).width <= figure.bbox.width:
            break
    figure.set_figheight(height + extent.height / figure.dpi)
    return figure


def _lines(comparison: Comparison) -> dict[str, dict[str, Any]]:
    return {
        group: {"color": it.colour, "linestyle": (0, it.dashes) if it.dashes else "-"}
        for group, it in styles(comparison).items()
    }


def _undrawn(comparison: Comparison) -> str:
    return f"{len(comparison.undrawn):,} more, not drawn"


def _wrapped(text: str, inches: float) -> str:
    text = "".join(letter if letter.isprintable() or unicodedata.category(letter) == "Cf" else " " for letter in text)
    wide = sum(unicodedata.east_asian_width(letter) == "W" for letter in text) / max(len(text), 1)
    return textwrap.fill(text, max(int(_LETTERS * inches / (1 + 0.7 * wide)), 8))
