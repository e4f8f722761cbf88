import gymnasium as gym
import numpy as np
import pytest
import torch
from support import fingerprint, in_pieces, toy, train

import runner
from runner.parts import replay_updater
from runner_plugins.algorithms.dqn import DQN

SMALL = ("preset=none", "agent.hidden=[16]", "updater.batch_size=16", "updater.warmup=50", "evaluator.episodes=1")
VARIANTS = {
    "dqn": ("agent=dqn", "updater.prioritised=true", "updater.n_step=3", "agent.dueling=true", "agent.normalise=true"),
    "softmax": ("agent=dqn", "exploration=softmax", "updater.buffer_size=100", "env.copies=3"),
    "ddpg": ("agent=ddpg", "env=pendulum", "exploration=ornstein_uhlenbeck"),
    "td3": ("agent=td3", "env=pendulum", "updater.prioritised=true"),
    "sac": ("agent=sac", "env=pendulum", "reward.env.scale=true"),
    "discrete sac": ("agent=sac", "env=gym", "env.id=Taxi-v4", "updater.prioritised=true"),
    "tqc": ("agent=tqc", "env=pendulum", "updater.prioritised=true", "updater.critic_count=3"),
    "qrdqn": ("agent=qrdqn", "updater.prioritised=true", "updater.n_step=3", "agent.dueling=true"),
}


class Inside:
    """Keeps the updater, to look at after the run."""

    @runner.hookimpl
    def on_train_end(self, run):
        self.updater = run._run.behaviours["default"].updater


@pytest.mark.matrix
@pytest.mark.parametrize("name", VARIANTS)
def test_replay_priorities_noise_and_targets_resume_exactly(name):
    settings = (*SMALL, *VARIANTS[name], "steps=230")
    assert fingerprint(in_pieces(*settings, "run_dir=a", stop_after=131)) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("more", "sizes"),
    [
        ((), {80}),
        (("updater.n_step=3", "updater.double=false"), {80}),
        (("updater.batch_size=4096",), {8192, 4096}),
        (("updater.prioritised=true",), {16}),
        (("updater.target_every=null", "updater.tau=0.5"), {16}),
    ],
)
def test_batches_are_drawn_as_one_only_where_that_changes_nothing(more, sizes, monkeypatch):
    settings = ("agent=dqn", *SMALL, "updater.gradient_steps=5", "updater.update_every=10", "steps=100", *more)
    asked, bootstrap = set(), DQN.bootstrap
    monkeypatch.setattr(DQN, "bootstrap", lambda self, sample: asked.add(len(sample.end)) or bootstrap(self, sample))
    together = train(*settings, "run_dir=a")
    assert asked == sizes
    monkeypatch.setattr(replay_updater, "_BYTES_AT_ONCE", 0)
    assert fingerprint(train(*settings, "run_dir=b")) == fingerprint(together)


def test_an_updater_with_samples_of_its_own_gets_them_as_it_made_them(monkeypatch):
    def sample(self, size):
        drawn = runner.ReplayUpdater.sample(self, size)
        drawn.batch.reward = drawn.batch.reward + 100
        return drawn

    rewards = []
    monkeypatch.setattr(DQN, "sample", sample, raising=False)
    monkeypatch.setattr(DQN, "learn", lambda self, sample, lr: rewards.append(sample.batch.reward.tolist()) or {})
    train("agent=dqn", *SMALL, "updater.gradient_steps=3", "updater.update_every=60", "steps=60")
    assert rewards == [[101] * 16] * 3


@pytest.mark.parametrize("wrong", [lambda rows: (rows, rows), lambda rows: np.stack([rows, rows])])
def test_a_bootstrap_that_is_not_by_rows_is_refused(wrong, monkeypatch):
    monkeypatch.setattr(DQN, "bootstrap", lambda self, sample: wrong(sample.reward))
    with pytest.raises(ValueError, match=r"for 16 rows\. It must give one array"):
        train("agent=dqn", *SMALL, "steps=60")


def test_updates_syncs_and_saves_keep_their_own_cadence():
    saves = set()

    class Saves(Inside):
        @runner.hookimpl
        def on_boundary(self, run):
            saves.update(run.folder.checkpoints.glob("state-*"))

    cadence = (
        "updater.warmup=10",
        "updater.update_every=4",
        "updater.target_every=25",
        "callbacks.checkpoint.every=50",
    )
    run = train("agent=dqn", *SMALL, *cadence, "steps=100", callbacks=[inside := Saves()])
    assert (run.record["updates"], inside.updater.syncs) == (23, 4)
    assert len(saves | set(run.checkpoints.glob("state-*"))) == 2


def test_a_sync_fires_when_its_interval_is_crossed_and_not_hit():
    settings = ("env.copies=10", "updater.target_every=501", "updater.update_every=10", "steps=5010")
    train("agent=dqn", *SMALL, *settings, callbacks=[inside := Inside()])
    assert inside.updater.syncs == 10


@pytest.mark.matrix
@pytest.mark.parametrize("agent", ["dqn", "ddpg", "td3", "sac"])
def test_critics_learn_10_when_only_a_time_limit_ends_episodes(agent):
    own = {"dqn": ("updater.update_every=1", "updater.target_every=null"), "sac": ("updater.temperature=1e-9",)}
    task = (*toy("Constant"), "env.max_episode_steps=4", f"env.kwargs.continuous={agent != 'dqn'}", "updater.gamma=0.9")
    rates = ("updater.lr=linear:0.03:0", "updater.tau=0.5", "steps=600", "log_every=20")
    run = train(f"agent={agent}", *SMALL, *task, *rates, *own.get(agent, ()))
    assert run.curve("train/value")[-1][1] == pytest.approx(10, abs=0.2)


class Forbidden(gym.Env):
    """Reward −1 until a time limit. The mask allows one of three actions, by the observation."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal()

    def deal(self):
        self.allowed = int(self.np_random.integers(3))
        return self.allowed, {"action_mask": np.arange(3) == self.allowed}

    def step(self, action):
        assert action == self.allowed
        self.time += 1
        observation, info = self.deal()
        return observation, -1.0, False, self.time == 4, info


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words", ["agent=dqn", "agent=dqn exploration=softmax", "agent=qrdqn agent.quantiles=2", "agent=sac updater.tau=1"]
)
def test_masks_are_honoured_in_exploring_targets_and_evaluation(words):
    rates = ("updater.lr=linear:0.03:0", "updater.update_every=1", "updater.target_every=5", "updater.gamma=0.9")
    task = ("env=gym", f"env.id={__file__}:Forbidden", "steps=600", "log_every=20")
    # A forbidden action is never trained, so a target that looked at its value would stay far above −10.
    assert train(*words.split(), *SMALL, *task, *rates).curve("train/value")[-1][1] == pytest.approx(-10, abs=0.2)


@pytest.mark.parametrize(("agent", "exploration"), [("squashed", "own"), ("deterministic", "gaussian")])
def test_continuous_actions_without_bounds_are_refused(agent, exploration):
    context = runner.make_context(gym.spaces.Discrete(2), gym.spaces.Box(0, np.inf, (1,)), exploration=exploration)
    with pytest.raises(runner.InputError, match="needs bounds on every action"):
        context.make("agent", agent)


@pytest.mark.parametrize(("name", "kind"), [("sac", "squashed"), ("tqc", "squashed"), ("ddpg", "deterministic")])
def test_only_the_critics_loss_trains_the_encoder_of_images(name, kind, monkeypatch):
    def moves(critics_learn):
        spaces = gym.spaces.Box(0, 255, (9, 9, 1), np.uint8), gym.spaces.Box(-1, 1, (1,))
        context = runner.make_context(*spaces, exploration="own" if kind == "squashed" else "gaussian")
        agent = context.make("agent", kind, hidden=[8])
        updater = context.make("updater", name, agent, warmup=0, batch_size=4, buffer_size=8)
        if not critics_learn:
            monkeypatch.setattr(updater.critic_optimiser, "minimise", lambda *_: None)
        updater.observe(context.random_steps(agent, 4))
        before = weights(agent)
        updater.update()
        return [not torch.equal(*pair) for pair in zip(before, weights(agent), strict=True)]

    def weights(agent):
        return [torch.cat([it.detach().flatten() for it in net.parameters()]) for net in (agent.encoder, agent.head)]

    assert (moves(critics_learn=True), moves(critics_learn=False)) == ([True, True], [False, True])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("agent=dqn", "env=pendulum"), "takes discrete actions.*\n.*agent=sac"),
        (("agent=tqc", "env=cartpole"), "agent=tqc takes continuous actions.*\n.*agent=dqn.*agent=sac"),
        (("agent=dqn", "updater=ppo"), "needs an agent that offers distributions"),
        (("agent=dqn", "exploration=gaussian"), "exploration=epsilon_greedy, exploration=softmax"),
        (("agent=dqn", "preset=none", "steps=1e13", "updater.buffer_size=1e13"), "GB. Use at most"),
        (("agent=dqn", "updater.target_every=5s"), "cannot be clock time"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(arguments, words, tmp_path):
    with pytest.raises(runner.InputError, match=words):
        train(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "bar"),
    [
        ("dqn", "cartpole", 495),
        ("sac", "pendulum", -170),
        ("td3", "pendulum", -170),
        ("ddpg", "pendulum", -170),
        ("tqc", "pendulum", -170),
        ("crossq", "pendulum", -170),
        ("droq", "pendulum", -170),
        ("qrdqn", "acrobot", -85),
        ("sac", "cartpole", 475),
    ],
)
def test_presets_reach_their_returns_on_two_of_three_seeds(agent, env, bar):
    runs = [train(f"agent={agent}", f"env={env}", f"seed={seed}", "evaluator.episodes=100") for seed in range(3)]
    print(agent, means := [run.record["eval"]["mean"] for run in runs])
    assert sorted(means)[1] >= bar
