"""The recorded games: replay them, delete them, and drag them into order."""

import functools
from pathlib import Path
from typing import Any

from nicegui import ui

from .widgets import Problem, box, confirm, icon_button, picture, show
from .words import number
from .workers import films, queries

_DRAGGING = {"forceFallback": True, "fallbackTolerance": 3, "filter": ".q-btn", "preventOnFilter": False}


class GamesList:
    """Every change is written to the ranking file at once, and the lists are then drawn from that file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ranks: list[list[int]] = []
        self.numbers: dict[ui.element, int] = {}
        ui.label("Ranked, best first").classes("list-name")
        self.ranked = ui.column().classes("games ranked").props("role=list aria-label=Ranked")
        ui.label("Not ranked, so not learned from").classes("list-name")
        self.unranked = ui.column().classes("games unranked").props("role=list aria-label=Unranked")
        for column in (self.ranked, self.unranked):
            column.make_sortable(_DRAGGING, on_end=self.on_drop, group="games", ghost_class="ghost")
        self.problem = Problem()
        with ui.dialog() as self.dialog, ui.card().classes("question"):
            self.title = ui.label().classes("empty-title")
            with box("screen"):
                self.film, self.spinner = picture("The game, replayed"), ui.spinner(size="lg")

    async def load(self) -> None:
        with self.problem.catching():
            self.draw(await queries.call("games", self.folder))

    def draw(self, found: dict[str, Any]) -> None:
        games, self.ranks, self.numbers = dict(found["games"]), found["ranks"], {}
        with self.ranked.clear():
            for place, rank in enumerate(self.ranks):
                for game in rank:
                    self._row(games.pop(game), place)
        with self.unranked.clear():
            for game in games.values():
                self._row(game, None)

    async def on_drop(self, event: Any) -> None:
        """Ties hold among the games that were not moved. A game that is dropped inside a tie joins it."""
        moved, order = self.numbers[event.item], [self.numbers[row] for row in self.ranked.default_slot.children]
        places = {game: place for place, rank in enumerate(self.ranks) for game in rank if game != moved}
        if moved in order[1:-1]:
            before, after = (places.get(order[order.index(moved) + step]) for step in (-1, 1))
            places |= {moved: before} if before == after and before is not None else {}
        ranks: dict[int | None, list[int]] = {}
        for game in order:
            ranks.setdefault(places.get(game), []).append(game)
        await self.store(list(ranks.values()))

    async def toggle_tie(self, game: int, place: int) -> None:
        """Tie a game with the one above it, or part them."""
        ranks, at = list(self.ranks), self.ranks[place].index(game)
        if at:
            ranks[place : place + 1] = [ranks[place][:at], ranks[place][at:]]
        else:
            ranks[place - 1 : place + 1] = [ranks[place - 1] + ranks[place]]
        await self.store(ranks)

    async def store(self, ranks: list[list[int]]) -> None:
        with self.problem.catching():
            try:
                await queries.call("rank", self.folder, ranks, self.ranks)
            finally:
                self.draw(await queries.call("games", self.folder))

    async def replay(self, game: int) -> None:
        self.title.text, self.spinner.visible = f"Game {game}", True
        show(self.film, "")
        self.dialog.open()
        with self.problem.catching():
            show(self.film, await films.call("game", self.folder, game))
        self.spinner.visible = False
        if self.problem.text:
            self.dialog.close()

    async def delete(self, game: int) -> None:
        if await confirm(f"Delete game {game}?", "It is removed for good, with its place in the ranking.", "Delete"):
            with self.problem.catching():
                await queries.call("delete", self.folder, game)
                self.draw(await queries.call("games", self.folder))

    def _row(self, game: dict[str, Any], place: int | None) -> None:
        own = game["number"]
        with box("game").props("role=listitem") as row:
            ui.icon("drag_indicator").classes("muted")
            if place is not None:
                ui.label(str(place + 1)).classes("place")
            ui.label(f"Game {own}").classes("game-name")
            facts = f"{game['length']:,} steps · return {number(game['total_reward'])} · {game['by']}"
            ui.label(facts).classes("muted grow")
            if place is None:
                icon_button("Rank last", "playlist_add", lambda: self.store([*self.ranks, [own]]))
            elif own != self.ranks[0][0]:
                tied = self.ranks[place][0] != own
                label, icon = ("Part from the game above", "link_off") if tied else ("Tie with the game above", "link")
                icon_button(label, icon, functools.partial(self.toggle_tie, own, place))
            icon_button("Replay", "play_circle_outline", functools.partial(self.replay, own))
            icon_button("Delete", "delete_outline", functools.partial(self.delete, own))
        self.numbers[row] = own
