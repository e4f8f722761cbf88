"""State that outlives an env's episodes is carried through a resume. Where it cannot be, the resume is inexact."""

import random
import uuid
from pathlib import Path

import numpy as np
import pytest
import torch
from support import TINY, fingerprint, train, write

import runner
from runner.envs import history
from runner.envs.state import saver

SOURCE = Path(__file__).parents[1] / "helpers/remembering_envs.py"
SHORT = (*TINY, "steps=192", "agent.hidden=[8]")


def launch(name, *words):
    """As in a new process, the env's module is run afresh: a comment is no part of a run's identity."""
    Path("remembering.py").write_text(f"{SOURCE.read_text()}\n# {uuid.uuid4()}\n")
    return train(*SHORT, *([f"env=remembering.py:{name}"] if name else []), *words)


def resumed(name, *words):
    """The run that is stopped twice, and whether each resume is called exact."""
    for stop in ("stop_after=64", "stop_after=64", "stop_after=null"):
        run = launch(name, *words, "run_dir=pieces", stop)
    return run, [resume["exact"] for resume in run.record["resumes"]]


def assert_resumes_exactly(name, *words):
    run, exact = resumed(name, *words)
    assert exact == [True, True]
    assert fingerprint(run) == fingerprint(launch(name, *words, "run_dir=whole"))


@pytest.fixture(params=["each episode", pytest.param("the first", marks=pytest.mark.slow)])
def snapshots(request, monkeypatch):
    """How often one is taken depends on the machine's speed, so both extremes are tried."""
    monkeypatch.setattr(saver, "_SNAPSHOT_INTERVAL", {"each episode": 0, "the first": 1e9}[request.param])


@pytest.mark.matrix
@pytest.mark.usefixtures("snapshots")
@pytest.mark.parametrize(
    "name",
    [
        "Number",
        "Containers",
        "Generators",
        "Tensors",
        "OnClass",
        "InModule",
        "in_closure",
        "Timed",
        "Forgetful",
        "Dated",
    ],
)
def test_state_that_outlives_an_episode_is_carried(name):
    assert_resumes_exactly(name)


@pytest.mark.slow
@pytest.mark.usefixtures("snapshots")
def test_a_stateful_wrapper_is_carried_though_the_reward_is_sparse():
    assert_resumes_exactly("Sparse", "env.wrappers=[NormalizeReward,RecordEpisodeStatistics]")


@pytest.mark.parametrize(
    "words",
    [
        ("env.id=LunarLander-v3",),
        pytest.param(
            ("env.id=BipedalWalker-v3", "env.wrappers=[NormalizeReward]", "env.max_episode_steps=30"),
            marks=pytest.mark.slow,
        ),
        pytest.param(("env.id=Hopper-v5", "env.wrappers=[NormalizeReward]"), marks=pytest.mark.slow),
    ],
    ids=lambda words: words[0],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_simulator_under_env_gym_resumes_exactly(words):
    pytest.importorskip("mujoco" if "Hopper" in words[0] else "Box2D")
    assert_resumes_exactly(None, "env=gym", "env.max_episode_steps=200", *words, "env.copies=1", "steps=600")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Counting", "env.levels is a generator"),
        ("Replaced", "env.table is a Series"),
        ("OnDisk", "state_dict"),
        ("Unrepeatable", "state_dict"),
    ],
)
def test_state_that_cannot_be_carried_makes_the_resume_inexact(name, cause, capsys, monkeypatch):
    monkeypatch.setattr(saver, "_SNAPSHOT_INTERVAL", 0)
    run, exact = resumed(name)
    assert (run.state, exact) == ("finished", [False, False])
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_a_checkpoint_has_neither_an_envs_password_nor_the_data_that_it_never_changes():
    assert_resumes_exactly("Private", "env.kwargs.password=opensesame123")
    saved = runner.provisional.read_archive(max(Path("pieces/checkpoints").glob("state-*")), "checkpoint")
    text = repr([saver.unpacked(it) for it in _named(saved, "text")])
    assert (".level" in text, "opensesame123" in text) == (True, False)
    assert max(file.stat().st_size for file in Path("pieces/checkpoints").iterdir()) < 400_000


def _named(tree, name):
    pairs = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    return [found for key, it in pairs for found in ([it] if key == name else _named(it, name))]


@pytest.mark.slow
def test_every_common_source_of_chance_follows_the_seed_in_any_process():
    assert_resumes_exactly("Chancy")
    whole = fingerprint("whole")
    assert fingerprint(launch("Chancy", "env.workers=1", "run_dir=worker")) == whole
    assert len({row["episode/return"] for row in whole[1]}) == len(whole[1])


SEEDED = """
    import random

    import gymnasium as gym
    import numpy as np
    import torch

    class Seeded(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def __init__(self):
            np.random.seed(7)
            self.bonus = np.random.randint(1000, size=3).sum()

        def reset(self, *, seed=None, options=None):
            assert 0 <= seed < 2**31
            for seed_with in (np.random.seed, random.seed, torch.manual_seed):
                seed_with(11)
            np.random.set_state(np.random.get_state())
            self.time = 0
            return 0, {}

        def step(self, action):
            self.time += 1
            reward = self.bonus + np.random.randn() + random.gauss(0, 1) + torch.rand(1).item()
            return 0, reward, self.time == 5, False, {}
"""


def test_an_env_that_seeds_the_global_generators_gets_the_numbers_of_a_plain_loop():
    numpy, python, generator = np.random.RandomState(11), random.Random(11), torch.Generator().manual_seed(11)
    noise = sum(numpy.randn() + python.gauss(0, 1) + torch.rand(1, generator=generator).item() for _ in range(5))
    expected = 5 * np.random.RandomState(7).randint(1000, size=3).sum() + noise
    write("seeded.py", SEEDED)
    run = train(*TINY, "env=seeded.py:Seeded")
    returns = [value for _, value in run.curve()] + [run.record["eval"]["mean"]]
    assert returns == pytest.approx([expected] * len(returns), abs=1e-6)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "calls"),
    [
        (("env.workers=1",), 20_000),
        pytest.param(("env.workers=1",), 5, marks=pytest.mark.slow),
        (("trainer=pool", "trainer.workers=1"), 20_000),
    ],
)
def test_a_run_whose_worker_was_replaced_has_the_unbroken_runs_weights(words, calls, monkeypatch):
    monkeypatch.setattr(history, "_MOST_CALLS", calls)
    whole = launch("Fragile", *(words if "trainer=pool" in words else ()), "run_dir=whole")
    Path("fragile").touch()
    run = launch("Fragile", *words, "run_dir=broken")
    assert [note["exact"] for note in run.record["notes"]["worker_restarts"]] == [True]
    assert fingerprint(run) == fingerprint(whole)


@pytest.mark.slow
def test_a_crash_that_a_replay_repeats_costs_one_restart_and_is_recorded_as_inexact():
    run = launch("Brittle", "env.workers=1", "env.restarts=1", "steps=64")
    assert (run.state, run.record["notes"]["worker_restarts"][-1]["exact"]) == ("finished", False)
