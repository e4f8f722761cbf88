"""Ordinary torch layers in a user's encoder, agent or updater."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from probing import small
from support import fingerprint, in_pieces, refusal, train, write

import runner
from runner.cli.main import run_command

PLUGIN = """
    import runner, torch
    from torch import nn
    from runner_plugins.algorithms.agents.bounded import Deterministic, Squashed
    from runner_plugins.algorithms.dqn import DQN

    class Causal(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.full((8, 8), -torch.inf).triu(1))
            self.fixed = nn.Parameter(torch.full((8, 8), -torch.inf).tril(-1), requires_grad=False)

        def forward(self, x):
            return x @ self.mask.softmax(1) @ self.fixed.softmax(1)

    class Annealed(nn.Module):
        def __init__(self):
            super().__init__()
            self.passes = 0
            self.column, self.edges = torch.ones(3, 2)[:, 0], torch.eye(2).to_sparse()
            self.register_buffer("level", torch.zeros(8), persistent=False)

        def forward(self, x):
            if not self.training:
                return x
            self.passes += 1
            self.level = 0.9 * self.level + 0.1 * x.detach().mean(0)
            return x + self.level + torch.randn_like(x) / self.passes

    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(()))

        def forward(self, x):
            self.seen += len(x)
            return x

    LAYERS = {
        "batchnorm": lambda: nn.BatchNorm1d(8),
        "pretrained": lambda: nn.BatchNorm1d(8).eval(),
        "dropout": lambda: nn.Dropout(0.5),
        "lazy": lambda: nn.LazyLinear(8),
        "causal": Causal,
        "annealed": Annealed,
        "counting": Counting,
    }

    def encoder(layer):
        class Net(runner.Encoder):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                self.size, self.first, self.layer = 8, nn.Linear(context.spaces.observation.shape[0], 8), layer()

            def forward(self, x):
                return self.layer(self.first(x)).tanh()

        return Net

    def with_extras(base):
        class Extras(base):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                self.gain, self.shift = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
                self.head.register_forward_hook(lambda _, __, outputs: outputs * self.gain)

            def features(self, batch, following=False):
                return super().features(batch, following) + self.shift

        return Extras

    class OwnRate(DQN):
        def learn(self, sample, lr):
            return super().learn(sample, 0.125) | {"lr": 0.125}

    @runner.hookimpl
    def runner_register(registry):
        for name, layer in LAYERS.items():
            registry.add("encoder", name, encoder(layer))
        registry.add("agent", "more_squashed", with_extras(Squashed))
        registry.add("agent", "more_deterministic", with_extras(Deterministic))
        registry.add("updater", "own_rate", OwnRate)
        registry.pair("more_sac", agent="more_squashed", updater="sac")
        for name in ("td3", "ddpg"):
            registry.pair(f"more_{name}", agent="more_deterministic", updater=name, exploration="gaussian")
"""
FILES = ["layers.py"]
PENDULUM = ("env=pendulum", "env.max_episode_steps=20")


@pytest.fixture(autouse=True)
def plugin():
    write("layers.py", PLUGIN)


def words(agent, encoder, *more):
    task = PENDULUM if agent in ("sac", "td3", "ddpg") else ("env=cartpole",)
    return *small(agent), *task, "plugins=[layers.py]", f"encoder={encoder}", "steps=200", *more


def agent_of(run):
    return runner.load_policy(run.dir, plugins=FILES).agent


class Scored:
    """The live agent's actions for a batch, between updates."""

    observations = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)

    @runner.hookimpl
    def on_train_end(self, run):
        self.actions = 2 * run._run.behaviours["default"].agent.act(self.observations)[0].clip(-1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["batchnorm", pytest.param("dropout", marks=pytest.mark.slow)])
def test_evaluation_the_policy_file_and_onnx_give_the_same_actions_whatever_the_batch(encoder):
    run = train(*words("sac", encoder), callbacks=[live := Scored()])
    policy = runner.load_policy(run.dir, plugins=FILES)
    assert run_command(["export", str(run.dir), "--onnx", "policy.onnx"]) == 0
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": live.observations})
    one_by_one = np.array([policy.act(it) for it in live.observations])
    assert one_by_one.std() > 1e-3
    np.testing.assert_allclose([live.actions, exported], [one_by_one] * 2, atol=1e-5)


def test_dropout_is_on_in_updates_alone():
    run = train(*words("ppo", "dropout"))
    policy, observation = runner.load_policy(run.dir, plugins=FILES), torch.ones(1, 4)
    assert len({tuple(policy.agent.encoder(observation)[0].tolist()) for _ in range(9)}) == 1
    write("layers.py", PLUGIN.replace("Dropout(0.5)", "Dropout(0.0)"))
    assert train(*words("ppo", "dropout")).record["weights_sha256"] != run.record["weights_sha256"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "agent",
    ["ppo", "dqn", "td3", *(pytest.param(it, marks=pytest.mark.slow) for it in ("a2c", "reinforce", "sac", "ddpg"))],
)
def test_only_gradient_steps_move_batchnorms_statistics(agent):
    plain, scored = (train(*words(agent, "batchnorm", *it)) for it in ([], ["study=scored", "evaluator.every=50"]))
    assert fingerprint(plain) == fingerprint(scored)
    assert int(agent_of(plain).encoder.layer.num_batches_tracked) == plain.record["gradient_steps"] > 0


@pytest.mark.parametrize(("agent", "encoder"), [("ppo", "pretrained"), ("trpo", "batchnorm")])
def test_statistics_stand_still_in_a_layer_made_in_eval_mode_and_under_a_trust_region(agent, encoder):
    layer = agent_of(train(*words(agent, encoder))).encoder.layer
    assert int(layer.num_batches_tracked) == 0 and not torch.equal(layer.weight, torch.ones(8))


def test_batchnorm_takes_a_last_batch_of_one_row():
    odd = ("env.copies=1", "updater.horizon=17", "updater.batch_size=8", "updater.epochs=1")
    run = train("preset=none", "plugins=[layers.py]", "encoder=batchnorm", "steps=17", "evaluator.episodes=1", *odd)
    assert (run.record["gradient_steps"], int(agent_of(run).encoder.layer.num_batches_tracked)) == (3, 2)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("agent", "encoder"), [("ppo", "annealed"), ("dqn", "dropout"), ("td3", "causal"), ("ppo", "lazy")]
)
def test_such_a_run_resumes_exactly(agent, encoder):
    run = in_pieces(*words(agent, encoder, "run_dir=pieces"), stop_after=70)
    assert fingerprint(run) == fingerprint(train(*words(agent, encoder)))
    assert np.isfinite(run.record["eval"]["mean"])


def test_a_weight_that_becomes_infinite_is_still_never_saved():
    class Spoil:
        @runner.hookimpl
        def on_boundary(self, run):
            run._run.behaviours["default"].agent.encoder.first.bias.data[0] = torch.inf
            run.stop("spoilt")

    with pytest.raises(runner.RunError, match=r"encoder\.first\.bias holds NaN or infinity"):
        train(*words("ppo", "causal"), callbacks=[Spoil()])


def test_a_module_that_changes_as_it_acts_is_refused(capsys):
    assert "encoder.layer.seen changes when it only acts" in refusal(capsys, *words("ppo", "counting"))


@pytest.mark.parametrize("name", ["sac", "td3", "ddpg"])
def test_every_parameter_of_an_agent_is_trained(name):
    agent = agent_of(train(*words(name, "auto"), f"agent=more_{name}"))
    assert agent.gain.item() != 1 and agent.shift.item() != 0


def test_an_updaters_own_rate_is_logged():
    assert {value for _, value in train(*words("dqn", "auto"), "updater=own_rate").curve("train/lr")} == {0.125}


def test_an_env_is_made_and_reset_with_the_cpu_as_torchs_default_device():
    """Torch's meta device stands in for a GPU."""
    devices = []

    class Tensors(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def __init__(self):
            devices.append(torch.zeros(1).device.type)

        def reset(self, *, seed=None, options=None):
            devices.append(torch.zeros(1).device.type)
            return 0, {}

    class Starter:
        def __init__(self, settings, context):
            context.build(context.config.part("env")).start()

    gym.register("Tensors-v0", Tensors)
    config = runner.compose(["env=gym", "env.id=Tensors-v0", "env.copies=1"])
    config.registry.add("trainer", "starter", Starter)
    context = runner.Context(config, runner.core.streams.Streams(0), "meta")
    context.build(runner.Selection("trainer", "starter", "starter", {}, config.registry))
    del gym.registry["Tensors-v0"]
    assert set(devices) == {"cpu"} and len(devices) >= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["export --onnx mine.onnx", "play --max-steps 3 --video mine.gif", "play --max-steps 3 --video mine.mp4"]
)
def test_an_export_or_a_video_replaces_only_an_earlier_one(command, capsys):
    name, *flags = command.split()
    arguments, file = [name, str(train(*words("ppo", "auto")).dir), *flags], Path(flags[-1])
    file.write_text("a user's own")
    assert "exists, and" in refusal(capsys, *arguments) and file.read_text() == "a user's own"
    file.unlink()
    assert [run_command(arguments), run_command(arguments)] == [0, 0]
