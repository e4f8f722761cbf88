"""A search's table of trials, and its plots of history and importance."""

import itertools
import math
from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from runner import provisional
from runner_plugins.apps.report.fonts import fonts_for
from runner_plugins.apps.report.forms import Cell, Table
from runner_plugins.tuning.search import Search

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "text.parse_math": False,
}
_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#999999"


def write_overview(search: Search, importance: Mapping[str, float]) -> list[str]:
    """Returns the names of the files."""
    scores = {number: search.objective.score(it.jobs, 1) for number, it in search.results.items() if it.share >= 1}
    scores = {number: scores[number] for number in sorted(scores) if not math.isnan(scores[number])}
    with provisional.replacing(search.dir / "trials.csv") as partial:
        partial.write_text(_table(search, scores).csv(), encoding="utf-8")
    families = fonts_for("".join([search.objective.name, *importance])).families
    with matplotlib.rc_context(_STYLE | {"font.family": list(families)}):  # type: ignore[arg-type]
        figures = {"history.png": _history(search, scores)} if scores else {}
        figures |= {"importance.png": _importance(importance)} if importance else {}
        for name, figure in figures.items():
            with provisional.replacing(search.dir / name) as partial:
                figure.savefig(partial, format="png", dpi=200)
    return ["trials.csv", *figures]


def _table(search: Search, scores: Mapping[int, float]) -> Table:
    """The best first."""
    objective, keys, rows = search.objective, [axis.key for axis in search.axes], list[list[Cell]]()
    for it in sorted(search.results.values(), key=lambda it: (-it.share, -objective.sign * scores.get(it.number, 0))):
        training = objective.recent(it.jobs, it.share) if it.share else math.nan
        values = search.conditions.active(it.values)
        runs = " ".join(str(job.dir.relative_to(search.dir)) for job in it.jobs)
        scored = [scores.get(it.number), None if math.isnan(training) else training]
        rows.append([it.number, it.outcome, *scored, *(_cell(key, values.get(key)) for key in keys), runs])
    return Table(["trial", "outcome", objective.metric, "in training", *keys, "runs"], rows)


def _cell(key: str, value: Cell) -> Cell:
    read = provisional.parse_value(key, value) if isinstance(value, str) else value
    return read if type(read) in (int, float) else value


def _history(search: Search, scores: Mapping[int, float]) -> Figure:
    figure = Figure((6.4, 3.4))
    axes, best = figure.add_subplot(), max if search.objective.sign > 0 else min
    so_far = list(itertools.accumulate(scores.values(), best))
    axes.step([*scores, max(search.results)], [*so_far, so_far[-1]], where="post", color=_ORANGE, label="best so far")
    axes.plot(list(scores), list(scores.values()), "o", color=_BLUE, label="finished")
    if others := [it for it in search.results if it not in scores]:
        # They have no score, so they stand on the axis.
        on_axis = axes.get_xaxis_transform()
        axes.plot(others, [0] * len(others), "x", color=_GREY, transform=on_axis, clip_on=False, label="ended early")
    axes.set(xlabel="trial", ylabel=search.objective.name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _importance(shares: Mapping[str, float]) -> Figure:
    figure = Figure((6.4, 0.9 + 0.3 * len(shares)))
    axes, keys = figure.add_subplot(), sorted(shares, key=shares.__getitem__)
    axes.bar_label(axes.barh(keys, [shares[it] for it in keys], color=_BLUE), fmt="{:.0%}", padding=3)
    axes.set(xlabel="share of what sets the best third of the trials apart")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure
