"""The run folder, a run's identity, and starting from another run."""

import itertools
import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from support import TINY, fingerprint, in_pieces, refusal, toy, train, write

import runner
from runner.config.compose import compose
from runner.identity.hashing import identify
from runner.storage.policies import read_policy
from runner.storage.requests import leave_request
from runner.system.process_settings import limited_threads

MY_ENV = """
    import gymnasium as gym
    from limits import LIMIT

    def make():
        '''A short CartPole.'''
        return gym.make("CartPole-v1", max_episode_steps=LIMIT)  # a comment
"""
QUIET = (*TINY, "callbacks=[]")


def identity(*words):
    return identify(compose([*TINY, *words])).hash


def test_the_folder_holds_what_outside_scripts_rely_on():
    run = train(*TINY, *toy("Clock"), "seed=3", "study=first", "updater.batch_size=16")
    assert run.dir.relative_to(Path.cwd()).match("runs/first/ppo-Clock-????????/seed-3")
    record = json.loads((run.dir / "run.json").read_text())
    counts = [record[key] for key in ("status", "steps", "episodes", "updates", "gradient_steps", "resumes", "error")]
    assert counts == ["finished", 128, 42, 4, 8, [], None]
    assert (record["eval"]["mean"], record["eval"]["returns"]) == (6, [6, 6])
    assert 0 < record["seconds"]["train"] <= record["seconds"]["total"]
    assert "seed=3" in record["command"] and record["versions"]["torch"] == torch.__version__
    assert record["weights_sha256"] == read_policy(run.dir / "policy.safetensors")["weights_sha256"]
    timers = json.loads((run.dir / "timers.json").read_text())
    assert timers["children"]["train"]["children"]["update"]["calls"] == 4
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_a_runs_files_carry_the_versions_that_the_manual_gives():
    run = train(*TINY, "aux=[horde]", "evaluators=[predictions]", "evaluators.predictions.episodes=1")
    request = leave_request(run.dir, "save", "a test").file
    files = (run.dir / "run.json", run.dir / "predictions.json", request)
    assert [json.loads(it.read_text())["format"] for it in files] == [2, 1, 1]
    for file in (run.policy_file, max(run.checkpoints.glob("state-*"))):
        with safetensors.safe_open(file, "np") as opened:
            header = opened.metadata()
        assert (header["format"], len(bytes.fromhex(header["sha256"]))) == ("2", 32)
        assert isinstance(json.loads(header["tree"]), dict)


def test_a_run_records_its_commit_and_its_kernels():
    git = ["git", "-c", "user.name=me", "-c", "user.email=me@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Begin"]):
        subprocess.run([*git, *words], check=True)
    record = train(*TINY).record
    assert record["git"]["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert record["hardware"]["kernels"]


def test_stop_after_takes_clock_time_and_ends_with_a_whole_rollout():
    record = train(*TINY, "stop_after=0.000001s").record
    assert (record["status"], record["steps"]) == ("stopped", 32)


def test_before_a_new_run_the_users_env_takes_one_step(capsys):
    write(
        "counted.py",
        """
        import gymnasium as gym

        class Counted(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)

            def reset(self, *, seed=None, options=None):
                return 0, {}

            def step(self, action):
                print("stepped")
                return 0, 0.0, True, False, {}
        """,
    )

    class Begin:
        @runner.hookimpl
        def on_train_begin(self):
            self.steps = capsys.readouterr().out.count("stepped")

    train(*TINY, "env=counted.py:Counted", "stop_after=32", callbacks=[begin := Begin()])
    assert begin.steps == 1


def test_training_from_python_leaves_the_callers_generators_and_threads_alone():
    def state():
        return random.getstate(), np.random.get_bit_generator().state, torch.get_rng_state(), torch.get_num_threads()

    class Threads:
        @runner.hookimpl
        def on_boundary(self):
            self.count = torch.get_num_threads()

    before, threads = repr(state()), Threads()
    train(*TINY, "threads=3", callbacks=[threads])
    assert (repr(state()), threads.count) == (before, 3)


def test_only_what_decides_the_weights_is_identity():
    same = ("env.workers=2", "threads=2", "device=cpu", "callbacks=[]", "evaluator.episodes=7", "stop_after=1")
    assert identity(*same, "study=other", "seed=4", "updater.gamma=0.99", "updater.lr=linear:3e-4:3e-4") == identity()
    others = ["steps=129", "updater.gamma=0.9", "env.copies=3", "env.kwargs.sutton_barto_reward=true", "reward=[]"]
    assert len({identity(), *map(identity, others)}) == 6
    assert identity("stop_at_return=9", "evaluator.episodes=7") != identity("stop_at_return=9")


def test_edited_code_is_a_new_run_and_an_edited_comment_is_not(capsys):
    settings = (*TINY, "env=gym", "env.id=mine.py:make")
    write("limits.py", "LIMIT = 5")
    write("mine.py", MY_ENV)
    first = train(*settings, "stop_after=32")
    write("mine.py", MY_ENV.replace("a comment", "another").replace("A short", "A brief"))
    assert train(*settings, "stop_after=32").dir == first.dir
    write("limits.py", "LIMIT = 12")
    second = train(*settings)
    assert (first.dir / "code/limits.py").read_text() == "LIMIT = 5"
    assert (max(length for _, length in second.curve("episode/length")), first.record["steps"]) == (12, 64)
    assert "only the code of limits.py differs" in capsys.readouterr().err


def test_a_finished_run_is_reported_and_scored_again_only_under_other_evaluator_settings(capsys):
    run = train(*TINY)
    before, record = fingerprint(run), run.record
    assert train(*TINY).record == record
    assert "Already finished" in capsys.readouterr().err
    again = train(*TINY, "evaluator.episodes=5")
    assert (again.dir, len(again.record["eval"]["returns"]), again.record["resumes"]) == (run.dir, 5, [])
    assert fingerprint(again) == before
    assert again.curve("final/return") == [(128, again.record["eval"]["mean"])]


def test_a_finished_run_that_must_train_again_to_be_scored_records_the_resume():
    train(*TINY, "stop_after=64")
    before = fingerprint(run := train(*TINY))
    max(run.checkpoints.glob("state-*")).write_bytes(b"")
    assert fingerprint(train(*TINY, "evaluator.episodes=5")) == before
    assert [it["step"] for it in run.record["resumes"]] == [64, 64]


def test_a_resume_with_other_arithmetic_is_recorded_as_inexact(capsys):
    for threads in (1, 2, 2):
        run = train(*TINY, "stop_after=32", f"threads={threads}")
    found = [(it["exact"], it.get("changed_arithmetic")) for it in run.record["resumes"]]
    assert found == [(False, ["threads"]), (True, None)]
    assert capsys.readouterr().err.count("these have changed: threads") == 1


def test_a_named_folder_that_holds_another_run_is_refused_with_the_difference(capsys):
    train(*TINY, "run_dir=here")
    assert "updater.gamma: 0.99 there, 0.5 here" in refusal(capsys, *QUIET, "run_dir=here", "updater.gamma=0.5")
    assert "seed: 0 there, 1 here" in refusal(capsys, *QUIET, "run_dir=here", "seed=1")


@pytest.mark.parametrize("fresh", ["false", "true"])
def test_a_folder_with_someones_own_files_is_never_overwritten(capsys, fresh):
    write("project/config.yaml", "mine: 1")
    assert "not a run's" in refusal(capsys, *QUIET, "run_dir=project", f"fresh={fresh}")


def test_fresh_starts_again_and_keeps_the_old_run_even_a_damaged_one(capsys):
    first = train(*TINY)
    old_id, old = first.record["id"], fingerprint(first)
    second = train(*TINY, "fresh=true")
    (kept,) = Path("runs").glob("*/*/.replaced/*")
    assert second.record["id"] != old_id == runner.RunFolder(kept).record["id"]
    assert fingerprint(second) == fingerprint(kept) == old
    (second.dir / "run.json").write_text('{"form')
    assert "fresh=true" in refusal(capsys, *QUIET)
    assert fingerprint(train(*TINY, "fresh=true")) == old
    assert len(runner.RunFolder.under("runs")) == 1


def test_the_same_run_cannot_be_started_twice(capsys):
    run = train(*TINY, "stop_after=32")
    with run.locked():
        assert "another process" in refusal(capsys, *QUIET)
        assert "another process" in refusal(capsys, *QUIET, "fresh=true")


@pytest.mark.parametrize(("budget", "steps"), [("steps=33", 64), ("episodes=11", 64), ("updates=3", 96)])
def test_a_run_finishes_at_the_first_boundary_past_any_budget(budget, steps):
    assert train(*TINY, *toy("Clock"), budget).record["steps"] == steps


def test_stop_at_return_finishes_at_the_first_evaluation_that_reaches_it():
    settings = (*TINY, *toy("Clock"), "steps=256", "evaluator.every=90")
    reached = in_pieces(*settings, "stop_at_return=6", stop_after=32)
    assert (reached.record["steps"], train(*settings, "stop_at_return=6.5").record["steps"]) == (96, 256)


def test_init_from_loads_what_matches_lists_the_rest_and_refuses_if_nothing_does(capsys):
    def weights(run):
        saved = read_policy(run.dir)["behaviours"]["default"]["weights"]
        return {key: value for key, value in saved.items() if key.startswith("head.")}

    parent = weights(train(*TINY, "run_dir=parent"))
    child = weights(train(*TINY, "init_from=parent", "env=acrobot", "seed=1", "updater.lr=0", "evaluator.max_steps=2"))
    same = {key for key in parent if np.array_equal(parent[key], child[key])}
    assert len(same) == 3
    assert all(key in message for message in [capsys.readouterr().err] for key in parent.keys() - same)
    assert "no tensor" in refusal(capsys, *QUIET, "init_from=parent", "env=acrobot", "agent.hidden=[5]")


def test_continuing_with_a_larger_budget_equals_having_had_it_from_the_start(capsys):
    parent = train(*TINY, "steps=64")
    before = parent.record
    whole = train(*TINY)
    command = capsys.readouterr().err.partition("To continue that one instead: runner ")[2].split()
    child = in_pieces(*[word.strip("'") for word in command], stop_after=32)
    assert fingerprint(child) == fingerprint(whole)
    assert (child.record["parent"]["dir"], child.record["parent"]["step"]) == (str(parent.dir), 64)
    assert parent.record == before


def test_continue_from_takes_new_rates_and_refuses_what_its_state_cannot_follow(capsys):
    parent = train(*TINY, "agent.normalise=false", "run_dir=parent")
    frozen = train(*TINY, "agent.normalise=false", "continue_from=parent", "steps=192", "updater.lr=0")
    assert (frozen.record["weights_sha256"], frozen.record["steps"]) == (parent.record["weights_sha256"], 192)
    assert "larger budget" in refusal(capsys, *QUIET, "agent.normalise=false", "continue_from=parent")
    assert "env.copies: 2 there, 3 here" in refusal(
        capsys, *QUIET, "agent.normalise=false", "continue_from=parent", "env.copies=3"
    )


def test_a_run_made_on_a_gpu_opens_without_one():
    run = train(*TINY, "stop_after=32", "run_dir=run")
    for path in (*run.checkpoints.glob("state-*"), run.policy_file):
        kind = "policy" if path == run.policy_file else "checkpoint"
        runner.storage.archive.write_archive(path, kind, as_if_on_gpu(runner.storage.archive.read_archive(path, kind)))
    assert runner.load_policy(run.dir).act(np.zeros(4)) in (0, 1)
    assert fingerprint(train(*TINY, "run_dir=run")) == fingerprint(train(*TINY))


def as_if_on_gpu(tree):
    if isinstance(tree, dict):
        return {key: "cuda" if key == "device" else as_if_on_gpu(item) for key, item in tree.items()}
    return [as_if_on_gpu(item) for item in tree] if isinstance(tree, list) else tree


def test_all_that_torch_hands_to_mkl_is_called_on_one_number_before_threads_can_race():
    header = Path(torch.__file__).with_name("include") / "ATen/cpu/vml.h"
    names = re.findall(r"^IMPLEMENT_VML_MKL\((\w+),", header.read_text(), re.MULTILINE)
    called = set()

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in names and args[0].numel() == 1:
                called.add((function.__name__, args[0].dtype))
            return function(*args, **kwargs or {})

    with Listener(), limited_threads(2):
        assert "tanh" in names and called == set(itertools.product(names, (torch.float32, torch.float64)))
