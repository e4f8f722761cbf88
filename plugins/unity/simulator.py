"""A game's instances by the contract that agents act on: arrays with a row for each slot."""

import struct
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

import runner
from runner import InputError, RunError
from runner.provisional import GROUP, GROUP_MOMENT, GROUP_REWARD, GROUP_SHARE, Observations, Transitions

from . import channels
from .games import Games
from .messages import STEP, Message
from .roster import Brain, Numbers, Player, Reports, Roster
from .rounds import Rounds, ScoredRounds
from .specs import split_name

_INEXACT = "A Unity game cannot be saved, so its agents begin new episodes."


class Simulator:
    steps_together = False

    def __init__(
        self,
        games: Games,
        meet: Callable[[str], runner.Spaces],
        stand_in: Callable[[runner.Turn], str | None] | None,
        episode: int,
        expected: set[str] | None = None,
        groups: Any = None,
    ) -> None:
        """`expected` is given for an evaluation. With `groups`, the rows say who acted together."""
        self.games, self.meet, self.stand_in = games, meet, stand_in
        self.copies = range(len(games.instances))
        self.rounds = [Rounds(episode) if expected is None else ScoredRounds(episode, expected) for _ in self.copies]
        self.groups = groups
        self.rosters: dict[str, Roster] = {}
        self.slots: dict[str, Numbers] = {}
        self._brains: dict[tuple[int, str], Brain] = {}
        #: For each copy, the number of the game with which it was last reset.
        self._reset_at = [episode for _ in self.copies]
        #: The copies in which an episode has begun since their parameters were drawn.
        self._drawing: set[int] = set()
        self._asked: dict[str, tuple[Roster, np.ndarray]] = {}
        self._stepped: Collection[int] = self.copies
        self._tally, self._ended, self._stood_in = runner.Tally(), list[runner.Episode](), list[runner.Episode]()
        self._receive(games.reset(self.copies))

    @property
    def episodes(self) -> list[int]:
        return [it.number for it in self.rounds]

    def open_games(self) -> set[tuple[int, int]]:
        return {(it.brain.copy, it.game) for roster in self.rosters.values() for it in roster.players.values()}

    def widths(self) -> dict[str, int]:
        return {name: it.width for name, it in self.slots.items() if it.width}

    def observe(self, copies: Collection[int] | None = None) -> dict[str, Observations]:
        self._stepped, self._asked, found = self.copies if copies is None else sorted(copies), {}, {}
        for roster in self.rosters.values():
            waiting = [seats for brain, seats in roster.waiting.items() if copies is None or brain.copy in copies]
            for actor, seats in roster.actors(np.concatenate(waiting)) if waiting else ():
                stood_in, self._asked[actor] = actor != roster.name, (roster, seats)
                slots = seats if stood_in else None if len(seats) == roster.slots.width else roster.slot[seats]
                mask = roster.mask[seats] if roster.masked else None
                found[actor] = Observations(roster.observation[seats], roster.length[seats] == 0, mask, slots, stood_in)
        return found

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, Transitions]:
        if self.games.stale:
            return self._reset(self.copies)
        for actor, (roster, seats) in self._asked.items():
            roster.action[seats] = np.reshape(actions[actor], (len(seats), -1))
        messages = {copy: Message(input={"step": {"command": STEP}}) for copy in self._stepped}
        for roster in self.rosters.values():
            for brain in [it for it in roster.waiting if it.copy in messages]:
                roster.answer(brain, messages[brain.copy], self.games.instances[brain.copy].early)
        outputs, restarted = self.games.step(messages, self._drawing)
        self._drawing -= messages.keys()
        return self._receive(outputs, restarted)

    def running(self, copy: int) -> runner.Tally:
        own, others = list[runner.Episode](), list[runner.Episode]()
        for roster in self.rosters.values():
            for seat, player in roster.players.items():
                if player.brain.copy == copy and player.counts:
                    (others if roster.slot[seat] < 0 else own).append(self._episode(roster, seat, False))
        return runner.Tally(episodes=own, stood_in=others)

    def cut(self, copy: int) -> dict[str, Transitions]:
        running = self.running(copy)
        self._ended += running.episodes
        self._stood_in += running.stood_in
        return self._reset([copy])

    def drain(self) -> runner.Tally:
        tally, self._tally = self._tally, runner.Tally()
        tally.episodes, tally.stood_in, self._ended, self._stood_in = self._ended, self._stood_in, [], []
        return tally

    def save(self) -> dict[str, Any]:
        own = {"episodes": self.episodes, "widths": self.widths(), "groups": self.groups and self.groups.state_dict()}
        return own | {"lesson": self.games.lesson, "resumes": self.games.resumes}

    def load(self, saved: Mapping[str, Any]) -> dict[str, Transitions]:
        self.games.context.note("inexact_copies", copies=list(self.copies), cause=_INEXACT)
        self.rosters = {}
        self.slots = {name: Numbers(width, list(range(width))) for name, width in saved["widths"].items()}
        for rounds, number in zip(self.rounds, saved["episodes"], strict=True):
            rounds.number = number
        if self.groups:
            self.groups.load_state_dict(saved["groups"])
        self.games.set_lesson(saved["lesson"])
        self.games.resume(saved["resumes"])
        self._reset(self.copies)
        return {name: Transitions({}, it, abandoned=range(it)) for name, it in saved["widths"].items()}

    def _reset(self, copies: Collection[int]) -> dict[str, Transitions]:
        return self._receive(self.games.reset(copies), copies)

    def _receive(self, outputs: Mapping[int, Any], restarted: Collection[int] = ()) -> dict[str, Transitions]:
        abandoned = self._abandon(restarted) if restarted else {}
        steps = [(roster, reports, self._marks(reports)) for roster, reports in self._reports(outputs)]
        rows = {roster.name: roster.advance(reports, extras) for roster, reports, extras in steps}
        for name, (_, slots) in rows.items():
            if len(slots):
                self._tally.total += len(slots)
                self._tally.steps[name] = self._tally.steps.get(name, 0) + len(slots)
        # All leave before any joins, as the end of one team's game may come with the start of the other's next.
        for roster, reports, _ in steps:
            for row in np.flatnonzero(reports.done & (reports.seats >= 0)).tolist():
                self._leave(roster, int(reports.seats[row]), not reports.truncated[row])
        for roster, reports, extras in steps:
            for row in np.flatnonzero(~reports.done & (reports.seats < 0)).tolist():
                reports.seats[row] = self._join(roster, reports, row)
            roster.ask(reports, extras)
        for copy in outputs:
            self.rounds[copy].end_step()
        completed = {name: Transitions({}, self.slots[name].width, abandoned=it) for name, it in abandoned.items()}
        for name, (columns, slots) in rows.items():
            if len(slots):
                width = self.slots[name].width
                index = None if len(slots) == width else slots
                completed[name] = Transitions(columns, width, index, abandoned=abandoned.get(name, ()))
        return completed

    def _reports(self, outputs: Mapping[int, Any]) -> Iterable[tuple[Roster, Reports]]:
        lists: dict[str, list[tuple[Brain, Any]]] = {}
        for copy, output in outputs.items():
            if data := output.step.side_channel:
                try:
                    self._tally.measured += [(f"stats/{key}", it, how) for key, it, how in channels.statistics(data)]
                except struct.error:
                    raise RunError(
                        f"The game sent a side channel's message that is cut short, in copy {copy}."
                    ) from None
            # The protocol does not fix the order of a map.
            for name, agents in sorted((it.name, it.infos.agents) for it in output.step.brains):
                if agents:
                    if (brain := self._brains.get((copy, name))) is None:
                        brain = self._brains[copy, name] = Brain(len(self._brains), copy, name, *split_name(name))
                    lists.setdefault(brain.behaviour, []).append((brain, agents))
        for name, listed in lists.items():
            roster = self.rosters.get(name) or self._enrol(name)
            reports = Reports(roster, listed, self.games.settings.masks)
            roster.spaces.masked |= reports.mask is not None
            roster.find(reports)
            yield roster, reports

    def _enrol(self, name: str) -> Roster:
        if (listed := self.games.settings.behaviours) is not None and name not in listed:
            raise InputError(
                f"The game has the behaviour {name}, and there are settings only for {', '.join(listed)}."
                f"{runner.suggest(name, listed)}\nA behaviour's settings go under its Behavior Name in the game."
            )
        if name not in self.games.specs:
            raise RunError(f"The game sent agents of the behaviour {name} without its parameters.")
        if (spaces := self.meet(name)) != (own := self.games.spaces()[name]):
            raise InputError(f"The run's {name} has {spaces}, and the game's has {own}.\nFor a new run, add fresh=true")
        self.rosters[name] = Roster(name, self.games.specs[name], spaces, self.slots.setdefault(name, Numbers()))
        return self.rosters[name]

    def _join(self, roster: Roster, reports: Reports, row: int) -> int:
        brain = reports.brains[reports.source[row]]
        counts = self.rounds[brain.copy].join(brain)
        game, lesson = self.rounds[brain.copy].number, self.games.lesson
        player = Player(brain, reports.player(row), int(reports.keys[row]), game, lesson, counts)
        self._drawing.add(brain.copy)
        return roster.join(player, self.stand_in and self.stand_in(self._turn(reports, row, game)))

    def _leave(self, roster: Roster, seat: int, terminated: bool) -> None:
        if roster.players[seat].counts:
            (self._stood_in if roster.slot[seat] < 0 else self._ended).append(self._episode(roster, seat, terminated))
        player = roster.leave(seat)
        self.rounds[player.brain.copy].leave(player)

    def _abandon(self, copies: Collection[int]) -> dict[str, list[int]]:
        """A reset ends no episode by the protocol: the agents just begin again. Returns the learners' slots."""
        slots: dict[str, list[int]] = {}
        for name, roster in self.rosters.items():
            roster.waiting = {brain: it for brain, it in roster.waiting.items() if brain.copy not in copies}
            for seat in [seat for seat, it in roster.players.items() if it.brain.copy in copies]:
                if roster.slot[seat] >= 0:
                    slots.setdefault(name, []).append(int(roster.slot[seat]))
                roster.leave(seat)
        for copy in copies:
            self.rounds[copy].restart()
            self._reset_at[copy] = self.rounds[copy].number
        return slots

    def _episode(self, roster: Roster, seat: int, terminated: bool) -> runner.Episode:
        player, result = roster.players[seat], (float(roster.total_reward[seat]), int(roster.length[seat]), terminated)
        brain, step = player.brain, self._tally.total
        return runner.Episode(
            roster.name, *result, step, brain.copy, player.name, player.game, brain.team, player.lesson
        )

    def _turn(self, reports: Reports, row: int, game: int) -> runner.Turn:
        brain, done, truncated = reports.brains[reports.source[row]], reports.done[row], reports.truncated[row]
        seen = (
            reports.observation[row],
            None if reports.mask is None else reports.mask[row],
            float(reports.reward[row]),
        )
        flags = (bool(done and not truncated), bool(truncated), bool(reports.seats[row] < 0))
        who = (brain.copy, game, reports.player(row), brain.behaviour)
        return runner.Turn(*who, *seen, *flags, team=brain.team, lesson=self.games.lesson)

    def _marks(self, reports: Reports) -> dict[str, np.ndarray]:
        """For an updater that learns by group, the columns that say who acted together. The id 0 is no group."""
        if not self.groups:
            return {}
        rows = len(reports.done)
        marks = {
            GROUP: np.where(reports.group > 0, reports.group, np.nan).astype(np.float32),
            GROUP_REWARD: reports.group_reward.astype(np.float32),
        }
        turns = {}
        for row in np.flatnonzero(~reports.done | (reports.seats >= 0)).tolist():
            turns[row] = self._turn(reports, row, self._reset_at[reports.brains[reports.source[row]].copy])
            turns[row].extras = {key: np.array(it[row]) for key, it in marks.items()}
        self.groups.mark(turns.values())
        marks |= {GROUP_MOMENT: np.zeros((rows, 2)), GROUP_SHARE: np.zeros(rows, np.float32)}
        for row, turn in turns.items():
            for key in (GROUP_MOMENT, GROUP_SHARE):
                marks[key][row] = (turn.extras or {})[key]
        return marks
