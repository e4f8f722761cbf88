"""Any torch module as encoder, actor or critic, and which keys of an observation each sees."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import own_networks
import pytest
import torch
from own_networks import Secret
from support import TINY, fingerprint, in_pieces, refusal, train, write
from torch import nn

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.toolkit import MLP, Batch

BOX, CHOICE = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2)
MOODY = ("encoder=net.py:Moody", "encoder.width=4", "agent.network=net.py:Moody")
SHORT = ("preset=none", "steps=48", "env.copies=1", "evaluator.episodes=1", "evaluator.max_steps=5")
ROLLOUT = (*SHORT, "updater.horizon=16", "updater.critic=net.py:Moody")
REPLAY = (*SHORT, "updater.warmup=16", "updater.batch_size=8", "updater.update_every=4")
AGENTS = {
    # The last minibatch has one row.
    "ppo": (*ROLLOUT, "updater.batch_size=5", "updater.epochs=1"),
    "sac": (*REPLAY, "env=pendulum", "updater.critic=net.py:Moody"),
    "a2c": ROLLOUT,
    "trpo": (*ROLLOUT, "env=pendulum"),
    "reinforce": ROLLOUT,
    "dqn": (*REPLAY, "agent.dueling=true", "updater.target_every=8"),
    "ddpg": (*REPLAY, "env=pendulum", "updater.critic=net.py:Apart"),
    "td3": (*REPLAY, "env=pendulum", "updater.critic=net.py:Moody"),
    "tqc": (*REPLAY, "env=pendulum", "updater.critic=net.py:Moody"),
    "crossq": (*REPLAY, "env=pendulum", "updater.critic=net.py:Moody"),
    "droq": (*REPLAY, "env=pendulum", "updater.critic=net.py:Moody", "updater.gradient_steps=2"),
    "qrdqn": (*REPLAY, "agent.quantiles=3", "updater.target_every=8"),
    "mappo": (*ROLLOUT, "env=simple_spread", "steps=144"),
    "horde": (*SHORT, "updater.horizon=16"),
}
GIVEN = """
    import torch

    class Shapes(torch.nn.Flatten):
        def __init__(self, in_channels, observation_shape, action_size, action_space):
            super().__init__()
            self.given = in_channels, observation_shape, action_size, action_space

    class Numbers(torch.nn.Module):
        def __init__(self, numbers):
            super().__init__()
            self.numbers = torch.nn.Parameter(torch.tensor(numbers).float())

        def forward(self, inputs):
            return self.numbers.repeat(len(inputs), 1)
"""


@pytest.fixture(autouse=True)
def users_file():
    shutil.copy(own_networks.__file__, "net.py")


def parts(env, agent, updater, agent_settings=None, context=None, **settings):
    context = runner.make_context(env.observation_space, env.action_space, **context or {})
    made = context.make("agent", agent, **agent_settings or {})
    return made, context.make("updater", updater, made, **settings), context


def batch_of(agent, *observations):
    rows = np.stack([agent.spaces.observation.encode(it) for it in observations])
    return Batch({"observation": rows, "reward": np.zeros(len(rows)), "action": np.zeros((len(rows), 1), np.float32)})


@pytest.mark.matrix
@pytest.mark.parametrize("agent", AGENTS)
def test_modules_of_ones_own_train_and_resume_exactly(agent):
    words = (f"agent={agent}", *MOODY, *AGENTS[agent])
    whole = train(*words, "run_dir=whole")
    assert fingerprint(in_pieces(*words, "run_dir=pieces", stop_after=20)) == fingerprint(whole)
    (saved,) = provisional.read_policy(whole.policy_file)["behaviours"].values()
    assert saved["weights"]["encoder.network.module.layers.0.weight"].shape[0] == 4
    head = "heads.nets.shaping" if agent == "horde" else "head"
    assert f"{head}.module.layers.1.running_mean" in saved["weights"]


def test_each_networks_code_counts_in_the_identity_and_runs_only_where_it_is_named():
    for name in ("actor", "critic"):
        shutil.copy("net.py", f"{name}.py")
    run = train(
        *TINY, "encoder._target_=net.Moody", "agent.network=actor.py:Moody", "updater.critic._target_=critic.Moody"
    )
    assert sorted(run.record["identity"]["code"]) == ["actor.py", "critic.py", "net.py"]
    for name in ("actor", "critic"):
        sys.modules.pop(name)
        Path(f"{name}.py").write_text(Path("net.py").read_text() + f"\nopen('{name} ran', 'w').close()")
    with pytest.raises(runner.InputError, match=r"plugins=\['actor.py:Moody'\]"):
        runner.load_policy(run.policy_file, plugins=["net:Moody"])
    assert not list(Path().glob("* ran"))
    assert runner.load_policy(run.policy_file, plugins=["net:Moody", "actor.py"]).act(np.zeros(4)) in (0, 1)
    assert list(Path().glob("* ran")) == [Path("actor ran")]


def test_twin_critics_have_weights_of_their_own_and_may_take_the_action_apart():
    _, sac, _ = parts(Secret(continuous=True), "squashed", "sac", critic="own_networks:Apart")
    first, second = (it.module.product for it in sac.critics.nets)
    assert first.weight.shape == (1, 6, 1) and not torch.equal(first.weight, second.weight)
    features, action = torch.arange(12.0).reshape(2, 6), torch.tensor([[0.5], [-1.0]])
    torch.testing.assert_close(sac.critics(features, action)[1], second(features, action))


def test_a_critic_of_ones_own_values_each_discrete_action_from_keys_of_its_own():
    agent, sac, context = parts(
        Secret(), "squashed", "sac", critic="own_networks:Moody", critic_observes=["secret"], warmup=0
    )
    sac.observe(context.random_steps(agent, 4))
    assert sac.update()
    assert sac.critics.nets[0].module.layers[-1].out_features == 2


def test_an_encoder_that_asks_for_the_space_gets_the_envs_own_keys():
    env = Secret(camera=True)
    context = runner.make_context(env.observation_space, CHOICE, encoder="own_networks:ByKey")
    agent, observation = context.make("agent", "stochastic"), env.reset(seed=0)[0]
    seen = {}
    agent.encoder.network.module.register_forward_pre_hook(lambda _, inputs: seen.update(*inputs))
    assert agent.features(batch_of(agent, observation)).shape == (1, agent.encoder.size) == (1, 2 * 7 * 7 + 3)
    np.testing.assert_allclose(seen["camera"][0], observation["camera"].transpose(2, 0, 1) / 255, rtol=1e-6)
    assert seen["state"][0].tolist() == observation["state"].tolist()
    assert seen["aside"][0].argmax() + 1 == observation["aside"]


def test_an_encoder_of_images_is_given_each_shape_that_it_asks_for():
    write("given.py", GIVEN)
    context = runner.make_context(gym.spaces.Box(0, 255, (5, 6, 3), np.uint8), BOX, encoder="given.py:Shapes")
    assert context.make("agent", "stochastic").encoder.network.module.given == (3, (3, 5, 6), 3, BOX)


def test_a_network_gives_the_states_value_before_the_advantages_and_the_means_before_their_spreads():
    def outputs(kind, actions, exploration, numbers, **settings):
        context = runner.make_context(BOX, actions, exploration=exploration)
        agent = context.make("agent", kind, network={"name": "given.py:Numbers", "numbers": numbers}, **settings)
        return agent, agent.features(agent.sample_batch())

    write("given.py", GIVEN)
    dueling, features = outputs("action_values", CHOICE, "epsilon_greedy", [10, 1, 3], dueling=True)
    assert dueling.values(features)[0].tolist() == [9, 11]
    sac, features = outputs("squashed", gym.spaces.Box(-1, 1, (2,)), "own", [0.5, -1, -15, -15])
    assert sac.sample(features, np.random.default_rng(0))[0][0].tolist() == pytest.approx(np.tanh([0.5, -1]), abs=1e-4)


def test_a_shape_reaches_an_argument_of_any_name_and_in_features_means_a_flat_input():
    named = {"name": "own_networks:Foreign", "obs_dim": "in_features"}
    context = runner.make_context(Secret(camera=True).observation_space, CHOICE, encoder=named)
    agent = context.make("agent", "stochastic", network=named | {"n_actions": "out_features"})
    assert [tuple(it.shape) for it in agent.parameters() if it.ndim == 2] == [(3, 6 + 9 * 9 * 3), (2, 3)]
    assert agent.features(agent.sample_batch()).shape == (2, 3)


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("agent.network=net.py:Fixed", "must give one float32 tensor [batch, 2], and for a batch of 3 it gave"),
        ("updater.critic=net.py:Fixed", "updater.critic=net.py:Fixed must give one float32 tensor [batch, 1]"),
        ("encoder=net.py:Fixed encoder.inputs=5", "fails on inputs of the shape [batch, 4]"),
        ("encoder=net.py:Foreign", "Give encoder.obs_dim=VALUE"),
        ("encoder=net.py:Moody encoder.widht=3", "Did you mean encoder.width?"),
        ("encoder=net.py:ByKey", "is given no image"),
        ("encoder=net.py", "encoder=net.py:MyEncoder"),
        ("agent.network=net.py:Secret", "is no subclass of torch.nn"),
        ("agent.network=net.py:Moody agent.network.out_features=3", "follows from the env"),
        ("updater.critic=net.py:Moody updater.critic_hidden=[3]", "updater.critic_hidden has no effect"),
        ("agent.network=net.py:Moody updater.critic=net.py:Moody agent.hidden=[3]", "agent.hidden has no effect"),
        ("agent.network=net.py:Moody updater.critic_hidden=[] agent.hidden=[3]", "agent.hidden has no effect"),
        ("agent.observes=[state]", "picks keys of a Dict"),
        ("env=net.py:Secret updater.critic_observes=[secrit]", "Did you mean secret?"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_before_training(capsys, words, cause):
    assert cause in refusal(capsys, *TINY, "callbacks=[]", *words.split())


@pytest.mark.parametrize("words", [("agent=reinforce", "updater.baseline=false"), ("agent=horde",)])
def test_layers_that_neither_an_actor_nor_a_critic_would_have_are_refused(capsys, words):
    own = ("callbacks=[]", "agent.network=net.py:Moody", "agent.hidden=[3]")
    assert "agent.hidden has no effect" in refusal(capsys, *SHORT, *words, *own)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize(
    ("name", "activation"),
    [("relu", nn.ReLU), ("elu", nn.ELU), ("gelu", nn.GELU), ("silu", nn.SiLU), ("leaky_relu", nn.LeakyReLU)],
)
def test_an_mlp_has_torchs_activations_and_layer_norm(name, activation, layer_norm):
    mlp, inputs = MLP(3, [5], 1, name, layer_norm=layer_norm), torch.linspace(-3, 3, 12).reshape(4, 3)
    plain = nn.Sequential(mlp.layers[0], nn.LayerNorm(5) if layer_norm else nn.Identity(), activation(), mlp.layers[1])
    found = [(net(inputs), torch.autograd.grad(net(inputs).sum(), mlp.layers[0].weight)) for net in (mlp, plain)]
    torch.testing.assert_close(*found)


def test_critics_have_their_own_sizes_and_the_agents_layer_norm():
    agent, td3, _ = parts(
        Secret(continuous=True),
        "deterministic",
        "td3",
        {"hidden": [4], "layer_norm": True},
        {"exploration": "gaussian"},
        critic_hidden=[7, 5],
    )
    sizes = [[it.normalized_shape for it in net.norms] for net in (agent.head, *td3.critics.nets)]
    assert sizes == [[(4,)], [(7,), (5,)], [(7,), (5,)]]


def test_the_residual_encoder_has_the_papers_layers_and_skips_a_silent_block():
    context = runner.make_context(gym.spaces.Box(0, 255, (21, 21, 3), np.uint8), CHOICE, encoder="impala")
    network = context.make("agent", "stochastic").encoder.networks["image0"]
    assert sum(isinstance(it, nn.Conv2d) for it in network.modules()) == 15
    assert network.dense.in_features == 32 * 3 * 3 and network(torch.ones(2, 3, 21, 21)).shape == (2, 256)
    block, maps = network.stages[0][1], torch.linspace(-1, 1, 64).reshape(1, 16, 2, 2)
    for parameter in block.second.parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(block(maps), maps)


@pytest.mark.slow
def test_a_critic_that_sees_the_secret_explains_the_return_and_the_actor_cannot_use_it():
    def trained(*words):
        task = (
            "env=net.py:Secret",
            "steps=768",
            "env.copies=4",
            "updater.horizon=32",
            "updater.lr=0.01",
            "log_every=1",
        )
        run = train(*task, "updater.epochs=4", "evaluator.episodes=100", *words)
        explained = [row["train/explained_variance"] for row, _ in run.metrics() if "train/explained_variance" in row]
        return runner.load_policy(run.policy_file), explained[-1]

    def actions(policy):
        return [policy.act({"aside": 1, "state": [0, 0], "secret": [it]}) for it in (-1, 1)]

    assert actions(trained()[0]) == [0, 1]
    assert trained("agent.observes=[state]")[1] < 0.2
    policy, explained = trained("agent.observes=[state]", "updater.critic_observes=[secret]", "agent.normalise=true")
    # The secret makes 1 of the return's variance, and the actor's luck 0.25.
    assert explained > 0.6
    assert actions(policy) == [policy.act({"state": [0, 0]})] * 2
    assert policy.act_batch({"state": np.zeros((2, 2)), "secret": [[-1], [np.nan]]}).tolist() == actions(policy)
    assert list(policy.observation_space.spaces) == ["state"]


@pytest.mark.parametrize(
    ("agent", "updater"), [("squashed", "sac"), ("deterministic", "td3"), ("deterministic", "ddpg")]
)
def test_action_critics_see_only_their_keys_and_the_policy_then_trains_the_encoder(agent, updater):
    env, own = Secret(continuous=True, camera=True), {"exploration": "gaussian"} if agent == "deterministic" else {}
    settings = {"critic_observes": ["camera", "secret"], "warmup": 0, "batch_size": 4, "buffer_size": 16}
    agent, updater, context = parts(
        env, agent, updater, {"observes": ["state"], "hidden": [8]}, {"encoder": "mlp", **own}, **settings
    )
    before = agent.encoder.layers.layers[0].weight.clone()
    updater.observe(context.random_steps(agent, 8))
    updater.update(), updater.update()
    assert not torch.equal(agent.encoder.layers.layers[0].weight, before)
    seen = env.reset(seed=0)[0]
    batch = batch_of(agent, seen, seen | {"state": -seen["state"]}, seen | {"secret": -seen["secret"]})
    values, actions = updater.estimate_values(batch), agent.act(batch.observation)[0][:, 0]
    assert [it == pytest.approx(values[0], abs=1e-6) for it in values] == [True, True, False]
    assert [it == pytest.approx(actions[0], abs=1e-6) for it in actions] == [True, False, True]


def test_stacked_frames_of_a_key_are_what_an_env_with_only_that_key_gives():
    env, context = Secret(), runner.make_context(Secret().observation_space, CHOICE)
    context = context.child(spaces=runner.Spaces(env.observation_space, CHOICE, frames=2))
    agent, (first, second) = context.make("agent", "stochastic", observes=["state"]), [env.reset()[0] for _ in range(2)]
    encode = agent.spaces.observation.encode
    assert agent.prepare(encode(second, encode(first))[None])[0].tolist() == [*first["state"], *second["state"]]


@pytest.mark.slow
def test_the_export_of_ones_own_networks_takes_only_the_actors_keys():
    words = ("env=net.py:Secret", "env.kwargs.camera=true", "env.kwargs.continuous=true", "agent.normalise=true")
    networks = ("encoder=net.py:ByKey", "agent.network=net.py:Moody", "updater.critic=net.py:Moody")
    run = train(*TINY, *words, *networks, "agent.observes=[state,camera]", "updater.critic_observes=[secret]")
    assert run_command(["export", str(run.dir), "--onnx", "policy.onnx"]) == 0
    space = Secret(camera=True).observation_space
    rows = [{key: space[key].sample() for key in ("state", "camera")} for _ in range(5)]
    given = {f"observation.{key}": np.stack([it[key] for it in rows]) for key in rows[0]}
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, given)
    policy = runner.load_policy(run.policy_file, plugins=["net.py"])
    np.testing.assert_allclose(exported, [policy.act(it) for it in rows], atol=1e-5)
