"""One run: its curves, the agent playing, figures, where the time went, its config and what went wrong."""

import contextlib
import functools
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nicegui import ui

import runner
from runner_plugins.integrations.mlflow.address import Address

from .actions import ACTIONS, act
from .advice import for_page
from .charts import Chart, SmallCharts, is_return
from .curves import Curves, Points
from .guard import signed
from .player import Player
from .root import Root
from .widgets import Problem, address, box, button, card, in_thread, picture, show_state
from .words import duration, number, score, tail

_TAIL = 6000
_MOST_FIGURES = 24
#: The curves of the runs that were opened last are kept, so that a long file is read once.
_curves = functools.lru_cache(16)(Curves)


class RunPage:
    def __init__(self, root: Root, name: str) -> None:
        self.root, self.name, self.run = root, name, root.run(name)
        self.curves = _curves(self.run.metrics_file)
        #: What each part of the page was last drawn from.
        self.drawn: dict[ui.element, Any] = {}
        self._lay_out()
        self.draw(self.curves.read())
        self.timer = ui.timer(0.5, self.refresh, immediate=False)

    def _lay_out(self) -> None:
        with box("heading"):
            ui.label(self.name).classes("title").props("role=heading aria-level=1")
            self.state = ui.label().props("role=status")
            with box("buttons grow end"):
                self.buttons = {
                    action: button(action.capitalize(), icon, functools.partial(self.on_action, action))
                    for action, (icon, _) in ACTIONS.items()
                }
                _mlflow_link(self.run)
        self.problem, self.error = Problem(), ui.label().classes("problem")
        self.tiles = box("tiles")
        with box("columns wide-left"):
            with card("Return"):
                self.returns, self.curve_note = Chart("chart large"), ui.label().classes("muted")
            with card("The agent playing"):
                self.player = Player(self.root, self.run)
        with card("Heatmaps and figures") as self.figures_card:
            self.figures = box("figures")
        with card("Metrics") as self.metrics_card:
            self.metrics = SmallCharts()
        with box("columns"):
            with card("Where the time went"):
                self.timers = box("timers")
            with card("Config"):
                ui.label(tail(self.run.dir / "config.yaml", 1 << 16)).classes("code")
        with card("Output", "the end of output.log") as self.output_card:
            self.output = ui.label().classes("code latest")

    async def refresh(self) -> None:
        try:
            self.root.run(self.name)
        except runner.InputError as error:
            self.error.text = str(error)
            return
        points = await in_thread(self.curves.read)
        self.draw(points)
        # Not in the first drawing: they are below the fold, and would delay what is above it.
        self.metrics.draw(points)
        self.metrics_card.visible = bool(self.metrics.charts)
        self.player.refresh()
        self.timer.interval = 0.05 if self.curves.sampled else 1.0

    def draw(self, points: Points) -> None:
        summary = self.root.summary(self.name)
        show_state(self.state, state := summary["state"])
        died = "Its process ended without saving. Resume goes on from the last checkpoint." if state == "dead" else ""
        self.error.text = for_page(summary["error"] or died)
        for action, element in self.buttons.items():
            element.visible = state in ACTIONS[action][1]
        record = _json(self.run.dir / "run.json")
        shown = {key: record.get(key) for key in ("seconds", "episodes", "eval_on_request")}
        self._redraw(self.tiles, (summary, shown), _tiles)
        self._redraw(self.timers, _json(self.run.dir / "timers.json"), _time_tree)
        files = self.root.figures(self.run)[-_MOST_FIGURES:]
        self._redraw(self.figures, [(file, _changed(file)) for file in files], self._figures)
        self.output.text = tail(self.run.dir / "output.log", _TAIL)
        self.figures_card.visible, self.output_card.visible = bool(files), bool(self.output.text)
        returns = sorted(filter(is_return, points), key=lambda name: (not name[1].endswith("episode/return"), name))
        if returns:
            self.returns.draw(points, returns)
        sampled = "Drawn from a sample while the whole file is read." if self.curves.sampled else ""
        self.curve_note.text = sampled if returns else "No episode has ended yet."

    async def on_action(self, action: str) -> None:
        with self.problem.catching(self.buttons[action]):
            done = await act(self.root, self.name, action)
            if done and action == "delete":
                return ui.navigate.to("/")
            if done and action == "save":
                ui.notify(f"Saved at step {self.run.record['steps']:,}.")
        await self.refresh()

    def _redraw(self, holder: ui.element, values: Any, draw: Callable[[Any], None]) -> None:
        if self.drawn.get(holder) != values:
            self.drawn[holder] = values
            # A file that was edited by hand should cost only its own part of the page.
            with holder.clear(), contextlib.suppress(KeyError, TypeError, AttributeError, ValueError):
                draw(values)

    def _figures(self, files: list[tuple[Path, int]]) -> None:
        for file, changed in files:
            name = os.path.relpath(file, self.run.dir)
            source = address("/figure", run=self.name, name=name, changed=str(changed))
            with ui.link(target=source, new_tab=True):
                picture(file.stem, signed(ui.context.client.request, source)).props("loading=lazy")
                ui.label(name.removeprefix("figures/")).classes("chart-name")


def _tiles(facts: tuple[dict[str, Any], dict[str, Any]]) -> None:
    summary, record = facts
    stage = summary.get("stage", "train")
    with _tile("Progress" if stage == "train" else f"Progress of {stage}", f"{summary['progress']:.0%}"), box("meter"):
        ui.element("div").style(f"width: {summary['progress']:.1%}")
    if summary["state"] == "finished":
        _tile("Final evaluation", score(summary["score"], summary["cut"]))
    else:
        _tile("Recent return", number(summary["recent"]))
    _tile("Steps", f"{summary['steps']:,}")
    _tile("Episodes", number(record["episodes"]))
    _tile("Time", duration(summary["seconds"]))
    training = record["seconds"]["train"]
    _tile("Steps a second", f"{summary['steps'] / training:,.0f}" if training else "–")
    if asked := record["eval_on_request"]:
        _tile(f"Evaluated at step {asked['step']:,}", score(asked.get("mean"), asked.get("capped")))


def _tile(name: str, value: str) -> ui.element:
    with box("tile") as tile:
        ui.label(name).classes("muted")
        ui.label(value).classes("figure")
    return tile


def _time_tree(node: dict[str, Any], total: float = 0, depth: int = 0) -> None:
    total = total or node["seconds"] or 1
    for name, child in sorted(node.get("children", {}).items(), key=lambda item: -item[1]["seconds"]):
        ui.label(name).style(f"padding-left: {depth * 16}px")
        with box("meter"):
            ui.element("div").style(f"width: {child['seconds'] / total:.1%}; opacity: {max(0.4, 1 - depth / 4)}")
        ui.label(f"{child['seconds'] / total:.0%}").classes("right")
        ui.label(duration(child["seconds"])).classes("right muted")
        _time_tree(child, total, depth + 1)


def _mlflow_link(run: runner.RunFolder) -> None:
    """A server is linked to. A database has no page until `mlflow ui` is started, so the command is shown too."""
    try:
        if "mlflow" not in run.config["callbacks"]["name"]:
            return
        store, search = Address.of_run(run), f"tags.`runner.id` = '{run.record['id']}'"
    except (runner.InputError, KeyError, TypeError):
        return
    opener = store.opener
    is_server = opener.startswith(("http://", "https://"))
    with button("MLflow", "open_in_new", lambda: None, "flat"), ui.menu(), box("hint"):
        ui.label("MLflow holds this run's params, metrics and artifacts.")
        if not store.can_be_opened:
            ui.label(f"{store} is not there yet. Reload this page once it is. In a terminal, this makes it:").classes(
                "muted"
            )
            ui.label(shlex.join(["runner", "sync", os.path.relpath(run.dir)])).classes("code")
        elif store.artifacts:
            ui.label("In a terminal, this starts its page:").classes("muted")
            ui.label(opener).classes("code")
        ui.label("Find this run with:").classes("muted")
        ui.label(search).classes("code")
        if is_server or store.artifacts:
            ui.link("Open MLflow", opener if is_server else "http://127.0.0.1:5000", new_tab=True)


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _changed(file: Path) -> int:
    with contextlib.suppress(OSError):
        return file.stat().st_mtime_ns
    return 0
