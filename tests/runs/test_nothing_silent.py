"""Cases in which a run could be changed or redone without a word."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import TINY, fingerprint, train, write

import runner
from runner import provisional
from runner.config.compose import compose
from runner.identity.hashing import identify


def test_a_run_whose_checkpoints_were_deleted_is_not_trained_over():
    run = train(*TINY)
    shutil.rmtree(run.checkpoints)
    before = fingerprint(run)
    with pytest.raises(runner.InputError, match="are gone"):
        train(*TINY, "evaluator.episodes=3")
    assert fingerprint(run) == before


@pytest.mark.slow
def test_a_child_resumes_after_its_parent_has_trained_on_or_gone():
    child = (*TINY, "steps=400", "init_from=parent")
    train(*TINY, "steps=400", "run_dir=parent", "stop_after=100")
    whole = fingerprint(train(*child, "study=whole"))
    begun = train(*child, "stop_after=100")
    train(*TINY, "steps=400", "run_dir=parent")
    assert train(*child, "stop_after=100").dir == begun.dir
    shutil.rmtree("parent")
    assert fingerprint(train(*child)) == whole


def test_continue_from_refuses_a_value_that_only_a_new_run_reads():
    words = (*TINY, "env=pendulum", "evaluator.max_steps=2")
    train(*words, "run_dir=parent")
    with pytest.raises(runner.InputError, match=r"agent\.log_std: 0\.0 there"):
        train(*words, "steps=9999", "continue_from=parent", "agent.log_std=-1")


def test_the_code_behind_a_registered_entry_point_is_identity():
    write("register_it.py", "import gymnasium as gym\ngym.register('Elsewhere-v0', 'the_env:make')")
    write("the_env.py", "def make(): return 1")
    before = identify(compose(["env=gym", "env.id=register_it.py:Elsewhere-v0"])).hash
    write("the_env.py", "def make(): return 2")
    assert identify(compose(["env=gym", "env.id=register_it.py:Elsewhere-v0"])).hash != before


@pytest.mark.slow
def test_a_function_of_the_users_inside_a_librarys_wrapper_has_its_own_generators():
    write(
        "noisy.py",
        """
        import gymnasium as gym, numpy as np
        def make():
            return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: np.random.randn())
        """,
    )
    settings = (*TINY, "steps=400", "env=gym", "env.id=noisy.py:make")
    assert fingerprint(train(*settings, "run_dir=a", "env.workers=1")) == fingerprint(train(*settings, "run_dir=b"))


def test_values_that_two_owners_share_are_shared_after_a_restore():
    class Owner(runner.Stateful):
        def __init__(self):
            self.counts, self.log = np.zeros(3), []
            self.helper = {"counts": self.counts, "logs": [self.log], "others": []}

    saved, fresh = Owner(), Owner()
    saved.counts += 2
    saved.log.append(7)
    provisional.restore(fresh, provisional.capture(saved))
    assert (fresh.counts.tolist(), fresh.log) == ([2, 2, 2], [7])
    assert fresh.helper["counts"] is fresh.counts
    assert fresh.helper["logs"][0] is fresh.log


def test_a_budget_that_nothing_would_ever_spend_is_refused():
    with pytest.raises(runner.InputError, match="nothing here learns"):
        compose(["agent=random", "updates=10"])


def test_a_stray_file_among_the_checkpoints_is_left_alone():
    run = train(*TINY, "steps=400", "stop_after=100")
    (stray := Path(run.checkpoints, "policy-good.safetensors")).touch()
    assert train(*TINY, "steps=400").record["status"] == "finished"
    assert stray.exists()


def test_what_a_part_notes_or_scores_never_takes_the_place_of_the_runs_own_facts():
    write(
        "mine.py",
        """
        import numpy as np, runner

        class Mine(runner.Evaluator):
            def evaluate(self, behaviours):
                self.context.note("status", mood="good")
                return runner.Evaluation(tuple(np.float32([1, 2])), metrics={"mean": np.float32(9)})

        @runner.hookimpl
        def runner_register(registry):
            registry.add("evaluator", "mine", Mine)
        """,
    )
    record = train(*TINY[:-1], "plugins=[mine.py]", "evaluator=mine").record
    assert (record["status"], record["notes"]) == ("finished", {"status": [{"mood": "good"}]})
    assert (record["eval"]["mean"], record["eval"]["metrics"]) == (1.5, {"mean": 9})
