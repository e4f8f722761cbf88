"""Learning from recorded games alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import runner
from runner import InputError, setting
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.games import joined


class Offline(runner.Trainer):
    """Hands the updater a folder of games, then runs one update at each step. The env is only used to evaluate."""

    @dataclass
    class Settings:
        demos: str = setting("", "A folder from `runner record`, or a local Minari dataset.", identity=False)
        best: int | None = setting(None, "Use only this many games, from the top of the ranking.", low=1)

    offline = True
    transient = ("games",)

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.demos:
            raise InputError("trainer.demos must name the games to learn from. Make some with: runner record")
        if config.episodes and not (config.steps or config.updates):
            raise InputError("episodes cannot be the budget of trainer=offline, which plays none. Give updates=N")

    @classmethod
    def input_files(cls, settings: Settings) -> Sequence[bytes]:
        demos = Demos(settings.demos)
        return [demos.digest(demos.best(settings.best))]

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        env, demos = stage.open_env(copies=1, workers=0), Demos(settings.demos)
        self.name, *others = {turn.behaviour for turn in env.start()}
        if others:
            raise InputError("trainer=offline trains one behaviour, and this env has several.")
        spaces = stage.behaviour(self.name, env).agent.spaces
        self.games = demos.rows(demos.best(settings.best), spaces, masked=env.settings.masks)

    def advance(self) -> None:
        behaviour = self.stage.behaviour(self.name)
        if not self.stage.advances:
            # One slot holds the games end to end, so that short ones need no padding.
            rows = joined(self.games)
            behaviour.observe(runner.Steps.from_rows(rows, [len(rows["reward"])]))
        self.games = []
        self.stage.learn_offline(self.name, behaviour.update)
