"""Sequences from replay, for an encoder with memory: stored state and burn-in (Kapturowski et al. 2019)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.arrays import to_host
from runner.core.errors import RunError
from runner.toolkit.arrays import tensor
from runner.toolkit.batches import Batch
from runner.toolkit.modes import eval_mode
from runner.toolkit.replay import Replay, Sample

#: The largest error's share in the priority of a sequence. The mean error has the rest.
_LARGEST_SHARE = 0.9


class SequenceBatch(Batch):
    """Rows of replayed sequences, one sequence after another. To all but the encoder it is a batch like any other.

    `window` `[time, sequence]` has the replay's rows that the encoder runs over, of which the first `burn_in` only
    refresh the memory. `breaks` is true where one does not continue the one before it. `times` `[sequence, length]`
    says where in the window each of the batch's own rows is.
    """

    def __init__(
        self, columns: Mapping[str, Any], window: np.ndarray, breaks: np.ndarray, burn_in: int, times: np.ndarray
    ) -> None:
        super().__init__(columns, np.take_along_axis(window.T, times, 1).reshape(-1))
        self.window, self.breaks, self.burn_in, self.times = window, breaks, burn_in, times

    def part(self, rows: slice) -> "SequenceBatch":
        start, stop, step = rows.indices(len(self))
        length = self.times.shape[1]
        if start % length or stop % length or step != 1:
            raise ValueError(f"A batch of sequences is cut only between them, at multiples of {length} rows.")
        kept = slice(start // length, stop // length)
        return SequenceBatch(self.columns, self.window[:, kept], self.breaks[:, kept], self.burn_in, self.times[kept])

    def encoded_by(self, agent: Any, following: bool) -> Tensor:
        """The features of its observations, or of those that follow them. No gradient reaches the burn-in."""
        count, burn_in = len(self.times), self.burn_in
        rows, restart, memory = self._stretch(agent, burn_in, int(self.times.max()) + 1)
        if burn_in:
            early, early_restart, stored = self._stretch(agent, 0, burn_in)
            with torch.no_grad(), eval_mode():
                inputs = agent.prepare(early.observation)
                refreshed = agent.encoder.unroll(inputs, stored, tensor(early_restart, agent.device))[1]
            begins = tensor(self.breaks[burn_in, :, None], agent.device)
            memory = torch.cat([torch.where(begins, memory[0], refreshed)[None], memory[1:]])
        if following:
            # The last observation of an episode is in no row's `observation`, so the encoder runs over the next ones.
            # Wherever it starts, it must first have seen the row's own.
            starts = np.flatnonzero(restart)
            inputs = agent.prepare(Batch(self.columns, self.window[burn_in:].reshape(-1)[starts]).observation)
            flat, index = memory.flatten(0, 1), tensor(starts, agent.device)
            with eval_mode():
                memory = flat.index_copy(0, index, agent.recall(inputs, flat[index])[1]).view_as(memory)
        inputs = agent.prepare(rows.next_observation if following else rows.observation)
        features = agent.encoder.unroll(inputs, memory, tensor(restart, agent.device))[0]
        places = (self.times - burn_in) * count + np.arange(count)[:, None]
        return features.index_select(0, tensor(places.reshape(-1), agent.device))

    def priorities(self, errors: np.ndarray) -> np.ndarray:
        """For each row, a mix of the largest and the mean error from there to the end of its sequence or episode."""
        largest = np.abs(errors).reshape(self.times.shape)
        total, count = largest.copy(), np.ones_like(largest)
        goes_on = ~np.take_along_axis(self.breaks.T, self.times, 1)
        for time in reversed(range(1, largest.shape[1])):
            largest[:, time - 1] = np.maximum(largest[:, time - 1], goes_on[:, time] * largest[:, time])
            total[:, time - 1] += goes_on[:, time] * total[:, time]
            count[:, time - 1] += goes_on[:, time] * count[:, time]
        return (_LARGEST_SHARE * largest + (1 - _LARGEST_SHARE) * total / count).reshape(-1)

    def _stretch(self, agent: Any, start: int, stop: int) -> tuple[Batch, np.ndarray, Tensor]:
        """The window's rows at these times, where the encoder starts anew, and the memory that is stored with them."""
        rows, restart = Batch(self.columns, self.window[start:stop].reshape(-1)), self.breaks[start:stop].copy()
        restart[0] = True
        return rows, restart, tensor(rows["memory"], agent.device).unflatten(0, restart.shape)


def draw_sequences(
    replay: Replay,
    count: int,
    length: int,
    burn_in: int,
    rng: np.random.Generator,
    reward: Callable[[Batch], np.ndarray],
    gamma: float,
    steps: int = 1,
) -> Sample:
    """`count` sequences of `length` rows, each from a row that the replay draws, with returns of up to `steps` rewards.

    One that meets the end of its episode, or the newest row, goes on at the start of a random episode. So none is
    padded, and an episode's first rows are learned from as often as its others.
    """
    drawn = replay.draw(count, rng)
    if drawn.rows is None or drawn.columns["reward"] is not replay.columns["reward"]:
        raise RunError(f"With memory, {type(replay).__name__}.draw must give stored rows: return self.batch(rows)")
    window = np.empty((burn_in + length + steps - 1, count), np.int64)
    window[burn_in] = drawn.rows
    for time in reversed(range(burn_in)):
        window[time] = replay.before(window[time + 1])
    (beginnings,) = to_host(replay.columns["first"][: len(replay)]).nonzero()
    if replay.frames is not None:
        beginnings = beginnings[~replay.frames.lost(beginnings)]
    elsewhere = rng.choice(beginnings if len(beginnings) else drawn.rows, (count, len(window) - burn_in - 1))
    for time, others in enumerate(elsewhere.T, burn_in):
        following = replay.following[window[time]]
        window[time + 1] = np.where(following < 0, others, following)
    breaks = np.ones(window.shape, bool)
    breaks[1:] = replay.following[window[:-1]] != window[1:]

    times = np.tile(np.arange(burn_in, burn_in + length), (count, 1))
    batch = SequenceBatch(drawn.columns, window, breaks, burn_in, times)
    sample = replay.look_ahead(batch, reward, gamma, steps)
    if sample.end is not batch:
        ahead = window[times[..., None] + np.arange(steps), np.arange(count)[:, None, None]]
        found = ahead == (-1 if sample.end.rows is None else sample.end.rows.reshape(count, length, 1))
        if not found.any(2).all():
            raise RunError(f"With memory, {type(replay).__name__}.look_ahead must end within {steps} stored rows.")
        sample.end = SequenceBatch(drawn.columns, window, breaks, burn_in, times + found.argmax(2))
    if sample.weight is not None:
        # A row is here because its sequence's first was drawn.
        sample.weight = sample.weight[np.arange(count).repeat(length) * length]
        if replay.priorities is not None:
            # The lowest priority is that of a lone row, far below most sequences', and would make every weight tiny.
            sample.weight = sample.weight / sample.weight.max()
    return sample
