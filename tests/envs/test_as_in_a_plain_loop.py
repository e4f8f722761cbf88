"""What works in a plain Gymnasium loop gives the same numbers in a run, and cannot upset it."""

import json
import os
import signal
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import ENVS, TINY, fingerprint, in_pieces, refusal, train, write

import runner
from runner import provisional
from runner.cli.main import run_command

FILE = ENVS.with_name("wrapped_envs.py")
LEARNING = ("preset=none", "steps=3072", "env.copies=4", "updater.horizon=32", "updater.lr=0.003")
LEARNING += ("updater.gamma=0", "evaluator.episodes=20", "agent.normalise=false")
slow = pytest.mark.slow


def env(name, *wrappers, **arguments):
    listed = ",".join(it.replace("@", f"{FILE}:") for it in wrappers)
    kwargs = (f"env.kwargs.{key}={value}" for key, value in arguments.items())
    return "env=gym", f"env.id={FILE}:{name}", f"env.wrappers=[{listed}]", *kwargs


def batch(name):
    return "env=vector", f"env.id={FILE}:{name}"


def score(run):
    return run.record["eval"]["mean"]


def evaluated(capsys, *words):
    capsys.readouterr()
    assert run_command(["eval", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


class Rewards:
    """What the updater is given."""

    def __init__(self, monkeypatch):
        self.seen, self.ends, observe = [], 0, runner.Behaviour.observe

        def noting(behaviour, steps):
            self.seen += steps.reward[steps.valid].tolist()
            self.ends += int(steps.terminated[steps.valid].sum())
            observe(behaviour, steps)

        monkeypatch.setattr(runner.Behaviour, "observe", noting)


@pytest.mark.parametrize(
    "task",
    [
        env("Pressure", "NormalizeObservation"),
        pytest.param(env("as_in_cleanrl"), marks=slow),
        pytest.param(env("Pressure", "'@Standardise'"), marks=slow),
        pytest.param(batch("normalised_batch"), marks=slow),
        pytest.param(batch("batch_of_normalised"), marks=slow),
    ],
)
def test_a_policy_trained_under_a_normalising_wrapper_keeps_its_skill_wherever_it_goes(task, capsys):
    run = train(*LEARNING, *task)
    policy = runner.load_policy(run.policy_file)
    assert [policy.act([gauge]) for gauge in (486, 494, 506, 514)] == [0, 0, 1, 1]
    assert score(run) == evaluated(capsys, run.dir)["mean"] == 4


@slow
def test_the_onnx_file_takes_raw_observations_and_the_task_is_not_learned_unnormalised():
    import onnxruntime

    run = train(*LEARNING, *env("as_in_cleanrl"))
    assert run_command(["export", str(run.dir)]) == 0
    session = onnxruntime.InferenceSession(run.dir / "policy.onnx")
    actions = session.run(None, {session.get_inputs()[0].name: np.array([[490], [510]], np.float32)})[0]
    assert actions.ravel().tolist() == [0, 1]
    assert score(train(*LEARNING, *env("Pressure"))) < 3


def test_a_run_under_a_normalising_wrapper_resumes_exactly():
    words = (*TINY, *env("Pressure", "NormalizeObservation", "{name:FrameStackObservation,stack_size:2}"))
    run = in_pieces(*words, "run_dir=pieces", stop_after=64)
    assert [it["exact"] for it in run.record["resumes"]] == [True]
    assert fingerprint(run) == fingerprint(train(*words))


def test_a_wrapper_that_needs_normalised_observations_is_refused(capsys):
    assert "Put TransformObservation inside NormalizeObservation" in refusal(capsys, *TINY, *env("squashed"))


def test_a_wrapper_without_statistics_sees_only_what_the_env_gives():
    train(*TINY, *env("Wage", "'@Logged'"))
    assert set(Path("seen.log").read_text().split()) == {"1.0"}


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("wrappers", "learned", "reported"),
    [
        (["{name:ClipReward,max_reward:2}"], 2, 28),
        (["'@Sign'"], 1, 28),
        (["{name:'@scaled',factor:0.5}"], 3.5, 28),
        (["'@Sign'", "'@Twice'"], 2, 28),
        # These make another task, and the return is that task's.
        (["{name:'@scaled',factor:-1}"], -7, -28),
        (["'@PaidByTime'"], 3, 3 + 2 + 1),
    ],
)
def test_the_updater_gets_the_wrapped_reward_and_the_return_is_the_tasks_own(wrappers, learned, reported, monkeypatch):
    rewards = Rewards(monkeypatch)
    run = train(*TINY, *env("Wage", *wrappers, length=4))
    assert rewards.seen[0] == learned
    assert {score(run), *dict(run.curve()).values()} == {reported}


def test_normalised_rewards_are_learned_from_and_never_reported(monkeypatch):
    rewards = Rewards(monkeypatch)
    run = train(*TINY, *env("Wage", "NormalizeReward"))
    assert 7 not in rewards.seen
    assert {score(run), *dict(run.curve()).values()} == {21}


def test_a_lost_life_ends_an_episode_only_for_the_updater(monkeypatch):
    rewards = Rewards(monkeypatch)
    assert (score(train(*TINY, *env("Wage", "'@Spared'"))), rewards.ends) == (21, 128)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        ("env=vector", "env.id=ALE/SpaceInvaders-v5", "env.kwargs.max_num_frames_per_episode=600"),
        pytest.param(
            ("env=envpool", "env.id=SpaceInvaders-v5", "env.kwargs={reward_clip:true,max_episode_steps:150}"),
            marks=slow,
        ),
    ],
)
def test_batched_atari_reports_the_games_score_and_learns_from_clipped_rewards(family, monkeypatch):
    pytest.importorskip("envpool" if "env=envpool" in family else "ale_py")
    rewards = Rewards(monkeypatch)
    words = ("preset=none", "steps=320", "env.copies=2", "updater.horizon=160", "updater.epochs=1")
    run = train(*words, *family, "evaluator.episodes=1", "evaluator.explore=true")
    returns = [score(run), *(value for _, value in run.curve())]
    # The cheapest invader is worth 5 points.
    assert set(rewards.seen) == {0, 1}
    assert sum(returns[1:]) > sum(rewards.seen)
    assert all(it % 5 == 0 for it in returns)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("ResetsWithoutSeed", "reset must be declared as: def reset(self, *, seed=None, options=None)"),
        ("ResetsWithoutInfo", "reset must return (observation, info)"),
        ("TakesPairForObservation", "reset must return (observation, info)"),
        ("StepsWithDone", "step must return (observation, reward, terminated, truncated, info)"),
    ],
)
def test_a_wrapper_for_the_old_gym_is_named_with_what_it_must_do(wrapper, message, capsys):
    assert f"{wrapper}'s {message}" in refusal(capsys, *TINY, *env("Wage", f"'@{wrapper}'", "RecordEpisodeStatistics"))


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("divided", "float64 values from 0 to 0.349, where the space says uint8"),
        ("black_and_white", "float32 values from 0 to 1"),
        ("too_bright", "int64 values from 200 to 289"),
        ("channels_first", "the shape (3, 6, 5), where the space says (6, 5, 3)"),
        ("sideways", "the shape (5, 6, 3)"),
    ],
)
def test_an_image_that_is_not_as_its_space_says_is_refused(way, message, capsys):
    assert message in refusal(capsys, *TINY, *env("Camera", way=way))


def test_an_image_that_loses_nothing_in_the_cast_is_taken():
    spaces = runner.Spaces(gym.spaces.Box(0, 255, (6, 5, 3), np.uint8), gym.spaces.Discrete(2))
    pixels = np.arange(90, dtype=np.uint8).reshape(6, 5, 3)
    for given in (pixels.astype(float), pixels[None], pixels.tolist()):
        assert (spaces.observation.encode(given) == pixels.transpose(2, 0, 1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Licensed", pytest.param("Connected", marks=slow)])
def test_a_simulator_of_one_instance_is_scored_like_any_other(name, capsys):
    words = (*TINY, "env.copies=1", "steps=32", "evaluator.episodes=5", "evaluator.every=32")
    run = train(*words, *env(name))
    again = evaluated(capsys, run.dir, f"env.id={FILE}:Pressure", "env.copies=8")
    assert run.record["eval"]["returns"] == again["returns"]
    assert run.curve("eval/return")[1:] == [(32, again["mean"])]


@slow
def test_copies_that_cannot_share_a_process_get_one_each():
    assert fingerprint(train(*TINY, *env("Licensed"))) == fingerprint(train(*TINY, *env("Pressure")))


@pytest.mark.slow
def test_a_simulator_of_one_instance_to_a_machine_is_scored_at_the_end_and_refused_before(capsys):
    words = (*TINY, "env.copies=1", *env("OneToAMachine"))
    assert "Leave out evaluator.every" in refusal(capsys, *words, "evaluator.every=64")
    assert score(train(*words)) == 21


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("task", "length", "capped"),
    [
        (env("Wage", length=10_050), 10_050, 0),
        ((*env("Wage", length=0), "env.max_episode_steps=30050"), 30_050, 0),
        pytest.param((*env("Wage", length=10_050), "evaluator.max_steps=10000"), 10_000, 2, marks=slow),
        pytest.param(env("Wage", length=0), 10_000, 2, marks=slow),
    ],
)
def test_evaluation_cuts_only_a_task_without_a_limit_or_where_it_is_told_to(task, length, capped):
    verdict = train(*TINY, *task).record["eval"]
    assert (verdict["returns"], verdict["capped"]) == ([7 * length] * 2, capped)


@pytest.mark.parametrize(
    "words", [("env=atari",), ("env=vector", "env.id=ALE/Pong-v5"), ("env=envpool", "env.id=Pong-v5")]
)
@slow
def test_an_atari_game_may_last_its_half_hour(words):
    selection = runner.compose(words).part("env")
    game = selection.cls.make_game(selection.settings)
    game.close()
    assert game.time_limit >= 30 * 60 * 60 // 4


def process():
    of_torch = torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()
    errors = [it for it in warnings.filters if it[0] == "error"]
    return os.getcwd(), np.geterr(), errors, signal.getsignal(signal.SIGTERM), *of_torch


class Watch:
    def __init__(self):
        self.seen = []

    @runner.hookimpl
    def on_boundary(self):
        self.seen.append(process())


@pytest.mark.parametrize("when", ["made", "step"])
def test_what_an_env_does_to_the_process_holds_for_it_and_not_for_the_run(when):
    Path("assets").mkdir()
    before, plain, meddled = process(), Watch(), Watch()
    expected = fingerprint(train(*TINY, *env("Pressure"), callbacks=[plain]))
    assert fingerprint(train(*TINY, *env("Meddling", when=when), callbacks=[meddled])) == expected
    assert [it[:3] + it[4:] for it in meddled.seen] == [it[:3] + it[4:] for it in plain.seen]
    assert signal.SIG_IGN not in [it[3] for it in meddled.seen]
    assert process() == before


def test_so_does_what_importing_its_file_does():
    write("sim/wage.txt", "5")
    write(
        "sim/moves_in.py",
        """
        import os, pathlib, gymnasium as gym, torch
        os.chdir(os.path.dirname(__file__))
        torch.set_default_dtype(torch.float64)

        class Task(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            def reset(self, *, seed=None, options=None):
                return 0, {}
            def step(self, action):
                return 0, float(pathlib.Path("wage.txt").read_text()) * torch.ones(1).element_size(), True, False, {}
        """,
    )
    before = process()
    run = train(*TINY, "env=sim/moves_in.py:Task")
    assert (score(run), run.dir.is_relative_to(Path("runs").absolute()), process()) == (40, True, before)


@pytest.mark.parametrize("where", ["__init__", "reset", "step", "close"])
def test_a_sys_exit_anywhere_in_an_env_is_a_failure_that_names_its_place(where, capsys):
    assert run_command([*TINY, "callbacks=[]", *env("Quits", where=where)]) == 1
    assert f"sys.exit(0) was called in Quits.leave ({FILE}, line" in capsys.readouterr().err


def test_a_sys_exit_in_a_callback_does_not_end_the_script_that_trains():
    class Leaves:
        @runner.hookimpl
        def after_update(self):
            raise SystemExit

    with pytest.raises(runner.RunError, match=r"sys.exit\(\) was called in .*Leaves.after_update"):
        train(*TINY, callbacks=[Leaves()])


@slow
def test_a_simulator_of_one_instance_passes_the_check():
    assert run_command(["check", *env("Licensed")]) == 0


def test_init_from_leaves_behind_statistics_of_observations_that_a_wrapper_had_normalised(monkeypatch):
    words = (*TINY, *env("Pressure", "NormalizeObservation"))
    with monkeypatch.context() as patch:
        patch.setattr("runner.training.state.env_conventions", lambda *_: {"agent_normalises": False})
        train(*words, "run_dir=wrapped")
    agent = runner.load_policy(train(*words, "init_from=wrapped").policy_file).agent
    assert agent.normaliser.mean.item() == pytest.approx(500, abs=5)


@pytest.mark.parametrize(("stored", "words"), [(10_000, []), (200, ["evaluator.max_steps=200"])])
def test_a_search_of_the_first_format_has_the_evaluator_that_its_command_gives_now(stored, words):
    evaluator = {"every": None, "episodes": 10, "copies": 10, "max_steps": stored, "explore": False, "lesson": None}
    search = provisional.migrate("search", {"search": {"evaluator": evaluator}}, 1, "search.json")
    now = runner.compose(["preset=none", *words]).part("evaluator").plain()
    assert search["search"]["evaluator"] == {key: now[key] for key in evaluator}


USERS_WRAPPERS = """
    import gymnasium as gym

    class Logged(gym.Wrapper):
        running_return = 0.0

        def step(self, action):
            result = self.env.step(action)
            with open("steps.csv", "a") as file:
                print(result[1], file=file)
            self.running_return += result[1]
            return result

    class Peeking(gym.Wrapper):
        def __init__(self, env, shift=0):
            super().__init__(env)
            self.shift = shift

        def step(self, action):
            observation, *rest = self.env.step(action)
            self.angle = self.unwrapped.state[2]
            return observation + self.shift, *rest

    def costly(env):
        return gym.wrappers.TransformReward(env, lambda reward: reward - 3)
"""


def wrapped(*wrappers):
    write("own.py", USERS_WRAPPERS)
    return *TINY, "env=cartpole", f"env.wrappers=[{','.join(wrappers)}]"


def test_a_wrapper_that_logs_is_given_no_made_up_steps():
    train(*wrapped("own.py:Logged"))
    assert set(Path("steps.csv").read_text().split()) == {"1.0"}


def test_a_cost_for_each_step_is_part_of_the_task():
    scores = train(*wrapped("own.py:costly")).record["eval"]
    assert scores["returns"] == [-2 * length for length in scores["lengths"]]


def test_a_wrapper_outside_a_normaliser_may_look_at_the_env_and_may_not_change_what_is_seen(capsys):
    assert train(*wrapped("NormalizeObservation", "own.py:Peeking")).record["status"] == "finished"
    changing = wrapped("NormalizeObservation", "{name:own.py:Peeking,shift:1}")
    assert "Peeking works on what NormalizeObservation gives" in refusal(capsys, "callbacks=[]", *changing)
