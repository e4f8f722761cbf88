import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from support import fingerprint, in_pieces, toy, train

import runner
from runner import InputError
from runner.config.compose import compose
from runner.core.streams import Streams
from runner.toolkit import Batch

TASKS = ("pixel_control", "reward_prediction", "value_replay")
BRIEF = ("evaluator.episodes=1", "evaluator.max_steps=5")
ENVS = """
import gymnasium as gym
import numpy as np

class Lamp(gym.Env):
    '''Action 1 switches the top left quarter of the image. Each episode is cut after ten steps.'''
    observation_space = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.image, self.time = np.zeros((8, 8, 1), np.uint8), 0
        return self.image, {}

    def step(self, action):
        self.time += 1
        self.image[:4, :4] ^= 255 * int(action)
        return self.image, 1.0, False, self.time == 10, {}

class Omen(gym.Env):
    '''The tenth step pays the sign that was shown two observations before it.'''
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = self.np_random.choice([-1, 1]), 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        return np.array([self.sign * (self.time == 7)]), self.sign * (self.time == 10), self.time == 10, False, {}
"""


@pytest.fixture(autouse=True)
def envs(scratch_folder):
    Path("envs.py").write_text(ENVS)


def trained_alone(task, env, *settings, steps=300):
    """A behaviour whose one auxiliary task has been trained on random play, and nothing else has."""
    config = compose(["agent=a2c", f"env=envs.py:{env}", "agent.normalise=false", f"aux=[{task}]", *settings])
    context = runner.Context(config, Streams(0))
    world = context.build(config.part("env"))
    world.start()
    behaviour = runner.Behaviour(context.child("it", behaviour="default", spaces=world.spaces("default")))
    collector = runner.Collector(world, lambda _: behaviour.agent, np.random.default_rng(0))
    part, optimiser = behaviour.updater.aux.parts[task], behaviour.updater.optimiser
    optimiser.betas = (0.9, 0.999)
    for _ in range(20):
        for _ in range(3):
            collector.tick()
        behaviour.observe(collector.take("default"))
    for step in range(steps):
        optimiser.minimise(part.loss(None, None), 0.01 * (1 - step / steps))
    return behaviour, part


def test_pixel_control_values_the_action_that_changes_each_cell():
    settings = ("aux.pixel_control.gamma=0.5", "aux.pixel_control.sequence=1", "aux.pixel_control.sequences=32")
    _, part = trained_alone("pixel_control", "Lamp", *settings)
    with torch.no_grad():
        values = part.values(Batch({"observation": np.zeros((1, 1, 8, 8), np.uint8)}))[0].numpy()
    # Switching for ever is worth 1 / (1 − γ), and waiting one step first is worth γ times that.
    assert values == pytest.approx(np.array([[1, 0, 0, 0], [2, 0, 0, 0]]), abs=0.05)


@pytest.mark.parametrize(("history", "low", "high"), [(3, 0, 0.02), (2, 0.6, 1.2)])
def test_reward_prediction_needs_a_history_that_reaches_the_omen(history, low, high):
    _, part = trained_alone("reward_prediction", "Omen", f"aux.reward_prediction.history={history}", steps=150)
    assert low <= np.mean(part.losses[-30:]) <= high
    assert np.mean([part.recent.columns["reward"][part.draw()[:, -1]] != 0 for _ in range(5)]) == 0.5


def test_value_replay_alone_teaches_the_critic_through_time_limits():
    behaviour, _ = trained_alone("value_replay", "Lamp", "updater.gamma=0.9", "reward.env.scale=false")
    value = behaviour.updater.critic.of(Batch({"observation": np.zeros((1, 1, 8, 8), np.uint8)}))
    assert value.item() == pytest.approx(10, abs=0.2)


@pytest.mark.slow
def test_unreal_resumes_bit_for_bit_and_each_task_reaches_the_agent():
    settings = ("agent=unreal", "env=envs.py:Lamp", "env.frame_stack=2", "steps=400", *BRIEF)
    settings += tuple(f"aux.{task}.buffer_size=150" for task in TASKS)
    whole = fingerprint(train(*settings, "run_dir=whole"))
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=200)) == whole
    for task in TASKS:
        assert fingerprint(train(*settings, f"aux.{task}.weight=0"))[0] != whole[0]


def test_the_tasks_serve_an_updater_that_replays():
    settings = ("agent=dqn", "env=envs.py:Lamp", "encoder=conv", "updater.warmup=20", "steps=60", *BRIEF)
    run = train(*settings, "aux=[pixel_control,reward_prediction]")
    assert run.curve("aux/pixel_control/loss") and fingerprint(run)[0] != fingerprint(train(*settings))[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("agent=unreal", "env=cartpole"), "aux.pixel_control needs an image"),
        (("agent=unreal", "env=envs.py:Lamp", "aux.pixel_control.cell=9"), "at most 8"),
        (("agent=dqn", *toy("Constant"), "aux=[value_replay]"), "updater=dqn has none"),
        (("agent=trpo", "aux=[reward_prediction]"), r"aux=\[reward_prediction\] would train it"),
    ],
)
def test_a_task_that_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        train(*settings)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_unreal_learns_minigrid_from_pixels_and_every_auxiliary_loss_falls():
    runs = [train("+experiment=unreal_pixels", f"seed={seed}") for seed in (11, 12, 13)]
    assert statistics.median(run.record["eval"]["mean"] for run in runs) >= 0.9
    for run in runs:
        for task in TASKS:
            first, *_, last = np.array_split([loss for _, loss in run.curve(f"aux/{task}/loss")], 5)
            assert last.mean() < first.mean(), task
