import itertools
import statistics
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import fingerprint, in_pieces, train

import runner
from runner.config.compose import compose
from runner.core.streams import Streams
from runner.toolkit import Rollout
from runner_plugins.curiosity import visits

SIGNALS = ["rnd", "curiosity"]
BRIEF = ("evaluator.episodes=1", "evaluator.max_steps=20")
RING = runner.Spaces(gym.spaces.Discrete(8), gym.spaces.Discrete(2))
LOCK = """
import gymnasium as gym

class Lock(gym.Env):
    '''Ten right choices in a row, each one of four, pay 1. A wrong one leads back to the start.'''
    observation_space = gym.spaces.Discrete(11)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.depth = 0
        return 0, {}

    def step(self, action):
        self.depth = self.depth + 1 if action == 3 * self.depth % 4 else 0
        return self.depth, float(self.depth == 10), self.depth == 10, False, {}
"""


def signal_for(name, spaces, *settings):
    config = compose([f"reward=[{name}]", f"reward.{name}.batch_size=32", *settings])
    return runner.Behaviour(runner.Context(config, Streams(0), spaces=spaces)).updater.reward.parts[name]


def steps_of(before, action, after):
    never = np.zeros(len(before), bool)
    rows = {"observation": before, "action": action, "next_observation": after, "reward": never.astype("f4")}
    return runner.Steps.from_rows(rows | dict.fromkeys(("terminated", "truncated", "first"), never), [len(before)])


def ring(states, turn=1):
    """Steps left and right round a ring of one-hot states."""
    state, action, eye = np.repeat(states, 2), np.tile([0, 1], len(states)), np.eye(8, dtype=np.float32)
    return steps_of(eye[state], action, eye[(state + turn * (2 * action - 1)) % 8])


def walk(*states, first=()):
    """One slot's steps through these one-hot states. An episode begins at each row in `first`."""
    seen = np.eye(8, dtype=np.float32)[list(states)]
    steps = steps_of(seen[:-1], np.zeros(len(states) - 1, np.int64), seen[1:])
    steps.first = np.isin(np.arange(len(steps)), first)[:, None]
    return steps


def paid(signal, steps):
    signal.observe(steps)
    return signal(Rollout(steps))


def familiar_with(name, steps):
    signal = signal_for(name, RING)
    for _ in range(200):
        signal.observe(steps)
        signal.update()
    return signal


@pytest.mark.parametrize("name", SIGNALS)
def test_states_that_were_never_seen_earn_more_than_any_that_were(name):
    signal = familiar_with(name, ring([1, 2] * 8))
    assert signal(Rollout(ring([5, 6]))).min() > signal(Rollout(ring([1, 2]))).max()


@pytest.mark.slow
def test_only_curiosity_is_surprised_when_familiar_states_follow_other_actions():
    usual, swapped = ring([*range(8)] * 2), ring([*range(8)] * 2, turn=-1)
    curiosity, rnd = (familiar_with(name, usual) for name in ("curiosity", "rnd"))
    assert curiosity(Rollout(swapped)).min() > curiosity(Rollout(usual)).max()
    assert np.sort(rnd(Rollout(swapped))) == pytest.approx(np.sort(rnd(Rollout(usual))), abs=1e-4)


@pytest.mark.parametrize("name", SIGNALS)
def test_an_observation_is_paid_once_in_each_episode_however_its_steps_are_handed_over(name):
    signal = signal_for(name, RING, f"reward.{name}.centre=false", f"reward.{name}.first_visits=true")
    assert (paid(signal, walk(0, 1, 1, 0, 2, first=[0])) > 0).tolist() == [True, False, False, True]
    assert (paid(signal, walk(2, 1, 3, 1, 2, 3, first=[2])) > 0).tolist() == [False, True, True, True, False]


def test_an_endless_episode_forgets_its_oldest_observations(monkeypatch):
    monkeypatch.setattr(visits, "_REMEMBERED", 3)
    (had := visits.Visits()).new(walk(0, 1, 2, 3, first=[0]))
    assert had.new(walk(3, 1, 0))[:, 0].tolist() == [False, True]


#: The rows of a slot: whether one begins an episode, its observation, and the next.
ROWS = st.lists(st.tuples(st.sampled_from([False, False, True]), st.integers(0, 4), st.integers(0, 4)), max_size=6)


@given(st.lists(st.tuples(st.lists(ROWS, min_size=1, max_size=3).filter(any), st.booleans()), max_size=5))
def test_first_visits_are_those_that_a_set_for_each_slot_gives_also_after_a_resume(chunks):
    had, sets = visits.Visits(), [set(), set(), set()]
    for slots, resumes in chunks:
        expected = []
        for own, rows in zip(sets, slots, strict=False):
            for first, before, after in rows:
                if first:
                    own.clear()
                    own.add(before)
                expected.append(after not in own)
                own.add(after)
        first, before, after = (np.array(it) for it in zip(*itertools.chain(*slots), strict=True))
        columns = steps_of(before[:, None], before, after[:, None]).rows() | {"first": first}
        steps = runner.Steps.from_rows(columns, list(map(len, slots)))
        assert had.new(steps).T[steps.valid.T].tolist() == expected
        if resumes:
            state, had = had.state_dict(), visits.Visits()
            had.load_state_dict(state)


def test_by_default_a_revisit_is_paid_as_a_first_visit_is_and_only_learning_lowers_the_bonus():
    there_and_back = walk(*[0, 1] * 16, 0, first=[0])
    bonuses = {}
    for rate in (0, 1e-3):
        signal = signal_for("rnd", RING, "reward.rnd.centre=false", f"reward.rnd.lr={rate}")
        assert paid(signal, there_and_back).reshape(16, 2).std(0) == pytest.approx([0, 0], abs=1e-6)
        for _ in range(100):
            signal.update()
            bonuses[rate] = paid(signal, there_and_back).mean()
    assert bonuses[0] == pytest.approx(1, abs=1e-3) and bonuses[1e-3] < 0.05


@pytest.mark.parametrize("name", SIGNALS)
def test_the_bonus_starts_at_one_and_centred_it_pays_nothing_for_staying_alive(name):
    plain, centred = (signal_for(name, RING, f"reward.{name}.centre={it}") for it in ("false", "true"))
    tour = walk(*range(8), first=[0])
    assert paid(plain, tour).mean() == pytest.approx(1)
    assert paid(centred, tour).mean() == pytest.approx(0, abs=1e-6)
    # The mean that is taken off follows the latest steps, which all earn the same here.
    paid(centred, walk(*[7] * 3000))
    assert centred(Rollout(walk(7, 7))) == pytest.approx(0, abs=1e-5)


def test_a_bonus_is_cut_at_five_times_the_mean_error():
    signal = signal_for("rnd", RING, "reward.rnd.centre=false")
    signal.error = lambda batch: torch.as_tensor(batch.next_observation[:, 1] + 0.01)
    # One step in a hundred has 50 times the mean error.
    assert paid(signal, walk(*[0] * 100, 1))[-2:] == pytest.approx([0.5, 5])


@pytest.mark.matrix
@pytest.mark.parametrize("name", SIGNALS)
def test_images_beside_vectors_and_mixed_actions_are_learned(name):
    box, rng = gym.spaces.Box, np.random.default_rng(0)
    observations = gym.spaces.Dict(view=box(0, 255, (12, 12, 3), np.uint8), speed=box(-9, 9, (2,)), seed=0)
    spaces = runner.Spaces(observations, gym.spaces.Tuple([gym.spaces.MultiDiscrete([2, 3]), box(-1, 1, (1,))]))
    seen = np.array([spaces.observation.encode(observations.sample()) for _ in range(33)])
    steps = steps_of(seen[:-1], rng.integers(2, size=(32, 3)).astype("f4"), seen[1:])
    signal, losses = signal_for(name, spaces), []
    for _ in range(20):
        signal.observe(steps)
        losses.append(signal.update()["loss"])
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_rnd_opens_a_lock_that_the_reward_alone_does_not():
    Path("lock.py").write_text(LOCK)
    settings = ("env=lock.py:Lock", "env.max_episode_steps=50", "steps=20000", "updater.horizon=32", *BRIEF)
    settings += ("updater.batch_size=128", "updater.epochs=4", "updater.lr=1e-3", "agent.normalise=false")
    assert train(*settings).record["eval"]["mean"] == 0
    assert train(*settings, "reward=[env,rnd]").record["eval"]["mean"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ("agent=ppo", "env=FrozenLake8x8-v1", "updater.horizon=8", "updater.epochs=1"),
        ("agent=dqn", "env=FrozenLake8x8-v1", "updater.warmup=50", "updater.update_every=10", "updater.n_step=2"),
        pytest.param(("agent=sac", "env=pendulum", "updater.update_every=10"), marks=pytest.mark.slow),
    ],
    ids=["ppo", "dqn", "sac"],
)
def test_both_signals_reach_any_updater_by_their_weight_and_resume_bit_for_bit(settings):
    plain = (*settings, "preset=none", "steps=300", *BRIEF)
    mixed = (*plain, "reward=[env,rnd,curiosity]", *(f"reward.{name}.batch_size=48" for name in SIGNALS))
    mixed += ("reward.curiosity.first_visits=true",)
    whole, alone = fingerprint(train(*mixed, "run_dir=whole")), fingerprint(train(*plain))
    assert fingerprint(in_pieces(*mixed, "run_dir=pieces", stop_after=170)) == whole != alone
    assert fingerprint(train(*mixed, *(f"reward.{name}.weight=0" for name in SIGNALS))) == alone


@pytest.mark.slow
def test_rnd_solves_a_maze_that_neither_the_reward_alone_nor_a_predictor_that_never_learns_does():
    def median(*settings):
        runs = [train("+experiment=rnd_minigrid", f"seed={seed}", *settings) for seed in (300, 301, 302)]
        return statistics.median(run.record["eval"]["mean"] for run in runs)

    # The shortest way takes 21 of 60 steps, which pays 1 − 0.9 × 21 / 60 = 0.685.
    assert median() >= 0.6
    assert median("reward=[env]") < 0.1 and median("reward.rnd.lr=0") < 0.1
