"""IQL and TD3+BC: their papers' arithmetic, and learning from Minari datasets with and without a simulator."""

import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from support import fingerprint, in_pieces, train, write

import runner
from runner.cli.main import run_command
from runner.identity.hashing import identify
from runner.toolkit import Batch

NAME = "logs/test-v0"
STATE, FORCE = gym.spaces.Box(-100, 100, (1,)), gym.spaces.Box(-2, 2, (1,))
SMALL = (f"trainer.demos={NAME}", "preset=none", "agent.hidden=[16]", "updater.batch_size=64")
FAST = (*SMALL, "updater.lr=linear:2e-2:0", "updater.tau=0.3")
AGENTS = pytest.mark.parametrize("agent", ["iql", "td3bc"])


@pytest.fixture(autouse=True)
def local_datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def game(observations, actions, rewards, terminated=True):
    last = np.arange(len(rewards)) == len(rewards) - 1
    ends = {"terminations": last & terminated, "truncations": last & (not terminated)}
    return EpisodeBuffer(observations=observations, actions=actions, rewards=rewards, **ends)


def step(state, force, reward, terminated=True):
    return game(np.full((2, 1), state, np.float32), np.full((1, 1), force, np.float32), [reward], terminated)


def log(games, observation=STATE, action=FORCE, name=NAME):
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(name, games, observation_space=observation, action_space=action)


class Last:
    @runner.hookimpl
    def on_train_end(self, run):
        self.behaviour = run._run.behaviours["default"]

    def values(self, *states):
        rows = {"observation": np.float32(states)[:, None], "action": np.zeros((len(states), 1), np.float32)}
        with torch.no_grad():
            return np.ravel(self.behaviour.updater.estimate_values(Batch(rows | {"reward": np.zeros(len(states))})))


def test_iql_settles_at_the_expectile_and_copies_the_better_action_though_it_lies_on_a_bound():
    log([step(1, -2, 0), step(1, 2, 10)])
    run = train(
        "agent=iql", *FAST, "steps=300", "updater.expectile=0.7", "agent.normalise=false", callbacks=[last := Last()]
    )
    assert last.values(1) == pytest.approx([7], abs=0.25)
    assert runner.load_policy(run.dir).act(np.ones(1, np.float32)) == pytest.approx([2], abs=0.1)
    assert run.record["eval"]["mean"] is None
    assert not [key for key in run.frame() if "return" in key]


def test_iql_copies_a_row_only_as_far_as_prioritised_drawing_weighs_it():
    context = runner.make_context(STATE, FORCE)
    agent = context.make("agent", "stochastic", hidden=[4])
    updater = context.make("updater", "iql", agent)
    updater.observe(context.random_steps(agent, 16))
    sample, losses = updater.sample(8), []
    for weight in (1, 0.25):
        sample.weight = np.full(8, weight, np.float32)
        losses.append(updater.learn(sample, 0.0)["policy_loss"].item())
    assert losses[1] == pytest.approx(losses[0] / 4)


def test_td3bc_weighs_the_value_by_alpha_over_its_mean_size():
    context = runner.make_context(STATE, FORCE, exploration="gaussian")
    agent = context.make("agent", "deterministic", hidden=[4])
    updater = context.make("updater", "td3bc", agent)
    values = torch.tensor([[-4.0], [6.0]], requires_grad=True)
    updater.critics = lambda *_, **__: [values]
    features = torch.zeros(2, 1)
    loss = updater.policy_loss(features, Batch({"action": agent.greedy(features).detach().numpy() + 0.5}))
    loss.backward()
    # The weight is 0.5. It multiplies the mean value, 1, and takes no gradient itself.
    assert (loss.item(), values.grad.ravel().tolist()) == (pytest.approx(0.25 - 0.5), [-0.25, -0.25])


@pytest.mark.matrix
@AGENTS
def test_a_time_limit_in_the_log_is_no_end(agent):
    forces = (-2, -1, 0, 1, 2)
    log([step(state, force, 1, terminated=state > 0) for state in (-1, 1) for force in forces])
    train(f"agent={agent}", *FAST, "steps=300", "updater.gamma=0.5", callbacks=[last := Last()])
    assert last.values(-1, 1) == pytest.approx([2, 1], abs=0.15)


@pytest.mark.matrix
@AGENTS
def test_a_dict_log_resumes_exactly_and_is_standardised_from_the_first_update(agent):
    rng, space = np.random.default_rng(0), gym.spaces.Dict(near=STATE, far=STATE)
    seen = {"far": rng.normal(50, 5, (9, 1)).astype(np.float32), "near": rng.normal(size=(9, 1)).astype(np.float32)}
    log([game(seen, rng.uniform(-3, 3, (8, 1)).astype(np.float32), rng.normal(size=8))], space)
    words = (f"agent={agent}", *SMALL, "steps=6", "updater.n_step=2")
    whole = train(*words, callbacks=[last := Last()])
    assert fingerprint(in_pieces(*words, "run_dir=pieces", stop_after=3)) == fingerprint(whole)
    assert last.behaviour.agent.normaliser.mean.tolist() == pytest.approx([it[:8].mean() for it in seen.values()])
    assert np.abs(last.behaviour.updater.replay.batch(np.arange(8)).action).max() == 1


@pytest.mark.slow
def test_iql_learns_discrete_actions_where_cloning_takes_the_commoner():
    choices = [game(np.zeros((2, 1), np.float32), np.array([it]), [float(it)]) for it in (0, 0, 0, 1)]
    log(choices, action=gym.spaces.Discrete(2))
    runs = train("agent=iql", *FAST, "steps=200"), train("agent=bc", *SMALL, "steps=200")
    assert [runner.load_policy(it.dir).act(np.zeros(1, np.float32)) for it in runs] == [1, 0]


def test_the_rewards_of_a_log_identify_a_run_that_learns_from_them():
    for reward in (1, 2):
        log([step(0, 0, reward)], name=f"logs/test-v{reward}")
    logs = ("trainer.demos=logs/test-v1", "trainer.demos=logs/test-v2")
    hashes = {
        agent: {identify(runner.compose([f"agent={agent}", "env=none", it])).hash for it in logs}
        for agent in ("iql", "bc")
    }
    assert (len(hashes["iql"]), len(hashes["bc"])) == (2, 1)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "reward", "message"),
    [
        ("updater.buffer_size=1", 0, "Give updater.buffer_size=2 or more"),
        ("seed=0", np.nan, "Game 1 in .* has a reward that is NaN"),
        ("stop_at_return=1", 0, "needs an env to score"),
        ("evaluator.every=10", 0, "env=none has nothing to score"),
        ("updater.warmup=5", 0, "the agent plays no steps"),
        ("env=pendulum", 0, "Choose the env that they were played in"),
    ],
)
def test_what_cannot_work_is_refused_before_training(words, reward, message, tmp_path):
    log([step(0, 0, 0), step(0, 0, reward)])
    with pytest.raises(runner.InputError, match=message):
        train("agent=iql", *SMALL, words)
    assert not (tmp_path / "runs").exists()


@pytest.fixture
def pendulum_games():
    assert (
        run_command(["record", "env=pendulum", "env.max_episode_steps=10", "demos=games", "episodes=2", "by=random"])
        == 0
    )


@pytest.mark.slow
@AGENTS
def test_a_policy_that_was_trained_without_an_env_is_scored_later_as_it_would_have_been(agent, pendulum_games):
    words = (f"agent={agent}", *SMALL, "trainer.demos=games", "steps=5")
    blind, scored = train(*words), train(*words, "env=pendulum")
    assert runner.evaluate(blind.dir, "env=pendulum").mean == scored.record["eval"]["mean"]
    with pytest.raises(runner.InputError, match="as env=NAME"):
        runner.evaluate(blind.dir)
    runner.export(blind.dir, "blind.onnx")


@pytest.mark.matrix
@pytest.mark.parametrize("online", ["agent: sac", "agent: td3, replay.demos: games", "agent: iql, trainer: steps"])
def test_iql_goes_on_online_with_its_policy_its_critics_and_its_log_once(online, pendulum_games, capsys):
    write(
        "online.yaml",
        f"""
        env: {{name: pendulum, max_episode_steps: 10}}
        evaluator.episodes: 1
        stages:
          - {{agent: iql, steps: 4}}
          - {{{online}, steps: 8, updater.warmup: 4}}
        """,
    )
    train("online.yaml", *SMALL, "trainer.demos=games", callbacks=[last := Last()])
    assert "From iql it keeps: policy, normaliser, critics, replay." in capsys.readouterr().err
    assert len(last.behaviour.updater.replay) == 20 + 8


def test_a_replay_of_ones_own_takes_demos_and_the_normaliser_sees_them(pendulum_games):
    write("mine.py", "import runner\nclass Mine(runner.ReplayBuffer): ...")
    words = ("agent=sac", "env=pendulum", "env.max_episode_steps=10", "agent.normalise=true", *SMALL[1:], "steps=4")
    train(*words, "replay._target_=mine.py:Mine", "replay.demos=games", "updater.warmup=2", callbacks=[last := Last()])
    assert (len(last.behaviour.updater.replay), last.behaviour.agent.normaliser.count.item()) == (24, 24)
