"""Demonstrations: the games of a Minari dataset in `data` or of `.demo` files, and their order in `ranking.yaml`."""

import contextlib
import datetime
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, provisional

from .dataset import Dataset, locate
from .demo_files import DemoFiles, demo_files
from .env_spec import config_of
from .games import Play, Summary
from .ranking import Ranks, StaleRankingError, read_ranking, without, write_ranking

#: A run takes the digest of its games, and then their rows. The games wait here in between, to be decoded only once.
_decoded: dict[Any, list[Play]] = {}
_digests: dict[Any, tuple[bytes, bytes]] = {}


class Demos:
    """It always shows the folder as it is. The folder is made when its first game is added."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.dir = locate(path)
        self.ranking_file = self.dir / "ranking.yaml"
        self._dataset: Any = Dataset(self.dir)
        if not (self.dir / "data").exists() and (files := demo_files(self.dir)):
            self._dataset = DemoFiles(self.dir)
            self.ranking_file = self.dir.with_suffix(".ranking.yaml") if files == [self.dir] else self.ranking_file

    @property
    def exists(self) -> bool:
        return self._dataset.exists

    def games(self) -> list[Summary]:
        """Every game, in the order of recording."""
        return self._dataset.summaries() if self.exists else []

    def required_games(self) -> list[Summary]:
        if games := self.games():
            return games
        raise InputError(f"{self.dir} holds no games. Make some with: runner record env=NAME demos=DIR")

    def best(self, count: int | None) -> list[int]:
        """The numbers of the games that are ranked highest, or with None, of all games, ranked or not."""
        games = self.required_games()
        if count is None:
            return [game.number for game in games]
        ranked = [number for rank in self.ranking() for number in rank]
        if len(ranked) < count:
            raise InputError(
                f"The best {count} games are wanted, and {self.ranking_file} ranks {len(ranked)}. Use: runner rank DIR"
            )
        return sorted(ranked[:count])

    def plays(self, numbers: Sequence[int]) -> list[Play]:
        indices = self._indices(numbers)
        return self._dataset.plays(indices) if indices else []

    def next_number(self) -> int:
        if not self.exists:
            return 0
        if own := self._dataset.metadata().get("runner"):
            return own["next_game"]
        raise InputError(f"{self.dir} was not recorded by Runner, which leaves its games alone. Use a new folder.")

    def env(self) -> dict[str, Any] | None:
        """The config of the env that the games were played in, as `Config.from_plain` takes it, if that is known."""
        metadata = self._dataset.metadata() if self.exists else {}
        if "runner" in metadata:
            return metadata["runner"]["config"]
        spec = self._dataset.env_spec() if metadata else None
        return config_of(spec, self.dir) if spec else None

    def add(
        self, play: Play, by: str, seed: int, spaces: runner.Spaces, env: Mapping[str, Any], spec: Any = None
    ) -> Summary:
        """Store a game, whole or not at all."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        with self._writing():
            summary = Summary(self.next_number(), by, seed, len(play.actions), sum(play.rewards), play.terminated, now)
            self._dataset.append(summary, play, spaces, env, spec)
        return summary

    def delete(self, number: int) -> None:
        """Remove a game, and its place in the ranking. The others keep their numbers. Any game may be damaged."""
        if not self.exists:
            self.required_games()
        with self._writing():
            end, games = self.next_number(), self._dataset.readable()
            index = _place(number, games, end)
            if index is None:
                raise self._no_game(number)
            ranks = read_ranking(self.ranking_file)[0] if self.ranking_file.exists() else []
            if any(number in rank for rank in ranks):
                write_ranking(self.ranking_file, without(ranks, [number]), {it.number: it for it in games if it})
            self._dataset.remove(index)

    def ranking(self) -> Ranks:
        """Game numbers, best first, with ties in one list. It is empty if nothing is ranked yet."""
        if not self.ranking_file.exists():
            return []
        ranks, places = read_ranking(self.ranking_file)
        known = {game.number for game in self.games()}
        for number in sorted(places.keys() - known):
            raise InputError(f"{places[number]}: there is no game {number}. Take it out of the ranking.")
        return ranks

    def rank(self, ranks: Sequence[Sequence[int]], replacing: Ranks | None = None) -> None:
        """Replace the ranking. `replacing` is the one that `ranks` was made from: any other is not overwritten."""
        if not self.exists:
            self.required_games()
        with self._writing():
            if replacing is not None and replacing != self.ranking():
                raise StaleRankingError(
                    "The ranking was changed elsewhere, in another tab or command, so this change was not made. "
                    "Make it again in the ranking as it is now."
                )
            numbers = [number for rank in ranks for number in rank]
            self._indices(numbers)
            if len(set(numbers)) < len(numbers):
                raise InputError(f"A ranking for {self.dir} names a game twice: {ranks}")
            kept = [[int(number) for number in rank] for rank in ranks if rank]
            write_ranking(self.ranking_file, kept, {game.number: game for game in self.games()})

    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """The observation space and the action space of the games."""
        self.required_games()
        return self._dataset.spaces()

    def check_spaces(self, observation: gym.Space[Any], action: gym.Space[Any]) -> None:
        if self.exists and not self._dataset.has_spaces(observation, action):
            theirs, played_in = self._dataset.spaces(), self._env_name()
            raise InputError(
                f"{self._dataset.metadata_file} describes games with observations {theirs[0]} and actions {theirs[1]},"
                f"\nand this env has observations {observation} and actions {action}.\n"
                f"Choose the env that they were played in{f', {played_in}' if played_in else ''}, or other games."
            )

    def rows(self, numbers: Sequence[int], spaces: runner.Spaces, masked: bool = False) -> list[dict[str, np.ndarray]]:
        """The columns of Steps for each of these games. With `masked`, any action masks are among them."""
        self.check_spaces(spaces.observation.space, spaces.action.space)
        games, plays = [], _decoded.pop(self._dataset.stamp(self._indices(numbers)), None)
        if isinstance(self._dataset, DemoFiles):
            plays = self._dataset.plays(self._indices(numbers), spaces.observation.space)
        for number, play in zip(numbers, plays or self.plays(numbers), strict=True):
            try:
                rows = play.rows(spaces, masked)
                seen = (rows["observation"], rows["next_observation"])
                if not (all(map(spaces.observation.finite, seen)) and np.isfinite(rows["action"]).all()):
                    raise ValueError("it holds NaN or infinity")
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise InputError(f"Game {number} in {self._dataset.data} does not fit its spaces: {error}.") from None
            games.append(rows)
        return games

    def digest(self, numbers: Sequence[int], with_rewards: bool = False) -> bytes:
        """A hash of what was seen and done in these games, for a run's identity."""
        if (key := self._dataset.stamp(self._indices(numbers))) not in _digests:
            _decoded.clear()
            digest, _decoded[key] = hashlib.sha256(), self.plays(numbers)
            rewards = hashlib.sha256()
            for play in _decoded[key]:
                _hash_into(rewards, np.asarray(play.rewards, np.float32))
                _hash_into(digest, (play.observations, play.actions, play.masks, play.terminated))
            _digests[key] = digest.digest(), rewards.digest()
        return b"".join(_digests[key][: 1 + with_rewards])

    def _indices(self, numbers: Sequence[int]) -> list[int]:
        places = {game.number: index for index, game in enumerate(self.games())}
        for number in numbers:
            if number not in places:
                raise self._no_game(number)
        return [places[number] for number in numbers]

    def _env_name(self) -> str | None:
        if own := self._dataset.metadata().get("runner"):
            return own["config"]["env"].get("id")
        spec = self._dataset.env_spec()
        return (
            " in ".join([spec["id"], *(it["name"] for it in spec.get("additional_wrappers") or [])]) if spec else None
        )

    def _no_game(self, number: int) -> InputError:
        return InputError(f"There is no game {number} in {self.dir}. See them with: runner rank DIR --show")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.ranking_file.parent.mkdir(parents=True, exist_ok=True)
            with provisional.locked(self.ranking_file.parent / ".lock"):
                yield
        except OSError as error:
            raise InputError(f"{self.dir} cannot be written: {error.strerror or error}.") from None


def _place(number: int, games: Sequence[Summary | None], end: int) -> int | None:
    """Numbers rise with the place, up to `end`. So a game that has lost its number lies between its neighbours'."""
    known = [(-1, -1), *((index, it.number) for index, it in enumerate(games) if it), (len(games), end)]
    for (before, low), (after, high) in itertools.pairwise(known):
        if number == high < end:
            return after
        if low < number < high and after - before > 1:
            return min(before + number - low, after - 1)
    return None


def _hash_into(digest: Any, value: Any) -> None:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        digest.update(f"[{len(value)}".encode())
        for item in value:
            _hash_into(digest, item)
    else:
        digest.update(np.asarray(value).tobytes())
