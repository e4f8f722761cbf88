import dataclasses
import re

import numpy as np
import pytest
from support import TINY, fingerprint, in_pieces, toy, train, write

import runner
from runner.storage.policies import read_policy


class Listener:
    def __init__(self):
        self.heard, self.episodes, self.outcomes = "", [], []

    @runner.hookimpl
    def on_train_begin(self):
        self.heard += "<"

    @runner.hookimpl
    def on_episode_end(self, episode):
        self.heard += "e"
        self.episodes.append(episode)

    @runner.hookimpl
    def before_update(self):
        self.heard += "("

    @runner.hookimpl
    def after_update(self, update):
        self.heard += ")"
        self.update = update

    @runner.hookimpl
    def on_boundary(self, evaluation):
        self.heard += "|" if evaluation is None else "!"

    @runner.hookimpl
    def on_train_end(self, run, outcome):
        self.heard += ">"
        self.outcomes.append((outcome.status, run.folder.record["status"]))


def test_events_come_in_order_with_values_that_cannot_be_changed():
    listener = Listener()
    train(*TINY, *toy("Clock"), "env.kwargs.length=16", "evaluator.every=2updates", callbacks=[listener])
    assert listener.heard == "<ee()|ee()!ee()|ee()!>"
    assert {(it.total_reward, it.length, it.terminated) for it in listener.episodes} == {(136, 16, True)}
    assert (listener.update.number, listener.outcomes) == (4, [("finished", "finished")])
    with pytest.raises(dataclasses.FrozenInstanceError):
        listener.episodes[0].length = 0
    with pytest.raises(TypeError):
        listener.update.metrics["train/kl"] = 0


@pytest.mark.parametrize("hook", ["on_train_begin", "after_update", "on_train_end"])
def test_every_callback_hears_the_end_once_when_another_crashes(hook):
    crash = type("Crash", (), {hook: runner.hookimpl(lambda self: 1 / 0)})()
    first, last = Listener(), Listener()
    with pytest.raises(ZeroDivisionError):
        train(*TINY, callbacks=[first, crash, last])
    status = "finished" if hook == "on_train_end" else "failed"
    assert first.outcomes == last.outcomes == [(status, status)]


def test_a_run_that_had_finished_sends_one_event_in_place_of_all_the_others():
    class Late(Listener):
        @runner.hookimpl
        def on_already_finished(self, folder, config):
            self.heard += f"{folder.dir.name} had {config.steps}"

    train(*TINY, "run_dir=done", callbacks=[first := Late()])
    train(*TINY, "run_dir=done", callbacks=[second := Late()])
    assert "had" not in first.heard and second.heard == "done had 128"


def test_a_callback_stops_the_run_and_its_own_state_is_resumed():
    class Patient(runner.Stateful):
        def __init__(self):
            self.boundaries = 0

        @runner.hookimpl
        def on_boundary(self, run):
            self.boundaries += 1
            run.log({"boundaries": self.boundaries})
            if self.boundaries == 2:
                run.stop("impatience")

    record = train(*TINY, callbacks=[Patient()]).record
    assert (record["status"], record["stopped_by"], record["steps"]) == ("stopped", "impatience", 64)
    assert train(*TINY, callbacks=[Patient()]).curve("boundaries") == [(32, 1), (64, 2), (96, 3), (128, 4)]


@pytest.mark.parametrize(
    ("hooks", "fix"),
    [
        ({"on_episode_ends": runner.hookimpl(lambda self: None)}, "Did you mean on_episode_end?"),
        ({"on_episode_end": lambda self: None}, "Put @runner.hookimpl above it"),
        ({"on_episode_end": runner.hookimpl(lambda self, reward: None)}, "never given"),
    ],
)
def test_a_hook_that_would_never_be_called_is_refused(hooks, fix):
    with pytest.raises(runner.InputError, match=re.escape(fix)):
        train(*TINY, callbacks=[type("Mine", (), hooks)()])


def test_a_callbacks_random_draws_do_not_reach_a_part_that_uses_the_global_generators():
    write(
        "mine.py",
        """
        import numpy as np
        import runner

        class Noise(runner.RewardSignal):
            def observe(self, steps):
                self.drawn = np.random.rand()

            def __call__(self, batch):
                return self.drawn * np.random.rand(len(batch))

        @runner.hookimpl
        def runner_register(registry):
            registry.add("reward", "noise", Noise)
        """,
    )
    noisy = type("Noisy", (), {"on_episode_end": runner.hookimpl(lambda self: np.random.rand())})()
    settings = (*TINY, "plugins=[mine.py]", "+reward=noise")
    quiet = fingerprint(train(*settings, "run_dir=quiet"))
    assert fingerprint(train(*settings, "run_dir=noisy", callbacks=[noisy])) == quiet


def test_checkpoints_are_two_states_the_best_policy_and_some_spread_over_the_run():
    settings = (*TINY, "steps=640", "callbacks.checkpoint.every=32", "callbacks.checkpoint.keep=4")
    run = in_pieces(*settings, "evaluator.every=64", "evaluator.explore=true", "updater.lr=3e-3", stop_after=330)
    names = sorted(path.stem for path in run.checkpoints.iterdir())
    assert [name.partition("-")[0] for name in names] == ["best", *["policy"] * 4, "state", "state"]
    assert [int(name.removeprefix("policy-")) for name in names[1:5]] == [160, 320, 480, 640]
    scores = dict(run.curve("eval/return")[1:])
    assert len(set(scores.values())) > 1
    assert scores[read_policy(run.checkpoints / "best.safetensors")["steps"]] == max(scores.values())


def test_progress_is_plain_lines_and_a_summary_when_there_is_no_terminal(capsys):
    train("env=cartpole", "steps=512", "evaluator.episodes=2", "callbacks=[progress]", "callbacks.progress.every=1")
    out, err = capsys.readouterr()
    assert (out, "\x1b" in err, "\r" in err) == ("", False, False)
    assert "with the tuned preset ppo_cartpole" in err
    assert re.search(r"train +50% +step 256 +return [\d.]+ +[\d,]+ steps/s .* left", err)
    assert re.search(r"Finished: 512 steps.*\n +return .* over 2 .*\n +curve .*█.*\n +folder +runs/default/ppo-", err)
