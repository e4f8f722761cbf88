"""What the user gives is read as it was meant and has an effect, or else it is refused."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, refusal, train, write

import runner
from runner.cli.main import run_command
from runner.config.space import Space
from runner.core.documents import as_yaml, parse_document
from runner.identity.hashing import identify
from runner.parts.shipped import built_in_folder

TASKS = """
    import gymnasium as gym
    import numpy as np

    class Task(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, float(self.pay), True, False, {}

    class Table(Task):
        def __init__(self, table):
            self.pay = table.get(2, 0) + 10 * table.get("2", 0) + 100 * table.get(True, 0) + 1000 * table.get(0.5, 0)

    class Takes(Task):
        def __init__(self, options):
            self.pay = options.pop("pay", 0) + options["more"].pop()

    class Lever(Task):
        def __init__(self, reach):
            self.pay, self.action_space = 0, gym.spaces.Box(-reach, reach, (1,), np.float32)

    if "Takes-v0" not in gym.registry:
        gym.register("Takes-v0", Takes)
"""


@pytest.fixture(autouse=True)
def tasks():
    write("tasks.py", TASKS)


def returns(run):
    return {value for _, value in run.curve()} | set(run.record["eval"]["returns"])


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("env: {kwargs: {windy: no}}", "Write false"),
        ("env: {kwargs: {windy: Off}}", "Write false"),
        ("env: {kwargs: {deep: [{windy: YES}]}}", "Write true"),
        ("env: {kwargs: {wind: None}}", "Write null"),
        ("env: {wrappers: [{name: TimeLimit, max_episode_steps: 1.000}]}", "1_000"),
        ("env:\n  kwargs:\n    g: 9,81", "9.81"),
        ("env: {kwargs: {g: 9,81}}", "9.81"),
        ("agent: {hidden: [2,048, 64]}", "a comma may be part of a number"),
        ("steps: 50.000", "50_000"),
        ("", "gives no setting"),
        ("# soon\n---\n", "gives no setting"),
    ],
)
def test_a_file_that_can_be_read_in_two_ways_is_refused_with_the_fix(capsys, text, fix):
    write("mine.yaml", text)
    message = refusal(capsys, "mine.yaml")
    assert fix in message
    assert "mine.yaml" in message


@pytest.mark.parametrize(
    "words",
    [
        "env.kwargs.windy=no",
        "env.kwargs.sutton_barto_reward=none",
        "env.kwargs={wind:None}",
        "steps=50.000",
        "agent.hidden=[2,048]",
        "-m steps=5.000,9",
    ],
)
def test_so_is_a_command_line(capsys, words):
    assert "rite " in refusal(capsys, *words.split())


def test_what_has_one_reading_is_taken():
    assert runner.compose(["env.kwargs.noise=none"]).plain()["env"]["kwargs"] == {"noise": "none"}
    text = "env: {kwargs: {a: 'no', b: false, c: 9.810, d: [1, 24]}}\nagent: {normalise: no, hidden: [64,128]}"
    plain = runner.compose([str(write("mine.yaml", text)), "updater.gamma=1.000"]).plain()
    assert plain["env"]["kwargs"] == {"a": "no", "b": False, "c": 9.81, "d": [1, 24]}
    assert (plain["agent"]["normalise"], plain["agent"]["hidden"], plain["updater"]["gamma"]) == (False, [64, 128], 1)


@pytest.mark.parametrize(
    ("sweep", "values"),
    [
        ("sort(range(0,10,4),reverse=true)", ("8", "4", "0")),
        ("sort(range(9,0,-4))", ("1", "5", "9")),
        ("sort(sweep=range(1,4),reverse=true)", ("3", "2", "1")),
        ("sort(range(0,1,0.4),reverse=true)", ("0.8", "0.4", "0.0")),
    ],
)
def test_a_sorted_range_has_the_ranges_own_values(sweep, values):
    assert Space([f"env.kwargs.x={sweep}"]).axes[0].choices == values


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    "words",
    [
        "agent=bc trainer.demos=games reward.env.clip=0.1",
        "agent=random updater.lr=0.1",
        "agent=random encoder=lstm",
        "agent=random init_from=parent",
        "frozen=true +aux=value_replay",
        "agent=dqn updater.priority_alpha=0.9",
        "agent=sac env=pendulum updater.learn_temperature=false updater.target_entropy=-3",
        "agent=reinforce updater.baseline=false updater.value_weight=2",
        "agent=reinforce trainer=pool trainer.address=auto",
        "reward=[trex] reward.trex.load=fit reward.trex.members=5",
        "agent=ppo updater.sequence=4",
        "agent=ppo agent.log_std=-1",
        "env=opposites behaviours.matcher.agent=random behaviours.matcher.updater.lr=0.1",
        "-m agent=dqn updater.priority_alpha=0.1,0.9",
    ],
)
def test_a_setting_that_can_have_no_effect_is_refused(capsys, words):
    key = words.split()[-1].partition("=")[0].lstrip("+")
    assert f"{key} has no effect" in refusal(capsys, *words.split())


def test_a_setting_that_other_runs_use_is_kept():
    write("mine.yaml", "agent: ppo\nupdater: {lr: 0.1}")
    assert runner.compose(["mine.yaml", "agent=random"]).part("agent").name == "random"
    assert runner.compose(["updater.lr=0.1", "frozen=true"]).frozen
    space = Space(["agent=dqn", "updater.prioritised=true,false", "updater.priority_alpha=0.9"])
    _, plain = (config.plain() for config in space.configs(space.grid()))
    assert runner.compose([str(write("config.yaml", as_yaml(plain)))]).plain() == plain


@pytest.mark.parametrize("word", ["episodes=100", "init_from=other", "+callbacks=export"])
def test_scoring_refuses_the_settings_of_training(capsys, word):
    assert word in refusal(capsys, "eval", "any", word)


class Deaf:
    def when_done(self):
        pass


@pytest.mark.parametrize(
    ("callback", "cause"), [(returns, "has no hook"), (Deaf(), "has no hook"), (Deaf, "is a class")]
)
def test_a_callback_that_would_never_be_called_is_refused(callback, cause):
    with pytest.raises(runner.InputError, match=cause):
        train(*TINY, callbacks=[callback])
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "words", ["updater.batch_size=1e12", "agent=dqn updater.batch_size=1e12", "+reward=rnd reward.rnd.batch_size=1e12"]
)
def test_a_batch_that_no_machine_holds_is_refused_before_there_is_a_folder(capsys, words):
    assert f"Lower {words.split()[-1].partition('=')[0]}" in refusal(capsys, *words.split())


def test_init_from_says_what_makes_the_weights_act_otherwise(capsys):
    lever = (*TINY, "steps=32", "env=tasks.py:Lever")
    train(*lever, "env.kwargs.reach=3", "run_dir=parent")
    train(*lever, "env.kwargs.reach=3", "init_from=parent")
    assert "trained with" not in capsys.readouterr().err
    run = train(*lever, "env.kwargs.reach=30", "init_from=parent", "agent.activation=relu")
    said = capsys.readouterr().err
    assert all(it in said for it in ("other action bounds", "-3.0, 3.0", "-30.0, 30.0", "activation=tanh"))
    assert len(run.record["notes"]["init_from"]) == 2
    assert "agent.normalise=true" in refusal(
        capsys, *lever, "env.kwargs.reach=3", "init_from=parent", "agent.normalise=false"
    )


def test_a_command_means_the_same_inside_a_checkout():
    outside = runner.compose(["episodes=5000"])
    shutil.copytree(built_in_folder(), "conf")
    inside = runner.compose(["episodes=5000"])
    assert (inside.steps, inside.plain(), identify(inside).hash) == (None, outside.plain(), identify(outside).hash)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words",
    [("env.kwargs.table={2: 1, '2': 2, true: 3, 0.5: 4}",), ("table.yaml", "env.workers=1")],
    ids=["typed", "file"],
)
def test_keys_keep_their_types_in_training_resuming_and_scoring(capsys, words):
    write("table.yaml", "env: {kwargs: {table: {2: 1, '2': 2, true: 3, 0.5: 4}}}")
    run = train(*TINY, "env=tasks.py:Table", *words, "stop_after=32")
    assert run_command(["resume", str(run.dir)]) == 0
    assert returns(run) == {4321}
    capsys.readouterr()
    assert run_command(["eval", str(run.policy_file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == 4321


def test_a_dotted_key_does_not_pass_by_the_number_that_it_names(capsys):
    write("table.yaml", "env: {kwargs: {table: {2: 1}}}")
    assert "env.kwargs.table={2:VALUE}" in refusal(capsys, "table.yaml", "env.kwargs.table.2=5")
    assert runner.compose(["table.yaml", "env.kwargs.table={2:5}"]).plain()["env"]["kwargs"] == {"table": {2: 5}}


def test_a_number_as_a_key_and_its_text_are_two_runs():
    tables = ("{2:1}", "{'2': 1}")
    assert len({identify(runner.compose([f"env.kwargs.table={it}"])).hash for it in tables}) == 2


_SCALARS = (
    st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.sampled_from(["no", "1,5", "1.000"])
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.integers() | st.booleans() | st.text(), _SCALARS | st.none() | st.lists(_SCALARS), max_size=4)
)
def test_a_stored_mapping_reads_back_as_it_was(mapping):
    document = parse_document(as_yaml({"kwargs": mapping}), Path("config.yaml"))
    assert repr(document.values["kwargs"]) == repr(mapping)


@pytest.mark.parametrize("env", ["env=tasks.py:Takes", "env=vector env.id=tasks.py:Takes-v0"])
def test_each_copy_gets_arguments_of_its_own_and_the_stored_ones_stay(env):
    run = train(*TINY, *env.split(), "env.kwargs.options={pay:50,more:[7]}")
    assert returns(run) == {57}
    assert run.config["env"]["kwargs"] == {"options": {"pay": 50, "more": [7]}}
