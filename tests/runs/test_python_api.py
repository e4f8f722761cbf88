"""Keywords, and classes and functions in place of their names."""

import functools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, fingerprint, write

import runner
from runner import InputError
from runner.system import live_objects

QUIET = (*TINY, "callbacks=[]")
CELL = """
import gymnasium as gym
import numpy as np
import torch

import runner

WAGE = {wage}

class Job(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, days=4, note=""):
        self.days = days + len(note)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.np_random.random(2, np.float32), {{}}

    def step(self, action):
        self.day += 1
        return self.np_random.random(2, np.float32), WAGE, self.day == self.days, False, {{}}

class Tipped(gym.RewardWrapper):
    def __init__(self, env, days=0):
        super().__init__(env)
        env.unwrapped.days += days

    def reward(self, reward):
        return reward

class Wide(runner.Encoder):
    size = 3

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.layer = torch.nn.Linear(2, 3)

    def forward(self, inputs):
        return self.layer(inputs) * {gain}
"""


@pytest.fixture
def kernel(monkeypatch):
    """Starts a process anew as far as live objects go, runs the cell, and returns its `__main__`."""

    def restart(wage=1.0, gain=1):
        for name in live_objects._held:
            sys.modules.pop(name.partition(":")[0], None)
        live_objects._held.clear()
        live_objects.given.clear()
        monkeypatch.setitem(sys.modules, "__main__", main := type(sys)("__main__"))
        exec(compile(CELL.format(wage=wage, gain=gain), "<cell>", "exec"), vars(main))
        return main

    return restart


def paid(run):
    return run.record["eval"]["mean"]


def test_keywords_compose_what_the_same_words_do():
    words = ("agent=dqn", "env=CartPole-v1", "steps=500", "updater.lr=0.1", "agent.hidden=[8,4]", "run_dir='a b'")
    by_keywords = runner.compose(
        ["steps=9"],
        agent={"name": "dqn", "hidden": np.array([8, 4])},
        env="CartPole-v1",
        steps=np.int64(500),
        updater={"lr": np.float32(0.1)},
        run_dir=Path("a b"),
    )
    assert by_keywords.plain() == runner.compose(words).plain()


TEXTS = st.sampled_from(["${seed}", "\\${a}", "a,b", "1e3", "null", "off", "[1]", "it's", "x\\", "é ü", "range(3)", ""])
LEAVES = TEXTS | st.text("ab'\"\\${}[]:, \n", max_size=6) | st.integers() | st.floats(allow_nan=False) | st.none()
KEYS = st.sampled_from(["a", "name", "a.b", "a b", "1", 2, "é"])


@pytest.mark.slow
@settings(max_examples=10)
@given(st.recursive(LEAVES, lambda it: st.lists(it, max_size=3) | st.dictionaries(KEYS, it, max_size=3), max_leaves=6))
def test_an_env_gets_the_very_value_that_was_given(value):
    kwargs = {"x": value, "texts": ["${seed}", "a,b", "1e3", "null", "off"]}
    assert runner.compose(env={"name": "CartPole-v1", "kwargs": kwargs}).part("env").settings.kwargs == kwargs


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"env": gym.make("CartPole-v1")}, "instance of TimeLimit.*\n.*env='CartPole-v1'"),
        ({"encoder": torch.nn.Linear(1, 1)}, "instance of Linear.*\n.*Give its class"),
        ({"env": {"kwargs": {"prices": np.ones(3)}}}, "env.kwargs.prices.*\n.*partial.MyClass, prices="),
        ({"env": {"wrappers": [{"name": "TransformReward", "func": abs}]}}, "partial.MyClass, func="),
        ({"study": "${oc.env:HOME}"}, "give the word"),
        ({"steps": {1, 2}}, "steps is a set"),
        ({"updater": {"lrr": 1}}, "Did you mean updater.lr"),
        ({"callbacks": [object()]}, "Only runner.train takes objects"),
    ],
)
def test_what_no_config_can_hold_is_refused_with_the_fix(keywords, message):
    with pytest.raises(InputError, match=message):
        runner.compose(**keywords)


def test_the_same_cell_finds_its_run_after_a_restart_and_an_edited_one_makes_another(kernel):
    first = runner.train(*QUIET, env=(main := kernel()).Job)
    found = [runner.train(*QUIET, env=main.Job), runner.train(*QUIET, env=kernel().Job)]
    assert [(run.dir, run.record) for run in found] == [(first.dir, first.record)] * 2
    assert (paid(first), paid(runner.train(*QUIET, env=kernel(wage=3.0).Job))) == (4, 12)


def test_what_a_run_does_to_a_cells_globals_is_no_edit_and_what_the_user_does_is(kernel):
    main = kernel()
    cell = "made = []\ndef make():\n    made.append(Job.action_space.sample())\n    return Job()"
    exec(cell, vars(main))
    stopped = runner.train(*QUIET, env=main.make, stop_after=64)
    runner.evaluate(stopped)
    assert runner.train(*QUIET, env=main.make).dir == stopped.dir and len(stopped.record["resumes"]) == 1
    main.WAGE = 2.0
    assert paid(runner.train(*QUIET, env=main.make)) == 8


def test_lambdas_and_partials_are_told_apart_by_their_code_and_arguments(kernel):
    job = kernel().Job
    makers = [lambda: job(2), lambda: job(3), functools.partial(job, 5), functools.partial(job, days=6)]
    assert [paid(runner.train(*QUIET, env=it)) for it in makers] == [2, 3, 5, 6]


def test_an_imported_class_is_stored_by_its_name_so_that_commands_find_it():
    write("work.py", CELL.format(wage=2.0, gain=1))
    sys.path.insert(0, str(Path.cwd()))
    run = runner.train(*QUIET, env=__import__("work").Job)
    assert run.dir == runner.train(*QUIET, "env=gym", "env.id=work:Job").dir and paid(run) == 8


def test_a_cells_encoder_counts_by_its_code_and_loads_once_it_is_given(kernel):
    run = runner.train(*QUIET, env=(main := kernel()).Job, encoder=main.Wide)
    observations = np.random.default_rng(0).normal(size=(50, 2))
    actions = runner.load_policy(run).act_batch(observations)
    main = kernel(gain=2)
    assert runner.train(*QUIET, env=main.Job, encoder=main.Wide).dir != run.dir
    main = kernel()
    with pytest.raises(InputError, match="Wide"):
        runner.load_policy(run)
    assert list(runner.load_policy(run, plugins=[main.Wide]).act_batch(observations)) == list(actions)


def test_evaluate_keeps_the_runs_wrappers_and_the_arguments_that_the_new_env_needs(kernel):
    main = kernel()
    wrappers = [{"name": main.Tipped, "days": 10}]
    run = runner.train(*QUIET, env={"name": main.Job, "kwargs": {"days": 1, "note": "${x}"}, "wrappers": wrappers})
    assert runner.evaluate(run, episodes=3).returns == (15, 15, 15)
    assert runner.evaluate(run.policy_file, env=functools.partial(main.Job, days=2)).mean == 16
    assert runner.evaluate(run.policy_file, env=lambda: main.Job(7)).mean == 17


def test_an_env_given_to_evaluate_beats_the_runs_held_out_arguments(kernel):
    main = kernel()
    run = runner.train(
        *QUIET, env={"name": main.Job, "kwargs": {"days": 1}}, evaluator={"env": {"kwargs": {"days": 5}}}
    )
    two_days = functools.partial(main.Job, days=2)
    envs = (main.Job, two_days, {"name": two_days}, lambda: main.Job(7))
    assert [runner.evaluate(run, env=it).mean for it in envs] == [5, 2, 2, 7]


def test_an_evaluator_takes_a_class_or_a_function_for_its_env(kernel):
    main = kernel()
    held_out = {"env": functools.partial(main.Job, days=6)}
    assert paid(runner.train(*QUIET, env=functools.partial(main.Job, days=2), evaluator=held_out)) == 6
    with pytest.raises(InputError, match=r"env\.kwargs\.days would replace"):
        runner.train(*QUIET, env={"name": main.Job, "kwargs": {"days": 2}}, evaluator=held_out)


@pytest.mark.slow
def test_a_new_process_asks_for_the_class_and_scores_on_the_one_that_it_is_given(kernel):
    run = runner.train(*QUIET, env=kernel().Job)
    main = kernel(wage=5.0)
    with pytest.raises(InputError, match="Job was given as a Python object"):
        runner.evaluate(run)
    assert runner.evaluate(run.policy_file, env=main.Job, episodes=20).returns == (20,) * 20


@pytest.mark.slow
def test_workers_step_a_cells_class_and_resume_it_exactly(kernel):
    job = kernel().Job
    whole = runner.train(*QUIET, env=job, run_dir="whole")
    runner.train(*QUIET, env={"name": job, "workers": 1}, run_dir="pieces", stop_after=64)
    assert fingerprint(runner.train(*QUIET, env=job, run_dir="pieces")) == fingerprint(whole)


@pytest.mark.slow
def test_a_sweep_and_a_background_run_train_a_cells_classes_as_this_process_does(kernel):
    main = kernel()
    parts = {"env": main.Job, "encoder": main.Wide}
    here = runner.train(*QUIET, **parts, root="here")
    swept = runner.sweep(*QUIET, "seed=0,1", **parts)
    assert fingerprint(swept[0]) == fingerprint(here) != fingerprint(swept[1])
    assert runner.train(*QUIET, **parts, seed=1).dir == swept[1].dir
    started = runner.start(*QUIET, **parts, root="started", stop_after=64).wait(120)
    started.resume(120)
    assert fingerprint(started.wait(120)) == fingerprint(here)


def test_a_class_that_cannot_be_pickled_is_refused_before_a_process_starts(kernel):
    job, numbers = kernel().Job, (it for it in range(9))
    with pytest.raises(InputError, match="lambda cannot be sent to another process"):
        runner.start(*QUIET, env=lambda: job(next(numbers)))
    assert not Path("runs").exists()


def test_the_frame_has_a_row_for_each_logged_row_and_a_column_for_each_metric(kernel):
    frame = runner.train(*QUIET, env=kernel(wage=2.0).Job).frame()
    # Two copies each end an episode of 4 steps on every eighth step of the run.
    episodes = frame.dropna(subset="episode/return")
    assert list(episodes["episode/return"]) == [8] * 32 and episodes["step"].max() == 128
    assert frame.columns[0] == "step" and frame["train/policy_loss"].count() > 0
    assert list(runner.RunFolder("none").frame().columns) == ["step", "seconds"]
