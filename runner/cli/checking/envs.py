"""Whether an env keeps to its spaces, follows its seed and resumes. It is played at random, as training would."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from runner.cli.checking.findings import Finding, attempt
from runner.core.errors import RunError
from runner.core.game import Turn
from runner.core.observations import at, leaves
from runner.core.spaces import Spaces
from runner.core.streams import Streams
from runner.envs.env import Env
from runner.envs.factory import EnvFactory
from runner.parts.base import Context
from runner.parts.config import Config
from runner.storage.archive import read_archive, write_archive
from runner.storage.state import capture, restore

_STEPS = 1200
#: Odd numbers, so that few episodes of a fixed length end at one.
_SAVED_AT = (7, 401, 803)


class Player:
    """Plays in copies of the env. Its moves depend only on the step and the copy, so that plays can be compared."""

    def __init__(self, config: Config, exits: contextlib.ExitStack, seed: int = 0, copies: int = 2) -> None:
        #: Why a load may not have been exact.
        self.problems: list[str] = []
        context = Context(config, Streams(seed), note=lambda _, cause="", **__: self.problems.append(cause))
        build = functools.partial(context.build, config.part("env"), copies=copies)
        try:
            self.env: Env = build(workers=0)
        except Exception:
            # One copy has been made already, so this may be a simulator of which a process holds only one.
            self.env = build(workers=copies)
        exits.callback(self.env.close)
        self.turns, self.step = self.env.start(), 0

    def close(self) -> None:
        """Of some simulators only one can be open."""
        self.env.close()

    def play(self, until: int) -> list[list[Turn]]:
        history = []
        while self.step < until:
            moves: dict[int, Any] = {}
            for turn in self.turns:
                if not (turn.terminated or turn.truncated):
                    move = moves.setdefault(turn.copy, {})
                    rng = np.random.default_rng([self.step, turn.copy, len(move)])
                    move[turn.player] = _random_action(self.env.spaces(turn.behaviour), turn.mask, rng).tolist()
            self.turns, self.step = self.env.step(moves), self.step + 1
            history.append(self.turns)
        return history


def check_env(config: Config, scratch: Path) -> Iterator[Finding]:
    """An env that cannot be made at all is bad input, as it is in training."""
    with contextlib.closing(Context(config, Streams(0)).build(config.part("env"), copies=1, workers=0)) as env:
        if env.endless:
            seen = [f"{name} has {env.spaces(name)}" for name in sorted({it.behaviour for it in env.start()})]
            unsaved = Finding("exact resume", "skipped", "a resume begins new episodes in this env")
            return iter([*(Finding("spaces", "ok", it) for it in seen), unsaved])
    return _findings(config, scratch)


def _findings(config: Config, scratch: Path) -> Iterator[Finding]:
    found = list(attempt("spaces", lambda: _check_game(config)))
    yield from found
    if found[0].verdict != "FAILED":
        with contextlib.ExitStack() as exits:
            yield from attempt("seeding", lambda: _check_copies(config, scratch / "env.safetensors", exits))


def _check_game(config: Config) -> Iterator[Finding]:
    """Looks at what one copy gives, before Runner has converted or copied it."""
    env, rng = config.part("env"), np.random.default_rng(0)
    if env.cls.make_game.__func__ is Env.make_game.__func__:  # type: ignore[attr-defined]
        yield Finding("spaces", "skipped", "this env steps all its copies at once")
        return
    with contextlib.closing(EnvFactory(lambda: env.cls.make_game(env.new_settings())).game()) as game:
        timesteps, episodes, reused = game.reset(0), 0, False
        known: dict[str, Spaces] = {}
        earlier: list[tuple[Any, Any]] = []
        for step in range(_STEPS):
            actions, given = {}, []
            for player, observation, _, terminated, truncated, info in timesteps:
                spaces = known.get(player) or known.setdefault(player, Spaces(*game.spaces(player)))
                if fault := _outside(spaces.observation.space, observation):
                    yield Finding("spaces", "FAILED", f"at step {step}, {fault}", "Correct the space, or the values.")
                    return
                given += [at(observation, path) for path, _ in leaves(spaces.observation.space, "observation")]
                if not (terminated or truncated):
                    actions[player] = spaces.action.decode(_random_action(spaces, spaces.mask(observation, info), rng))
            reused |= any(not np.array_equal(value, kept) for value, kept in earlier)
            earlier = [(value, copy.deepcopy(value)) for value in given]
            episodes += bool(game.over)
            timesteps = game.reset(episodes) if game.over else game.step(actions)
    yield Finding("spaces", "ok", f"{_STEPS:,} steps of random actions stay in {next(iter(known.values()))}")
    advice = "Runner copies each observation, but wrappers that keep one do not. Return a copy."
    changed = Finding("reused arrays", "warning", "an observation changed after it was returned", advice)
    yield changed if reused else Finding("reused arrays", "ok", "no observation changed after it was returned")
    advice = "If it never ends, no return is logged and evaluations are cut. Set env.max_episode_steps."
    seen = f"{episodes} ended in {_STEPS:,} steps"
    yield Finding("episodes", "ok", seen) if episodes else Finding("episodes", "warning", seen, advice)


def _check_copies(config: Config, file: Path, exits: contextlib.ExitStack) -> Iterator[Finding]:
    def play(**options: int) -> list[list[Turn]]:
        with contextlib.closing(Player(config, exits, **options)) as player:
            return player.play(_STEPS)

    alone = play(copies=1)
    if step := _first_difference(alone, play(copies=1)):
        meaning = (
            "Call super().reset(seed=seed) in reset, and draw from self.np_random. An unseeded generator, the clock, "
            "or state in a global or a class attribute makes every run different."
        )
        yield Finding("seeding", "FAILED", f"the same seed and actions differ at step {step}", meaning)
        return
    if _first_difference(alone, play(copies=1, seed=1)):
        yield Finding("seeding", "ok", "the same seed repeats, and another differs")
    else:
        meaning = "That is right for a deterministic task. Otherwise, reset ignores its seed or fixes its own."
        yield Finding("seeding", "warning", "two seeds give the same episodes", meaning)
    whole = play()
    # The copies of a batch may well share one generator.
    if config.part("env").cls.steps_subsets:
        step = _first_difference(alone, [[turn for turn in turns if turn.copy == 0] for turns in whole])
        seen = f"a second copy changes the first at step {step}" if step else "a second copy does not change the first"
        yield Finding.of("separate copies", not step, seen, "They share a class attribute, a global or an argument.")
    if not step:
        yield from attempt("exact resume", lambda: [_check_resume(config, file, exits, whole)])


def _check_resume(config: Config, file: Path, exits: contextlib.ExitStack, whole: list[list[Turn]]) -> Finding:
    meaning = (
        "A resume carries the plain values in the env, and replays its latest episodes. For any other state that "
        "outlives an episode, give the env state_dict and load_state_dict."
    )
    for moment in _SAVED_AT:
        with contextlib.closing(Player(config, exits)) as original:
            original.play(moment)
            write_archive(file, "env", capture(original.env.save(), "env"))
        with contextlib.closing(Player(config, exits)) as resumed:
            resumed.turns, resumed.step = original.turns, moment
            if resumed.env.load(restore(resumed.env.save(), read_archive(file, "env"), "env")) or resumed.problems:
                cause = "".join(f" {it.splitlines()[0]}" for it in resumed.problems[:1])
                return Finding("exact resume", "FAILED", f"step {moment} cannot be reached again", meaning + cause)
            step = _first_difference(whole[moment:], resumed.play(_STEPS))
        if step:
            return Finding("exact resume", "FAILED", f"saved at step {moment}, it diverges at {moment + step}", meaning)
    return Finding("exact resume", "ok", f"it goes on the same from each of {len(_SAVED_AT)} saves")


def _random_action(spaces: Spaces, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    codec, choices, start = spaces.action, [], 0
    for count in codec.choices:
        allowed = np.arange(count) if mask is None else np.flatnonzero(mask[start : start + count])
        if not len(allowed):
            raise RunError("The env gave an action mask that allows nothing.")
        choices.append(allowed[rng.integers(len(allowed))])
        start += count
    return np.array([*choices, *rng.uniform(-1, 1, codec.continuous)], codec.dtype).reshape(codec.shape)


def _outside(space: gym.Space[Any], observation: Any) -> str | None:
    for path, leaf in leaves(space, "observation"):
        where = "observation" + "".join(f"[{key!r}]" for key in path)
        try:
            value = np.asarray(at(observation, path))
        except (KeyError, IndexError, TypeError):
            return f"there is no {where}"
        if value.shape != leaf.shape:
            return f"{where} has the shape {value.shape}, and its space is {leaf}"
        # Runner converts the dtype, so only a conversion that changes whole numbers is a fault.
        cast = value.astype(leaf.dtype)
        if not (np.isfinite(value).all() and (leaf.dtype.kind == "f" or (cast == value).all()) and cast in leaf):
            return f"{where} is {np.array2string(value, threshold=12)}, which is not in {leaf}"
    return None


def _first_difference(one: list[list[Turn]], other: list[list[Turn]]) -> int | None:
    """The number, from 1, of the first step at which two plays differ."""

    def facts(turns: list[Turn]) -> list[Any]:
        return [(it.player, it.observation.tobytes(), it.reward, it.terminated, it.truncated) for it in turns]

    return next(
        (step for step, pair in enumerate(zip(one, other, strict=True), 1) if facts(pair[0]) != facts(pair[1])), None
    )
