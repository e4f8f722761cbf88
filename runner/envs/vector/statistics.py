"""Counts a batched simulator's steps and episodes on its own device, and checks what it gave, a rollout at a time."""

from typing import Any, NamedTuple

import numpy as np

from runner.core.arrays import Array, beside, filled, library, to_host
from runner.core.errors import RunError
from runner.core.game import DEFAULT
from runner.core.spaces import Spaces
from runner.envs.episode_metrics import Log
from runner.envs.episodes import EpisodeArrays, Tally
from runner.envs.vector.episode_metrics import BatchAccumulators

#: Bounds the memory of steps that nobody drains, as in an evaluation.
_MOST_STEPS = 512


class _Step(NamedTuple):
    """Each is `[copy]`. `total` and `length` are the running episode's, with this step."""

    valid: Array
    ended: Array
    terminated: Array
    reward: Array
    total: Array
    length: Array


class EpisodeStatistics:
    def __init__(self, spaces: Spaces, like: Array, episode: int, log: Log) -> None:
        """`like` is `[copy]`, of the kind of array that the steps are."""
        self.spaces = spaces
        self.total, self.length = beside(np.zeros(len(like)), like), beside(np.zeros(len(like), np.int64), like)
        self._numbers = np.full(len(like), episode)
        self._counted = 0
        self._ended: list[EpisodeArrays] = []
        self._steps: list[_Step] = []
        self._accumulators = BatchAccumulators(log, like)
        #: By their place among those steps, each metric of the running episodes.
        self._metrics: dict[str, dict[int, Array]] = {}
        #: The observations and masks that have not been checked, each with the number of steps before it.
        self._unchecked: list[tuple[int, list[Array], Array | None]] = []

    @property
    def numbers(self) -> np.ndarray:
        """That of the episode that each copy is in."""
        self.settle()
        return self._numbers

    def add(self, valid: Array, ended: Array, terminated: Array, reward: Array, earned: Array) -> None:
        """`earned` is what counts towards the return. Nothing here waits for the device."""
        if len(self._steps) == _MOST_STEPS:
            self.settle()
        xp = library(ended)
        total, length = self.total + xp.where(valid, earned, 0), self.length + valid
        self._steps.append(_Step(valid, ended, terminated, reward, total, length))
        self.total, self.length = xp.where(ended, 0, total), xp.where(ended, 0, length)

    def log(self, values: dict[str, Array]) -> None:
        """Add what `info` held in the step that was just added."""
        step = self._steps[-1]
        for key, column in self._accumulators.add(values, step.valid, step.ended).items():
            self._metrics.setdefault(key, {})[len(self._steps) - 1] = column

    def watch(self, observation: Array, mask: Array | None) -> None:
        """Have these checked with the steps so far."""
        reals = [it for it in self.spaces.observation.split(observation).values() if it.itemsize > 1]
        self._unchecked.append((len(self._steps), reals, mask))

    def running(self, copy: int) -> EpisodeArrays:
        number, copies = self.numbers[[copy]], np.array([copy])
        facts = (to_host(self.total)[copies], to_host(self.length)[copies], np.array([False]))
        metrics = {key: to_host(it)[copies] for key, it in self._accumulators.running().items()}
        return EpisodeArrays(DEFAULT, *facts, np.array([self._counted]), copies, number, metrics)

    def cut(self, copy: int) -> None:
        self._ended.append(self.running(copy))
        self._numbers[copy] += 1

    def forget_running(self) -> None:
        self.total, self.length = self.total * 0, self.length * 0
        self._accumulators.forget()

    def settle(self) -> None:
        """Check the steps so far, and bring their ended episodes to the host."""
        self._check_observations()
        if not self._steps:
            return
        xp = library(self.total)
        steps = _Step(*map(xp.stack, zip(*self._steps, strict=True)))
        if not (finite := xp.isfinite(steps.reward) | ~steps.valid).all():
            time, copy = np.argwhere(~to_host(finite))[0]
            raise self._fault(f"the reward {float(steps.reward[time, copy])}", time + 1, copy)
        counted, earlier = steps.valid.reshape(-1).cumsum(0).reshape(steps.valid.shape), steps.ended.cumsum(0)
        places = xp.where(steps.ended)
        total, length, terminated, step, order = (
            to_host(it[places]) for it in (steps.total, steps.length, steps.terminated, counted, earlier)
        )
        copy = to_host(places[1])
        numbers = self._numbers[copy] + order - 1
        metrics = {key: to_host(self._stacked(it)[places]) for key, it in self._metrics.items()}
        step = self._counted + step
        self._ended.append(EpisodeArrays(DEFAULT, total, length, terminated, step, copy, numbers, metrics))
        self._numbers = self._numbers + np.bincount(copy, minlength=len(self._numbers))
        self._counted, self._steps, self._metrics = self._counted + int(counted[-1, -1]), [], {}

    def drain(self) -> Tally:
        self.settle()
        counted, ended, self._counted, self._ended = self._counted, self._ended, 0, []
        return Tally(counted, {DEFAULT: counted} if counted else {}, EpisodeArrays.joined(ended) if ended else [])

    def save(self) -> dict[str, Any]:
        running: dict[str, Any] = {
            "numbers": self.numbers,
            "total": to_host(self.total),
            "length": to_host(self.length),
        }
        running["metrics"] = self._accumulators.save()
        return running | {"counted": self._counted, "ended": [it for it in self._ended if len(it)]}

    def load(self, saved: dict[str, Any]) -> None:
        self.total, self.length = beside(saved["total"], self.total), beside(saved["length"], self.length)
        self._numbers, self._counted, self._ended = np.array(saved["numbers"]), saved["counted"], saved["ended"]
        self._accumulators.load(saved.get("metrics", {}), to_host(self.length))
        self._steps, self._unchecked, self._metrics = [], [], {}

    def _stacked(self, columns: dict[int, Array]) -> Array:
        absent = filled(self.total.shape, np.nan, self.total)
        return library(absent).stack([columns.get(time, absent) for time in range(len(self._steps))])

    def _check_observations(self) -> None:
        unchecked, self._unchecked = self._unchecked, []
        real = [(time, it) for time, fields, _ in unchecked for it in fields]
        masks = [(time, mask) for time, _, mask in unchecked if mask is not None]
        xp = library(self.total)
        # NaN and infinity survive a product with 0 and a sum, and nothing else does.
        with np.errstate(invalid="ignore"):
            if real and not xp.isfinite(xp.stack([(it * 0).sum() for _, it in real])).all():
                for time, values in real:
                    if not (finite := np.isfinite(to_host(values)).reshape(len(values), -1).all(1)).all():
                        raise self._fault("an observation with NaN or infinity", time, int(finite.argmin()))
        if masks and not (possible := self.spaces.action.possible(xp.stack([it for _, it in masks]))).all():
            index, copy = np.argwhere(~to_host(possible))[0]
            raise self._fault("an action mask that allows nothing", masks[index][0], copy)

    def _fault(self, what: str, time: int, copy: int) -> RunError:
        """`time` is how many of the unsettled steps had been made."""
        steps = self._steps[:time]
        number = self._numbers[copy] + sum(bool(it.ended[copy]) for it in steps[:-1])
        length = int(steps[-1].length[copy]) if steps else 0
        return RunError(f"The env gave {what}, in copy {copy} at step {length} of its episode {number}.")
