import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, refusal, train, write

import runner
from runner import Spaces
from runner.storage.archive import read_archive, write_archive

SHAPES = st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])
BOUNDS = st.sampled_from([(-1, 1), (0.1, 0.3), (2, 2), (-np.inf, np.inf), (0, np.inf), (-np.inf, -5), (-6e4, 6e4)])
LEAVES = st.one_of(
    st.builds(gym.spaces.Discrete, st.integers(1, 4), start=st.integers(-5, 5)),
    st.builds(gym.spaces.MultiBinary, st.integers(1, 3) | st.just([2, 2])),
    st.builds(
        lambda shape, start: gym.spaces.MultiDiscrete(np.full(shape, 3), start=np.full(shape, start)),
        SHAPES.filter(len),
        st.integers(-2, 2),
    ),
    st.builds(
        lambda bounds, shape, dtype: gym.spaces.Box(*map(dtype, bounds), shape, dtype),
        BOUNDS,
        SHAPES,
        st.sampled_from([np.float16, np.float32, np.float64]),
    ),
    st.builds(gym.spaces.Box, st.just(0), st.just(1), SHAPES, st.sampled_from([np.uint8, np.int32, np.bool_])),
)
IMAGES = st.builds(
    gym.spaces.Box, st.just(0), st.just(255), st.sampled_from([(8, 8), (3, 8, 9), (9, 8, 1)]), st.just(np.uint8)
)


def nested(leaves):
    def branch(inner):
        children = st.tuples(inner) | st.tuples(inner, inner) | st.tuples(inner, inner, inner)
        return children.map(lambda it: gym.spaces.Dict([*zip("zab", it, strict=False)])) | children.map(
            gym.spaces.Tuple
        )

    return st.recursive(leaves, branch, max_leaves=4)


class Strict(gym.Env):
    """Has the spaces that a test gives it, and fails on an action outside its own."""

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return self.observation_space.sample(), float(self.time), self.time == 3, False, {}


@given(nested(LEAVES), st.data())
def test_whatever_an_agent_gives_becomes_an_action_in_the_space(space, data):
    codec = Spaces(gym.spaces.Discrete(2), space).action
    choices = [data.draw(st.integers(0, count - 1)) for count in codec.choices]
    reals = [data.draw(st.floats(-1e6, 1e6)) for _ in range(codec.continuous)]
    assert codec.decode(np.array(choices + reals, codec.dtype).reshape(codec.shape)) in space
    space.seed(0)
    action = space.sample()
    flat = [gym.spaces.flatten(space, it) for it in (action, codec.decode(codec.encode(action)))]
    np.testing.assert_allclose(*flat, rtol=2e-3, atol=1e-2)


def test_a_discrete_action_has_the_type_that_its_space_samples():
    space = gym.spaces.Discrete(3, start=-1)
    alone, nested = (Spaces(space, it).action for it in (space, gym.spaces.Tuple([space, space])))
    found = [alone.decode(0), alone.decode(2), alone.decode(np.array(0)), *nested.decode([1, 2])]
    assert found == [-1, 1, -1, 0, 1]
    assert set(map(type, found)) == {type(space.sample())}


@pytest.mark.parametrize("option", [-1, 3])
def test_an_agent_that_chooses_no_option_of_the_space_is_told_so(option):
    with pytest.raises(runner.RunError, match=f"chose the action {option}.* 0 to 2"):
        Spaces(*[gym.spaces.Discrete(3)] * 2).action.decode(option)


@given(nested(LEAVES | IMAGES), nested(LEAVES), st.integers(1, 3))
def test_observations_keep_their_numbers_and_spaces_survive_a_file(tmp_path, space, action_space, frames):
    spaces = Spaces(space, action_space, frames)
    write_archive(tmp_path / "spaces", "test", spaces.plain())
    stored = Spaces.from_plain(read_archive(tmp_path / "spaces", "test"))
    space.seed(0)
    observation = space.sample()
    encoded = stored.observation.encode(observation)
    assert stored == spaces
    assert (encoded.shape, encoded.dtype) == (spaces.observation.shape, spaces.observation.dtype)
    numbers = np.concatenate([field.ravel() for field in stored.observation.split(encoded).values()])
    expected = gym.spaces.flatten(space, observation).astype(np.float32)
    assert sorted(numbers) == sorted([*expected] * frames)


BOUNDED = LEAVES.filter(lambda it: it.dtype.kind == "f" and it.is_bounded())
REPLAYING = ("preset=none", "agent.hidden=[8]", "updater.warmup=16", "updater.batch_size=8", "evaluator.episodes=1")
#: Agents with their settings, and the actions that they take.
AGENTS = {
    "ppo": ((*TINY, "agent.normalise=true"), nested(LEAVES)),
    "dqn": (REPLAYING, st.builds(gym.spaces.Discrete, st.integers(1, 4), start=st.integers(-5, 5))),
    "sac": (REPLAYING, nested(BOUNDED)),
    "td3": (REPLAYING, nested(BOUNDED)),
}


@pytest.mark.slow
@pytest.mark.parametrize("examples", [3, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("agent", AGENTS)
def test_any_spaces_of_fixed_size_train_and_the_saved_policy_acts_in_them(agent, examples):
    words, actions = AGENTS[agent]

    @settings(max_examples=examples)
    @given(nested(LEAVES | IMAGES), actions)
    def check(observation_space, action_space):
        env = type("Env", (Strict,), {"observation_space": observation_space, "action_space": action_space})
        gym.registry.pop("Strict-v0", None)
        gym.register("Strict-v0", lambda: env())
        run = train(f"agent={agent}", *words, "steps=32", "env=Strict-v0", "fresh=true")
        assert run.record["updates"] > 0
        assert runner.load_policy(run.dir).act(observation_space.sample()) in action_space

    check()


def test_the_order_of_keys_does_not_matter():
    pairs = [("b", gym.spaces.Discrete(2)), ("a", gym.spaces.Box(0, 9, (1,)))]
    for order in (pairs, pairs[::-1]):
        codec = Spaces(gym.spaces.Dict(order), gym.spaces.Discrete(2)).observation
        assert codec.encode({"b": 1, "a": [7]}).tolist() == [7, 0, 1]


@pytest.mark.parametrize("size", [(8, 8), (8, 12), (12, 8)])
def test_images_are_the_same_with_channels_first_last_absent_or_stacked(size):
    def encoded(pixels):
        codec = Spaces(gym.spaces.Box(0, 255, pixels.shape, np.uint8), gym.spaces.Discrete(2)).observation
        assert codec.images["image0"].scale == 1 / 255
        return codec.encode(pixels).tolist()

    pixels = np.random.default_rng(0).integers(256, size=(6, *size), dtype=np.uint8)
    assert encoded(pixels[:3]) == encoded(pixels[:3].transpose(1, 2, 0)) == pixels[:3].tolist()
    assert encoded(pixels[0]) == encoded(pixels[0, :, :, None]) == pixels[:1].tolist()
    assert encoded(pixels.reshape(2, 3, *size).transpose(0, 2, 3, 1)) == pixels.tolist()


def test_stacked_frames_run_from_the_oldest_to_the_newest():
    codec = Spaces(gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2), frames=3).observation
    assert codec.encode([3], codec.encode([2], codec.encode([1]))).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("observation", "action", "named"),
    [
        ("Dict(mission=Text(5))", "Discrete(2)", "observation['mission'] is a Text"),
        ("Discrete(2)", "Sequence(Discrete(2))", "action is a Sequence"),
        ("Graph(Discrete(2), None)", "Discrete(2)", "observation is a Graph"),
        ("Discrete(2)", "Box(0, 10**9, (1,), int)", "100,000 options"),
        ("Discrete(10**12)", "Discrete(2)", "one-hot"),
    ],
)
def test_a_space_that_cannot_work_is_refused_by_name(capsys, observation, action, named):
    write(
        "mine.py",
        f"""
        import gymnasium
        from gymnasium.spaces import *

        class Env(gymnasium.Env):
            observation_space, action_space = {observation}, {action}

            def reset(self, *, seed=None, options=None):
                return self.observation_space.sample(), {{}}
        """,
    )
    assert named in refusal(capsys, "env=mine.py:Env", "callbacks=[]")


def test_a_vector_may_have_a_million_numbers_and_an_action_100_000_options_and_no_more():
    def spaces(numbers, options):
        return Spaces(gym.spaces.Box(0, 1, (numbers,)), gym.spaces.Discrete(options))

    assert spaces(1_000_000, 100_000).observation.shape == (1_000_000,)
    for sizes, limit in (((1_000_001, 2), "1,000,000"), ((1, 100_001), "100,000")):
        with pytest.raises(runner.InputError, match=limit):
            spaces(*sizes)
