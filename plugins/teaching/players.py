"""Players that need no person: chance, a saved policy, or a function."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

import runner
from runner import InputError, provisional

from .games import Summary
from .recorder import Recorder


def load_player(by: str, config: runner.Config) -> Any:
    """What `by` names: None for `random`, the object behind `file.py:name`, or a saved policy."""
    if by == "random":
        return None
    if by.endswith(".py"):
        raise InputError(f"by={by} names no function. Write by={by}:FUNCTION")
    where, _, name = by.rpartition(":")
    if where and all(part.isidentifier() for part in name.split(".")):
        player = provisional.import_object(by)
        player = player() if isinstance(player, type) else player
        if not callable(player):
            raise InputError(f"by={by} is a {type(player).__name__}. It must take an observation and return an action.")
        return player
    try:
        return runner.load_policy(provisional.policy_file(by, config.root), plugins=config.plugins)
    except InputError as error:
        hint = runner.suggest(by, ("keyboard", "random"), "by=")
        raise InputError(f"by={by} is not keyboard, random, a run or file.py:function.{hint}\n{error}") from None


def play_game(recorder: Recorder, player: Any, noise: float = 0.0) -> Summary:
    """Play the recorder's game to its end, and store it. A share `noise` of the moves is made at random."""
    rng = np.random.default_rng([recorder.seed, 1])
    space = copy.deepcopy(recorder.spaces.action.space)
    space.seed(int(rng.integers(2**32)))
    choose = _chooser(player, recorder)
    # A function may draw from the global generators, and still plays the same game for the same seed.
    with provisional.OwnGlobals(recorder.seed + 2, with_torch=True):
        if hasattr(player, "reset"):
            player.reset()
        while not recorder.over:
            action = None if player is None else choose(copy.deepcopy(recorder.observation))
            if player is None or rng.random() < noise:
                action = space.sample() if recorder.mask is None else _allowed(recorder, space.sample(), rng)
            recorder.step(action)
    return recorder.finish()


def _chooser(player: Any, recorder: Recorder) -> Callable[[Any], Any]:
    # Naming the class imports torch, which a function does not need.
    if not hasattr(player, "agent") or not isinstance(player, runner.Policy):
        return player
    own = recorder.spaces
    if (player.observation_space, player.action_space) != (own.observation.space, own.action.space):
        raise InputError(f"The policy {recorder.by} has {player.agent.spaces}, and this env has {own}.")
    return lambda observation: player.act(observation, recorder.mask)


def _allowed(recorder: Recorder, sample: Any, rng: np.random.Generator) -> Any:
    """`sample`, with each of its choices drawn again from the options that the mask allows."""
    codec = recorder.spaces.action
    action = np.atleast_1d(codec.encode(sample))
    for index, options in enumerate(np.split(recorder.mask, np.cumsum(codec.choices)[:-1])):  # type: ignore[arg-type]
        if not options.any():
            raise runner.RunError(
                f"The env gave an action mask that allows nothing, at step {len(recorder.play.actions)}."
            )
        action[index] = rng.choice(np.flatnonzero(options))
    return codec.decode(action.reshape(codec.shape))
