"""Games on disk, as a Minari dataset. Nothing is ever downloaded.

Minari writes in place. So a game is written to a scratch dataset, and moved in before the count that makes it visible.
"""

import contextlib
import copy
import hashlib
import itertools
import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, provisional

from .episodes import HDF5_FILE, read_outcome, read_play, stamp
from .games import MASK, Play, Summary

FORMAT = 1
#: Minari's own reader returns only the first 32,768 rows of a game.
MOST_STEPS = 30_000

_METADATA = "metadata.json"
_MOVES = "part-0.arrow"
#: Those of the last dataset from another tool, by its stamp.
_summaries: dict[Any, list[Summary]] = {}


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder that holds `data`: the one named, or else a dataset with that id among Minari's local ones."""
    path = Path(name).expanduser().absolute()
    if path.name == "data" and (path / _METADATA).is_file():
        return path.parent
    known = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"), name).expanduser().absolute()
    return known if not path.exists() and (known / "data" / _METADATA).is_file() else path


class Dataset:
    """Games by their place in the dataset. The caller keeps two writers apart."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.data = folder, folder / "data"
        self._scratch, self._replaced = folder / ".runner-scratch", folder / ".runner-replaced"
        self.metadata_file = self.data / _METADATA

    @property
    def exists(self) -> bool:
        for replaced in (self._replaced, self.folder / ".replaced"):
            if not self.data.exists() and (replaced / _METADATA).is_file():
                # A deletion was cut short between its two renames.
                replaced.rename(self.data)
        return self.data.exists()

    def metadata(self) -> dict[str, Any]:
        with _reading(self.metadata_file):
            metadata = dict(json.loads(self.metadata_file.read_bytes()))
            if (found := metadata.get("runner", {}).get("format", FORMAT)) > FORMAT:
                raise InputError(f"{self.metadata_file} has format {found}, from a newer Runner. Upgrade to open it.")
        return metadata

    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        storage = self._open()
        return storage.observation_space, storage.action_space

    def has_spaces(self, *spaces: gym.Space[Any]) -> bool:
        """Whether the observation space and the action space are these, as far as Minari can tell."""
        serial = runner.require("minari.serialization", "teach")
        return self.spaces() == tuple(serial.deserialize_space(serial.serialize_space(space)) for space in spaces)

    def summaries(self) -> list[Summary]:
        storage, metadata = self._open(), self.metadata()
        indices = range(storage.total_episodes)
        summaries = (self._summary(storage, metadata, index) for index in indices)
        if "runner" in metadata:
            return list(summaries)
        # Another tool's dataset keeps no summaries, so they take a pass over its episodes.
        if (key := self.stamp(indices)) not in _summaries:
            _summaries.clear()
            _summaries[key] = list(summaries)
        return list(_summaries[key])

    def stamp(self, indices: Sequence[int]) -> tuple[Any, ...]:
        """It differs for other games, and once any of these has changed."""
        return tuple(indices), stamp(self.data, indices)

    def env_spec(self) -> dict[str, Any] | None:
        """Gymnasium's description of the env, as plain values."""
        text = self.metadata().get("env_spec")
        with _reading(self.metadata_file):
            spec = json.loads(text) if text else None
            if spec and not (isinstance(spec["id"], str) and isinstance(spec["kwargs"], dict)):
                raise ValueError("its env_spec is not Gymnasium's")
        return spec

    def readable(self) -> list[Summary | None]:
        """The summaries, with None for each that is damaged."""
        storage, metadata = self._open(), self.metadata()
        found: list[Summary | None] = [None] * storage.total_episodes
        for index in range(len(found)):
            with contextlib.suppress(InputError):
                found[index] = self._summary(storage, metadata, index)
        return found

    def plays(self, indices: Sequence[int]) -> list[Play]:
        storage = self._open()
        return [self._play(storage, index) for index in indices]

    def append(self, summary: Summary, play: Play, spaces: runner.Spaces, env: Mapping[str, Any], spec: Any) -> None:
        """Add a game. `env` is Runner's config of the env, and `spec` is Gymnasium's, if it has one."""
        written = self._write_alone(summary, play, spaces, spec)
        metadata = self.metadata() if self.exists else json.loads((written / _METADATA).read_bytes())
        count, steps = (metadata["total_episodes"], metadata["total_steps"]) if self.exists else (0, 0)
        facts = {"id": count, "total_steps": summary.length, "seed": summary.seed, "game": summary.number}
        facts |= {"by": summary.by, "recorded": summary.recorded, "terminated": summary.terminated}
        facts |= {"rewards_sum": summary.total_reward, "sha256": _checksum(written / "0" / _MOVES)}
        provisional.write_json(written / "0" / _METADATA, facts)
        metadata |= {"total_episodes": count + 1, "total_steps": steps + summary.length}
        metadata["author"] = sorted({*metadata.get("author", []), summary.by})
        metadata["runner"] = {"format": FORMAT, "next_game": summary.number + 1, "config": env}
        if self.exists:
            self._set_aside(count)
            (written / "0").rename(self.data / str(count))
            provisional.write_json(self.metadata_file, metadata)
        else:
            provisional.write_json(written / _METADATA, metadata)
            written.rename(self.data)
        shutil.rmtree(self._scratch)

    def remove(self, index: int) -> None:
        """Minari numbers its episodes without gaps, so the others move up, in a copy that then replaces the whole."""
        metadata, storage, games = self.metadata(), self._open(), self.readable()
        self._set_aside(len(games))
        kept = [old for old in range(len(games)) if old != index]
        rebuilt, steps = self._fresh_scratch(), 0
        rebuilt.mkdir()
        for new, old in enumerate(kept):
            if (self.data / str(old)).exists():
                shutil.copytree(self.data / str(old), rebuilt / str(new))
            if game := games[old]:
                provisional.write_json(rebuilt / str(new) / _METADATA, self._facts(storage, old) | {"id": new})
                steps += game.length
        for other in self.data.iterdir():
            if not (other.name.isdecimal() or other.name == _METADATA):
                (shutil.copytree if other.is_dir() else shutil.copy2)(other, rebuilt / other.name)
        provisional.write_json(rebuilt / _METADATA, metadata | {"total_episodes": len(kept), "total_steps": steps})
        shutil.rmtree(self._replaced, ignore_errors=True)
        self.data.rename(self._replaced)
        rebuilt.rename(self.data)
        for leftover in (self._replaced, self._scratch):
            shutil.rmtree(leftover)

    def _set_aside(self, count: int) -> None:
        """Keep the games that lie beyond the count, as after an interruption or under an older metadata file."""
        for game in sorted(it for it in self.data.iterdir() if it.name.isdecimal() and int(it.name) >= count):
            names = (self.folder / f"uncounted-{number}" for number in itertools.count(1))
            kept = game.rename(next(it for it in names if not it.exists()))
            runner.tell(f"{self.metadata_file} does not count the game in {game}. It is kept as {kept}", "warning")

    def _summary(self, storage: Any, metadata: Mapping[str, Any], index: int) -> Summary:
        facts = self._facts(storage, index)
        if "runner" not in metadata:
            authors = metadata.get("author") or metadata.get("algorithm_name") or "unknown"
            with _reading(self._file(index, _MOVES)):
                rewards, terminated = read_outcome(storage, index)
            facts |= {"game": index, "by": authors if isinstance(authors, str) else ", ".join(authors)}
            facts |= {"total_steps": len(rewards), "rewards_sum": sum(rewards), "terminated": terminated}
        with _reading(self._file(index, _METADATA)):
            scores = (int(facts["total_steps"]), float(facts["rewards_sum"]), bool(facts["terminated"]))
            return Summary(facts["game"], facts["by"], facts.get("seed"), *scores, facts.get("recorded", ""))

    def _play(self, storage: Any, index: int) -> Play:
        facts, file = self._facts(storage, index), self._file(index, _MOVES)
        with _reading(file):
            if "sha256" in facts and facts["sha256"] != _checksum(file):
                raise ValueError("its checksum does not match its contents")
            play = read_play(storage, index)
            if (count := len(play.actions)) != facts.get("total_steps", count):
                raise ValueError(f"{count} steps of episode {index} can be read")
            return play

    def _write_alone(self, summary: Summary, play: Play, spaces: runner.Spaces, spec: Any) -> Path:
        minari, observation, action = require_minari(), spaces.observation.space, spaces.action.space
        with warnings.catch_warnings(action="ignore"):
            storage = minari.dataset.minari_storage.MinariStorage.new(
                self._fresh_scratch(), observation, action, _portable(spec), "arrow", jpeg_encoding=False
            )
        name = "".join(it if it.isalnum() else "_" for it in self.folder.name.removesuffix("-v0"))
        storage.update_metadata({"dataset_id": f"{name}-v0", "minari_version": minari.__version__})
        last = np.arange(summary.length) == summary.length - 1
        episode = minari.data_collector.EpisodeBuffer(
            observations=_columns(observation, play.observations),
            actions=_columns(action, play.actions),
            rewards=play.rewards,
            terminations=last & play.terminated,
            truncations=last & (not play.terminated),
            infos={MASK: np.array(play.masks, np.int8)} if len(play.masks) == len(play.observations) else None,
        )
        storage.update_episodes([episode])
        return storage.data_path

    def _fresh_scratch(self) -> Path:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(parents=True)
        return self._scratch / "data"

    def _open(self) -> Any:
        minari = require_minari()
        metadata = self.metadata()
        with _reading(self.metadata_file):
            if (version := metadata["minari_version"]) not in minari.supported_dataset_versions:
                newer = _numbers(version) > _numbers(minari.__version__)
                fix = "Upgrade: pip install -U minari" if newer else "Download or make it again."
                raise InputError(
                    f"{self.metadata_file} is from {'a newer' if newer else 'an older'} Minari, {version}, which "
                    f"Minari {minari.__version__} does not read. {fix}"
                )
            # Without them Minari would make the env, and so run whatever code the file names.
            if not all(isinstance(metadata.get(key), str) for key in ("observation_space", "action_space")):
                raise InputError(
                    f"{self.metadata_file} does not give the spaces, and Runner runs no env that only a dataset names."
                    "\nIf you trust it, write it again with minari.create_dataset_from_buffers."
                )
            return minari.dataset.minari_storage.MinariStorage.read(self.data)

    def _facts(self, storage: Any, index: int) -> dict[str, Any]:
        with _reading(self._file(index, _METADATA)):
            return dict(*storage.get_episode_metadata([index]))

    def _file(self, index: int, name: str) -> Path:
        """The file that holds a part of a game. HDF5 has one for everything."""
        single = self.data / HDF5_FILE
        return single if single.exists() else self.data / str(index) / name


def require_minari() -> Any:
    return runner.require("minari", "teach")


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ImportError, PermissionError, MemoryError) as error:
        raise InputError(f"{file} cannot be read here ({type(error).__name__}: {error}).") from None
    # Minari, Arrow and HDF5 raise almost anything for a damaged file, assertions included.
    except Exception as error:
        raise InputError(
            f"{file} is damaged, or is not part of a Minari dataset ({type(error).__name__}: {error}).\n"
            "Restore it from a copy. A single game can be dropped with: runner rank DIR --delete GAME"
        ) from None


def _portable(spec: Any) -> Any:
    """The env's spec for Minari's `recover_environment`, if Gymnasium can make the same env from it."""
    if spec is None or any(wrapper.kwargs is None for wrapper in spec.additional_wrappers):
        return None
    spec = copy.deepcopy(spec)
    spec.kwargs.pop("render_mode", None)
    try:
        text = spec.to_json()
    except (TypeError, ValueError):
        return None
    plain = json.loads(text)
    return spec if provisional.redact(text) == text and provisional.conceal(plain) == plain else None


def _columns(space: Any, values: list[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _columns(inner, [value[key] for value in values]) for key, inner in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_columns(inner, [value[index] for value in values]) for index, inner in enumerate(space))
    return np.array(values, space.dtype).reshape(len(values), *space.shape)


def _numbers(version: str) -> list[int]:
    return [int(it) for it in re.findall(r"\d+", version)]


def _checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
