"""`replay=her`. On `Line`, a goal is reached within 0.1, which pays 0 and ends the episode. Any other step pays −1."""

import goal_envs
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fingerprint, in_pieces, train

import runner
from runner_plugins.algorithms.sac import SAC
from runner_plugins.replay.episodes import EpisodeIndex
from runner_plugins.replay.goals import GoalFunction

SMALL = ("preset=none", "agent.hidden=[8]", "updater.batch_size=16", "updater.warmup=20", "evaluator.episodes=1")
HER = ("agent=sac", "replay=her", *SMALL, "updater.update_every=4", "steps=60")
GOAL = 50.0


def env(name, *more):
    return "env=gym", f"env.id={goal_envs.__file__}:{name}", *more


def updater_after(*episodes, name="Line", n_step=1, fall=False, **replay):
    """Each episode is the places that it passes, in a slot of its own. With `fall` they terminate short of the goal."""
    task = goal_envs.Line()
    parts = {"env": {"name": "gym", "id": f"goal_envs:{name}"}, "replay": {"name": "her", **replay}}
    context = runner.make_context(task.observation_space, task.action_space, **parts)
    updater = context.make("updater", "sac", context.make("agent", "squashed"), gamma=0.5, n_step=n_step)

    def seen(places):
        shown = ({"observation": [it], "achieved_goal": [it], "desired_goal": [GOAL]} for it in places)
        return np.array([context.spaces.observation.encode(it) for it in shown])

    before, after = (np.concatenate([it[part] for it in episodes]) for part in (slice(-1), slice(1, None)))
    first, last = (np.isin(before, [it[index] for it in episodes]) for index in (0, -2))
    rows = {"observation": seen(before), "next_observation": seen(after), "first": first}
    rows |= {"action": np.zeros((len(before), 1), np.float32), "reward": (after == GOAL) - np.float32(1)}
    rows["terminated"] = (after == GOAL) | (last & fall)
    rows["truncated"] = last & ~rows["terminated"]
    updater.observe(runner.Steps.from_rows(rows, [len(it) - 1 for it in episodes]))
    return updater


def drawn(updater, place):
    """For the step from this place, each goal that it is given with its reward and its discount."""
    sample, read = updater.sample(2000), updater.agent.spaces.observation.read
    own = read(sample.batch.observation, "achieved_goal")[:, 0] == place
    goals = read(sample.batch.observation, "desired_goal")[:, 0]
    assert (read(sample.end.next_observation, "desired_goal")[:, 0] == goals).all()
    return set(zip(*(it[own].tolist() for it in (goals, sample.reward, sample.discount)), strict=True))


@pytest.mark.parametrize(("strategy", "missed"), [("future", [4, 5]), ("final", [5]), ("episode", [1, 2, 4, 5])])
def test_the_third_of_five_steps_gets_the_goals_of_its_strategy_and_none_from_another_episode(strategy, missed):
    updater = updater_after([0, 1, 2, 3, 4, 5], [10, 11, 12], strategy=strategy)
    reached = {(3, 0, 0)} if strategy != "final" else set()
    assert drawn(updater, 2) == reached | {(goal, -1, 0.5) for goal in (*missed, GOAL)}


@pytest.mark.parametrize(("goals", "share"), [(4, 0.8), (1, 0.5), (0, 0)])
def test_there_are_as_many_new_goals_for_each_real_one_as_asked(goals, share):
    updater = updater_after([0, 1, 2], goals=goals)
    desired = updater.agent.spaces.observation.read(updater.sample(4000).batch.observation, "desired_goal")
    assert (desired != GOAL).mean() == pytest.approx(share, abs=0.03)


def test_an_n_step_return_keeps_one_goal_and_ends_where_that_is_reached():
    expected = {(2, 0, 0), (3, -1, 0), (4, -1.5, 0), (5, -1.75, 0.125), (GOAL, -1.75, 0.125)}
    assert drawn(updater_after([0, 1, 2, 3, 4, 5], n_step=3), 1) == expected


def test_reaching_the_real_goal_ends_no_episode_that_has_another():
    assert drawn(updater_after([0, 1, GOAL], strategy="episode"), 1) == {(1, -1, 0.5), (GOAL, 0, 0)}


def test_an_end_that_no_goal_explains_stays_an_end():
    assert drawn(updater_after([0, 1, 2], strategy="episode", fall=True), 1) == {(1, -1, 0), (2, 0, 0), (GOAL, -1, 0)}


def test_without_compute_terminated_a_new_goal_ends_nothing():
    assert drawn(updater_after([0, 1, 2], name="Endless"), 0) == {(1, 0, 0.5), (2, -1, 0.5), (GOAL, -1, 0.5)}


@given(st.lists(st.lists(st.lists(st.booleans(), max_size=6), min_size=1, max_size=3), max_size=8), st.integers(1, 12))
def test_a_goal_comes_from_the_kept_rows_of_its_own_episode_however_copies_take_turns(chunks, capacity):
    index, episodes, current, rng = EpisodeIndex(capacity), [], {}, np.random.default_rng(0)
    for chunk in (it for it in chunks if any(it)):
        firsts = []
        for slot, begins in ((slot, it) for slot, own in enumerate(chunk) for it in own):
            firsts.append(begins or slot not in current)
            current[slot] = len(episodes) if firsts[-1] else current[slot]
            episodes.append(current[slot])
        index.add(np.array(firsts), np.array([len(it) for it in chunk]))
    kept = range(max(0, len(episodes) - capacity), len(episodes))
    for row in kept:
        same = [it for it in kept if episodes[it] == episodes[row]]
        for strategy, expected in (("episode", same), ("final", same[-1:]), ("future", same[same.index(row) :])):
            picked = index.pick(np.full(300, row % capacity), strategy, rng)
            assert set(picked.tolist()) == {it % capacity for it in expected}


@pytest.mark.parametrize(
    "function",
    [
        lambda achieved, desired, info: np.abs(achieved - desired).sum(),
        lambda achieved, desired, info: np.abs(achieved - desired).sum(-1),
        lambda achieved, desired, info: np.abs(achieved - desired).sum(1),
        lambda achieved, desired, info: sum(abs(a - b) for a, b in zip(achieved, desired, strict=True)),
    ],
)
def test_an_envs_function_may_take_one_row_or_many(function):
    achieved, desired = np.arange(25.0).reshape(5, 5), np.zeros((5, 5))
    assert GoalFunction(function, "compute_reward")(achieved, desired, [{}] * 5).tolist() == [10, 35, 60, 85, 110]


def test_a_goal_that_float32_moves_across_the_threshold_is_no_disagreement():
    function = GoalFunction(goal_envs.Line().compute_reward, "compute_reward")
    stored = np.array([[0.1], [0.11]], np.float32).astype(float)
    assert function.agrees(np.zeros(2), stored, np.zeros((2, 1)), [{}] * 2).tolist() == [True, False]


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_workers_and_a_resume_change_nothing(workers):
    words = (*HER, *env("Line"), "env.copies=2", "updater.n_step=2", "updater.buffer_size=25", "agent.normalise=true")
    pieces = in_pieces(*words, f"env.workers={workers}", "run_dir=a", stop_after=38)
    assert fingerprint(pieces) == fingerprint(train(*words, "run_dir=b"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        ("agent=td3", *env("Endless", "env.max_episode_steps=1000"), "replay.strategy=final"),
        ("agent=tqc", *env("Line")),
        ("agent=crossq", *env("Line"), "updater.critic_hidden=[8]"),
        ("agent=droq", *env("Line"), "updater.gradient_steps=2"),
        ("agent=ddpg", "env=vector", f"env.id={goal_envs.__file__}:batch", "env.copies=2"),
        ("agent=dqn", "env=bit_flip", "updater.gradient_steps=3", "replay.strategy=episode"),
        env("Line", "env.kwargs.pixels=true", "env.frame_stack=2", "updater.buffer_size=20", "replay.strategy=episode"),
    ],
)
def test_other_updaters_and_envs_resume_exactly(more):
    pieces = in_pieces(*HER, *more, "run_dir=a", stop_after=38)
    assert fingerprint(pieces) == fingerprint(train(*HER, *more, "run_dir=b"))


def test_a_reward_can_read_keys_of_info(monkeypatch):
    samples = []
    monkeypatch.setattr(SAC, "learn", lambda self, sample, lr: samples.append(sample) or {})
    train(*HER, *env("Line", "env.kwargs.effort=0.5"), "replay.info=[effort]")
    # Keys lie in alphabetical order, so the achieved goal is first and the desired one second.
    for it in samples:
        missed = np.abs(it.batch.next_observation[:, 0] - it.batch.next_observation[:, 1]) > 0.1
        assert it.reward == pytest.approx(-1.0 * missed - 0.5 * np.abs(it.batch.action[:, 0]))
    assert samples


def test_the_normaliser_tells_new_goals_apart_though_the_real_one_never_varies():
    agent = runner.load_policy(train(*HER, *env("Line", "env.kwargs.far=3"), "agent.normalise=true").dir).agent
    low, high = agent.prepare(np.array([[0, -0.3, 0], [0, 0.3, 0]], np.float32))[:, 1].tolist()
    assert -3 < low < high < 3


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("env=pendulum",), "needs a Dict observation with achieved_goal and desired_goal"),
        (env("Unscored"), "needs the env's compute_reward"),
        (env("tenfold"), "a step gave -10, where compute_reward gives -1"),
        (env("Line", "env.kwargs.effort=1"), "asks for 'effort'"),
        (env("Line", "replay.info=[efort]"), "replay.info names efort"),
        (env("Line", "updater.prioritised=true"), "replay=her is selected too"),
    ],
)
def test_what_hindsight_cannot_get_right_is_refused_by_name(more, cause):
    with pytest.raises(runner.InputError, match=cause):
        train(*HER, *more)


@pytest.mark.parametrize("frames", [1, 2])
def test_each_key_of_an_observation_can_be_read_and_written(frames):
    spaces = gym.spaces
    inner = spaces.Dict(bits=spaces.MultiBinary(3), dice=spaces.MultiDiscrete([[2, 3]], start=[[1, 5]]))
    space = spaces.Dict(
        grid=spaces.Box(0, 9, (2, 3)), n=spaces.Discrete(4, start=-2), pixels=spaces.Box(0, 255, (4, 4, 3), np.uint8)
    )
    space = spaces.Dict({**space, "inner": inner}, seed=0)
    codec, (one, other) = runner.Spaces(space, spaces.Discrete(2), frames).observation, (space.sample() for _ in "ab")
    batch = np.array([codec.encode(other, codec.encode(one)), codec.encode(one)])
    for key in ("grid", "n", "pixels", ("inner", "bits"), ("inner", "dice")):
        values = np.array([it[key[0]][key[1]] if isinstance(key, tuple) else it[key] for it in (other, one)])
        assert np.array_equal(codec.read(batch, key), values)
        codec.write(batch, key, values[::-1])
    assert (batch == np.array([codec.encode(one), codec.encode(other)])).all()
    with pytest.raises(runner.InputError, match="Did you mean 'grid'"):
        codec.read(batch, "gird")


@pytest.mark.slow
def test_dqn_flips_ten_bits_with_hindsight_and_not_without():
    words = ("agent=dqn", "env=bit_flip", "env.kwargs.bits=10", "steps=20_000", "evaluator.episodes=100")
    assert train(*words).record["eval"]["success"] >= 0.95
    assert train(*words, "replay=uniform").record["eval"]["success"] <= 0.2
