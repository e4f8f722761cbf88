"""Learning from recorded games alone."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import runner
from runner import InputError, provisional, setting
from runner_plugins.teaching.demos import Demos

from .recorded import Recorded


class Offline(runner.Trainer):
    """Hands the updater a folder of games, then runs one update at each step. An env is only used to evaluate."""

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
    def default_env(cls, settings: Settings) -> str | None:
        """Games that name no env, as those from Unity, are learned from without one."""
        with contextlib.suppress(InputError):
            if (demos := Demos(settings.demos)).exists and demos.env() is None:
                return "none"
        return None

    @classmethod
    def files_for(cls, settings: Settings, config: runner.Config) -> Sequence[bytes]:
        return [Recorded(settings.demos, settings.best).digest(with_rewards=_replays(config))]

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        recorded, task = Recorded(settings.demos, settings.best), context.config.part("env")
        if task.cls.simulates:
            env = stage.open_env(copies=1, workers=0)
            self.name, *others = {turn.behaviour for turn in env.start()}
            if others:
                raise InputError("trainer=offline trains one behaviour, and this env has several.")
            behaviour = stage.behaviour(self.name, env)
        else:
            self.name = provisional.DEFAULT
            observation, action = recorded.demos.spaces()
            spaces = runner.Spaces(observation, action, task.settings.frame_stack)
            behaviour = stage.add_behaviour(self.name, spaces)
        self.games = [recorded.steps(behaviour.agent.spaces, task.settings.masks, _replays(context.config))]
        for replay in behaviour.replays:
            replay.refuse_overflow(len(replay) + len(self.games[0]), "trainer.demos")

    def advance(self) -> None:
        behaviour = self.stage.behaviour(self.name)
        if not self.stage.advances:
            behaviour.observe(self.games[0])
            behaviour.refresh_normalisers()
        self.games = []
        self.stage.learn_offline(self.name, behaviour.update)


def _replays(config: runner.Config) -> bool:
    """Whether the updater learns from the games' rewards too."""
    return issubclass(config.of(provisional.DEFAULT).part("updater").cls, runner.ReplayUpdater)
