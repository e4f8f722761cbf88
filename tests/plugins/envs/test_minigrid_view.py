import copy

import gymnasium as gym
import numpy as np
import pytest
from minigrid.envs import EmptyEnv

import runner
from runner_plugins.envs.minigrid_view import speed_up

QUICK = [
    ("MiniGrid-DoorKey-5x5-v0", {}),
    ("MiniGrid-KeyCorridorS3R2-v0", {"agent_view_size": 5}),
    ("MiniGrid-DistShift1-v0", {"agent_view_size": 3}),
    ("MiniGrid-Dynamic-Obstacles-6x6-v0", {}),
    ("MiniGrid-ObstructedMaze-1Dlhb-v0", {"agent_view_size": 9}),
]
# The WFC tasks need a further package.
EVERY = [name for name in gym.registry if name.startswith(("MiniGrid-", "BabyAI-")) and "WFC" not in name]


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert (ours["direction"], ours["mission"]) == (theirs["direction"], theirs["mission"])
    np.testing.assert_array_equal(ours["image"], theirs["image"], strict=True)


@pytest.mark.parametrize(("name", "kwargs"), [*QUICK, *(pytest.param(it, {}, marks=pytest.mark.slow) for it in EVERY)])
def test_symbols_and_pixels_equal_minigrids_own(name, kwargs):
    env, rng = gym.make(name, **kwargs).unwrapped, np.random.default_rng(0)
    speed_up(env)
    assert "gen_obs" in vars(env)
    over = True
    for step, action in enumerate(rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 5, 5], 200)):
        if over or step % 50 == 0:
            env.reset(seed=step)
        over = env.step(action)[2]
        assert_same(env.gen_obs(), type(env).gen_obs(env))
        if step % 4 == 0:
            np.testing.assert_array_equal(env.get_pov_render(3), type(env).get_pov_render(env, 3), strict=True)


def test_an_env_with_its_own_way_of_seeing_keeps_it():
    class Blind(EmptyEnv):
        def gen_obs_grid(self, agent_view_size=None):
            grid, visible = super().gen_obs_grid(agent_view_size)
            return grid, ~visible

    speed_up(env := Blind())
    assert not env.reset(seed=0)[0]["image"].any()


def test_a_copy_sees_its_own_grid():
    speed_up(env := EmptyEnv())
    before, _ = env.reset(seed=0)
    twin = copy.deepcopy(env)
    env.step(env.actions.left)
    assert_same(twin.gen_obs(), before)


def test_a_layout_is_that_of_its_seed_in_every_episode():
    settings = runner.compose(["env=minigrid", "env.id=MiniGrid-SimpleCrossingS11N5-v0", "env.layout=3"]).part("env")
    ours, theirs = settings.cls.make_env(settings.settings, {}), gym.make(settings.settings.id)
    theirs.reset(seed=3)
    for seed in (0, 1):
        ours.reset(seed=seed)
        assert ours.unwrapped.grid == theirs.unwrapped.grid
    theirs.reset(seed=0)
    assert ours.unwrapped.grid != theirs.unwrapped.grid
