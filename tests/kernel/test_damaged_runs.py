"""Whatever is damaged in a run's folder, every command that opens it works or says what is wrong."""

import contextlib
import json
import pickle
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, refusal, train, write

import runner
from runner.cli import run_command
from runner.storage.archive import read_archive, write_archive
from runner_plugins.tracking.address import Address
from runner_plugins.ui.root import Root

RUN = Path("runs/default/run")
WORDS = (*TINY, "steps=64", "evaluator.max_steps=5", "callbacks=[]", f"run_dir={RUN}")
CHECKPOINT = "checkpoints/state-000001.safetensors"
#: The commands that open each file.
OPENERS = {
    "run.json": [["status"], ["stop", RUN], ["report"], ["resume", RUN], WORDS],
    "config.yaml": [["report"], ["resume", RUN]],
    "metrics.jsonl": [["report"], ["resume", RUN]],
    "policy.safetensors": [["eval", RUN], [*WORDS, "run_dir=child", f"init_from={RUN}"]],
    CHECKPOINT: [["eval", RUN / CHECKPOINT], ["resume", RUN], [*WORDS, "run_dir=child", f"continue_from={RUN}"]],
}
GONE = object()
ODD = [GONE, None, "text", -1, 1.5, 10**400, float("nan"), True, [], [[]], {}, {"a": 1}]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """One stopped run and one finished run."""
    folders = [tmp_path_factory.mktemp(name) for name in ("stopped", "finished")]
    for folder, stop in zip(folders, ("32", "null"), strict=True):
        with contextlib.chdir(folder):
            record = train(*WORDS, f"stop_after={stop}").record
            write(RUN / "run.json", json.dumps(record | {"working_dir": "."}))
    return [folder / RUN for folder in folders]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("runner_plugins.report.command.save_figures", lambda *_: [])


def lay_out(source):
    for folder in ("runs", "child"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, RUN)


def open_everywhere(capsys, source, name, content):
    for words in OPENERS[name]:
        lay_out(source)
        (RUN / name).write_bytes(content)
        assert len(Root(Path("runs")).rows()) == 1
        with contextlib.suppress(runner.InputError):
            Address.of_run(runner.RunFolder(RUN))
        status, said = run_command(list(map(str, words))), capsys.readouterr().err
        assert "Traceback" not in said and (status == 0 or "error: " in said), said


def places(tree, keys=()):
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    return [found for key, child in children for found in [(*keys, key), *places(child, (*keys, key))]]


def replace(tree, keys, value):
    for key in keys[:-1]:
        tree = tree[key]
    if value is GONE:
        del tree[keys[-1]]
    else:
        tree[keys[-1]] = value


@pytest.mark.parametrize("examples", [3, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OPENERS)
def test_damaged_bytes_give_no_traceback(whole, capsys, name, examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(whole), st.randoms(use_true_random=False), st.sampled_from(["flip", "cut", "zero"]))
    def check(source, rng, harm):
        content = bytearray((source / name).read_bytes())
        place = rng.randrange(len(content))
        if harm == "flip":
            content[place] ^= 1 << rng.randrange(8)
        else:
            content[place:] = bytes(len(content) - place if harm == "zero" else 0)
        open_everywhere(capsys, source, name, content)

    check()


@pytest.mark.parametrize("examples", [10, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["run.json", "config.yaml", "metrics.jsonl"])
def test_a_missing_or_wrong_value_gives_no_traceback(whole, capsys, name, examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(whole), st.data(), st.sampled_from(ODD))
    def check(source, data, value):
        text = (source / name).read_text()
        lines = name == "metrics.jsonl"
        tree = list(map(json.loads, text.splitlines())) if lines else yaml.safe_load(text)
        replace(tree, data.draw(st.sampled_from(places(tree))), value)
        write_out = yaml.safe_dump if name == "config.yaml" else json.dumps
        content = "".join(f"{write_out(row)}\n" for row in (tree if lines else [tree]))
        open_everywhere(capsys, source, name, content.encode())

    check()


def test_no_fact_of_the_machine_trips_a_resume_when_it_is_wrong(whole, capsys):
    record = runner.RunFolder(whole[0]).record
    for key in record["hardware"]:
        damaged = record | {"hardware": record["hardware"] | {key: None}}
        open_everywhere(capsys, whole[0], "run.json", json.dumps(damaged).encode())


def test_the_message_names_the_file_and_the_key(whole, capsys):
    lay_out(whole[0])
    write(RUN / "config.yaml", (RUN / "config.yaml").read_text().replace("steps: 64", "steps: 65"))
    assert "config.yaml has changed since the run began.\n         steps was 64" in refusal(capsys, "resume", RUN)
    write(RUN / "config.yaml", (RUN / "config.yaml").read_text().replace("\nagent:", "\nagemt:"))
    assert "run/config.yaml is damaged: agent is missing or wrong" in refusal(capsys, "resume", RUN)
    write(RUN / "config.yaml", "a: " + "[" * 200_000)
    assert "run/config.yaml expands to more than" in refusal(capsys, "resume", RUN)
    write(RUN / "run.json", json.dumps(runner.RunFolder(RUN).record | {"resumes": [{"exact": "yes"}]}))
    assert "run/run.json is damaged: resumes.0.exact is missing or wrong" in refusal(capsys, *WORDS)


@pytest.mark.parametrize("mean", [float("nan"), 10**400], ids=["nan", "huge"])
def test_a_score_that_is_no_number_breaks_no_table(whole, capsys, mean):
    record = runner.RunFolder(whole[1]).record | {"eval": {"mean": mean}}
    open_everywhere(capsys, whole[1], "run.json", json.dumps(record).encode())


@given(st.data(), st.sampled_from(ODD))
def test_a_policy_with_a_right_checksum_and_wrong_contents_acts_or_is_refused(whole, data, value):
    tree = read_archive(whole[1] / "policy.safetensors", "policy")
    replace(tree, data.draw(st.sampled_from([it for it in places(tree) if it[0] != "config"])), value)
    write_archive(Path("policy.safetensors"), "policy", tree)
    with contextlib.suppress(runner.InputError):
        policy = runner.load_policy("policy.safetensors")
        assert policy.act([0, 0, 0, 0]) in policy.action_space


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_opening_a_run_runs_no_code_that_its_files_hold_or_name(whole, capsys):
    for name in OPENERS:
        open_everywhere(capsys, whole[0], name, pickle.dumps(Trap()))
    open_everywhere(capsys, whole[0], "config.yaml", b"seed: !!python/object/apply:builtins.open [sprung, w]")
    write("trap.py", "open('sprung', 'w')")
    lay_out(whole[1])
    tree = read_archive(RUN / "policy.safetensors", "policy")
    for config in (tree["config"], tree["behaviours"]["default"]["config"]):
        config["plugins"], config["env"]["id"] = ["trap.py"], "trap.py:Env"
    write_archive(RUN / "policy.safetensors", "policy", tree)
    write(RUN / "config.yaml", yaml.safe_dump(tree["config"]))
    assert runner.load_policy(RUN).act([0, 0, 0, 0]) in (0, 1)
    for words in (["status"], ["report"], [*WORDS, "run_dir=child", f"init_from={RUN}"]):
        assert run_command(words) == 0
    assert not Path("sprung").exists()
