"""What only a GPU can show. Where there is one, every other test trains on it too, as `device` is `auto`."""

from pathlib import Path

import pytest
import torch
from probing import AGENTS, CONTINUOUS, probe, small
from support import command, fingerprint, in_pieces, train, write

import runner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
SIMULATORS = Path(__file__).parents[1] / "helpers/simulators.py"
PENDULUM = ("env=pendulum", "env.max_episode_steps=25")


@pytest.mark.parametrize(
    "settings",
    [
        *(pytest.param((*small(it), *PENDULUM * (it in CONTINUOUS)), id=it) for it in AGENTS),
        pytest.param(small("sac"), id="discrete sac"),
        *(pytest.param(small("ppo", it), id=it) for it in ("episodes", "pool", "threaded")),
        *(
            pytest.param((*small("ppo"), *probe("Mixed"), f"encoder={it}"), id=it)
            for it in ("mlp", "conv", "combined", "lstm", "conv_lstm")
        ),
    ],
)
def test_a_run_resumes_exactly_and_opens_without_a_gpu(settings):
    settings = (*settings, "updater.lr=linear:1e-3:0", "steps=400", "device=cuda")
    run = in_pieces(*settings, "run_dir=a", stop_after=150)
    assert fingerprint(run) == fingerprint(train(*settings, "run_dir=b"))
    policy = runner.load_policy(run.dir)
    assert policy.action_space.contains(policy.act(policy.observation_space.sample()))


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("agent", ["ppo", "dqn", "td3", "sac"])
def test_a_simulator_on_the_gpu_is_learned_from_there_and_resumes(agent, mode):
    kinds, given = set(), {"library": "torch", "device": "cuda", "mode": mode, "real": agent in ("td3", "sac")}
    task = ("env=vector", f"env.id={SIMULATORS}:Clocks", *(f"env.kwargs.{key}={it}" for key, it in given.items()))

    class Look:
        @runner.hookimpl
        def before_update(self, run):
            updater = run._run.behaviours["default"].updater
            kinds.add((updater.replay.columns["observation"] if agent != "ppo" else updater.steps.observation).is_cuda)

    run = train(*small(agent), *task, "steps=200", callbacks=[Look()])
    assert kinds == {True}
    assert fingerprint(in_pieces(*small(agent), *task, "steps=200", "run_dir=a", stop_after=90)) == fingerprint(run)


def test_the_seed_decides_the_weights_in_a_new_process():
    hashes = []
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        ended = command(*small("ppo"), "steps=32", "callbacks=[]", "device=cuda", f"seed={seed}", f"run_dir={folder}")
        assert ended.returncode == 0, ended.stderr
        hashes.append(runner.RunFolder(folder).record["weights_sha256"])
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_envs_tensors_stay_on_the_cpu():
    source = """
        import gymnasium as gym, torch

        class Tensors(gym.Env):
            observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

            def __init__(self):
                self.scale = torch.ones(2)

            def reset(self, *, seed=None, options=None):
                return (self.scale * torch.rand(2)).numpy(), {}

            def step(self, action):
                return (self.scale * torch.rand(2)).numpy(), 1.0, True, False, {}
    """
    env = f"env.id={write('tensors.py', source)}:Tensors"
    assert train(*small("ppo"), "env=gym", env, "steps=32", "device=cuda").record["eval"]["mean"] == 1
