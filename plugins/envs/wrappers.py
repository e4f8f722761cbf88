"""An env's wrappers, made to give in evaluation and deployment what they give in training."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import gymnasium as gym

import runner
from runner import provisional

from .normalising import hand_to_agent
from .old_api import refuse_old_wrappers
from .probing import layers
from .task_reward import play_whole_games, report_own_reward
from .time_limits import time_limit

T = TypeVar("T", bound=runner.Game)


@functools.cache
def _warn_of_lost_statistics() -> None:
    runner.tell(
        "This policy was trained without the statistics of NormalizeObservation being saved with it, so it scores less "
        "than it learned.\nTo train one that keeps them, add fresh=true",
        "warning",
    )


@dataclass
class Wrapping:
    """What was found in the envs that it has adapted. The fields after the first are those of `Game`."""

    normalise_in_agent: bool = field(default_factory=lambda: provisional.AGENT_NORMALISES.get())
    normalised: tuple[str, ...] = ()
    own_extras: tuple[str, ...] = ()
    time_limit: int = 0

    def adapt(self, env: Any) -> Any:
        """Change the wrappers of an env or a vector env in place. No layer is added or removed."""
        is_vector = isinstance(env, gym.vector.VectorEnv)
        if not self.normalise_in_agent and any(type(it).__name__ == "NormalizeObservation" for it in layers(env)):
            _warn_of_lost_statistics()
        if self.normalise_in_agent:
            self.normalised = hand_to_agent(env, self.normalised if is_vector else ())
        if not is_vector:
            if play_whole_games(env):
                self.own_extras = (provisional.LIFE_LOST,)
            refuse_old_wrappers(env)
        report_own_reward(env)
        self.time_limit = time_limit(layers(env), self.time_limit)
        return env

    def describe(self, game: T) -> T:
        game.normalised, game.own_extras, game.time_limit = self.normalised, self.own_extras, self.time_limit
        return game

    @contextlib.contextmanager
    def adapting_copies(self) -> Iterator[None]:
        """Adapt the copies of any vector env that is made meanwhile: afterwards they may be in other processes."""

        def made(env: Any, init: Callable[..., None], env_fns: Any, *arguments: Any, **keywords: Any) -> None:
            init(env, [functools.partial(self._made_by, make) for make in env_fns], *arguments, **keywords)

        with contextlib.ExitStack() as exits:
            for cls in (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv):
                exits.enter_context(replaced(cls, "__init__", functools.partialmethod(made, cls.__init__)))
            yield

    def _made_by(self, make: Callable[[], Any]) -> Any:
        return self.adapt(make())


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
