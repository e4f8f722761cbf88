"""`runner import ppo.yml ENV_ID`. The real Stable-Baselines3 says what its defaults are."""

import inspect
import math
from pathlib import Path

import pytest
import stable_baselines3 as sb3
from support import refusal, train, write

import runner
from runner.cli.main import run_command
from runner.parts.config import flatten
from runner_plugins.integrations.sb3.settings import DEFAULTS


def entry(algorithm, name, *lines):
    write(f"{algorithm}.yml", "\n  ".join([f"{name}:", "n_timesteps: !!float 6.4e1", *lines]))
    return "import", f"{algorithm}.yml", name, "--out", "out.yaml"


def settings(*words):
    assert run_command(words) == 0
    config = runner.compose(["out.yaml"])
    return flatten(config.plain())


def holds(found, expected):
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize("algorithm", [it for it in DEFAULTS if it not in ("tqc", "qrdqn")])
def test_the_defaults_are_those_of_stable_baselines3(algorithm):
    real = inspect.signature(getattr(sb3, algorithm.upper())).parameters
    assert DEFAULTS[algorithm] == {"n_envs": 1} | {
        name: real[name].default for name in DEFAULTS[algorithm] if name in real
    }


def test_an_empty_entry_turns_off_what_runner_adds():
    expected = {"preset": "none", "steps": 64, "env.copies": 1, "updater.horizon": 2048, "updater.lr": 3e-4}
    expected |= {"agent.normalise": False, "reward.env.scale": False, "env.masks": False, "env.id": "CartPole-v1"}
    holds(settings(*entry("ppo", "CartPole-v1")), expected)


def test_a_hindsight_entry_is_translated(capsys):
    her, options = "replay_buffer_class: HerReplayBuffer", "goal_selection_strategy='episode', n_sampled_goal=2,"
    informed = entry("sac", "Pendulum-v1", her, "replay_buffer_kwargs: dict(copy_info_dict=True)")
    assert "copy_info_dict" in refusal(capsys, *informed)
    found = settings(*entry("sac", "Pendulum-v1", her, f'replay_buffer_kwargs: "dict( {options} )"'))
    holds(found, {"replay.name": "her", "replay.strategy": "episode", "replay.goals": 2})


def test_a_ppo_entry_is_translated_and_trains():
    network = "dict(log_std_init=-2, activation_fn=nn.ReLU, ortho_init=False, net_arch=dict(pi=[8], vf=[4, 4]))"
    lines = ["n_envs: 2", "n_steps: 16", "learning_rate: lin_1e-3", "ent_coef: 0.01", f'policy_kwargs: "{network}"']
    lines += [
        "normalize: \"{'norm_reward': False}\"",
        "env_wrapper: [gymnasium.wrappers.TimeLimit: {max_episode_steps: 9}]",
    ]
    expected = {"updater.lr": "linear:0.001:0", "updater.entropy": 0.01, "agent.activation": "relu"}
    expected |= {"agent.hidden": [8], "updater.critic_hidden": [4, 4], "agent.orthogonal": False}
    # Pendulum's torque runs from −2 to 2.
    expected |= {"agent.log_std": pytest.approx(-2 - math.log(2)), "agent.normalise": True, "reward.env.scale": False}
    holds(settings(*entry("ppo", "Pendulum-v1", *lines)), expected)
    record = train("out.yaml").record
    assert (record["updates"], record["episodes"]) == (2, 6)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("algorithm", "name", "options"),
    [
        ("dqn", "CartPole-v1", {"train_freq": 4, "gradient_steps": 3}),
        ("sac", "Pendulum-v1", {"train_freq": 2, "gradient_steps": -1}),
    ],
)
def test_an_entry_takes_as_many_gradient_steps_as_stable_baselines3(algorithm, name, options):
    options |= {"learning_starts": 16, "batch_size": 4, "buffer_size": 64}
    lines = [f"{key}: {it}" for key, it in options.items()]
    settings(*entry(algorithm, name, "n_envs: 2", "policy_kwargs: dict(net_arch=[4])", *lines))
    env = sb3.common.env_util.make_vec_env(name, 2)
    model = getattr(sb3, algorithm.upper())("MlpPolicy", env, policy_kwargs={"net_arch": [4]}, **options).learn(64)
    assert train("out.yaml").record["gradient_steps"] == model._n_updates > 0


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("algorithm", "name", "lines", "expected"),
    [
        (
            "dqn",
            "CartPole-v1",
            ["exploration_fraction: 0.2"],
            {"exploration.epsilon": "linear:1:0.05:0.2", "updater.double": False},
        ),
        ("sac", "Pendulum-v1", ["ent_coef: 0.1"], {"updater.temperature": 0.1, "updater.learn_temperature": False}),
        ("sac", "Pendulum-v1", ["ent_coef: auto_0.1"], {"updater.temperature": 0.1, "updater.learn_temperature": True}),
        (
            "sac",
            "Pendulum-v1",
            ["use_sde: True", "train_freq: 32", "use_sde_at_warmup: True"],
            {"exploration.every": 32, "exploration.log_std": -3, "exploration.in_warmup": True},
        ),
        (
            "ppo",
            "Pendulum-v1",
            ["use_sde: True", "sde_sample_freq: 4", "target_kl: 0.02", "clip_range_vf: lin_0.5"],
            {"exploration.every": 4, "exploration.log_std": pytest.approx(-math.log(2))}
            | {"updater.target_kl": 0.02, "updater.value_clip": "linear:0.5:0"},
        ),
        (
            "tqc",
            "Pendulum-v1",
            ["top_quantiles_to_drop_per_net: 5", "policy_kwargs: dict(n_critics=1, n_quantiles=9)"],
            {"updater.drop": 5, "updater.critic_count": 1, "updater.quantiles": 9, "agent.hidden": [256, 256]},
        ),
        (
            "qrdqn",
            "CartPole-v1",
            ["policy_kwargs: dict(n_quantiles=9)"],
            {"agent.quantiles": 9, "exploration.epsilon": "linear:1:0.01:0.005", "updater.double": False},
        ),
        ("td3", "Pendulum-v1", [], {"exploration.sigma": 0, "agent.hidden": [400, 300], "updater.warmup": 100}),
        ("ddpg", "Pendulum-v1", ["noise_type: normal", "noise_std: 0.3"], {"exploration.sigma": 0.3}),
        ("a2c", "CartPole-v1", [], {"updater.optimiser.name": "torch.optim:RMSprop", "updater.optimiser.eps": 1e-5}),
    ],
)
def test_each_algorithms_own_settings_are_translated(algorithm, name, lines, expected):
    holds(settings(*entry(algorithm, name, *lines)), expected)


def test_an_atari_game_takes_the_entry_for_atari():
    pytest.importorskip("ale_py")
    wrapper = "env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]"
    entry("dqn", "atari", wrapper, "frame_stack: 4", "policy: CnnPolicy")
    expected = {"env.name": "atari", "env.id": "PongNoFrameskip-v4", "env.frame_stack": 4, "reward.env.clip": 1}
    expected |= {"encoder.name": "nature", "agent.hidden": []}
    holds(settings("import", "dqn.yml", "PongNoFrameskip-v4", "--out", "out.yaml"), expected)


def test_a_file_of_any_name_is_for_the_algorithm_that_is_named():
    words = entry("mine", "CartPole-v1")
    holds(settings(*words, "--algorithm", "a2c"), {"updater.name": "a2c", "updater.horizon": 5})


def test_the_default_entry_serves_an_env_that_exists_and_no_misspelt_one(capsys):
    write("ppo.yml", "{default: {n_timesteps: 5}, CartPole-v1: {n_timesteps: 7}}")
    assert "Did you mean CartPole-v1" in refusal(capsys, "import", "ppo.yml", "Cartpole-v1", "--out", "out.yaml")
    holds(settings("import", "ppo.yml", "Acrobot-v1", "--out", "out.yaml", "seed=4"), {"steps": 5, "seed": 4})


@pytest.mark.parametrize(
    ("algorithm", "line", "named"),
    [
        ("td3", "use_sde: True", "--without use_sde"),
        ("sac", "use_sde: True\n  policy_kwargs: dict(use_expln=True)", "--without use_expln"),
        ("ppo", "n_epoch: 3", "n_epoch=3"),
        ("ppo", "gamma: 1.5", "updater.gamma"),
        ("ppo", "policy: MlpLstmPolicy", "MlpLstmPolicy"),
        ("ppo", "normalize: dict(clip_obs=5)", "clip_obs"),
        ("ppo", "env_wrapper: absent_package.Wrapper", "absent_package.Wrapper"),
        ("sac", "replay_buffer_class: MyReplayBuffer", "MyReplayBuffer"),
        ("sac", "policy_kwargs: dict(n_critics=5)", "n_critics=5"),
        ("ppo", "env_kwargs: {g: {_target_: os.mkdir, path: sprung}}", "_target_"),
        ("ppo", "env_kwargs: &loop {g: *loop}", "10,000 values"),
        ("ars", "gamma: 0.9", "ars"),
        ("ppo", "policy_kwargs: dict(net_arch=__import__('os').mkdir('sprung'))", "never run"),
        ("ppo", "normalize: __import__('os').mkdir('sprung')", "never run"),
        ("ppo", "gamma: !!python/object/apply:os.mkdir [sprung]", "not plain YAML"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name_and_no_code_is_run(algorithm, line, named, capsys):
    assert named in refusal(capsys, *entry(algorithm, "Pendulum-v1", line))


def test_a_wrapper_that_an_entry_names_is_not_imported(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write("trap.py", "import os\nos.mkdir('sprung')")
    assert run_command(entry("ppo", "Pendulum-v1", "env_wrapper: trap.Wrapper")) == 0
    assert "trap:Wrapper" in Path("out.yaml").read_text() and not Path("sprung").exists()


def test_the_file_says_what_was_left_out_and_another_file_is_not_written_over(capsys):
    words = (*entry("sac", "Pendulum-v1", "use_sde: True"), "--without", "use_sde")
    assert run_command(words) == 0 == run_command(words)
    assert "# Left out: use_sde" in Path("out.yaml").read_text()
    assert "exists" in refusal(capsys, *words, "seed=1")
