"""Wins, draws and losses against a fixed opponent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import runner
from runner import InputError, provisional, setting
from runner_plugins.evaluators.games import EvaluationGames, GameResult, GameSettings, check_lesson

from .ratings import score

_RANDOM = "random"


class Versus(runner.Evaluator):
    """Plays a fixed opponent as each team in turn, and counts wins, draws and losses."""

    @dataclass
    class Settings(GameSettings):
        episodes: int = setting(100, "Games in each evaluation, shared evenly among the teams.", low=2)
        opponent: str = setting(_RANDOM, "random, or a run or policy file.")

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        check_lesson(settings, config)
        if not config.part("env").cls.many_players:
            raise InputError(
                f"evaluator=versus needs an opponent, and env={config.part('env').name} has one player. "
                "Use evaluator=episodes"
            )
        if settings.opponent != _RANDOM:
            provisional.read_policy(settings.opponent, config.root)

    @classmethod
    def files_of_runs(cls, settings: Settings, root: str) -> Sequence[bytes]:
        if settings.opponent == _RANDOM:
            return ()
        return [provisional.read_policy(settings.opponent, root)["weights_sha256"].encode()]

    def evaluate(self, behaviours: Mapping[str, runner.Behaviour]) -> runner.Evaluation:
        with EvaluationGames.open(self, behaviours) as evaluation:
            opponent = Opponent(evaluation, self.settings.opponent)
            # A first round, with the opponent in every team, shows which teams there are.
            evaluation.play(evaluation.env.copies, opponent)
            teams = list(opponent.teams)
            if len(teams) < 2:
                raise InputError(f"evaluator=versus needs two teams, and saw only {teams[0]}. Set env.teams.")
            games, by_team = list[GameResult](), dict[str, float]()
            for index, team in enumerate(teams):
                opponent.faces = team
                played = evaluation.play(len(range(index, self.settings.episodes, len(teams))), opponent)
                by_team |= {f"{team}/{key}": count for key, count in _results(played).items()}
                games += played
            return evaluation.result(games, _results(games) | by_team)


class Opponent:
    """Stands in for every player outside the team that it `faces`."""

    def __init__(self, games: EvaluationGames, source: str) -> None:
        self.games, self.source = games, source
        self.faces: str | None = None
        self.teams: dict[str, None] = {}
        self.agents: dict[str, runner.Agent] = {}

    def stand_in(self, turn: runner.Turn) -> str | None:
        self.teams[turn.team] = None
        return None if turn.team == self.faces else f"{turn.behaviour}@opponent"

    def agent(self, name: str) -> runner.Agent:
        if name not in self.agents:
            behaviour = name.rpartition("@")[0]
            if self.source == _RANDOM:
                self.agents[name] = self.games.random_agent(behaviour)
            else:
                self.agents[name] = provisional.saved_behaviour(self.source, self.games.context_of(behaviour)).agent
        return self.agents[name]


def _results(games: Sequence[GameResult]) -> dict[str, float]:
    """A side that never had a turn counts as having got nothing."""
    sides = [([it.total_reward for it in game.own], [it.total_reward for it in game.others]) for game in games]
    scores = [score(own or [0], others or [0]) for own, others in sides]
    return {"wins": scores.count(1), "draws": scores.count(0.5), "losses": scores.count(0)}
