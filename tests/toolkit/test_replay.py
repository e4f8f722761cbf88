import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import Spaces, Steps
from runner.storage.state import capture, restore
from runner.toolkit import Replay
from runner.toolkit.priorities import Priorities

IMAGE = gym.spaces.Box(0, 255, (4, 4), np.uint8)
VECTOR = gym.spaces.Box(0, 255, (1,))


class Stream:
    """Players whose observations and rewards count upwards, with what each row should give back."""

    def __init__(self, space=VECTOR, frames=1):
        self.codec = Spaces(space, gym.spaces.Discrete(2), frames).observation
        self.latest, self.count, self.truth = {}, 0, {}

    def observe(self, previous):
        self.count += 1
        raw = {"image": np.full((4, 4), self.count % 256), "vector": [self.count]}
        return self.codec.encode(
            raw if self.codec.structured else raw["image" if self.codec.images else "vector"], previous
        )

    def steps(self, *slots):
        """Each slot is text, a letter a row: . goes on, T terminates, L meets a time limit."""
        rows = []
        for slot, ends in enumerate(slots):
            for end in ends:
                first = slot not in self.latest
                before = self.observe(None) if first else self.latest.pop(slot)
                after = self.observe(before)
                self.latest |= {slot: after} if end == "." else {}
                self.truth[len(self.truth) + 1] = (before, after)
                rows.append((before, 0, np.float32(len(self.truth)), after, end == "T", end == "L", first))
        names = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "first")
        return Steps.from_rows(
            dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)), list(map(len, slots))
        )


def three_step_targets(replay, rows):
    sample = replay.look_ahead(replay.batch(np.array(rows)), lambda batch: batch.reward, 0.9, 3)
    return sample.reward + 10 * sample.discount


def test_n_step_returns_have_their_known_value_and_never_reach_into_the_next_episode():
    stream = Stream()
    replay = Replay(100, stream.codec)
    replay.add(stream.steps(".."))
    replay.add(stream.steps(".T.L.", ".."))
    right = [12.52, 3 + 0.9 * 4, 5 + 0.9 * 6 + 8.1, 7 + 9, 8 + 0.9 * 9 + 8.1]
    assert three_step_targets(replay, [0, 2, 4, 6, 7]) == pytest.approx(right)


@given(
    st.lists(st.tuples(st.text("..TL", min_size=1, max_size=5), st.text("..TL", max_size=5)), min_size=1, max_size=3)
)
def test_n_step_returns_agree_with_their_definition_however_the_rows_arrive(arrivals):
    stream, histories = Stream(), ([], [])
    replay = Replay(100, stream.codec)
    for slots in arrivals:
        rewards = itertools.count(len(stream.truth) + 1)
        for history, ends in zip(histories, slots, strict=True):
            history += [(next(rewards), end) for end in ends]
        replay.add(stream.steps(*slots))

    def defined(rows, ahead=3):
        (reward, end), *later = rows
        return reward + 0.9 * (
            0 if end == "T" else defined(later, ahead - 1) if end == "." and later and ahead > 1 else 10
        )

    right = {history[time][0]: defined(history[time:]) for history in histories for time in range(len(history))}
    rows = range(len(right))
    assert three_step_targets(replay, rows) == pytest.approx([right[it] for it in replay.batch(np.array(rows)).reward])


def test_prioritised_replay_has_its_known_chances_and_weights():
    priorities, rows = Priorities(1000, alpha=0.5), np.array([0, 1, 500, 999])
    priorities.update(rows, np.array([1, -4, 9, 16]))
    drawn = priorities.draw(40_000, np.random.default_rng(0))
    assert [(drawn == row).mean() for row in rows] == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.01)
    assert priorities.weights(rows, beta=1) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4])


CHUNK = st.lists(st.text("...TL", max_size=5), min_size=3, max_size=3).filter(any)
SPACES = st.sampled_from([VECTOR, IMAGE, gym.spaces.Dict(image=IMAGE, vector=VECTOR)])


@given(st.lists(CHUNK, min_size=1, max_size=8), SPACES, st.integers(1, 4), st.booleans(), st.sampled_from([2, 16]))
def test_replay_gives_back_what_it_was_given_as_it_wraps_and_through_checkpoints(
    chunks, space, frames, prioritised, size
):
    stream, state = Stream(space, frames), None
    for chunk in chunks:
        replay = Replay(size, stream.codec, Priorities(size, 0.5) if prioritised else None)
        if state is not None:
            restore(replay, state)
        replay.add(stream.steps(*chunk))
        state = capture(replay)
        batch = replay.draw(30, np.random.default_rng(0))
        for reward, before, after in zip(batch.reward, batch.observation, batch.next_observation, strict=True):
            assert reward > len(stream.truth) - size
            assert [before.tobytes(), after.tobytes()] == [it.tobytes() for it in stream.truth[reward]]


def test_stacked_images_take_about_one_byte_for_each_pixel_of_one_frame():
    codec = Spaces(gym.spaces.Box(0, 255, (64, 64), np.uint8), gym.spaces.Discrete(2), 4).observation
    (ring,) = Replay(1000, codec).frames.rings.values()
    assert 1 <= ring.nbytes / (1000 * 64 * 64) < 1.2
