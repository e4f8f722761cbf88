"""Teach: play some games, rank them, and train on the reward that is learned from the ranking."""

from typing import Any

from nicegui import ui

from runner import InputError

from .games_list import GamesList
from .keyboard_play import KeyboardPlay
from .root import Root
from .starting import start_and_open
from .widgets import Problem, address, box, button, card
from .words import split, typed
from .workers import describe_usual, queries, usual

_FIRST_ENV = "minigrid_empty"
#: The env of each set that was begun here and has no game yet. It is not in the address, which anyone can write.
_begun: dict[str, list[str]] = {}


def choose_games(root: Root) -> None:
    def offer(described: dict[str, Any]) -> None:
        options = described["keys"]["env"]["options"]
        env.set_options(options, value=next(it for it in (env.value, _FIRST_ENV, *options) if it in options))
        env.props(remove="loading")
        beginner.enable()

    async def load() -> None:
        with problem.catching():
            offer(await describe_usual())

    def begin() -> None:
        with problem.catching():
            chosen = name.value.strip() or env.value
            if (root.demos(chosen) / "data").exists():
                raise InputError(f"There is a set named {chosen} already. Open it, or choose another name.")
            _begun[chosen] = [f"env={env.value}", *split(further.value)]
            ui.navigate.to(address("/teach", games=chosen))

    with box("heading"):
        ui.label("Teach").classes("title").props("role=heading aria-level=1")
        ui.label("Play a few games, say which were better, and an agent learns what you prefer.").classes("muted")
    with box("columns"):
        with card("A new set of games"):
            env = ui.select([], label="env").props("dense outlined options-dense stack-label loading")
            name = ui.input("Name", placeholder="the env's").props("dense outlined stack-label")
            further = ui.input("Further settings", placeholder="env.id=...").props("dense outlined stack-label")
            beginner = button("Begin", "arrow_forward", begin, "unelevated")
            problem = Problem()
        with card("Earlier sets", f"in {root.shown}/demos"):
            for earlier in (names := root.demo_names()):
                ui.link(earlier, address("/teach", games=earlier)).classes("game run-name")
            if not names:
                ui.label("None yet.").classes("muted")
    beginner.disable()
    if usual:
        offer(usual)
    ui.timer(1 if usual else 0, load, once=True)


class TeachPage:
    def __init__(self, root: Root, name: str) -> None:
        self.root, self.folder = root, root.demos(name)
        if name not in _begun and name not in root.demo_names():
            raise InputError(f"There is no set of games named {name}. Begin one under Teach.")
        self.words = _begun.get(name, [])
        with box("heading"):
            ui.label(name).classes("title").props("role=heading aria-level=1")
            ui.label(f"{root.shown}/{root.name(self.folder)}").classes("muted")
        with box("columns"):
            with card("1. Play", "a game is stored when it ends"):
                KeyboardPlay(self.folder, self.words, lambda: self.games.load())
            with box("stack"):
                with card("2. Rank", "drag the games into order"):
                    self.games = GamesList(self.folder)
                with card("3. Train", "first a reward from your ranking, then a policy from that reward"):
                    with box("fields"):
                        self.agent = ui.select(["ppo"], label="agent", value="ppo")
                        self.steps = ui.input("steps", value="50000")
                    self.further = ui.input("Further settings", placeholder="KEY=VALUE ...")
                    for field in (self.agent, self.steps, self.further):
                        field.props("dense outlined stack-label")
                    self.trainer = button("Train", "school", self.train, "unelevated")
                    self.problem = Problem()
        ui.timer(0, self.load, once=True)

    async def load(self) -> None:
        await self.games.load()
        with self.problem.catching():
            self.agent.set_options((usual or await describe_usual())["keys"]["agent"]["options"])

    async def train(self) -> None:
        with self.problem.catching(self.trainer):
            if len(self.games.ranks) < 2:
                raise InputError("Drag at least two games into the ranking first, one above the other.")
            task = await queries.call("task", self.folder, self.words)
            reward = ["reward=[trex]", f"reward.trex.demos={typed(f'{self.root.shown}/{self.root.name(self.folder)}')}"]
            budget = [f"steps={self.steps.value.strip()}"] if self.steps.value.strip() else []
            words = [f"agent={self.agent.value}", *task, *reward, *budget, *split(self.further.value)]
            await start_and_open(self.root, words)
