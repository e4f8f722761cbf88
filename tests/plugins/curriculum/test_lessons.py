"""A lesson is passed on a fair sample of its own episodes, and its parameters reach all that follows from them."""

import math

import gymnasium as gym
import numpy as np
import pytest
import toy_games
from support import refusal, train, write

import runner
from runner_plugins.envs import parameters

PAID = ("env=gym", f"env.id={toy_games.__file__}:Paid", "env.copies=2", "updater.horizon=5", "updater.epochs=1")
#: Half of the episodes end at once and pay 1. The others take 20 steps and pay nothing.
TOSS = """
import gymnasium as gym, numpy as np

class Toss(gym.Env):
    observation_space, action_space, chance = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2), 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lucky, self.time = self.np_random.random() < self.chance, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), float(self.lucky), self.lucky or self.time == 20, False, {}
"""


def lessons(*texts):
    return "+coach=curriculum", f"coach.curriculum.lessons=[{','.join(f'{{{text}}}' for text in texts)}]"


def starts(run):
    return [lesson["name"] for lesson in run.record["notes"].get("lessons", [])]


@pytest.mark.slow
@pytest.mark.parametrize(("needed", "passed"), [(0.7, False), (0.3, True)])
def test_the_short_episodes_that_end_first_do_not_pass_a_lesson(needed, passed):
    write("toss.py", TOSS)
    plan = lessons(f"parameters:{{chance:0.5}},until_return:{needed}", "name:next")
    words = ("env=gym", "env.id=toss.py:Toss", "env.copies=128", "updater.horizon=2", "updater.epochs=1")
    assert bool(starts(train(*words, *plan, "updater.batch_size=256", "steps=6400"))) == passed


@pytest.mark.matrix
@pytest.mark.parametrize("trainer", ["steps", "episodes", "threaded", pytest.param("pool", marks=pytest.mark.slow)])
def test_a_lesson_does_not_pass_on_episodes_of_the_one_before(trainer):
    rich, poor = "parameters:{pay:10,length:3},until_return:5", "name:poor,parameters:{pay:0},until_return:1"
    plan = lessons(f"{rich},min_episodes:1", f"{poor},min_episodes:1", "name:last")
    assert starts(train(*PAID, *plan, "steps=80", f"trainer={trainer}")) == ["poor"]


def test_the_best_policy_of_a_curriculum_is_not_that_of_its_easiest_lesson():
    plan = lessons("parameters:{pay:10},until_progress:0.3,min_episodes:1", "parameters:{pay:1}")
    run = train(*PAID, *plan, "steps=100")
    assert runner.provisional.read_policy(run.checkpoints / "best.safetensors")["steps"] == 100


def test_cartpole_moves_as_its_equations_say_for_the_lessons_pole():
    env = gym.make("CartPole-v1").unwrapped
    for pole, half in ((0.5, 2.0), (0.25, 1.0)):
        parameters.reset([env], 0, {"masspole": pole, "length": half})
        env.state = np.zeros(4)
        # Barto, Sutton and Anderson 1983, upright and at rest: a cart of 1 kg is pushed with 10 N for 0.02 s.
        total = 1 + pole
        turning = -(10 / total) / (half * (4 / 3 - pole / total))
        moving = (10 - pole * half * turning) / total
        assert env.step(1)[0] == pytest.approx([0, 0.02 * moving, 0, 0.02 * turning])


class Base(gym.Env):
    def reset(self, *, seed=None, options=None):
        return 0, {}


class Room(Base):
    def __init__(self, size=4, limit=None, config=None):
        config = config or {"speed": 2}
        area = size * size
        self.size, self.speed = int(size), config["speed"]
        self.goal = (size - 1, size - 1)
        self.cells = np.zeros(area).astype(np.int8)
        self.diagonal = math.hypot(*self.goal) / config["speed"]
        if limit is None:
            limit = 10 * area
        self.limit = limit
        if size > 5:
            self.kind = "hall"
        else:
            self.kind = "closet"
        self._furnish()

    def _furnish(self):
        self.lamps = self.size // 2


@pytest.mark.parametrize("made_with", [{}, {"limit": 7}])
def test_an_env_in_a_lesson_is_as_one_made_with_its_parameters(made_with):
    env = Room(**made_with)
    for size, speed in ((9, 2), (3, 5), (4, 2)):
        parameters.reset([env], 0, {"size": size, "speed": speed})
        np.testing.assert_equal(vars(env), vars(Room(size, config={"speed": speed}, **made_with)))
        env.cells[0] = 1


class Opened(Base):
    def __init__(self, size=4):
        self.size, self.simulator = size, gym.spaces.Discrete(size)


class Looped(Base):
    def __init__(self, size=4):
        self.size, self.walls = size, []
        for place in range(size):
            self.walls.append(place)


class Scaled(Base):
    def __init__(self, size=4, factor=2):
        self.size, self.limit = size, size * factor


@pytest.mark.parametrize(("cls", "name"), [(Opened, "simulator"), (Looped, "walls"), (Scaled, "limit")])
def test_a_value_that_would_go_stale_is_refused_unless_reset_sees_to_it(cls, name):
    with pytest.raises(runner.InputError, match=f"works out {name} from size"):
        parameters.reset([cls()], 0, {"size": 9})

    class Mended(cls):
        def reset(self, *, seed=None, options=None):
            return options.copy()["size"], {}

    assert parameters.reset([Mended()], 0, {"size": 9})[0] == 9


def test_a_parameter_that_would_do_nothing_is_refused_before_training(capsys):
    assert "has no attribute gravty" in refusal(capsys, "env=cartpole", *lessons("parameters:{gravty:3}"))
