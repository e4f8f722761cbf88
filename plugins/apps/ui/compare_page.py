"""Some runs, a study or a sweep, compared as `runner report` does, and again whenever they change."""

import functools
import time
from collections import Counter
from typing import Any

from nicegui import ui

from runner import InputError

from .advice import for_page
from .charts import BandChart
from .location import Location
from .root import Root, is_among
from .sweep_row import SweepRow
from .sweeps import Sweep
from .widgets import Problem, address, box, button, card, empty, in_thread
from .words import counted
from .workers import comparisons

_RETURN = "final/return"
_SMOOTHING = {"": "none", "3": "3 points", "5": "5 points", "11": "11 points"}
_AXES = {"": "steps", "seconds": "seconds"}
#: By its label: what is made, and how wide.
_DOWNLOADS = {
    "Figure (PDF)": ("pdf", "page"),
    "Figure, one column wide (PDF)": ("pdf", "column"),
    "Figure (PNG)": ("png", "page"),
    "Its data (CSV)": ("csv", "page"),
    "Each seed's curve (CSV)": ("seeds", "page"),
    "Scores (LaTeX)": ("tex", "column"),
}
_TABLES = {
    "results": ("Scores", "the IQM over finished seeds, with its 95% interval from five runs on"),
    "improvement": ("Is the difference real?", "the chance that a run of A beats a run of B"),
    "settings": ("Settings that differ", ""),
}


def choose_study(root: Root) -> None:
    studies = Counter(row["name"].partition("/")[0] for row in root.rows())
    with box("heading"):
        ui.label("Compare").classes("title").props("role=heading aria-level=1")
        ui.label("Choose a study here, or tick some runs under Runs.").classes("muted")
    if not studies:
        empty("show_chart", f"No runs under {root.shown} yet", "Start a sweep, and it is compared as it trains.")
    with box("studies"):
        for study, count in studies.items():
            with ui.link(target=address("/compare", runs=study)).classes("game run-name"):
                ui.label(study).classes("grow")
                ui.label(f"{count:,} run{'s' * (count != 1)}").classes("muted")


class ComparePage:
    def __init__(self, root: Root) -> None:
        self.root, self.location = root, Location("/compare", self.on_return)
        self.names = self.location.every("runs")
        #: What the page was last drawn from, and whether a drawing is under way.
        self.drawn: Any = None
        self.asking = False
        self.charts: dict[str, BandChart] = {}
        self._lay_out()
        self.timer = ui.timer(1, self.refresh)

    def _lay_out(self) -> None:
        names = [self.root.name(self.root.place(it)) for it in self.names]
        self.names, sweep = names, Sweep(self.root, names[0]) if len(names) == 1 else None
        with box("heading"):
            title = "Chosen runs" if names[1:] else self.root.shown if names == ["."] else names[0]
            ui.label(title).classes("title").props("role=heading aria-level=1")
            self.counts = ui.label().classes("muted grow")
            ui.link("Its runs", address("/", runs=names, only="1")).classes("run-name")
        self.sweep = None
        if sweep and sweep.record:
            with box("card"):
                self.sweep, self.command = SweepRow(sweep), ui.label().classes("code")
        self.problem = Problem()
        with card("Curves", "the IQM over seeds"):
            with box("buttons"):
                self.fields = {
                    "metric": self._select("metric", "Metric", {"": "return"}),
                    "axis": self._select("axis", "By", _AXES),
                    "smooth": self._select("smooth", "Smoothing", _SMOOTHING),
                }
                box("grow")
                with button("Download", "download", lambda: None), ui.menu():
                    for label, kind in _DOWNLOADS.items():
                        ui.menu_item(label, functools.partial(self.download, *kind))
            self.panels, self.note = box("panels"), ui.label("Reading the runs").classes("muted")
        self.tables: dict[str, tuple[ui.element, ui.html]] = {}
        for name, (title, note) in _TABLES.items():
            with card(title, note) as holder:
                if name == "results":
                    with box("buttons"):
                        self.fields["score"] = self._select("score", "Score", {"": "final return"})
                        self.fields["better"] = self._select("better", "Better is", {"": "higher", "lower": "lower"})
                self.tables[name] = holder, ui.html("").classes("report")
            holder.visible = False
        with card("Before you trust this") as self.warnings_card:
            self.warnings = ui.label().classes("warnings")
        with card("Output") as self.output_card:
            self.output = ui.label().classes("code latest")
        self.warnings_card.visible, self.output_card.visible = False, bool(self.sweep)

    async def refresh(self) -> None:
        if self.asking:
            return
        self.asking, began = True, time.monotonic()
        try:
            rows = await in_thread(self.root.rows)
            own = [row for row in rows if is_among(row["name"], set(self.names))]
            self._draw_states(rows, own)
            asked = self._asked([row["name"] for row in own])
            if (asked, own) != self.drawn:
                self.drawn = asked, own
                with self.problem.catching():
                    self.draw(await comparisons.call("show", asked))
        finally:
            self.asking = False
        # However many runs there are, watching them takes a small share of one core.
        self.timer.interval = min(max(1.0, 3 * (time.monotonic() - began)), 10) if self.charts else 1.0

    def draw(self, found: dict[str, Any]) -> None:
        for key, usual in {"metric": found["metric"], "score": "final return"}.items():
            chosen = self.location.one(key)
            usual = "return" if key == "metric" and chosen else usual
            options = {"": usual} | {it: it for it in (*found["metrics"], chosen) if it and it != usual}
            if options != self.fields[key].options:
                self.fields[key].set_options(options, value=chosen)
        if list(found["panels"]) != list(self.charts):
            with self.panels.clear():
                self.charts = {task: BandChart(task) for task in found["panels"]}
        for task, lines in found["panels"].items():
            self.charts[task].draw(lines, self.location.one("axis") or "step")
        more = f" {found['undrawn']:,} more groups are not drawn." * bool(found["undrawn"])
        self.note.text = (
            f"A band is the {found['shading']}.{more}" if found["panels"] else f"No run has {found['metric']} yet."
        )
        for name, (holder, table) in self.tables.items():
            table.content = found["tables"].get(name, "")
            holder.visible = name in found["tables"] or (name == "results" and bool(self.location.one("score")))
        self.warnings.text = "\n".join(map(for_page, found["warnings"]))
        self.warnings_card.visible = bool(found["warnings"])

    async def download(self, what: str, width: str) -> None:
        with self.problem.catching():
            if self.drawn is None:
                raise InputError("There is no curve yet.")
            asked = self._asked(self.drawn[0]["runs"], width=width)
            ui.download.content(*await comparisons.call("download", asked, what))

    async def on_return(self) -> None:
        for key, field in self.fields.items():
            field.value = self._known(key, field.options)
        await self.refresh()

    async def on_select(self, key: str) -> None:
        if self.location.change(False, **{key: self.fields[key].value or ""}):
            await self.refresh()

    def _asked(self, runs: list[str], **options: str) -> dict[str, Any]:
        given = {
            "metric": self.location.one("metric") or None,
            "score": self.location.one("score", _RETURN),
            "lower_is_better": self.location.one("better") == "lower",
            "smooth": self.location.number("smooth", 1),
        }
        axis = _AXES[self._known("axis", _AXES)]
        return {"root": str(self.root.dir), "runs": runs, "axis": axis, "options": given | options}

    def _draw_states(self, rows: list[dict[str, Any]], own: list[dict[str, Any]]) -> None:
        if self.sweep and self.sweep.sweep.record:
            self.command.text = self.sweep.draw(rows)["command"]
            self.output.text = for_page(self.sweep.sweep.output)
        else:
            self.counts.text = counted(Counter(row["state"] for row in own)) or "There are no such runs."

    def _select(self, key: str, label: str, options: dict[str, str]) -> ui.select:
        if key in ("metric", "score") and (chosen := self.location.one(key)):
            options = options | {chosen: chosen}
        select = ui.select(options, label=label, value=self._known(key, options), on_change=lambda: self.on_select(key))
        return select.props("dense outlined options-dense").classes("choice")

    def _known(self, key: str, options: Any) -> str:
        return chosen if (chosen := self.location.one(key)) in options else ""
