"""Playing a game one move at a time, to store it or to see it again."""

import contextlib
import copy
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import runner
from runner import InputError, provisional
from runner_plugins.envs.task_settings import NOT_THE_TASK

from .dataset import MOST_STEPS, require_minari
from .demos import Demos
from .games import Play, Summary
from .keys import KeyMap, as_action


class LiveGame:
    """One copy of a single-player env, and the game that is being played in it. Its seed and moves decide a game."""

    def __init__(self, config: runner.Config, draws: bool) -> None:
        env = config.part("env")
        factory = provisional.EnvFactory(lambda: env.cls.make_game(env.new_settings(), "rgb_array" if draws else None))
        with provisional.OwnGlobals(0, with_torch=True):
            self.game: runner.Game = factory.game()
        #: The Gymnasium env behind the game, if it has one.
        self.env: Any = getattr(self.game, "env", None)
        self.start(0)

    def start(self, seed: int) -> None:
        self.seed, self.over, self.play = seed, False, Play([], [], [], [])
        self._globals = provisional.OwnGlobals(seed + 1, self.game.uses_torch) if self.game.uses_globals else None
        with self._globals or contextlib.nullcontext():
            timesteps = self.game.reset(seed)
        self.player = timesteps[0][0]
        self.spaces = runner.Spaces(*self.game.spaces(self.player))
        self._see(timesteps)

    def step(self, action: Any) -> None:
        """Make a move, given in the env's own form. A real value outside its bounds is cut to them."""
        space = self.spaces.action.space
        fitted = as_action(action, space)
        if fitted is None and self.spaces.action.kind == "continuous":
            with contextlib.suppress(ValueError, TypeError, KeyError, IndexError):
                fitted = as_action(self.spaces.action.decode(self.spaces.action.encode(action)), space)
        if fitted is None:
            raise InputError(f"{action!r} is not one of the env's actions, which are {space}.")
        if self.over:
            raise InputError("The game is over. Finish it, and begin another.")
        with self._globals or contextlib.nullcontext():
            timesteps = self.game.step({self.player: copy.deepcopy(fitted)})
        self.play.actions.append(fitted)
        self.play.rewards.append(self._see(timesteps))

    @property
    def observation(self) -> Any:
        return self.play.observations[-1]

    @property
    def fps(self) -> float:
        return getattr(self.env, "metadata", {}).get("render_fps") or 30

    def frame(self) -> np.ndarray:
        """The game as it stands, `[height, width, 3]` in uint8."""
        return provisional.picture(self.game)

    def close(self) -> None:
        self.game.close()

    def _see(self, timesteps: list[runner.Sighting]) -> float:
        if [timestep[0] for timestep in timesteps] != [self.player]:
            raise InputError("This env has several players, and only games of one player can be recorded.")
        _, observation, reward, terminated, truncated, info = timesteps[0]
        reward = float(np.asarray(reward).item())
        if not (math.isfinite(reward) and self.spaces.observation.finite(self.spaces.observation.encode(observation))):
            raise runner.RunError(f"The env gave NaN or infinity, at step {len(self.play.actions)} of its game.")
        self.play.observations.append(copy.deepcopy(observation))
        self.play.terminated, self.over = bool(terminated), bool(terminated or truncated)
        self.mask = self.spaces.mask(observation, info)
        if self.mask is not None and not self.spaces.mask_in_observation:
            self.play.masks.append(self.mask)
        elif self.play.masks:
            # Some envs give no mask once the game is over.
            self.play.masks.append(np.ones_like(self.play.masks[0]))
        return reward


class Recorder(LiveGame):
    """`begin` a game, `step` or `press` until it is `over`, and `finish` it. One that is not finished is not stored.

    `config` selects the env, as `runner.compose(["env=pendulum"])` does. `by` says who plays.
    """

    def __init__(
        self,
        demos: Demos,
        config: runner.Config,
        by: str = "keyboard",
        *,
        keys: Mapping[str, Any] | None = None,
        draws: bool = True,
        max_steps: int = MOST_STEPS,
    ) -> None:
        require_minari()
        super().__init__(config, draws)
        self.demos, self.config, self.by, self.max_steps, self._given_keys = demos, config, by, max_steps, keys
        self._stored_env = provisional.conceal(
            {key: it for key, it in config.plain().items() if key in ("env", "plugins")}
        )
        self._check_same_task()
        self.begin()

    @functools.cached_property
    def keys(self) -> KeyMap:
        return KeyMap.for_env(getattr(self.env, "unwrapped", None), self.spaces.action.space, self._given_keys)

    def begin(self) -> None:
        """Start a game, and drop any that is under way. Each number has a seed of its own, so later games are new."""
        self.start(int(np.random.SeedSequence([self.config.seed, self.demos.next_number()]).generate_state(1)[0]))

    def step(self, action: Any) -> None:
        super().step(action)
        self.over = self.over or len(self.play.actions) >= min(self.max_steps, MOST_STEPS)

    def press(self, held: str | Iterable[str]) -> bool:
        """Make the move for a key, or for all the keys that are held. Returns whether they meant one."""
        action = self.keys.action([held] if isinstance(held, str) else held)
        ends = any(self.keys.bindings[key] == action for key in self.keys.ending)
        if action is None or (ends and not self.play.actions):
            return False
        self.step(action)
        self.over = self.over or ends
        return True

    def finish(self) -> Summary:
        """Store the game and begin the next. One that is not over is stored as cut short."""
        if not self.play.actions:
            raise InputError("The game has no move yet, so there is nothing to store.")
        spec = getattr(self.env, "spec", None)
        summary = self.demos.add(self.play, self.by, self.seed, self.spaces, self._stored_env, spec)
        self.begin()
        return summary

    def _check_same_task(self) -> None:
        self.demos.next_number()
        self.demos.check_spaces(self.spaces.observation.space, self.spaces.action.space)
        if stored := self.demos.env():
            theirs, ours = runner.Config.from_plain(stored).part("env"), self.config.part("env")
            for key, value in vars(theirs.settings).items():
                value, own = map(provisional.conceal, (value, getattr(ours.settings, key, value)))
                if key not in NOT_THE_TASK and value != own:
                    raise InputError(
                        f"{self.demos.dir} holds games with env.{key}={value}, and here it is {own}. "
                        "Record into another folder."
                    )


def replay(demos: Demos, number: int) -> Iterator[np.ndarray]:
    """The frames of a game, one more than its steps. This makes the env that the folder names, as a run would."""
    (play,), stored = demos.plays([number]), demos.env()
    seed = next(game.seed for game in demos.games() if game.number == number)
    if stored is None or seed is None:
        raise InputError(f"Game {number} in {demos.dir} was stored without its env or its seed, so it cannot be shown.")
    with contextlib.closing(LiveGame(runner.Config.from_plain(stored), draws=True)) as live:
        demos.check_spaces(live.spaces.observation.space, live.spaces.action.space)
        live.start(seed)
        encode = live.spaces.observation.encode
        for time, observation in enumerate(play.observations):
            if time:
                live.step(play.actions[time - 1])
            if not _alike(live.spaces, encode(observation), encode(live.observation)):
                raise InputError(
                    f"Game {number} in {demos.dir} goes another way from step {time} when it is played again, so it "
                    "cannot be shown.\nThe env has changed, or has randomness that its seed does not decide."
                )
            yield live.frame()


def _alike(spaces: runner.Spaces, one: np.ndarray, other: np.ndarray) -> bool:
    """Another machine may round differently."""
    pairs = zip(spaces.observation.split(one).values(), spaces.observation.split(other).values(), strict=True)
    return all(np.allclose(*pair, atol=1e-3, rtol=1e-3) for pair in pairs)
