"""`runner import MODEL.zip`, on models that the real Stable-Baselines3 has saved."""

import base64
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sb3_envs
import stable_baselines3 as sb3
import torch
from sb3_envs import Showing
from stable_baselines3.common import noise, utils
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from support import refusal, train
from torch import nn

import runner
from runner.cli.main import run_command
from runner.system.process_settings import limited_threads
from runner.toolkit import Batch
from runner.training.view import behaviours_of

SMALL = {
    "PPO": {"n_steps": 16, "batch_size": 8, "n_epochs": 1},
    "A2C": {},
    **{name: {"buffer_size": 64, "learning_starts": 8, "batch_size": 4} for name in ("DQN", "SAC", "TD3", "DDPG")},
}


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that wait for each other take a hundred times as long on a busy machine."""
    with limited_threads(1):
        yield


def saved(algorithm, shows="vector", takes="discrete", policy="MlpPolicy", network=None, wrap=None, **options):
    """A briefly trained model in model.zip."""
    env = DummyVecEnv([lambda: Showing(shows, takes)])
    network = {"net_arch": [12, 8]} | (network or {})
    options = SMALL[algorithm] | {"seed": 3, "device": "cpu", "policy_kwargs": network} | options
    model = getattr(sb3, algorithm)(policy, wrap(env) if wrap else env, **options).learn(16)
    with torch.no_grad():
        # A new policy's last layer is so small that its actions would hardly depend on the observation.
        for parameter in model.policy.action_net.parameters() if algorithm in ("PPO", "A2C") else ():
            parameter.normal_(0, 0.5)
    model.save("model.zip")
    return model


def words(shows="vector", takes="discrete"):
    env = (f"env={sb3_envs.__file__}:Showing", f"env.kwargs.shows={shows}", f"env.kwargs.takes={takes}")
    return "import", "model.zip", *env, "run_dir=imported", "callbacks=[]", "evaluator.episodes=2"


def imported(shows="vector", takes="discrete", *more):
    assert run_command([*words(shows, takes), *more]) == 0
    return runner.RunFolder("imported")


def observations(shows, count=1000):
    space = sb3_envs.SPACES[shows]()
    space.seed(0)
    return [space.sample() for _ in range(count)]


def batched(seen):
    return {key: np.array([it[key] for it in seen]) for key in seen[0]} if isinstance(seen[0], dict) else np.array(seen)


def assert_same_actions(model, shows, prepare=lambda it: it):
    seen, policy = observations(shows), runner.load_policy("imported")
    expected = model.predict(prepare(batched(seen)), deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1, "a policy with one action would prove nothing"
    np.testing.assert_allclose([policy.act(it) for it in seen], expected, atol=2e-5)


class Start:
    """Keeps the values of the run's critics, from before it learns."""

    def __init__(self, seen):
        self.seen = seen

    @runner.hookimpl
    def on_train_begin(self, run):
        (behaviour,) = behaviours_of(run).values()
        encoded = np.stack([behaviour.agent.spaces.observation.encode(it) for it in self.seen])
        batch = Batch(
            {"observation": encoded, "action": behaviour.agent.act(encoded)[0], "reward": np.zeros(len(encoded))}
        )
        with torch.no_grad():
            self.values = np.ravel(behaviour.updater.estimate_values(batch))
        self.temperature = getattr(behaviour.updater, "log_temperature", torch.zeros(1)).item()


def values_of(model, seen):
    inputs = model.policy.obs_to_tensor(batched(seen))[0]
    with torch.no_grad():
        if hasattr(model, "critic"):
            action = model.policy._predict(inputs, deterministic=True)
            return torch.stack(model.critic(inputs, action)).amin(0).ravel()
        return model.q_net(inputs).amax(1) if hasattr(model, "q_net") else model.policy.predict_values(inputs).ravel()


def train_on(*more, callbacks=()):
    return train("imported/config.yaml", "init_from=imported", "run_dir=more", "steps=32", *more, callbacks=callbacks)


def rewrite(name, content):
    with zipfile.ZipFile("model.zip") as archive:
        files = {it: archive.read(it) for it in archive.namelist()} | {name: content}
    with zipfile.ZipFile("model.zip", "w") as archive:
        for file, data in files.items():
            archive.writestr(file, data)


class Trap:
    """Unpickling it makes a folder."""

    def __reduce__(self):
        return os.mkdir, (os.path.abspath("sprung"),)


FEW = {"features_extractor_kwargs": {"features_dim": 16}}
SHARED = FEW | {"share_features_extractor": True}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("algorithm", "shows", "takes", "policy", "network"),
    [
        ("PPO", "vector", "lopsided", "MlpPolicy", {"net_arch": {"pi": [7], "vf": [5, 6]}, "activation_fn": nn.ReLU}),
        ("A2C", "dict", "multi", "MultiInputPolicy", {}),
        ("DQN", "discrete", "discrete", "MlpPolicy", {"activation_fn": nn.Tanh, "net_arch": [40]}),
        ("SAC", "vector", "lopsided", "MlpPolicy", {}),
        ("TD3", "dict", "lopsided", "MultiInputPolicy", {}),
        ("DDPG", "matrix", "lopsided", "MlpPolicy", {}),
        ("PPO", "last", "lopsided", "CnnPolicy", FEW | {"net_arch": None}),
        ("PPO", "vector", "discrete", "MlpPolicy", {"net_arch": None}),
        ("PPO", "multi", "binary", "MlpPolicy", {}),
        ("PPO", "grid", "lopsided", "MlpPolicy", {}),
        ("PPO", "grid", "lopsided", "MlpPolicy", {"normalize_images": False}),
        ("PPO", "codes", "lopsided", "MlpPolicy", {}),
        ("PPO", "camera", "lopsided", "MultiInputPolicy", {"features_extractor_kwargs": {"cnn_output_dim": 6}}),
        ("A2C", "first", "lopsided", "CnnPolicy", FEW),
        ("DQN", "camera", "discrete", "MultiInputPolicy", {"activation_fn": nn.Tanh}),
        ("SAC", "last", "lopsided", "CnnPolicy", SHARED),
        ("SAC", "vector", "lopsided", "MlpPolicy", {"net_arch": {"pi": [], "qf": [9, 4]}}),
        ("TD3", "vector", "lopsided", "MlpPolicy", {"net_arch": {"pi": [6], "qf": [9]}, "activation_fn": nn.ELU}),
        *(
            ("PPO", "vector", "lopsided", "MlpPolicy", {"activation_fn": it})
            for it in (nn.GELU, nn.SiLU, nn.LeakyReLU, nn.SELU, nn.Mish)
        ),
    ],
)
def test_a_model_gives_the_same_actions_and_training_goes_on_from_its_critics(algorithm, shows, takes, policy, network):
    model = saved(algorithm, shows, takes, policy, network)
    run = imported(shows, takes)
    assert_same_actions(model, shows)
    assert (run.record["status"], run.record["steps"]) == ("finished", model.num_timesteps)
    assert run.config["agent"]["name"] == algorithm.lower()

    start = Start(observations(shows, 20))
    more = train_on(callbacks=[start])
    np.testing.assert_allclose(start.values, values_of(model, start.seen), atol=1e-4)
    assert start.temperature == (model.log_ent_coef.item() if algorithm == "SAC" else 0)
    assert more.record["updates"] > 0 and more.record["weights_sha256"] != run.record["weights_sha256"]


def test_ppos_spread_is_the_same_in_the_envs_units():
    model = saved("PPO", takes="lopsided", network={"log_std_init": -1})
    imported("vector", "lopsided")
    half_ranges = [0.4, 2, 3]
    spread = runner.load_policy("imported").agent.log_std.exp().detach().numpy() * half_ranges
    np.testing.assert_allclose(spread, model.policy.log_std.exp().detach(), rtol=1e-5)


@pytest.mark.parametrize(
    ("shows", "policy"), [("vector", "MlpPolicy"), ("boxes", "MultiInputPolicy"), ("grid", "MlpPolicy")]
)
@pytest.mark.matrix
def test_stacked_frames_reach_the_same_weights(shows, policy):
    model = saved("PPO", shows, "lopsided", policy, wrap=lambda env: VecFrameStack(env, 3))
    imported(shows, "lopsided", "env.frame_stack=3")
    seen, ours = observations(shows, 3), runner.load_policy("imported")
    if isinstance(seen[0], dict):
        stack = {key: np.concatenate([it[key] for it in seen], -1) for key in seen[0]}
    else:
        stack = np.concatenate(seen, -1)
    np.testing.assert_allclose(
        [ours.act(it) for it in seen][-1], model.predict(stack, deterministic=True)[0], atol=2e-5
    )


@pytest.mark.matrix
@pytest.mark.parametrize(("algorithm", "shows"), [("PPO", "wide"), ("SAC", "wide"), ("PPO", "dict")])
def test_a_normalised_model_is_refused_without_its_statistics_and_acts_the_same_with_them(algorithm, shows, capsys):
    policy, keys = ("MultiInputPolicy", ["a"]) if shows == "dict" else ("MlpPolicy", None)
    model = saved(algorithm, shows, "lopsided", policy, wrap=lambda it: VecNormalize(it, norm_obs_keys=keys, epsilon=9))
    env = model.get_vec_normalize_env()
    assert "VecNormalize" in refusal(capsys, *words(shows, "lopsided"))
    arrays = {f"a.{name}": it for name, it in vars(env.obs_rms["a"]).items()} if keys else vars(env.obs_rms)

    np.savez("stats.npz", **arrays, clip_obs=5)
    assert "clip_obs" in refusal(capsys, *words(shows, "lopsided"), "--normaliser", "stats.npz")
    np.savez("stats.npz", **arrays, epsilon=env.epsilon, clip_obs=env.clip_obs, ret_var=env.ret_rms.var)
    run = imported(shows, "lopsided", "--normaliser", "stats.npz")
    assert_same_actions(model, shows, env.normalize_obs)
    assert run.config["reward"]["env"]["scale"]


@pytest.mark.slow
def test_an_imported_run_is_scored_exported_reported_and_continued(capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = saved("PPO", takes="lopsided")
    run = imported("vector", "lopsided")
    capsys.readouterr()
    assert run_command(["eval", "imported", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == run.record["eval"]["mean"]

    assert run_command(["export", "imported", "--onnx", "policy.onnx"]) == 0
    session, seen = onnxruntime.InferenceSession("policy.onnx"), batched(observations("vector", 50))
    actions = session.run(None, {session.get_inputs()[0].name: seen})[0]
    np.testing.assert_allclose(actions, model.predict(seen, deterministic=True)[0], atol=2e-5)

    train("imported/config.yaml", "run_dir=ours")
    assert run_command(["report", "imported", "ours"]) == 0
    assert "ppo (Stable-Baselines3)" in capsys.readouterr().out
    assert train("imported/config.yaml", "continue_from=imported", "run_dir=on", "steps=32").record["updates"] == 1


def test_a_folder_is_reused_only_for_the_same_model(capsys):
    saved("DQN")
    first = imported().record["id"]
    assert imported().record["id"] == first
    assert imported("vector", "discrete", "evaluator.episodes=3").record["id"] == first
    saved("DQN", network={"net_arch": [12, 8]}).learn(8).save("model.zip")
    assert "holds another run" in refusal(capsys, *words())


def test_critics_of_other_rewards_are_not_loaded(capsys):
    model = saved("PPO")
    imported()
    train_on("reward.env.scale=true", callbacks=[start := Start(observations("vector", 20))])
    assert "trained with reward.env.scale=false" in capsys.readouterr().err
    assert not np.allclose(start.values, values_of(model, start.seen), atol=0.01)


@pytest.mark.slow
def test_critics_with_a_cnn_of_their_own_are_named_and_the_actions_are_the_same(capsys):
    model = saved("SAC", "last", "lopsided", "CnnPolicy", FEW)
    assert imported("last", "lopsided").record["notes"]["imported"][0]["left_out"] == ["critics"]
    assert "a CNN of their own" in capsys.readouterr().err
    assert_same_actions(model, "last")


def test_the_models_settings_become_the_runs():
    drift = noise.OrnsteinUhlenbeckActionNoise(np.zeros(3), np.full(3, 0.5))
    rate = utils.LinearSchedule(1e-3, 1e-4, 0.5)
    saved("TD3", takes="lopsided", train_freq=(2, "episode"), gamma=0.9, learning_rate=rate, action_noise=drift)
    config = imported("vector", "lopsided").config
    assert [config["updater"][it] for it in ("update_every", "gamma", "lr")] == [
        "2episodes",
        0.9,
        "linear:0.001:0.0001:0.5",
    ]
    # Stable-Baselines3 takes steps of dt = 0.01.
    assert [config["exploration"][it] for it in ("sigma", "theta")] == pytest.approx([0.05, 0.0015])


@pytest.mark.parametrize("use_rms_prop", [True, False])
def test_a2c_keeps_the_optimiser_that_it_had(use_rms_prop):
    real = saved("A2C", use_rms_prop=use_rms_prop).policy.optimizer
    optimiser = imported().config["updater"]["optimiser"]
    assert (optimiser["name"], optimiser["eps"]) == (f"torch.optim:{type(real).__name__}", real.defaults["eps"])


def test_a_constant_in_a_closure_as_earlier_versions_saved_it_is_read():
    def constant_fn(val):
        def func(_):
            return val

        return func

    saved("PPO", clip_range=constant_fn(0.3))
    assert imported().config["updater"]["clip"] == 0.3


def test_no_pickle_in_the_data_is_loaded(capsys):
    model, trap = saved("DQN", learning_rate=lambda left: left / 10), pickle.dumps(Trap())
    data = json.loads(zipfile.ZipFile("model.zip").read("data"))
    for value in (it for it in data.values() if isinstance(it, dict) and ":serialized:" in it):
        value[":serialized:"] = base64.b64encode(trap).decode()
    rewrite("data", json.dumps(data))
    rewrite("policy.optimizer.pth", trap)
    assert imported().record["notes"]["imported"][0]["left_out"] == ["learning_rate", "train_freq"]
    assert "give updater.lr" in capsys.readouterr().err
    assert_same_actions(model, "vector")
    assert not Path("sprung").exists()
    pickle.loads(trap)
    assert Path("sprung").exists()


def test_no_pickle_among_the_tensors_or_the_statistics_is_loaded(capsys):
    saved("PPO")
    Path("vecnormalize.pkl").write_bytes(pickle.dumps(Trap()))
    np.savez("stats.npz", mean=np.array([Trap()]), var=np.ones(1))
    assert "numpy.savez" in refusal(capsys, *words(), "--normaliser", "vecnormalize.pkl")
    assert "stats.npz cannot be read" in refusal(capsys, *words(), "--normaliser", "stats.npz")
    torch.save({"weight": Trap()}, file := io.BytesIO())
    for content in (file.getvalue(), pickle.dumps(Trap())):
        rewrite("policy.pth", content)
        assert "policy.pth" in refusal(capsys, *words())
    assert not Path("sprung").exists()


class Own(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_sde": True, "network": {"squash_output": True}}, "squash_output"),
        ({"network": {"features_extractor_class": Own}}, "features_extractor_class"),
        ({"network": {"activation_fn": nn.Softsign}}, "Softsign"),
        ({"target_kl": 0.02, "clip_range_vf": lambda left: left}, "--without clip_range_vf"),
        ({"shows": "matrix"}, "(2, 3)"),
        ({"takes": "shifted"}, "acts in Box"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(options, named, capsys):
    saved("PPO", **{"takes": "lopsided"} | options)
    assert named in refusal(capsys, *words("vector", "lopsided"))


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("algorithm", "options"), [("PPO", {"clip_range_vf": 0.5}), ("SAC", {"network": {"clip_mean": 0.1}})]
)
def test_a_model_with_gsde_keeps_its_actions_and_its_spread(algorithm, options):
    model = saved(algorithm, takes="lopsided", use_sde=True, **options)
    imported("vector", "lopsided")
    assert_same_actions(model, "vector")
    agent, seen = runner.load_policy("imported").agent, torch.tensor(np.array(observations("vector", 5)))
    with torch.no_grad():
        if algorithm == "PPO":
            expected = model.policy.get_distribution(seen).distribution.stddev / torch.tensor(
                agent.spaces.action.radius
            )
        else:
            model.actor(seen)
            expected = model.actor.action_dist.distribution.stddev
        hidden, mean = agent.sde.split(agent.head, seen)
        np.testing.assert_allclose(agent.sde(mean, hidden).chunk(2, 1)[1].exp(), expected, rtol=1e-3)


def test_a_setting_is_left_out_only_on_request():
    saved("PPO", target_kl=0.02)
    assert imported("vector", "discrete", "--without", "target_kl").record["notes"]["imported"][0]["left_out"] == [
        "target_kl"
    ]


def test_bad_input_is_refused(capsys):
    assert "model.zip cannot be read" in refusal(capsys, *words())
    Path("model.zip").write_text("no zip")
    assert "not a model" in refusal(capsys, *words())
    saved("PPO")
    assert "env=" in refusal(capsys, "import", "model.zip")
    assert "agent.activation is decided" in refusal(capsys, *words(), "agent.activation=relu")
    np.savez("stats.npz", mean=np.zeros(4), var=np.ones(4))
    assert "shape (4,)" in refusal(capsys, *words(), "--normaliser", "stats.npz")
    rewrite("data", "{}")
    assert "damaged" in refusal(capsys, *words())


def test_a_model_of_one_of_gymnasiums_own_tasks_imports():
    model = sb3.PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu", **SMALL["PPO"])
    model.save("model.zip")
    assert run_command(["import", "model.zip", "env=CartPole-v1", "run_dir=imported", "callbacks=[]"]) == 0
    seen = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)
    expected = model.predict(seen, deterministic=True)[0]
    assert list(runner.load_policy("imported").act_batch(seen)) == list(expected) and len(set(expected)) == 2
