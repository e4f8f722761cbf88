"""For a run that has recorded games and no simulator."""

from dataclasses import dataclass
from typing import Any

import runner
from runner import InputError

_FIX = "Give the env that the games were played in, as env=NAME"


class NoEnv(runner.Env):
    """No simulator. The spaces are those of `trainer.demos`, and the policy is not scored."""

    @dataclass
    class Settings(runner.Env.Settings):
        pass

    simulates = False

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not (trainer := config.part("trainer")).cls.offline:
            raise InputError(f"trainer={trainer.name} needs an env to play in, and env=none has none. {_FIX}")
        if config.stop_at_return is not None:
            raise InputError(f"stop_at_return needs an env to score the policy in, and env=none has none. {_FIX}")
        config.refuse_unused("evaluator", "evaluators", because="env=none has nothing to score the policy in")

    @classmethod
    def make_game(cls, settings: Any, render_mode: str | None = None) -> runner.Game:
        raise InputError(f"env=none cannot be played. {_FIX}")
