"""Every file that people write, however it was saved or typed."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ENVS, TINY, refusal, train, write

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.core.documents import as_yaml
from runner.core.settings import field_types
from runner_plugins.teaching.ranking import read_ranking

SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: f"# joined\n\ufeff{text}".encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "document markers": lambda text: f"---\n{text}...\n".encode(),
    **{name: lambda text, name=name: f"\ufeff{text}".encode(name) for name in ("utf-16-le", "utf-16-be")},
}


def lesson(file):
    (first,) = runner.compose([file]).lessons
    return first.draw(np.random.default_rng(0))


def searched(file):
    space = provisional.Space([file], section="tune")
    return space.axes, space.own


#: Each kind of file: where it lies, its text, what is read from it, and what that must be.
KINDS = {
    "experiment": (
        "A.YML",
        "agent: DQN\nenv: CartPole-v1\nsteps: 1E5\nstudy: 2024_01\nupdater: {lr: 3e-4, prioritised: Yes}\n",
        lambda file: [
            provisional.flatten(runner.compose([file]).plain())[key]
            for key in ("agent.name", "env.name", "steps", "study", "updater.lr", "updater.prioritised")
        ],
        ["dqn", "cartpole", 100_000, "2024_01", 0.0003, True],
    ),
    "sweep": (
        "sweep.yaml",
        "seed: range(0, 2)\nupdater:\n  lr: 1e-3, 3E-4\n",
        lambda file: provisional.Space([file]).grid(),
        [(f"seed={seed}", f"updater.lr={lr}") for seed in (0, 1) for lr in (0.001, 0.0003)],
    ),
    "search": (
        "search.yaml",
        "updater:\n  lr: tag(log, interval(1e-5, 0.01))\ntune: {trials: 1_000}\n",
        searched,
        ([provisional.Axis("updater.lr", low=1e-5, high=0.01, log=True)], {"trials": 1000}),
    ),
    "curriculum": (
        "lessons.yaml",
        "coach:\n  name: Curriculum\n  curriculum:\n    lessons:\n      - parameters: {g: {Uniform: [1e1, 10.0]}}\n",
        lesson,
        {"g": 10},
    ),
    "demons": (
        "demons.yaml",
        "agent:\n  name: Horde\n  demons: {soon: {cumulant: Reward, continuation: 9e-1}}\nenv: walk\n",
        lambda file: [(it.part, dict(it.values)) for it in runner.compose([file]).part("agent").inner][:2],
        [("reward", {}), ("constant", {"gamma": 0.9})],
    ),
    "ranking": (
        "ranking.yaml",
        "# é\nranks:\n- 2\n- [0, 1]\n",
        lambda file: read_ranking(Path(file))[0],
        [[2], [0, 1]],
    ),
    "option": (
        "conf/agent/Mine.YAML",
        "# Pairs é.\n# @package _global_\nagent: stochastic\nupdater: {name: PPO, epochs: 7.0}\n",
        lambda file: runner.compose(["agent=mine"]).part("updater").settings.epochs,
        7,
    ),
}


@pytest.mark.matrix(2)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_reads_the_same_however_it_was_saved(kind):
    name, text, read, right = KINDS[kind]
    clean = provisional.read_document(file := write(name, text))
    for way, save in SAVED.items():
        file.write_bytes(save(text))
        found = provisional.read_document(file)
        assert (found.values, found.package) == (clean.values, clean.package), way
    assert read(name) == right


def test_a_conf_folder_is_listed_whatever_its_encoding_and_its_hidden_files(capsys):
    write("conf/env/._short.yaml", "\0\5")
    Path("conf/env/short.yaml").write_bytes("# Très court.\r\nname: cartpole\r\n".encode("utf-16"))
    assert run_command(["list", "env"]) == 0
    assert "Très court." in capsys.readouterr().out
    assert runner.compose(["env=Acrobot-v1"]).part("env").name == "acrobot"
    write("conf/env/short.yml", "name: acrobot")
    assert "Both conf/env/short.yaml and conf/env/short.yml" in refusal(capsys, "env=short")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("seed: 1\n# caf\xe9".encode("cp1252"), "file.yaml:2: this is not UTF-8"),
        *(("seed: 1".encode(it), "Save the file as UTF-8") for it in ("utf-16-le", "utf-32", "utf-32-be")),
        (b"seed: 1\nsteps: 5\x1a", "file.yaml:2: text cannot hold the control character U+001A"),
        ("env:\n\xa0\xa0kwargs: {}".encode(), "file.yaml:2: this line has an invisible no-break space"),
        ("seed: 1\nsteps:\xa05\n".encode(), "invisible no-break space"),
        ("env.kwargs: {g: 9\u200b}".encode(), "invisible zero width space"),
        (b"env.kwargs: !include other.yaml", "file.yaml:1: the tag !include is not read"),
        (b"seed: !!python/object/apply:os.getpid []", "the tag !!python/object/apply:os.getpid is not read"),
        (b"seed: 1\n---\nseed: 2", "file.yaml:2: expected a single document"),
        (b"Seed: 1", "Did you mean seed?"),
        (b"steps: 1,500,000", "Write it as 1_500_000"),
        (b"updater.gamma: 0,99", "As one number it is written 0.99"),
        (b"seed: [1, 2]", "give seed=1,2 and add -m"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(capsys, content, cause):
    Path("file.yaml").write_bytes(content)
    assert cause in refusal(capsys, "file.yaml")


@pytest.mark.parametrize("word", ["updater.lr=0,001", "steps=100,000"])
def test_a_number_with_a_comma_is_not_taken_for_a_sweep(capsys, word):
    assert "Write one number" in refusal(capsys, "-m", word)


def test_a_range_of_fractions_ends_before_its_stop():
    assert provisional.Space(["updater.gamma=range(0,0.9,0.3)"]).axes[0].choices == ("0.0", "0.3", "0.6")


def test_numbers_are_read_in_every_spelling_and_other_words_stay_text():
    numbers = {"1e3": 1e3, "1E+3": 1e3, "1_000": 1000, "1_000e0": 1e3, "+.5": 0.5, "5.": 5.0, "0.000_1": 1e-4}
    numbers |= {"0x1F": 31, "-.INF": -float("inf"), "TRUE": True, "Null": None}
    right = numbers | {word: word for word in ("007", "1:30", "no", "2024-01-02", "1e", "0..9")}
    found = provisional.read_document(write("file.yaml", f"all: [{', '.join(right)}]")).values["all"]
    assert list(map(repr, found)) == list(map(repr, right.values()))
    assert runner.compose([f"seed='{2**53 + 1}'"]).seed == 2**53 + 1


def test_yaml_merges_several_mappings_and_the_first_wins():
    text = "a: &a {x: 1}\nb: &b {x: 2, y: 2}\nc: {<<: [*a, *b], z: 3}"
    assert provisional.read_document(write("file.yaml", text)).values["c"] == {"x": 1, "y": 2, "z": 3}


WORDS = st.text(max_size=6) | st.sampled_from(
    ["1e3", "null", "<<", "0x1", ".NaN", "a\xa0b", "a\r\nb", "\ufeff", "a\x85b"]
)
NAMES = WORDS.filter(lambda name: "." not in name)
VALUES = st.recursive(
    WORDS | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_any_config_comes_back_from_its_file(value):
    Path("file.yaml").write_bytes(as_yaml({"key": value}).encode())
    assert repr(provisional.read_document("file.yaml").values) == repr({"key": value})


@given(st.binary(max_size=30) | st.text("a: \n\t-[]{},&*!|>'\"#%?<\\0.\xa0", max_size=30).map(str.encode))
def test_any_bytes_are_read_or_refused_by_the_files_name(content):
    Path("file.yaml").write_bytes(content)
    try:
        assert isinstance(provisional.read_document("file.yaml").values, dict)
    except runner.InputError as error:
        assert str(error).startswith("file.yaml")


@pytest.mark.slow
def test_any_value_for_any_setting_is_taken_or_refused_by_the_keys_name():
    odd = [None, True, -1, 0.5, 10**400, float("nan"), "", "é", "1e999", "linear:", [], [[]], {}, {"a": {"b": 1}}]
    entries = runner.compose([]).registry.entries.values()
    for cls in {entry.settings_class for entry in entries if entry.kind != "launcher"}:
        for name in field_types(cls):
            for value in odd:
                try:
                    provisional.build_settings(cls, {name: value}, "part")
                except runner.InputError as error:
                    assert str(error).startswith("part.")


def test_spaces_accents_commas_and_equal_signs_work_in_every_path(capsys):
    odd = "mes données, v=2"
    write(f"{odd}/env.py", ENVS.read_text())
    write(f"{odd}/plugin.py", "")
    write(f"{odd}/conf/updater/gentle.yaml", "{name: ppo, lr: 1e-5}")
    words = (*TINY, f"env={odd}/env.py:Clock", f"plugins=['{odd}/plugin.py']", f"root={odd}", f"study={odd}")
    assert run_command([*words, "callbacks=[]", "--config-dir", f"{odd}/conf", "updater=gentle"]) == 0
    (first,) = runner.RunFolder.under(f"{odd}/{odd}")
    second = train(*words, f"init_from={first.dir}", f"run_dir={odd}/again", "stop_after=32")
    assert run_command(["resume", f"{odd}/again"]) == run_command(["eval", str(second.dir)]) == 0
    assert "return 6 " in capsys.readouterr().out
