"""A sweep or a search as one thing: its state, its progress, and the buttons that pause and resume it."""

from collections.abc import Sequence
from typing import Any

from nicegui import ui

from .sweeps import Sweep
from .widgets import Problem, address, box, button, in_thread, show_state
from .words import counted


class SweepRow:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.rows = sweep, list[dict[str, Any]]()
        with box("sweep").props("role=group"):
            ui.link(sweep.study, address("/compare", runs=sweep.study)).classes("run-name")
            self.state = ui.label().props("role=status")
            with box("meter") as self.meter:
                self.done = ui.element("div")
            self.counts = ui.label().classes("muted grow")
            self.pauser = button("Pause", "pause", lambda: self.act("pause"))
            self.resumer = button("Resume", "play_arrow", lambda: self.act("resume"))
        self.problem = Problem()

    def draw(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """From the rows of the root's runs. Returns the sweep's summary."""
        self.rows, summary = list(rows), self.sweep.summary(rows)
        show_state(self.state, state := summary["state"])
        self.meter.visible = summary["progress"] is not None
        self.done.style(f"width: {summary['progress'] or 0:.1%}")
        self.counts.text = " · ".join(filter(None, [f"A {summary['kind']}", counted(summary["counts"])]))
        self.pauser.visible, self.resumer.visible = state == "running", state in ("paused", "failed")
        return summary

    async def act(self, action: str) -> None:
        with self.problem.catching():
            await in_thread(getattr(self.sweep, action))
        self.draw(self.rows)
