"""Self-play against a window of past snapshots (Bansal et al. 2018)."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch

import runner
from runner import Cadence, InputError, Interval, setting

from .ratings import rate, score

#: Stands for the present policy among the snapshots' numbers.
LATEST = 0
# A game may end before a team has had a turn, but not this many in a row.
_GAMES_TO_MEET_A_RIVAL = 20


@dataclass
class Snapshot:
    """The tensors of every behaviour that learns."""

    weights: dict[str, dict[str, np.ndarray]]
    rating: float


@dataclass
class Match:
    """One game: the team that learns in it, the snapshot that plays the others, and the returns so far."""

    opponent: int
    team: str | None = None
    own: list[float] = field(default_factory=list)
    others: list[float] = field(default_factory=list)


class SelfPlay(runner.Coach):
    """One team learns at a time. The latest policy or a past one plays the others, and an Elo rating is kept."""

    @dataclass
    class Settings:
        window: int = setting(10, "How many of the newest snapshots can be opponents.", low=1, high=10_000)
        latest: float = setting(0.5, "The chance that the opponent is the latest policy.", low=0, high=1)
        save_every: Interval = setting(20_000, "Between snapshots.")
        swap_every: Interval = setting(2000, "Between draws of each copy's opponent.")
        change_team_every: Interval = setting(10_000, "Between changes of the team that learns.")
        initial_elo: float = setting(1200, "The first rating.")
        elo_k: float = setting(8, "The most that one game moves a rating.", low=0)

    transient: ClassVar[tuple[str, ...]] = ("_agents",)
    casts = True
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not config.part("env").cls.many_players:
            raise InputError(
                f"coach=self_play needs opponents, and env={config.part('env').name} has one player. "
                "Use a game, such as env=tictactoe or env=pettingzoo env.id=ID"
            )
        super().check(settings, config)

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.rating = settings.initial_elo
        self.saved = self.team_changes = self.unopposed = 0
        #: By number, from 1: those in the window, and older ones that a copy still faces.
        self.snapshots: dict[int, Snapshot] = {}
        #: Each copy's opponent until the next swap, and the games that are not yet rated, by copy and number.
        self.opponents: dict[int, int] = {}
        self.matches: dict[tuple[int, int], Match] = {}
        #: The teams that have been seen, in order, and the learning behaviours in each.
        self.teams: dict[str, list[str]] = {}
        #: The learning team of each copy's game until it has a player, and the teams that then never did.
        self.awaited: dict[int, str] = {}
        self.absent: set[str] = set()
        intervals = (settings.save_every, settings.swap_every, settings.change_team_every)
        self.save_cadence, self.swap_cadence, self.team_cadence = map(Cadence, intervals)
        self._agents: dict[str, runner.Agent] = {}

    def stand_in(self, turn: runner.Turn) -> str | None:
        learns = self.stage.behaviour(turn.behaviour).updater is not None
        members = self.teams.setdefault(turn.team, [])
        if learns and turn.behaviour not in members:
            members.append(turn.behaviour)
        match = self.matches.get((turn.copy, turn.episode))
        if match is None:
            match = self.matches[turn.copy, turn.episode] = Match(self._opponent(turn.copy))
            if turn.copy in self.awaited:
                self.absent.add(self.awaited.pop(turn.copy))
        self.absent.discard(turn.team)
        if match.team is None:
            match.team = self._learning_team()
            if match.team is None:
                # Only steps that count can end a rollout.
                return None
            self.awaited[turn.copy] = match.team
        if turn.team == match.team:
            self.awaited.pop(turn.copy, None)
        # A behaviour that never learns has no past, and plays itself.
        return f"{turn.behaviour}@{match.opponent}" if learns and turn.team != match.team else None

    def agent(self, name: str) -> runner.Agent:
        behaviour, _, number = name.rpartition("@")
        present = self.stage.behaviour(behaviour).agent
        weights = None if int(number) == LATEST else self.snapshots[int(number)].weights.get(behaviour)
        if weights is None:
            return present
        if name not in self._agents:
            self._agents[name] = deepcopy(present)
            self._agents[name].load_state_dict({key: torch.tensor(it) for key, it in weights.items()})
        self._agents[name].progress = present.progress
        return self._agents[name]

    def observe(self, episode: runner.Episode, stood_in: bool) -> None:
        match = self.matches[episode.copy, episode.number]
        (match.own if episode.team == match.team else match.others).append(episode.total_reward)

    def advance(self) -> None:
        counters = self.stage.counters
        self._rate_finished_games()
        if self.save_cadence.due(counters) or not self.saved:
            self._save()
        if self.swap_cadence.due(counters):
            self.opponents = {}
        self.team_changes += bool(self.team_cadence.due(counters))
        faced = {*self._window(), *self.opponents.values(), *(it.opponent for it in self.matches.values())}
        for number in self.snapshots.keys() - faced:
            del self.snapshots[number]
            self._agents = {name: it for name, it in self._agents.items() if not name.endswith(f"@{number}")}
        self.stage.average({"self_play/elo": self.rating})

    def _window(self) -> range:
        return range(max(0, self.saved - self.settings.window) + 1, self.saved + 1)

    def _opponent(self, copy: int) -> int:
        if copy not in self.opponents:
            window = self._window()
            is_latest = not window or self.rng.random() < self.settings.latest
            self.opponents[copy] = LATEST if is_latest else int(self.rng.choice(window))
        return self.opponents[copy]

    def _learning_team(self) -> str | None:
        """The teams take turns, except those that have nothing left to learn and those that have stopped playing."""
        teams = [team for team, names in self.teams.items() if any(self.stage.behaviour(it).learning for it in names)]
        teams = [team for team in teams if team not in self.absent]
        return teams[self.team_changes % len(teams)] if teams else None

    def _save(self) -> None:
        agents = {name: self.stage.behaviour(name).agent for names in self.teams.values() for name in names}
        weights = {
            name: {key: it.numpy(force=True).copy() for key, it in agent.state_dict().items()}
            for name, agent in agents.items()
        }
        self.saved += 1
        self.snapshots[self.saved] = Snapshot(weights, self.rating)

    def _rate_finished_games(self) -> None:
        """A game is over once its copy has begun another, unless it says that both go on."""
        going_on = {*dict(self.matches.keys()).items(), *(it for env in self.stage.envs for it in env.open_games())}
        for key in [it for it in self.matches if it not in going_on]:
            match = self.matches.pop(key)
            if match.own and match.others:
                result = score(match.own, match.others)
                self.stage.average({"self_play/score": result})
                # A game against the latest policy moves no rating.
                if past := self.snapshots.get(match.opponent):
                    self.rating, past.rating = rate(self.rating, past.rating, result, self.settings.elo_k)
            self.unopposed += len(self.teams) < 2
        if len(self.teams) < 2 and self.unopposed >= _GAMES_TO_MEET_A_RIVAL:
            raise InputError(
                f"coach=self_play needs two teams, and every player so far is in the team {next(iter(self.teams))}.\n"
                "Assign them with env.teams, as in env.teams={red_*: red, blue_*: blue}"
            )
