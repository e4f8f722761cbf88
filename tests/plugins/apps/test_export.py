"""An exported policy gives the saved policy's actions, with nothing but ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import train
from toy_games import game
from trackers import client, runs_in

import runner
from runner.cli.main import run_command

QUICK = ("preset=none", "steps=300", "env.copies=2", "evaluator.episodes=1", "evaluator.max_steps=30")
ON_POLICY = ("updater.horizon=16", "updater.lr=3e-3", "agent.normalise=true")
ODD = ("env=gym", "env.id=odd.py:Odd", "env.max_episode_steps=9", *ON_POLICY, "updater.epochs=1")

ODD_ENV = """
import gymnasium as gym, numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

class Odd(gym.Env):
    def __init__(self, mask="info"):
        self.where = mask
        self.observation_space = Dict({
            "view": Box(0, 255, (9, 9, 3), np.uint8),
            "pair": Tuple([Discrete(3, start=-1), Box(50, 60, (2, 2), np.float64)]),
            "dials": MultiDiscrete([2, 4], start=[1, 5]),
            "flags": MultiBinary(2),
            **({"action_mask": MultiBinary(7)} if mask == "observation" else {}),
        }, seed=0)
        self.action_space = Dict({"aim": MultiDiscrete([3, 4], start=[-1, 10]), "push": Box(2, 5, (2, 1))})

    def see(self):
        observation, mask = self.observation_space.sample(), np.zeros(7, np.int8)
        mask[self.np_random.integers(0, 3, 2)] = mask[self.np_random.integers(3, 7, 2)] = 1
        given = {"action_mask": mask}
        return (observation | given, {}) if self.where == "observation" else (observation, given)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.see()

    def step(self, action):
        observation, info = self.see()
        return observation, float(self.np_random.random()), False, False, info
"""

#: Plays recorded episodes through a file, in a process that cannot import torch or Runner.
BARE = """
import json, sys
sys.modules.update(torch=None, runner=None, runner_plugins=None, gymnasium=None)
import numpy as np, onnxruntime
session, given = onnxruntime.InferenceSession(sys.argv[1]), dict(np.load("given.npz"))
first, names, actions = given.pop("first"), [it.name for it in session.get_outputs()], []
sizes = {it.name: it.shape[1] for it in session.get_inputs() if it.name == "memory"}
for time in range(len(first)):
    if first[time]:
        carried = {name: np.zeros((1, size), np.float32) for name, size in sizes.items()}
    found = dict(zip(names, session.run(names, {key: it[time : time + 1] for key, it in given.items()} | carried)))
    carried = {name: found.pop("next_memory") for name in sizes}
    actions.append(found)
np.savez("found.npz", **{name: np.concatenate([it[name] for it in actions]) for name in actions[0]})
"""


def by_name(value, name):
    if not isinstance(value, dict | tuple):
        return {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {inner: leaf for key, item in items for inner, leaf in by_name(item, f"{name}.{key}").items()}


def played(run, count=1000):
    """The inputs and the saved policy's actions over `count` steps of its env, in which it acts at random."""
    settings = runner.Config.from_plain(run.config).part("env")
    env, policy = settings.cls.make_game(settings.settings).env, runner.load_policy(run.policy_file)
    env.action_space.seed(0)
    inputs, actions, over = [], [], True
    for time in range(count):
        if first := over:
            observation, info = env.reset(seed=time)
            policy.reset()
        mask = {"action_mask": info["action_mask"].astype(bool)} if "action_mask" in info else {}
        inputs.append({"first": first, **by_name(observation, "observation"), **mask})
        actions.append(by_name(policy.act(observation, *mask.values()), "action"))
        observation, _, terminated, truncated, info = env.step(env.action_space.sample())
        over = terminated or truncated
    return [{name: np.array([row[name] for row in rows]) for name in rows[0]} for rows in (inputs, actions)]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, actions in expected.items():
        assert len(np.unique(actions, axis=0)) > 1, "a constant action would prove nothing"
        assert (found[name].dtype, found[name].shape) == (actions.dtype, actions.shape)
        np.testing.assert_allclose(found[name], actions, rtol=0, atol=1e-5)
        print(f"{name}: off by at most {abs(found[name] - actions).max():.2g}")


def through_onnx_runtime(file, inputs):
    np.savez("given.npz", **inputs)
    subprocess.run([sys.executable, "-c", BARE, str(file)], check=True)
    return dict(np.load("found.npz"))


def through_mlflow(uri, inputs, monkeypatch):
    store = client()
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    model = mlflow.pyfunc.load_model(uri)
    given = {name: values for name, values in inputs.items() if name != "first"}
    memory = model.metadata.get_input_schema().input_dict().get("memory")
    if memory is None:
        return dict(model.predict(given))
    rows = []
    for time, first in enumerate(inputs["first"]):
        carried = np.zeros((1, memory.shape[1]), np.float32) if first else rows[-1].pop("next_memory")
        rows.append(model.predict({key: it[time : time + 1] for key, it in given.items()} | {"memory": carried}))
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0] if name != "next_memory"}


@pytest.fixture(autouse=True)
def odd_env(scratch_folder):
    Path("odd.py").write_text(ODD_ENV)
    Path("horde.yaml").write_text(
        "env: {name: gym, id: Taxi-v4}\n"
        "agent: {name: horde, follow: up, demons: {up: {cumulant: reward, policy: greedy}}}\n"
    )


def test_normalisation_masks_memory_and_stacking_are_inside(capsys):
    run = train(*QUICK, *ODD, "encoder=lstm", "env.frame_stack=3")
    assert run_command(["export", str(run.dir), "--onnx", "out/agent.onnx"]) == 0
    assert capsys.readouterr() == ("out/agent.onnx\n", "")
    inputs, actions = played(run)
    assert_same(through_onnx_runtime("out/agent.onnx", inputs), actions)
    assert sys.prefix.encode() not in Path("out/agent.onnx").read_bytes()
    assert onnxruntime.InferenceSession("out/agent.onnx").get_modelmeta().custom_metadata_map["runner.format"] == "1"


@pytest.mark.slow
def test_a_player_that_moves_second_in_a_worker_is_deployed_with_its_mask():
    run = train(*QUICK, *game("Masked"), "updater.horizon=16", "updater.epochs=1", "env.workers=1")
    assert run_command(["export", str(run.dir), "--behaviour", "second", "--onnx", "agent.onnx"]) == 0
    assert [it.name for it in onnxruntime.InferenceSession("agent.onnx").get_inputs()] == ["observation", "action_mask"]


@pytest.mark.slow
def test_a_policy_that_learned_without_masks_is_deployed_without_them():
    run = train(*QUICK, *ODD, "env.kwargs.mask=observation", "env.masks=false")
    inputs, actions = played(run, 200)
    chosen = actions["action.aim"] - [-1, 10] + [0, 3]
    assert not np.take_along_axis(inputs["observation.action_mask"], chosen, 1).all()
    assert run_command(["export", str(run.dir), "--onnx", "agent.onnx"]) == 0
    np.testing.assert_array_equal(through_onnx_runtime("agent.onnx", inputs)["action.aim"], actions["action.aim"])


@pytest.mark.slow
def test_the_callback_exports_a_stopped_run_and_a_finished_one_is_registered_once(monkeypatch, capsys):
    settings = ("env=pendulum", *QUICK, *ON_POLICY, "callbacks=[export]")
    run = train(*settings, "stop_after=100")
    inputs, actions = played(run)
    session = onnxruntime.InferenceSession(run.dir / "policy.onnx")
    assert_same({"action": session.run(["action"], {"observation": inputs["observation"]})[0]}, actions)
    # What the uploader does, without waiting for one to start.
    monkeypatch.setattr(
        "runner_plugins.integrations.mlflow.callback.MLflow.on_train_begin", runner.hookimpl(lambda self: None)
    )
    run = train(*settings, "+callbacks=mlflow", "callbacks.mlflow.register=swing")
    assert run_command(["sync"]) == run_command(["sync"]) == 0
    (version,) = client().search_model_versions()
    assert version.run_id == runs_in(client())[0].info.run_id
    inputs, actions = played(run)
    assert_same(through_mlflow("models:/swing/1", inputs, monkeypatch), actions)


@pytest.mark.slow
def test_an_agent_that_cannot_be_traced_faithfully_leaves_no_file(capsys):
    Path("moody.py").write_text(
        "import runner\n"
        "from runner_plugins.algorithms.agents.stochastic import Stochastic\n"
        "class Moody(Stochastic):\n"
        "    calls = iter(range(10**9))\n"
        "    def greedy(self, features, mask):\n"
        "        return super().greedy(features, mask) + next(self.calls) % 7 / 10\n"
        "@runner.hookimpl\n"
        "def runner_register(registry):\n"
        "    registry.add('agent', 'moody', Moody)\n"
    )
    run = train("plugins=[moody.py]", "agent=moody", "env=pendulum", *QUICK, "callbacks=[export]")
    assert "gives the policy's action for only" in capsys.readouterr().err
    assert run.record["status"] == "finished"
    assert not list(run.dir.glob("*onnx*"))


def test_bad_input_is_refused_with_the_fix(capsys):
    run = train("env=cartpole", *QUICK)
    before = run.policy_file.read_bytes()
    for words, fix in [
        (["export", "cartpole", "--onnx", str(run.policy_file)], "--onnx policy.onnx"),
        (["export", "cartpole", "--behaviour", "defualt"], "Did you mean default?"),
        (["export", "cartpole", "--register", "a/b"], "letters, digits"),
        (["callbacks.mlflow.model=true"], "+callbacks=export"),
    ]:
        assert run_command(words) == 2
        assert fix in capsys.readouterr().err
    assert run.policy_file.read_bytes() == before


OFF_POLICY = ("updater.warmup=100", "agent.normalise=true")
EVERY_AGENT = {
    "ppo": ("agent=ppo", "env=cartpole", *ON_POLICY),
    "a2c": ("agent=a2c", "env=pendulum", *ON_POLICY),
    "trpo": ("agent=trpo", "env=cartpole", "updater.horizon=32", "agent.normalise=true"),
    "reinforce": ("agent=reinforce", "env=cartpole", "agent.normalise=true"),
    "dqn": ("agent=dqn", "env=gym", "env.id=Taxi-v4", *OFF_POLICY),
    "ddpg": ("agent=ddpg", "env=pendulum", *OFF_POLICY),
    "td3": ("agent=td3", "env=pendulum", *OFF_POLICY),
    "sac": ("agent=sac", "env=pendulum", *OFF_POLICY, "env.frame_stack=2"),
    "discrete sac": ("agent=sac", "env=gym", "env.id=Taxi-v4", *OFF_POLICY),
    "tqc": ("agent=tqc", "env=pendulum", *OFF_POLICY),
    "iql": ("agent=iql", "env=pendulum", "trainer=steps", *OFF_POLICY),
    "crossq": ("agent=crossq", "env=pendulum", *OFF_POLICY),
    "droq": ("agent=droq", "env=pendulum", *OFF_POLICY, "updater.gradient_steps=2"),
    "qrdqn": ("agent=qrdqn", "env=gym", "env.id=Taxi-v4", "agent.dueling=true", *OFF_POLICY),
    # Until it has learned to turn, its greedy action is often one and the same.
    "unreal": ("agent=unreal", "env=minigrid_empty", "env.id=MiniGrid-Empty-Random-5x5-v0", "steps=10000"),
    "horde": ("horde.yaml",),
    "conv_lstm": (*ODD, "encoder=conv_lstm", "env.kwargs.mask=observation"),
    "dqn lstm": ("agent=dqn", "env=gym", "env.id=Taxi-v4", *OFF_POLICY, "encoder=lstm"),
    "sac lstm": ("agent=sac", "env=pendulum", *OFF_POLICY, "encoder=lstm"),
    "combined": (*ODD, "encoder=combined", "env.workers=1"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_AGENT)
def test_every_agent_acts_the_same_in_onnx_runtime_and_through_mlflow(name, monkeypatch, capsys):
    run = train(*QUICK, *EVERY_AGENT[name])
    assert run_command(["export", str(run.dir), "--onnx", "agent.onnx", "--mlflow"]) == 0
    said = capsys.readouterr()
    assert "one observation at a time" not in said.err
    inputs, actions = played(run)
    assert_same(through_onnx_runtime("agent.onnx", inputs), actions)
    assert_same(through_mlflow(said.out.split()[-1], inputs, monkeypatch), actions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (("env=opposites", "behaviours.contrarian.agent=dqn"), ["contrarian", "matcher"]),
        (("env=opposites", "behaviours.contrarian.agent=random"), ["matcher"]),
        (("env=simple_spread", "agent=mappo"), None),
        (("env=tictactoe",), None),
    ],
)
def test_each_behaviour_that_learns_gets_a_file_with_its_own_actions(settings, names, capsys):
    run = train(*QUICK, *settings)
    assert run_command(["export", str(run.dir), "--onnx", "team.onnx"]) == 0
    files = {name: f"team-{name}.onnx" for name in names} if names else {None: "team.onnx"}
    assert sorted(capsys.readouterr().out.split()) == list(files.values())
    for name, file in files.items():
        policy = runner.load_policy(run.policy_file, name)
        policy.observation_space.seed(0)
        drawn = [policy.observation_space.sample() for _ in range(1100)]
        observations = [it for it in drawn if not isinstance(it, dict) or it["action_mask"].any()][:1000]
        rows = [by_name(observation, "observation") for observation in observations]
        inputs = {key: np.array([row[key] for row in rows]) for key in rows[0]} | {"first": np.ones(1000, bool)}
        assert through_onnx_runtime(file, inputs)["action"].tolist() == list(map(policy.act, observations))
