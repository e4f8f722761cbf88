"""Many episodes make few rows, and their mean and count stay exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_pieces, train, write

import runner
from runner.training.episode_log import EpisodeLog
from runner_plugins.apps.report.curves import read_series
from runner_plugins.apps.ui.curves import Means

BANDITS = """
    import gymnasium as gym, numpy as np

    class Numbered(gym.vector.VectorEnv):
        '''Each episode is one step, and pays its own number.'''

        metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        single_observation_space, single_action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def __init__(self, num_envs):
            self.num_envs, self.played = num_envs, 0

        def reset(self, *, seed=None, options=None):
            return np.zeros((self.num_envs, 1)), {}

        def step(self, actions):
            self.played += self.num_envs
            seen, ended = np.zeros((self.num_envs, 1)), np.ones(self.num_envs, bool)
            return seen, np.arange(self.played - self.num_envs, self.played), ended, ~ended, {"final_obs": seen}
"""


def numbered(copies, steps):
    task = ("env=vector", f"env.id={write('bandits.py', BANDITS)}:Numbered", f"env.copies={copies}")
    return "agent=random", *task, f"steps={steps}", "evaluator.episodes=1"


def episode_rows(run):
    keys = ("step", "episode/return", "episode/length", "episode/count")
    return [[row.get(key, 1) for key in keys] for row, _ in run.metrics() if "episode/return" in row]


def test_a_million_episodes_make_a_short_file_whose_readers_find_their_mean():
    run = train(*numbered(999, 1_000_000))
    total, (_, returns, _, counts) = run.record["episodes"], np.array(episode_rows(run)).T
    assert total == run.record["steps"] == counts.sum() > 1_000_000 and len(counts) < 12_000
    assert returns[:10_000].tolist() == list(range(10_000)) and returns[10_000] > 10_000
    assert np.average(returns, weights=counts) == (mean := pytest.approx((total - 1) / 2, rel=1e-12))
    series = read_series(run, "episode/return")
    assert np.average(series.values, weights=series.weights) == mean
    (page := Means()).add(row for row, _ in run.metrics())
    _, sums, weights = np.array(list(page.slices["train", "episode/return"].values())).T
    assert (sums.sum() / weights.sum(), weights.sum()) == (mean, total)


@pytest.mark.slow
def test_a_resumed_run_has_the_same_rows_and_a_callback_still_hears_each_episode():
    heard = []

    class Listener:
        @runner.hookimpl
        def on_episode_end(self, episode):
            heard.append(episode.total_reward)

    whole = train(*numbered(7, 12_000), callbacks=[Listener()])
    assert heard == list(range(whole.record["episodes"]))
    assert episode_rows(in_pieces(*numbered(7, 12_000), "run_dir=pieces", stop_after=10_500)) == episode_rows(whole)


@given(st.sampled_from([0, 9_950, 99_000]), st.lists(st.integers(1, 900), min_size=1, max_size=8))
def test_each_row_is_the_mean_of_the_episodes_since_the_last(earlier, sizes):
    values, log, rows, done = np.random.default_rng(0).normal(size=sum(sizes)), EpisodeLog(), [], 0
    for size in sizes:
        rows += log.add(earlier + done, np.arange(done, done + size), {"x": values[done : done + size]})
        done += size
    last = -1
    for steps, columns in rows + log.flush():
        counts = columns.get("episode/count", np.ones(len(steps)))
        for step, mean, count in zip(steps, columns["x"], counts, strict=True):
            assert (count, mean) == (step - last, pytest.approx(values[last + 1 : step + 1].mean()))
            assert count <= max(1, (earlier + step) / 100)
            last = step
    assert last == len(values) - 1
