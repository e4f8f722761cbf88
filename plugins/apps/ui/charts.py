"""Live charts of a run's curves."""

import math
from collections.abc import Sequence
from typing import Any

from nicegui import ui

from .curves import Points
from .widgets import box

_COLOURS = ("#4353d8", "#e07b12", "#1b9a62", "#c4367f", "#1393b8", "#7a52c7", "#8a7a12", "#5d6678")
_NAMES = {"episode/return": "training episodes", "eval/return": "evaluation", "final/return": "final evaluation"}
_MOST_SMALL = 36
_TICKS = """(plot, values) => values.map(value => value && Math.abs(value) < 1e-3 ? value.toExponential(1)
    : Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 4}).format(value))"""
_VALUE = '(plot, value) => value == null ? "" : Intl.NumberFormat("en", {maximumSignificantDigits: 4}).format(value)'

Name = tuple[str, str]


def is_return(name: Name) -> bool:
    return name[0] == "train" and (name[1].endswith(tuple(_NAMES)) or _is_learned(name))


def _is_learned(name: Name) -> bool:
    return name[1].endswith("learned_return")


class Chart:
    """Curves that share an axis of steps. A learned return has a scale of its own, so it gets the right-hand axis."""

    def __init__(self, classes: str) -> None:
        self.holder = box(classes)
        self.names: list[Name] = []
        self.plot: ui.uplot | None = None

    def draw(self, points: Points, names: Sequence[Name]) -> None:
        steps = sorted({step for name in names for step in points[name][0]})
        by_step = [dict(zip(*points[name], strict=True)) for name in names]
        data = [steps, *([values.get(step) for step in steps] for values in by_step)]
        if self.plot is None or list(names) != self.names:
            self.names = list(names)
            with self.holder.clear():
                self.plot = ui.uplot(_options(names), data)
        elif data != self.plot.data:
            self.plot.data = data


class BandChart:
    """Groups on one task: each is a line with its band."""

    def __init__(self, task: str) -> None:
        with box("panel"):
            ui.label(task).classes("chart-name")
            self.holder = box("chart bands")
        self.plot: ui.uplot | None = None
        self.options: dict[str, Any] = {}

    def draw(self, lines: Sequence[dict[str, Any]], axis: str) -> None:
        xs = sorted({x for line in lines for x in line["x"]})
        series: list[dict[str, Any]] = [{"label": axis, ":value": _VALUE}]
        data, bands = [xs], []
        for line in lines:
            look = {"stroke": line["colour"], "spanGaps": True, "points": {"show": False}}
            main = {"label": line["name"], "width": 2, "dash": [2 * it for it in line["dashes"]], ":value": _VALUE}
            columns = [(look | main | {"points": {"show": len(line["x"]) == 1}}, line["centre"])]
            if not all(map(math.isnan, line.get("low", ()))):
                bands.append({"series": [len(series) + 1, len(series) + 2], "fill": f"{line['colour']}29"})
                columns += [(look | {"width": 0, "class": "aside"}, line[end]) for end in ("high", "low")]
            for options, values in columns:
                by_x = {x: it for x, it in zip(line["x"], values, strict=True) if not math.isnan(it)}
                series.append(options)
                data.append([by_x.get(x) for x in xs])
        options = _frame(series) | {"bands": bands, "cursor": {"points": {"show": False}}}
        if self.plot is None or options != self.options:
            self.options = options
            with self.holder.clear():
                self.plot = ui.uplot(options, data)
        elif data != self.plot.data:
            self.plot.data = data


class SmallCharts:
    """One chart for each metric that is no return."""

    def __init__(self) -> None:
        self.grid, self.more = box("small-charts"), ui.label().classes("muted")
        self.charts: dict[Name, Chart] = {}

    def draw(self, points: Points) -> None:
        others = sorted(name for name in points if not is_return(name))
        names = others[:_MOST_SMALL]
        self.more.text = f"Compare draws {len(others) - len(names)} more." if others != names else ""
        if names != list(self.charts):
            self.charts = {}
            with self.grid.clear():
                for stage, key in names:
                    with box("small-chart"):
                        ui.label(key if stage == "train" else f"{key} ({stage})").classes("chart-name")
                        self.charts[stage, key] = Chart("chart")
        for name, chart in self.charts.items():
            chart.draw(points, [name])


def _options(names: Sequence[Name]) -> dict[str, Any]:
    learned = any(map(_is_learned, names))
    series: list[dict[str, Any]] = [{"label": "step", ":value": _VALUE}]
    for index, name in enumerate(names):
        label = _NAMES.get(name[1], name[1]) if is_return(name) else "value"
        if learned and name[1] == "episode/return":
            label = "true return"
        line = {"stroke": _COLOURS[index % len(_COLOURS)], "width": 1.8, "spanGaps": True, ":value": _VALUE}
        if name[1].endswith(("eval/return", "final/return")):
            line["points"] = {"show": True, "size": 7, "fill": line["stroke"]}
        if _is_learned(name):
            label = f"{name[1].removeprefix('reward/').replace('/', ' ').replace('_', ' ')} (right axis)"
            line["scale"] = "learned"
        series.append({"label": label, **line})
    return _frame(series, learned)


def _frame(series: list[dict[str, Any]], learned: bool = False) -> dict[str, Any]:
    axis: dict[str, Any] = {":values": _TICKS, "font": "11px Roboto", "stroke": "#687086", "ticks": {"show": False}}
    axis["grid"] = {"stroke": "#eceef4", "width": 1}
    axes = [axis | {"size": 26, "space": 70}, axis | {"size": 52}]
    axes += [axis | {"size": 52, "scale": "learned", "side": 1, "grid": {"show": False}}] if learned else []
    return {"series": series, "axes": axes, "scales": {"x": {"time": False}}, "padding": [10, 16, 0, 0]}
