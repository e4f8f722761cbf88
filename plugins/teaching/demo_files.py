"""The `.demo` files that Unity's DemonstrationRecorder writes, read as games.

A file is a run of protobuf messages, each after its length: the metadata, from byte 33 the behaviour's parameters, and
then rows of an observation and an action. A row's reward and end flag are those of the step that led to it.

The recorder writes a row before its decision is made, so there the action too is the one that led to it. It alone ends
a file with the metadata again. In any other, such as those of ML-Agents' `write_demo`, it is the action taken on it.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError

from .games import Play, Summary

SUFFIX = ".demo"
_PARAMETERS_AT = 33
_VERSIONS = (0, 1)


def demo_files(path: Path) -> list[Path]:
    """The file itself, or those in the folder. An archiver's hidden files are none."""
    if path.suffix.lower() == SUFFIX and not path.is_dir():
        return [path]
    return sorted(it for it in path.glob("[!.]*") if it.suffix.lower() == SUFFIX and it.is_file())


@dataclass
class _Game:
    """Its `AgentInfo`s, and the action that was taken on each but the last."""

    file: Path
    spec: Any
    agents: list[Any]
    actions: np.ndarray


class DemoFiles:
    """What `Demos` reads of a `Dataset`. Games are numbered through the files in the order of their names."""

    exists = True

    def __init__(self, path: Path) -> None:
        self.data = self.metadata_file = path

    def metadata(self) -> dict[str, Any]:
        return {}

    def env_spec(self) -> None:
        return None

    def stamp(self, indices: Sequence[int]) -> tuple[Any, ...]:
        return tuple(indices), _stamp(self.data)

    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        spec = self._games[0].spec
        return spec.observation_space, spec.action_space

    def has_spaces(self, observation: gym.Space[Any], action: gym.Space[Any]) -> bool:
        """A camera may have been compressed on one side only."""
        own = self.spaces()
        return action == own[1] and [it.shape for it in _sensors(observation)] == [it.shape for it in _sensors(own[0])]

    def summaries(self) -> list[Summary]:
        return [
            Summary(number, game.file.name, None, len(game.actions), sum(_rewards(game)), _terminates(game))
            for number, game in enumerate(self._games)
        ]

    def plays(self, indices: Sequence[int], observation: gym.Space[Any] | None = None) -> list[Play]:
        """Their observations have the types of this space, or else of their own."""
        games, sensors = self._games, _sensors(self.spaces()[0] if observation is None else observation)
        return [_play(games[index], sensors) for index in indices]

    @property
    def _games(self) -> list[_Game]:
        return _read_all(_stamp(self.data))


def _stamp(path: Path) -> tuple[Any, ...]:
    try:
        return tuple((file, file.stat().st_size, file.stat().st_ctime_ns) for file in demo_files(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


@functools.lru_cache(1)
def _read_all(stamp: tuple[Any, ...]) -> list[_Game]:
    protobuf, games = runner.require("google.protobuf.message", "unity"), list[_Game]()
    runner.require("PIL", "unity")
    for file, *_ in stamp:
        try:
            games += _read(file)
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror or error}.") from None
        except (protobuf.DecodeError, ValueError, IndexError) as error:
            raise _damaged(file, error) from None
    if not games:
        raise InputError(f"{stamp[0][0]} holds no steps. Record it again.")
    for game in games:
        if _layout(game.spec) != _layout(games[0].spec):
            raise InputError(
                f"{games[0].file} and {game.file} differ in their observations or actions.\n"
                "Give one file, or a folder with the files of one behaviour."
            )
    return games


def _read(file: Path) -> Iterator[_Game]:
    from runner_plugins.unity import messages, specs

    data = file.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} only points to a file in Git LFS. Fetch that with: git lfs pull")
    meta = messages.DemonstrationMeta.FromString(head := next(_delimited(data, 0)))
    if meta.api_version not in _VERSIONS:
        raise ValueError(f"its format is {meta.api_version}, and not 0 or 1")
    pieces = _delimited(data, _PARAMETERS_AT)
    brain = messages.BrainParameters.FromString(next(pieces))
    # Other bytes may follow the rows. A recording that was never closed counts none.
    rows = [messages.AgentInfoActionPair.FromString(it) for it in itertools.islice(pieces, meta.number_steps or None)]
    if len(rows) < meta.number_steps:
        raise ValueError(f"it has {len(rows)} of its {meta.number_steps} rows")
    if len(rows) < 2:
        return
    spec, agents = specs.Spec.of(brain, rows[0].agent_info), [row.agent_info for row in rows]
    actions = [_action(row.action_info) for row in rows]
    ends = [index for index, agent in enumerate(agents[:-1]) if agent.done]
    if lag := int(bool(head) and data.endswith(head)):
        runner.tell(
            f"{file} is from Unity's recorder, which stores each action one row late. "
            "Each observation is paired with the action that was taken on it.",
            "note",
        )
    # Early versions ended an episode with the first observation of the next, and went on from there.
    shared = not lag and (not actions[-1] or any(agents[end + 1].reward for end in ends))
    starts = [0, *(end + (not (shared and actions[end])) for end in ends)]
    for start, end in zip(starts, [*ends, len(rows) - 1], strict=True):
        if taken := actions[start + lag : end + lag]:
            if set(map(len, taken)) != {spec.continuous + len(spec.branches)}:
                raise ValueError(f"an action does not fit {spec.action_space}")
            yield _Game(file, spec, agents[start : end + 1], np.array(taken, np.float32))


def _delimited(data: bytes, at: int) -> Iterator[bytes]:
    while True:
        size = 0
        for shift in range(0, 64, 7):
            size, at = size | (data[at] & 0x7F) << shift, at + 1
            if data[at - 1] < 0x80:
                break
        if (at := at + size) > len(data):
            raise ValueError("it ends within a message")
        yield data[at - size : at]
        if at == len(data):
            return


def _action(message: Any) -> list[float]:
    return [*message.continuous_actions, *message.discrete_actions] or list(message.vector_actions_deprecated)


def _play(game: _Game, sensors: Sequence[Any]) -> Play:
    from runner_plugins.unity.specs import CONTINUOUS, DISCRETE, Sensor, sensor_name

    types = tuple(Sensor(it.shape, np.uint8 if it.dtype == np.uint8 else np.float32) for it in sensors)
    spec = dataclasses.replace(game.spec, sensors=types)
    reals, choices = game.actions[:, : spec.continuous].clip(-1, 1), game.actions[:, spec.continuous :].astype(np.int64)
    try:
        seen, masks = spec.observations(game.agents), spec.masks(game.agents)
        if ((choices < 0) | (choices >= spec.branches)).any():
            raise ValueError(f"an action is outside {spec.action_space}")
    except (ValueError, OSError) as error:
        raise _damaged(game.file, error) from None
    if masks is not None:
        # Masks do not hold back a person at the keys.
        masks[np.arange(len(choices))[:, None], choices + np.cumsum([0, *spec.branches[:-1]])] = True
        masks[-1] |= not masks[-1].any()
    picks = choices[:, 0] if len(spec.branches) == 1 else choices
    both = [{CONTINUOUS: real, DISCRETE: pick} for real, pick in zip(reals, picks, strict=True)]
    actions = both if spec.continuous and spec.branches else reals if spec.continuous else picks
    named = [{sensor_name(index): it for index, it in enumerate(row)} for row in zip(*seen, strict=True)]
    observations = seen[0] if len(seen) == 1 else named
    return Play(
        list(observations), list(actions), _rewards(game), [] if masks is None else list(masks), _terminates(game)
    )


def _rewards(game: _Game) -> list[float]:
    return [agent.reward for agent in game.agents[1:]]


def _terminates(game: _Game) -> bool:
    return bool(game.agents[-1].done and not game.agents[-1].max_step_reached)


def _sensors(space: gym.Space[Any]) -> list[gym.Space[Any]]:
    """In the game's order, in which obs_10 follows obs_9."""
    if not isinstance(space, gym.spaces.Dict):
        return [space]
    return [space[key] for key in sorted(space, key=lambda key: (len(key), key))]


def _layout(spec: Any) -> tuple[Any, ...]:
    return [it.shape for it in spec.sensors], spec.continuous, spec.branches


def _damaged(file: Path, error: Exception) -> InputError:
    cause = "it ends too early" if isinstance(error, IndexError) else error
    return InputError(
        f"{file} is damaged, or is not one of Unity's demonstrations: {cause}. Restore or record it again."
    )
