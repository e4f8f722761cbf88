"""The return of whole episodes, played greedily."""

from collections.abc import Mapping

import runner

from .games import EvaluationGames, GameSettings, check_lesson


class Episodes(runner.Evaluator):
    """Plays the same seeded episodes each time. Each copy plays a fixed number, so short ones are not favoured."""

    Settings = GameSettings

    @classmethod
    def check(cls, settings: GameSettings, config: runner.Config) -> None:
        check_lesson(settings, config)

    def evaluate(self, behaviours: Mapping[str, runner.Behaviour]) -> runner.Evaluation:
        with EvaluationGames.open(self, behaviours) as evaluation:
            return evaluation.result(evaluation.play(self.settings.episodes))
