"""All runs, with their state, progress and return."""

from collections import Counter
from typing import Any

from nicegui import events, ui

import runner

from .actions import ACTIONS, act
from .guard import signed
from .root import Root
from .widgets import Problem, address, box, button, confirm, empty, in_thread
from .words import duration, number, score

_STATES = ("running", "paused", "stopped", "finished", "failed", "dead")
_COLUMNS = {"name": "Run", "state": "State", "progress": "Progress", "steps": "Steps"}
_COLUMNS |= {"recent": "Training return", "score": "Evaluation", "seconds": "Time", "actions": ""}
_OFFERED = ("pause", "resume", "stop", "delete")
#: A Vue template. `{{ }}` shows a value as text.
_ROW = """
<q-tr :props="props">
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
      @click="$parent.$emit('act', props.row.name, action)" />
  </q-td>
</q-tr>
"""


class RunsPage:
    def __init__(self, root: Root) -> None:
        self.root, self.rows = root, root.rows()
        #: The action that each run is yet to obey.
        self.busy: dict[str, str] = {}
        with box("heading"):
            ui.label("Runs").classes("title").props("role=heading aria-level=1")
            self.counts = ui.label().classes("muted")
            box("grow")
            self.search = ui.input(placeholder="Filter by name or state", on_change=self.draw)
            self.search.props("dense outlined clearable debounce=150").classes("search")
            self.stopper = button("Stop all", "stop", self.stop_all)
            button("Start a run", "add", lambda: ui.navigate.to("/start"), "unelevated")
        self.problem = Problem()
        hint = "Start one here, or in a terminal with: runner agent=ppo env=cartpole"
        self.nothing = empty("show_chart", f"No runs under {root.shown} yet", hint).classes("card")
        columns = [
            {"name": key, "field": key, "label": label, "sortable": bool(label), "align": "left" if at < 3 else "right"}
            for at, (key, label) in enumerate(_COLUMNS.items())
        ]
        self.table = ui.table(rows=[], columns=columns, row_key="name", pagination=25).classes("runs")
        self.table.props('flat no-data-label="No run matches the filter."').add_slot("body", _ROW)
        self.table.on("act", self.on_action)
        self.draw()
        ui.timer(1.5, self.refresh, immediate=False)

    async def refresh(self) -> None:
        self.rows = await in_thread(self.root.rows)
        self.draw()

    def draw(self) -> None:
        counts = Counter(row["state"] for row in self.rows)
        self.counts.text = " · ".join(f"{counts[state]:,} {state}" for state in _STATES if counts[state])
        self.stopper.enabled = bool(counts["running"] or counts["paused"])
        self.nothing.visible, self.table.visible, self.search.visible = not self.rows, bool(self.rows), bool(self.rows)
        wanted = (self.search.value or "").lower().split()
        matching = [row for row in self.rows if all(it in f"{row['name']} {row['state']}".lower() for it in wanted)]
        if (rows := [self._for_table(row) for row in matching]) != self.table.rows:
            self.table.rows = rows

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

    def _for_table(self, row: dict[str, Any]) -> dict[str, Any]:
        stage = "" if row.get("stage", "train") == "train" else f" {row['stage']}"
        shown = {"progress": f"{row['progress']:.0%}{stage}", "steps": f"{row['steps']:,}"}
        shown |= {"recent": number(row["recent"]), "score": score(row["score"], row["cut"])}
        return row | {
            "shown": shown | {"seconds": duration(row["seconds"])},
            "link": signed(self.table.client.request, address("/run", name=row["name"])),
            "error": (row["error"] or "").partition("\n")[0],
            "actions": {action: ACTIONS[action][0] for action in _OFFERED if row["state"] in ACTIONS[action][1]},
            "busy": self.busy.get(row["name"]),
        }
