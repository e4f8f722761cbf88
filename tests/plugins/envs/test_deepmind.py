"""dm_env, the Control Suite, and DeepMind Lab on a stand-in."""

import ctypes.util
import sys
from pathlib import Path

import dm_env
import gymnasium as gym
import lab_stand_in
import numpy as np
import pytest
from dm_env import specs
from probing import small
from support import command, fingerprint, in_pieces, refusal, train, write

import runner
from runner_plugins.envs.dm_env import FromDmEnv, space_of
from runner_plugins.envs.gym_game import PLAYER

QUICK = (*small("ppo"), "evaluator.max_steps=5", "updater.epochs=1", "env.copies=1", "steps=96")
#: Its generator is unseeded, and its wages rise from one episode to the next.
OWN = """
import dm_env, numpy as np
from dm_env import specs

class Work(dm_env.Environment):
    def __init__(self):
        self._rng, self.wage = np.random.RandomState(), 0

    def observation_spec(self):
        return {"place": specs.Array((), float), "clock": specs.BoundedArray((1,), np.int32, 0, 7)}

    def action_spec(self):
        return specs.DiscreteArray(2)

    def seen(self):
        return {"place": np.array(self._rng.normal()), "clock": np.array([self.clock], np.int32)}

    def reset(self):
        self.clock, self.wage = 0, self.wage + 1
        return dm_env.restart(self.seen())

    def step(self, action):
        self.clock += 1
        return (dm_env.truncation if self.clock == 7 else dm_env.transition)(float(action * self.wage), self.seen())
"""


def game(*arguments):
    env = runner.compose(["callbacks=[]", *arguments]).part("env")
    return env.cls.make_game(env.settings)


def assert_resumes_exactly(*settings):
    pieces = in_pieces(*QUICK, *settings, "run_dir=a", stop_after=60)
    assert pieces.record["resumes"][0]["exact"]
    assert fingerprint(pieces) == fingerprint(train(*QUICK, *settings, "run_dir=b"))


class Scripted(dm_env.Environment):
    def __init__(self, step):
        self.scripted = step

    def observation_spec(self):
        return specs.Array((), float)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        return dm_env.restart(0.0)

    def step(self, action):
        return self.scripted


def test_only_a_last_step_without_discount_is_terminal():
    steps = (dm_env.transition(1, 0), dm_env.termination(1, 0), dm_env.truncation(1, 0), dm_env.truncation(1, 0, 0.5))
    ends = [FromDmEnv(Scripted(it)).step(0)[2:4] for it in steps]
    assert ends == [(False, False), (True, False), (False, True), (False, True)]
    with pytest.raises(runner.InputError, match=r"a discount of 0\.5 within an episode"):
        FromDmEnv(Scripted(dm_env.transition(1, 0, 0.5))).step(0)


def test_specs_become_the_spaces_that_say_the_same():
    found = space_of(
        {"b": (specs.DiscreteArray(3), specs.Array((), float)), "a": specs.BoundedArray((2,), "f4", 0, [1, 2])}
    )
    assert found["b"] == gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(-np.inf, np.inf, (), np.float64)])
    assert found["a"] == gym.spaces.Box(np.float32([0, 0]), np.float32([1, 2]))
    with pytest.raises(runner.InputError, match="mission is not of numbers"):
        space_of(specs.StringArray((), name="mission"))


@pytest.mark.slow
def test_a_users_dm_env_is_seeded_and_resumes_with_what_outlives_its_episodes():
    write("work.py", OWN)
    assert_resumes_exactly("env=work.py:Work")


@pytest.mark.matrix
@pytest.mark.parametrize(("method", "right"), [("reset", "dm_env.restart"), ("step", "dm_env.transition")])
def test_a_result_that_is_no_time_step_is_refused_before_the_run_has_a_folder(capsys, method, right):
    write("work.py", OWN.replace(right, "(lambda *results: results)"))
    assert f"Work.{method} must return a dm_env.TimeStep, not tuple" in refusal(capsys, "env=work.py:Work", *QUICK)


def test_a_control_task_gives_the_suites_own_rewards_and_is_truncated_by_its_time_limit():
    ours = game("env=dm_control", "env.id=cartpole/balance", "env.frame_skip=2", "env.kwargs.time_limit=0.1")
    ours.reset(3)
    theirs = sys.modules["dm_control.suite"].load("cartpole", "balance")
    theirs.reset()
    with theirs.physics.reset_context():
        theirs.physics.set_state(ours.task.task.physics.get_state())
    steps = [ours.step({PLAYER: np.array([0.5])})[0] for _ in range(5)]
    assert [it[2] for it in steps] == pytest.approx([sum(theirs.step([0.5]).reward for _ in "12") for _ in steps])
    assert [it[3:5] for it in steps] == [(False, False)] * 4 + [(False, True)]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "task", ["cartpole/swingup", "finger/turn_hard", "point_mass/hard", "reacher/easy", "walker/run"]
)
def test_a_control_task_resumes_in_mid_episode(task):
    assert_resumes_exactly("env=dm_control", f"env.id={task}", "env.max_episode_steps=25")


@pytest.mark.slow
@pytest.mark.parametrize("backend", [None, "egl", "osmesa"])
def test_without_a_display_a_camera_needs_mujoco_gl(backend, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    if backend:
        if not ctypes.util.find_library({"egl": "EGL", "osmesa": "OSMesa"}[backend]):
            pytest.skip(f"this machine has no {backend}")
        monkeypatch.setenv("MUJOCO_GL", backend)
    done = command("env=dm_control", "env.pixels=true", "env.screen_size=16", *QUICK, "steps=16", "callbacks=[]")
    if backend:
        assert done.returncode == 0, done.stderr
        assert runner.load_policy(runner.RunFolder.under("runs")[0].dir).observation_space.shape == (16, 16, 3)
    else:
        assert done.returncode == 2 and "MUJOCO_GL=egl" in done.stderr, done.stderr
        assert "Traceback" not in done.stderr and not Path("runs").exists()


@pytest.fixture
def lab(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepmind_lab", lab_stand_in)


def test_a_level_gets_its_config_as_text_and_each_action_for_the_skipped_frames(lab):
    level = game("env=deepmind_lab", "env.screen_size=8", "env.kwargs={fps:30,logLevel:true}", "env.frame_skip=3")
    assert level.task.lab.config == {"width": "8", "height": "8", "fps": "30", "logLevel": "true"}
    level.reset(0)
    steps = [level.step({PLAYER: it})[0] for it in (0, 1, 8, 0)]
    assert [it[2:5] for it in steps] == [(3, False, False), (-3, False, False), (0, False, False), (1, True, False)]
    assert np.array_equal(steps[-1][1], steps[-2][1])


def test_a_level_with_several_observations_resumes_in_mid_episode(lab):
    assert_resumes_exactly("env=deepmind_lab", "env.screen_size=8", "env.observations=[RGB_INTERLEAVED,VEL.TRANS]")


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("env=dm_control", "env.id=cartpole-swingup"), "Did you mean env.id=cartpole/swingup?"),
        (("env=deepmind_lab", "env.id=nowhere"), "cannot open env.id=nowhere"),
        (("env=dm_control", "env.kwargs.limit=3"), "env.kwargs does not fit cartpole/swingup"),
        (("env=dm_control", "env.camera=9"), "env.camera must be under 2"),
        (("env=deepmind_lab", "env.observations=[INSTR]"), "INSTR is text"),
        (("env=deepmind_lab", "env.actions=[{FLY:1}]"), "no control FLY"),
        (("env=deepmind_lab", "env.actions=[{FIRE:2}]"), "FIRE must be a whole number from 0 to 1"),
    ],
)
def test_what_a_simulator_does_not_have_is_refused(lab, words, message, capsys):
    assert message in refusal(capsys, "callbacks=[]", *words)


def test_a_missing_lab_says_how_to_build_it(capsys):
    assert "DeepMind Lab has no wheel" in refusal(capsys, "env=deepmind_lab")
