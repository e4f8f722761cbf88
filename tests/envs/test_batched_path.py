"""From a simulator that steps all its copies at once to the gradient step."""

import cProfile
import pstats
from pathlib import Path

import numpy as np
import pytest
import torch
from probing import SPYING, series, small, spy
from simulators import as_on_a_gpu, length_of
from support import fingerprint, in_pieces, train

import runner
from runner import provisional
from runner.cli.main import run_command

MODES = ["next_step", "same_step", "disabled"]
NO_SAVES = "callbacks.checkpoint.keep=0"
FILE = Path(__file__).parents[1] / "helpers/simulators.py"


def clocks(name="Clocks", copies=5, **arguments):
    kwargs = (f"env.kwargs.{key}={value}" for key, value in arguments.items())
    return "env=vector", f"env.id={FILE}:{name}", f"env.copies={copies}", *kwargs


def rows_of(copy):
    names = [name for name in vars(spy().seen[0]) if name != "extras"]
    return {name: np.concatenate([getattr(it, name)[it.valid[:, copy], copy] for it in spy().seen]) for name in names}


def moments(copy, count):
    """The episode and the time after each of a copy's first steps."""
    return [(episode, time + 1) for episode in range(count) for time in range(length_of(copy, episode))][:count]


class Listener:
    def __init__(self):
        self.episodes = []

    @runner.hookimpl
    def on_episode_end(self, run, episode):
        self.episodes.append((episode, run.counters.episodes))


def each_kind(*quick):
    pairs = [(library, mode) for library in ("numpy", "torch", "jax") for mode in MODES]
    cases = [pytest.param(*it, marks=() if it in quick else pytest.mark.slow) for it in pairs]
    return pytest.mark.parametrize(("library", "mode"), cases)


@pytest.mark.matrix
@each_kind(*(("numpy", it) for it in MODES), ("torch", "same_step"), ("jax", "next_step"))
def test_every_row_and_episode_is_the_simulators_own(library, mode):
    run = train(
        *small("ppo"), *SPYING, *clocks(library=library, mode=mode), "updates=3", callbacks=[heard := Listener()]
    )
    returns, count = {}, 0
    for copy in range(5):
        rows = rows_of(copy)
        episode, time = np.array(moments(copy, len(rows["reward"]))).T
        last = time == length_of(copy, episode)
        assert rows["observation"].tolist() == [[copy, *it] for it in zip(episode, time - 1, strict=True)]
        assert rows["next_observation"].tolist() == [[copy, *it] for it in zip(episode, time, strict=True)]
        assert (rows["reward"] == time + rows["action"]).all() and (rows["first"] == (time == 1)).all()
        assert (rows["terminated"] == last & (episode % 2 == 0)).all()
        assert (rows["truncated"] == last & (episode % 2 == 1)).all()
        returns |= {(copy, number): rows["reward"][episode == number].sum() for number in episode[last]}
        count += len(time)
    assert count == run.record["steps"] and (count == 3 * 16 * 5) == (mode != "next_step")
    assert {(it.copy, it.number): it.total_reward for it, _ in heard.episodes} == returns
    assert [so_far for _, so_far in heard.episodes] == list(range(1, run.record["episodes"] + 1))
    assert [(it.step, it.total_reward) for it, _ in heard.episodes] == run.curve()
    assert all(
        (it.length, it.terminated) == (length_of(it.copy, it.number), it.number % 2 == 0) for it, _ in heard.episodes
    )


@pytest.mark.matrix
@pytest.mark.parametrize("mode", MODES)
def test_images_discrete_values_masks_and_stacked_frames_are_as_for_one_copy(mode):
    task = clocks("Pictures", mode=mode, parts="[action_mask,image,time]")
    run = train(*small("ppo"), *SPYING, *task, "env.frame_stack=2", "updates=2")
    codec, rows = runner.load_policy(run.dir).agent.spaces.observation, rows_of(3)

    def encoded(episode, time):
        seen = {"action_mask": [0, 1], "image": np.tile(np.uint8([3, episode, time]), (4, 5, 1)), "time": time}
        return codec.encode(seen, encoded(episode, time - 1) if time else None)

    expected = moments(3, len(rows["reward"]))
    assert (rows["observation"] == np.array([encoded(episode, time - 1) for episode, time in expected])).all()
    assert (rows["next_observation"] == np.array([encoded(*it) for it in expected])).all()
    assert set(rows["action"]) == {1}


@pytest.mark.matrix
@pytest.mark.parametrize(("fault", "words"), [("reward", "the reward nan"), ("observation", "NaN or infinity")])
def test_a_nan_is_found_with_its_copy_and_step_before_any_update(fault, words):
    with pytest.raises(runner.RunError, match=f"{words}, in copy 2 at step 3 of its episode 1"):
        train(*small("ppo"), *clocks(fault=fault, mode="same_step"), "run_dir=a")
    assert runner.RunFolder("a").record["updates"] == 0


def test_a_step_that_only_resets_is_no_row():
    one_step = ("updater.horizon=1", "steps=12", "evaluator.episodes=1")
    run = train("agent=a2c", "preset=none", *clocks(copies=1), *one_step)
    assert (run.record["steps"], run.record["updates"]) == (12, 12)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "task",
    [
        clocks(),
        clocks("Singleton"),
        pytest.param(clocks(alone="process"), marks=pytest.mark.slow),
        clocks("saving_inside", alone="machine"),
    ],
    ids=["any number", "a singleton", "one in a process", "one on the machine"],
)
def test_evaluating_changes_no_training_however_few_simulators_can_exist(task):
    settings = (*small("ppo"), *task, "updates=3", "evaluator.episodes=6", "evaluator.copies=4")
    run = train(*settings)
    assert run.record["eval"]["lengths"] == [1, 2, 3, 4, 1, 2]
    assert fingerprint(train(*settings, "evaluator.every=2updates", "run_dir=scored")) == fingerprint(run)
    assert len(series(runner.RunFolder("scored"), "eval/return")) == 2


@pytest.mark.matrix
@pytest.mark.parametrize("outermost", ["NumpyToTorch", "DictInfoToList"])
def test_under_gymnasiums_wrappers_returns_masks_and_resumes_are_the_simulators_own(outermost):
    settings = (*small("ppo"), *clocks("wrapped", outermost=outermost), "updates=2", "evaluator.episodes=4")
    run = in_pieces(*settings, "run_dir=pieces", stop_after=50)
    assert run.record["eval"]["returns"] == sorted({value for _, value in run.curve()}) == [2, 5, 9, 14]
    assert run.record["resumes"][0]["exact"] and fingerprint(run) == fingerprint(train(*settings))


@pytest.mark.slow
def test_a_simulator_of_which_only_one_can_exist_passes_the_check():
    assert run_command(["check", *clocks(library="torch", alone="machine")]) == 0


def test_each_round_of_an_evaluation_has_whole_episodes():
    task = ("env=vector", "env.id=Pendulum-v1", "env.kwargs.max_episode_steps=20", "evaluator.max_steps=20")
    scores = train("agent=random", *task, "steps=8", "evaluator.episodes=4", "evaluator.copies=2").record["eval"]
    assert (scores["lengths"], scores["capped"], len(set(scores["returns"]))) == ([20] * 4, 0, 4)


def test_cutting_one_copy_of_a_batch_joins_no_episodes():
    saved = provisional.open_saved(train(*small("ppo"), *clocks(mode="same_step"), "updates=1").dir)
    env = saved.context.build(saved.context.config.part("env"))
    collector = runner.Collector(env, lambda name: saved.behaviours[name].agent)
    collector.tick()
    collector.cut(2)
    collector.tick()
    steps = collector.take("default")
    assert steps.first.all() and (steps.terminated | steps.truncated)[0].all()


def test_a_torch_simulator_is_replayed_with_masks_of_its_own_kind(monkeypatch):
    monkeypatch.setattr("runner.envs.state.saver.StateSaver.carries_all", lambda *_: False)
    settings = (*small("ppo"), *clocks(library="torch", mode="disabled"), "updates=2")
    run = in_pieces(*settings, "run_dir=pieces", stop_after=80)
    assert run.record["resumes"][0]["exact"] and fingerprint(run) == fingerprint(train(*settings))


def test_an_evaluation_cuts_a_batchs_episodes_at_its_limit():
    limits = ("evaluator.episodes=4", "evaluator.max_steps=2")
    scores = train(*small("ppo"), *clocks(), "updates=1", *limits).record["eval"]
    assert (scores["lengths"], scores["capped"]) == ([1, 2, 2, 2], 2)


def calls_for_each_step(agent, task, copies):
    class Profile:
        profile = cProfile.Profile()

        @runner.hookimpl
        def on_boundary(self, run):
            self.profile.enable() if run.counters.updates == 3 else None
            self.profile.disable() if run.counters.updates == 7 else None

    rows = f"updater.batch_size={4 * copies}"
    own = (rows,) if agent == "ppo" else (rows, f"updater.update_every={8 * copies}", "updater.buffer_size=100000")
    callbacks = ("callbacks=[checkpoint,progress]", "log_every=1updates", NO_SAVES)
    train(*small(agent), *task, f"env.copies={copies}", *own, *callbacks, "updates=8", callbacks=[Profile()])
    return pstats.Stats(Profile.profile).total_calls


@pytest.mark.parametrize(
    ("agent", "task"),
    [
        ("ppo", ("env=vector", "env.id=CartPole-v1")),
        ("sac", clocks(library="torch", mode="same_step", real=True)),
        ("dqn", (*clocks("Pictures", mode="disabled"), "env.frame_stack=2", "encoder=mlp")),
    ],
    ids=["ppo", "sac", "dqn"],
)
def test_python_calls_are_the_same_at_16_and_4096_copies(agent, task, monkeypatch):
    # This goes by the clock.
    monkeypatch.setattr("runner.training.run._RECORD_SECONDS", 1e9)
    few, many = (calls_for_each_step(agent, task, copies) for copies in (16, 4096))
    assert many == pytest.approx(few, rel=0.03)


ON_DEVICE = [
    ("ppo", clocks("clipped", library="torch")),
    ("ppo", (*clocks(library="torch", mode="same_step", real=True), "encoder=lstm")),
    ("a2c", clocks("Pictures", library="torch", parts="[action_mask,time]")),
    ("dqn", (*clocks("Pictures", library="torch", mode="same_step"), "env.frame_stack=2", "encoder=conv")),
    ("dqn", (*clocks(library="torch"), "exploration=softmax")),
    ("td3", (*clocks(library="torch", real=True), "exploration=ornstein_uhlenbeck")),
    ("sac", clocks(library="torch", real=True)),
    ("sac", (*clocks(library="torch", real=True), "encoder=lstm", "updater.sequence=4")),
    ("ppo", (*clocks(library="torch", real=True), "exploration=sde", "updater.value_clip=0.2")),
    ("sac", (*clocks(library="torch", real=True), "exploration=sde")),
]


class Between:
    """What is read from the device between two boundaries."""

    def __init__(self, transfers):
        self.transfers, self.reads = transfers, []

    @runner.hookimpl
    def on_boundary(self):
        self.reads.append(self.transfers.reads.copy())
        self.transfers.reads.clear()


@pytest.mark.matrix
@pytest.mark.parametrize(("agent", "task"), ON_DEVICE)
def test_observations_actions_and_rewards_never_leave_their_device_and_the_run_resumes(agent, task, monkeypatch):
    settings = (*small(agent), *task, "steps=300", "device=cpu", "evaluator.episodes=2", NO_SAVES)
    with as_on_a_gpu(monkeypatch) as transfers:
        run = train(*settings, callbacks=[between := Between(transfers)])
        assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=170)) == fingerprint(run)
    # What is left: metrics, the normaliser's moments, the ends of episodes, and returns in float64.
    read = {key for reads in between.reads[1:] for key in reads if key}
    assert read and not [shape for shape, dtype in read if shape and dtype in (torch.float32, torch.uint8)]


@pytest.mark.matrix
@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_no_step_waits_for_the_device(mode, monkeypatch):
    def waits(horizon):
        sizes = (f"updater.horizon={horizon}", f"updater.batch_size={5 * horizon}", "updates=3", "device=cpu", NO_SAVES)
        task = (*clocks("Reporting", library="torch", mode=mode), "env.log={time:mean}")
        with as_on_a_gpu(monkeypatch) as transfers:
            run = train(*small("ppo"), *task, *sizes, callbacks=[it := Between(transfers)])
        rows = [row for row, _ in run.metrics() if "episode/length" in row]
        assert rows and all(row["episode/time"] == (row["episode/length"] + 1) / 2 for row in rows)
        assert {row["episode/success"] for row in rows} == {0, 1}
        return it.reads[-1].total()

    assert 0 < waits(8) == waits(64)


@pytest.mark.matrix
@pytest.mark.parametrize(("agent", "real"), [("ppo", False), ("dqn", False), ("ppo", True), ("sac", True)])
def test_an_agent_learns_from_tensors_on_a_device(agent, real, monkeypatch):
    own = ("updater.lr=0.01", "updater.gamma=0", "steps=1500", "evaluator.episodes=4", "device=cpu")
    more = ("updater.update_every=16", "updater.temperature=0.01")[: 1 + (agent == "sac")] * (agent != "ppo")
    with as_on_a_gpu(monkeypatch):
        run = train(*small(agent), *clocks("Pictures", 16, parts="[time]", library="torch", real=real), *own, *more)
    # Each step pays its time, and up to 1 more for the action.
    assert run.record["eval"]["returns"] == pytest.approx([2, 5, 9, 14], abs=0.5)


def test_prioritised_replay_takes_tensors(monkeypatch):
    with as_on_a_gpu(monkeypatch):
        run = train(*small("dqn"), *clocks(library="torch"), "updater.prioritised=true", "steps=60", "device=cpu")
    assert run.record["gradient_steps"] >= 10


def test_a_part_that_was_written_for_arrays_gets_arrays(monkeypatch, capsys):
    with as_on_a_gpu(monkeypatch):
        train(*small("ppo"), *SPYING, *clocks(library="torch"), "updates=1", "device=cpu")
    assert type(spy().seen[0].observation) is np.ndarray
    assert "reward=spy takes no tensors" in capsys.readouterr().err
