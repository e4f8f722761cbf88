"""What a release's manual showed still works: its commands, files, Python examples and names.

released/VERSION holds them as they were. A deliberate break is declared in released/breaks.yaml, with its upgrade step.
"""

import contextlib
import re
import shlex
from pathlib import Path

import pytest
import python_examples
import reader
import surface
import yaml
from manual import CHECKOUT, RUN
from promises.released import freeze
from support import wait_until, write

import runner
from runner_plugins.algorithms.ppo import PPO

VERSIONS = sorted(it.parent.name for it in freeze.HERE.glob(f"*/{freeze.DIGEST}"))
BREAKS = yaml.safe_load((freeze.HERE / "breaks.yaml").read_text())
#: One of each kind runs in the quick suite too: the command, or some words of the block.
QUICK_COMMANDS = [
    "runner agent=ppo env=my_env.py:MyEnv env.max_episode_steps=50 env.kwargs.stride=0.25",
    "runner my_experiment.yaml seed=4",
    "runner agent=demo env=cartpole updater.floor=-0.5",
    "runner agent=pqn env=cartpole",
    "runner eval RUN/checkpoints/best.safetensors seed=7 --json",
    "runner resume RUN",
    "runner status [ROOT] [--json]",
]
QUICK_BLOCKS = ["runner.train(", "load_policy(", "(runner.", "def load_state_dict", "# @package", "ranks:"]


def upgraded(text):
    for old, new in (edit for entry in BREAKS for edit in entry.get("edits", {}).items()):
        text = text.replace(old, new)
    return text


def frozen(version, name):
    return yaml.safe_load((freeze.HERE / version / name).read_text())


def commands(version):
    return {written: shlex.split(upgraded(it))[1:] for written, it in frozen(version, "commands.yaml").items()}


def blocks(version, suffix):
    return {it.name: upgraded(it.read_text()) for it in sorted(freeze.HERE.glob(f"{version}/blocks/*.{suffix}"))}


def cases(programs_of, is_quick):
    return [
        pytest.param(version, it, id=f"{version}-{name}", marks=() if is_quick(name, it) else pytest.mark.slow)
        for version in VERSIONS
        for name, it in programs_of(version).items()
    ]


def block_cases(suffix):
    return cases(lambda version: blocks(version, suffix), lambda _, text: any(it in text for it in QUICK_BLOCKS))


@pytest.fixture(scope="module")
def run_and_games(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("reader")):
        reader.make_run_and_games()
    return folder


@pytest.fixture
def as_reader(version, run_and_games, monkeypatch):
    files = freeze.HERE / version / "reader"
    for file in (it for it in files.rglob("*") if it.is_file() and it.suffix != ".pyc"):
        write(file.relative_to(files), upgraded(file.read_text()))
    with reader.as_reader(run_and_games, monkeypatch):
        yield


@pytest.fixture(scope="module")
def names_today(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("names")):
        return freeze.names()


def test_what_was_frozen_is_as_it_was():
    assert "0.1.0" in VERSIONS and set(QUICK_COMMANDS) <= set(commands("0.1.0"))
    for folder in (freeze.HERE / it for it in VERSIONS):
        assert freeze.digest(folder) == (folder / freeze.DIGEST).read_text().strip(), "Declare a break in breaks.yaml"


def test_the_only_names_that_are_gone_are_the_declared_breaks(names_today):
    gone = {line for version in VERSIONS for line in surface.breaks(frozen(version, "names.yaml"), names_today)}
    assert gone == {line for entry in BREAKS for line in entry.get("names", ())}


def test_a_name_a_setting_or_an_output_that_disappears_is_noticed(monkeypatch):
    monkeypatch.delattr(runner.RunHandle, "ask")
    monkeypatch.setattr(PPO, "Settings", runner.Updater.Settings)
    monkeypatch.setattr(freeze, "outputs", lambda: {"run.json": ["status"]})
    gone = set(surface.breaks(frozen("0.1.0", "names.yaml"), freeze.names()))
    assert {"runner.RunHandle.ask is gone", "updater ppo has lost clip", "run.json has lost eval.mean"} <= gone


def unexplained(entry, changelog):
    """What the changelog does not tell users of a declared break."""
    step = " ".join(entry["step"].split())
    lost = [re.sub(r"( is gone| VALUE|\(.*)$", "", it) for it in entry.get("names", ())]
    wanted = [*(re.split(r"[ .]", it)[-1] for it in lost), *entry.get("edits", {}).values()]
    missing = [it for it in wanted if not re.search(rf"(?<!\w){re.escape(' '.join(it.split()))}(?!\w)", step)]
    return missing if step in " ".join(changelog.split()) else [step]


def test_each_declared_break_has_its_upgrade_step_in_the_changelog():
    assert [it for entry in BREAKS for it in unexplained(entry, (CHECKOUT / "CHANGELOG.md").read_text())] == []


@pytest.mark.parametrize(
    ("changelog", "entry", "missing"),
    [
        ("- Write `ratio`\n  for `updater.clip`.", {"names": ["updater ppo has lost clip"]}, []),
        ("- Write `ratio` for `updater.clip`.", {"edits": {"clip=": "ratio"}}, []),
        ("- Faster.", {"names": ["updater ppo has lost clip"]}, ["Write `ratio` for `updater.clip`."]),
        ("- Write `ratio` for `updater.clip`.", {"names": ["runner.Policy.act is gone"]}, ["act"]),
        ("- Write `ratio` for `updater.clip`.", {"edits": {"clip=": "range="}}, ["range="]),
    ],
)
def test_a_break_needs_a_step_that_names_it(changelog, entry, missing):
    assert unexplained(entry | {"step": "Write `ratio` for `updater.clip`."}, changelog) == missing


@pytest.mark.parametrize("version", VERSIONS)
def test_every_command_and_yaml_block_is_accepted(version, as_reader):
    programs = commands(version) | {name: reader.command_for(it) for name, it in blocks(version, "yaml").items()}
    refused = {}
    for name, words in programs.items():
        try:
            reader.check(words, version)
        except runner.InputError as error:
            refused[name] = str(error)
    assert refused == {}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_python_example_has_a_scene_and_finds_what_it_imports(version):
    for code in blocks(version, "py").values():
        python_examples.scene_of(code)
        exec("\n".join(re.findall(r"^from runner\S* import .*", code, re.MULTILINE)), {})


@pytest.mark.parametrize(("version", "words"), cases(commands, lambda written, _: written in QUICK_COMMANDS))
def test_a_command_runs(version, words, as_reader, offline_ray, monkeypatch, capsys):
    reader.run(words, offline_ray, monkeypatch, capsys)


@pytest.mark.parametrize(("version", "block"), block_cases("yaml"))
def test_a_yaml_block_runs(version, block, as_reader, offline_ray, monkeypatch, capsys):
    reader.run(reader.command_for(block), offline_ray, monkeypatch, capsys)


@pytest.mark.matrix
@pytest.mark.parametrize(("version", "code"), block_cases("py"))
def test_a_python_example_runs(version, code, as_reader, monkeypatch):
    python_examples.run(code, monkeypatch)


@pytest.mark.parametrize(("version", "request_text"), block_cases("json"))
def test_a_request_that_is_written_by_hand_is_obeyed(version, request_text):
    live = runner.start("callbacks=[]", "steps=1e9", f"run_dir={RUN}").wait_for_start()
    try:
        write(Path(RUN, "requests/mine.part"), request_text).rename(Path(RUN, "requests/mine.json"))
        wait_until(lambda: live.state != "running")
        assert live.state == "paused"
    finally:
        live.stop()
