"""The adapter for a simulator that steps all its copies in one call, in any of Gymnasium's autoreset modes.

Nothing here loops over the copies. With a next-step or same-step reset, no step waits for the simulator's device.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from runner.core.arrays import Array, absent, beside, cast, filled, library, to_host
from runner.core.errors import InputError, RunError
from runner.core.game import DEFAULT, TASK_REWARD
from runner.core.observations import at, leaves
from runner.core.spaces import Spaces
from runner.envs.contract import Observations, Transitions
from runner.envs.episode_metrics import Log, NoNumberError
from runner.envs.episodes import Tally
from runner.envs.vector.codecs import BatchDecoder
from runner.envs.vector.converter import ArrayConverter
from runner.envs.vector.episode_metrics import read_batch_info
from runner.envs.vector.reader import Reading, VectorReader, chosen
from runner.envs.vector.resumable import ResumableBatch
from runner.envs.vector.statistics import EpisodeStatistics

_MISFITS = (ValueError, TypeError, KeyError, IndexError)


@dataclass(frozen=True)
class VectorPlan:
    spaces: Spaces
    copies: int
    mode: AutoresetMode
    masks: bool
    #: The keys of `info` that the Steps hold.
    extras: Sequence[str]
    #: Where tensors that are on a GPU are worked on. If None, they are copied to the host.
    device: str | None
    log: Log


class VectorAdapter:
    """A copy's slot is its index.

    No copy can wait for the others. One that is left out is stepped to no effect, and to play it again is to reset all.
    """

    steps_together = True

    def __init__(self, batch: ResumableBatch, plan: VectorPlan, episode: int) -> None:
        self.batch, self.plan = batch, plan
        self._seeded_at, self._stepped = episode, False
        #: The copies whose steps count for nothing.
        self._left_out: np.ndarray | None = None
        raw, info = batch.reset(episode)
        with self._reading():
            path, _ = next(leaves(plan.spaces.observation.space, "observation"))
            self.converter = ArrayConverter(at(raw, path), plan.device)
        self.reader = VectorReader(plan.spaces, plan.copies, plan.masks, plan.extras, self.converter)
        self.decoder = BatchDecoder(plan.spaces.action, self.converter.write)
        self._all = self.converter.read(np.ones(plan.copies, bool))
        self.statistics = EpisodeStatistics(plan.spaces, self._all, episode, plan.log)
        #: What the last step's `info` added to the episodes' metrics.
        self.logged: dict[str, Array] = {}
        self._begin(raw, info)

    @property
    def episodes(self) -> list[int]:
        return self.statistics.numbers.tolist()

    def widths(self) -> dict[str, int]:
        return {DEFAULT: self.plan.copies}

    def observe(self, copies: Collection[int] | None = None) -> dict[str, Observations]:
        if copies is not None or self._left_out is not None:
            self._leave_out(copies)
        return {DEFAULT: Observations(self._observation, self._first, self._latest.extras.get("mask"))}

    def step(self, actions: Mapping[str, Array]) -> dict[str, Transitions]:
        try:
            result = self.batch.step(self.decoder.decode(actions[DEFAULT]))
        except Exception:
            # The cause may be an action that followed from a NaN or from an empty mask.
            self.statistics.settle()
            raise
        with self._reading():
            transitions = self._complete(*result)
        self._stepped = True
        return {DEFAULT: transitions}

    def running(self, copy: int) -> Tally:
        return Tally(episodes=self.statistics.running(copy))

    def cut(self, copy: int) -> dict[str, Transitions]:
        self.statistics.cut(copy)
        self._left_out = (np.arange(self.plan.copies) == copy) | (False if self._left_out is None else self._left_out)
        return {DEFAULT: Transitions({}, self.plan.copies, abandoned=[copy])}

    def drain(self) -> Tally:
        return self.statistics.drain()

    def save(self) -> dict[str, Any]:
        extras = {key: to_host(it) for key, it in self._latest.extras.items()}
        flags = {"first": to_host(self._first), "resetting": to_host(self._resetting), "left_out": self._left_out}
        latest = {"observation": to_host(self._observation), "extras": extras}
        saved = {"seeded_at": self._seeded_at, "statistics": self.statistics.save(), "batch": self.batch.save()}
        return latest | flags | saved

    def load(self, saved: Mapping[str, Any]) -> dict[str, Transitions]:
        self._seeded_at = saved["seeded_at"]
        self.statistics.load(saved["statistics"])
        if not self.batch.load(saved["batch"], self._decoded, self._written):
            self.statistics.numbers[:] += ~saved["resetting"]
            self._seeded_at += int(self.statistics.numbers.max())
            self._reset()
            return {DEFAULT: Transitions({}, self.plan.copies, abandoned=range(self.plan.copies))}
        codec = self.plan.spaces.observation
        observation = np.full((self.plan.copies, *codec.shape), saved["observation"], codec.dtype)
        fields = codec.split(beside(observation, self._all))
        extras = {key: beside(it, self._all) for key, it in saved["extras"].items()}
        self._move_to(Reading(fields, extras), beside(saved["first"], self._all))
        self._resetting, self._left_out = beside(saved["resetting"], self._all), saved["left_out"]
        return {}

    def _decoded(self, encoded: Any) -> Iterator[Any]:
        codec = self.plan.spaces.action
        for actions in np.frombuffer(encoded, codec.dtype).reshape(-1, self.plan.copies, *codec.shape):
            yield self.decoder.decode(beside(actions, self._all))

    def _written(self, mask: np.ndarray) -> Any:
        return self.converter.write(beside(mask, self._all))

    def _begin(self, raw: Any, info: Any) -> None:
        with self._reading():
            self._move_to(self.reader.read(raw, info, None), self._all)
        #: The copies that the next step will reset.
        self._resetting = ~self._all
        self._left_out = None

    def _reset(self) -> None:
        self._seeded_at += 1
        self.statistics.forget_running()
        self._begin(*self.batch.reset(self._seeded_at))

    def _leave_out(self, copies: Collection[int] | None) -> None:
        playing = np.full(self.plan.copies, copies is None)
        playing[list(copies or ())] = True
        if self._left_out is not None and (playing & self._left_out).any():
            self._reset()
        self._left_out = None if playing.all() else ~playing

    def _move_to(self, latest: Reading, first: Array, observation: Array | None = None) -> None:
        self._latest, self._first = latest, first
        self._observation = self.reader.encoder.joined(latest.fields) if observation is None else observation
        if observation is None:
            self.statistics.watch(self._observation, latest.extras.get("mask"))

    def _complete(self, raw: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Transitions:
        reader, before, mode, xp = self.reader, self._latest, self.plan.mode, library(self._all)
        reward, terminated = self._column(reward, xp.float64), self._column(terminated, xp.bool)
        truncated = self._column(truncated, xp.bool) & ~terminated
        ended = terminated | truncated
        earned = self._earned(info, ended, reward)
        self.logged = read_batch_info(reader, info, self.plan.log, ended) if info else {}
        following, first = None, ended
        if mode is AutoresetMode.NEXT_STEP:
            valid, first, ended = ~self._resetting, self._resetting, ended & ~self._resetting
            after, self._resetting = reader.read(raw, info, before, first), ended
        elif mode is AutoresetMode.SAME_STEP:
            valid, after = None, reader.read(raw, info, before, ended)
            # A look at `ended` is free on the host. On a GPU it is made only if the env gives no last observations.
            if (xp is not np and "final_obs" in info) or ended.any():
                following, after = after, reader.read_last(self._with_last(info), ended, before, after)
        else:
            valid, after = None, reader.read(raw, info, before)
            if ended.any():
                raw, info = self.batch.reset_some(self.converter.write(cast(ended, copy=True)))
                following = chosen(ended, reader.read(raw, info, None), after)
        if (mask := after.extras.get("mask")) is not None:
            # Many games allow nothing once they are over, but a bootstrap after a time limit needs an action.
            after.extras["mask"] = mask | (ended & ~self.plan.spaces.action.possible(mask))[:, None]
        if self._left_out is not None:
            valid = beside(~self._left_out, ended) & (True if valid is None else valid)
            ended = ended & valid
        self.statistics.add(self._all if valid is None else valid, ended, terminated, reward, earned)
        if self.logged or self.plan.log:
            self.statistics.log(self.logged)

        columns = {"observation": self._observation, "first": self._first, "terminated": terminated}
        columns |= {"next_observation": reader.encoder.joined(after.fields), "truncated": truncated}
        columns["reward"] = cast(reward, dtype=xp.float32)
        for key, like in (before.extras | after.extras).items():
            for name, extras in ((key, before.extras), (f"next_{key}", after.extras)):
                columns[name] = extras[key] if key in extras else filled(like.shape, absent(like), like)
        self.statistics.watch(columns["next_observation"], after.extras.get("mask"))
        self._move_to(following or after, first, None if following else columns["next_observation"])
        return Transitions(columns, self.plan.copies, valid=valid)

    def _column(self, values: Any, dtype: Any) -> Array:
        values = self.converter.read(values)
        return cast(values, dtype=dtype, copy=True).reshape(self.plan.copies)

    def _earned(self, info: Any, ended: Array, reward: Array) -> Array:
        """The task's own reward, where wrappers have changed the one that is learned from."""
        xp = library(reward)
        earned = self.reader.value(info, TASK_REWARD, np.nan, "float64")
        if (last := self.reader.value(info.get("final_info", {}), TASK_REWARD, np.nan, "float64")) is not None:
            earned = xp.where(ended, last.reshape(-1), np.nan if earned is None else earned.reshape(-1))
        return reward if earned is None else xp.where(xp.isnan(earned.reshape(-1)), reward, earned.reshape(-1))

    def _with_last(self, info: Any) -> Any:
        if "final_obs" not in info:
            raise RunError(
                "The env resets a copy in the step that ends its episode, and did not give that episode's last "
                "observation.\nPut it in info['final_obs'], or correct the env's metadata['autoreset_mode']."
            )
        return info

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except NoNumberError as error:
            raise (RunError if self._stepped else InputError)(f"The env gave {error}.") from None
        except _MISFITS as error:
            # The very first step is tried before the run has a folder, and shows a mistake in the env as it was given.
            raise (RunError if self._stepped else InputError)(
                f"The env gave an observation, reward or action mask that does not fit its {self.plan.copies} copies "
                f"of {self.plan.spaces} ({error})."
            ) from None
