"""All runs, with their state, progress and return."""

import math
from collections import Counter
from typing import Any

from nicegui import events, ui

import runner

from .actions import ACTIONS, act
from .advice import for_page
from .guard import signed
from .location import Location
from .root import Root, folders_of, is_among
from .sweep_row import SweepRow
from .sweeps import Sweep
from .widgets import Problem, address, box, button, confirm, empty, in_thread
from .words import counted, duration, number, score

_PAGE, _MOST_NAMED = 25, 20
_COLUMNS = {"chosen": "", "name": "Run", "state": "State", "progress": "Progress", "steps": "Steps"}
_COLUMNS |= {"recent": "Training return", "score": "Evaluation", "seconds": "Time", "actions": ""}
_OFFERED = ("pause", "resume", "stop", "delete")
#: A Vue template. `{{ }}` shows a value as text.
_ROW = """
<q-tr :props="props">
  <q-td key="chosen" :props="props" auto-width>
    <q-checkbox :model-value="props.row.chosen" dense size="sm" :aria-label="'Choose ' + props.row.name"
      @update:model-value="$parent.$emit('choose', props.row.name)" />
  </q-td>
  <q-td key="name" :props="props">
    <a :href="props.row.link" class="run-name">{{ props.row.name }}</a>
    <div v-if="props.row.error" class="cause">{{ props.row.error }}</div>
  </q-td>
  <q-td key="state" :props="props"><span class="state" :class="props.row.state">{{ props.row.state }}</span></q-td>
  <q-td key="progress" :props="props">
    <div class="progress">
      <div class="meter"><div :style="{width: props.row.progress * 100 + '%'}"></div></div>
      {{ props.row.shown.progress }}
    </div>
  </q-td>
  <q-td v-for="key in ['steps', 'recent', 'score', 'seconds']" :key="key" :props="props">
    {{ props.row.shown[key] }}
  </q-td>
  <q-td key="actions" :props="props">
    <q-btn v-for="(icon, action) in props.row.actions" :key="action" :icon="icon" :aria-label="action" :title="action"
      flat round dense size="sm" color="grey-8" :loading="props.row.busy === action"
      @click="$event.detail < 2 && $parent.$emit('act', props.row.name, action)" />
  </q-td>
</q-tr>
"""


class RunsPage:
    """The browser is sent one page of the table. The filter, the order and the chosen runs are in the address."""

    def __init__(self, root: Root) -> None:
        self.root, self.rows, self.location = root, root.rows(), Location("/", self.on_return)
        #: The action that each run is yet to obey.
        self.busy: dict[str, str] = {}
        self.sweeps: dict[str, SweepRow] = {}
        with box("heading"):
            ui.label("Runs").classes("title").props("role=heading aria-level=1")
            self.counts = ui.label().classes("muted")
            box("grow")
            self.search = ui.input(placeholder="Filter by name or state", value=self.location.one("filter"))
            self.search.props("dense outlined clearable debounce=150").classes("search").on_value_change(self.on_filter)
            self.stopper = button("Stop all", "stop", self.stop_all)
            button("Start a run", "add", lambda: ui.navigate.to("/start"), "unelevated")
        self.problem, self.sweeps_card = Problem(), box("card")
        self.nothing = empty("show_chart", f"No runs under {root.shown} yet", "Start one here.").classes("card")
        with box("buttons") as self.choosing:
            self.comparer = button("Compare", "stacked_line_chart", self.compare, "unelevated")
            self.chooser = button("", None, lambda: self.choose(self._chosen() | self._names(self._matching())), "flat")
            self.clearer = button("Choose none", None, lambda: self.choose(set()), "flat")
            self.only = ui.checkbox("Show only the chosen", value=bool(self.location.one("only")))
            self.only.props("dense").on_value_change(self.on_only)
        columns = [
            {"name": key, "field": key, "label": label, "sortable": bool(label), "align": "left" if at < 4 else "right"}
            for at, (key, label) in enumerate(_COLUMNS.items())
        ]
        self.table = ui.table(rows=[], columns=columns, row_key="name", pagination=_PAGE).classes("runs")
        self.table.props('flat no-data-label="No run matches the filter."').add_slot("body", _ROW)
        self.table.props["rows-per-page-options"] = [_PAGE, 50, 100]
        self.table.on("act", self.on_action).on("request", self.on_request, ["pagination"])
        self.table.on("choose", lambda it: self.choose(self._chosen() ^ {it.args}))
        self.draw()
        ui.timer(1.5, self.refresh, immediate=False)

    async def refresh(self) -> None:
        self.rows = await in_thread(self.root.rows)
        self.draw()

    def draw(self) -> None:
        counts, matching, chosen = Counter(row["state"] for row in self.rows), self._matching(), self._chosen()
        self.counts.text = counted(counts)
        self.stopper.enabled = bool(counts["running"] or counts["paused"])
        self.nothing.visible = not self.rows
        self.table.visible = self.search.visible = self.choosing.visible = bool(self.rows)
        self.comparer.text, self.comparer.enabled = f"Compare {len(chosen):,}" if chosen else "Compare", bool(chosen)
        self.chooser.text, self.clearer.visible = f"Choose all {len(matching):,}", bool(chosen)
        self.only.visible = bool(chosen)
        self._draw_sweeps()
        self._draw_table(matching, chosen)

    def change(self, typing: bool = False, **values: str | list[str]) -> None:
        self.location.change(typing, **values)
        self.draw()

    def choose(self, names: set[str]) -> None:
        """Many runs are named by the folders that hold only chosen ones, which keeps the address short."""
        if len(names) > _MOST_NAMED:
            mixed = {it for name in self._names(self.rows) - names for it in folders_of(name)}
            names = {next((it for it in folders_of(name) if it not in mixed), name) for name in names}
        self.change(runs=sorted(names), only=self.location.one("only") if names else "")
        self.only.value = bool(self.location.one("only"))

    def compare(self) -> None:
        ui.navigate.to(address("/compare", runs=self.location.every("runs")))

    def on_filter(self) -> None:
        if (text := self.search.value or "") != self.location.one("filter"):
            self.change(typing=True, filter=text, page="")

    def on_only(self) -> None:
        if self.only.value != bool(self.location.one("only")):
            self.change(only="1" * self.only.value, page="")

    def on_request(self, event: events.GenericEventArguments) -> None:
        asked = event.args["pagination"]
        order = f"{'-' * asked['descending']}{asked['sortBy']}" if asked["sortBy"] else ""
        page, size = (
            str(asked["page"]) * (asked["page"] > 1),
            str(asked["rowsPerPage"]) * (asked["rowsPerPage"] != _PAGE),
        )
        self.change(order=order, page=page, size=size)

    def on_return(self) -> None:
        self.search.value, self.only.value = self.location.one("filter"), bool(self.location.one("only"))
        self.draw()

    async def on_action(self, event: events.GenericEventArguments) -> None:
        name, action = event.args
        self.busy[name] = action
        self.draw()
        with self.problem.catching():
            await act(self.root, name, action)
        self.busy.pop(name, None)
        await self.refresh()

    async def stop_all(self) -> None:
        if await confirm("Stop every run?", "Each saves at its next boundary, and can be resumed.", "Stop all"):
            with self.problem.catching():
                await in_thread(runner.RunHandle.ask_all_to_stop, self.root.dir)

    def _matching(self) -> list[dict[str, Any]]:
        wanted, only = self.location.one("filter").lower().split(), self.location.one("only") and self._chosen()
        rows = [row for row in self.rows if not only or row["name"] in only]
        return [row for row in rows if all(it in f"{row['name']} {row['state']}".lower() for it in wanted)]

    def _chosen(self) -> set[str]:
        folders = set(self.location.every("runs"))
        return {name for name in self._names(self.rows) if is_among(name, folders)} if folders else set()

    @staticmethod
    def _names(rows: list[dict[str, Any]]) -> set[str]:
        return {row["name"] for row in rows}

    def _draw_sweeps(self) -> None:
        """The latest, and those that run. The others are under Compare."""
        found = Sweep.under(self.root)
        shown = [it for at, it in enumerate(found) if at < 3 or it.alive or it.study in self.sweeps]
        if [it.study for it in shown] != list(self.sweeps):
            with self.sweeps_card.clear():
                self.sweeps = {it.study: SweepRow(it) for it in shown}
        self.sweeps_card.visible = bool(shown)
        for row in self.sweeps.values():
            row.draw(self.rows)

    def _draw_table(self, rows: list[dict[str, Any]], chosen: set[str]) -> None:
        order, size = self.location.one("order"), min(self.location.number("size", _PAGE), 100) or _PAGE
        key, falling = order.removeprefix("-"), order.startswith("-")
        if key := key if _COLUMNS.get(key) else "":
            known = sorted((it for it in rows if it[key] is not None), key=lambda it: it[key], reverse=falling)
            rows = known + [it for it in rows if it[key] is None]
        page = max(min(self.location.number("page", 1), math.ceil(len(rows) / size)), 1)
        place = {
            "sortBy": key or None,
            "descending": falling,
            "page": page,
            "rowsPerPage": size,
            "rowsNumber": len(rows),
        }
        if place != self.table.pagination:
            self.table.pagination = place
        shown = [self._for_table(it) | {"chosen": it["name"] in chosen} for it in rows[(page - 1) * size : page * size]]
        if shown != self.table.rows:
            self.table.rows = shown

    def _for_table(self, row: dict[str, Any]) -> dict[str, Any]:
        stage = "" if row.get("stage", "train") == "train" else f" {row['stage']}"
        shown = {"progress": f"{row['progress']:.0%}{stage}", "steps": f"{row['steps']:,}"}
        shown |= {"recent": number(row["recent"]), "score": score(row["score"], row["cut"])}
        return row | {
            "shown": shown | {"seconds": duration(row["seconds"])},
            "link": signed(self.table.client.request, address("/run", name=row["name"])),
            "error": for_page(row["error"] or "").partition("\n")[0],
            "actions": {action: ACTIONS[action][0] for action in _OFFERED if row["state"] in ACTIONS[action][1]},
            "busy": self.busy.get(row["name"]),
        }
