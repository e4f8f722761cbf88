"""Whatever is damaged in a run's folder, every command that opens it gives the right result or says what is wrong.

The text files are the user's to edit. So where one still parses and only a metric's name or a value has changed, to
another of its kind, that is read as written. Even then, a run never trains to other weights.
"""

import contextlib
import json
import pickle
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from opening import CHECKPOINT, OPENERS, RUN, WORDS, is_edit, lay_out, misread, outcome_of, undamaged
from support import refusal, train, write

import runner
from runner.storage.archive import read_archive, write_archive
from runner_plugins.apps.ui.root import Root
from runner_plugins.integrations.mlflow.address import Address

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


def open_everywhere(source, name, content, cut=False):
    """Each command must fail with a message, or give what it gives for the whole run. None is a file that is gone."""
    edited = not cut and is_edit(name, (source / name).read_bytes(), content)
    for words in OPENERS[name]:
        right = undamaged(source, words)
        lay_out(source)
        (RUN / name).unlink() if content is None else (RUN / name).write_bytes(content)
        assert len(Root(Path("runs")).rows()) == 1
        with contextlib.suppress(runner.InputError):
            Address.of_run(runner.RunFolder(RUN))
        found = outcome_of(words)
        assert "Traceback" not in found.messages, found.messages
        if found.status:
            assert "error: " in found.messages
        elif not edited:
            assert misread(found, right, name) == {}, (words, found.messages)
        elif "weights_sha256" in right.results and name != "run.json":
            assert found.results["weights_sha256"] == right.results["weights_sha256"]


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


@pytest.mark.slow
@pytest.mark.parametrize("examples", [3, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OPENERS)
def test_damaged_bytes_are_never_misread(whole, name, examples):
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(st.sampled_from(whole), st.randoms(use_true_random=False), st.sampled_from(["flip", "cut", "zero"]))
    def check(source, rng, harm):
        content = bytearray((source / name).read_bytes())
        place = rng.randrange(len(content))
        if harm == "flip":
            content[place] ^= 1 << rng.randrange(8)
        else:
            content[place:] = bytes(len(content) - place if harm == "zero" else 0)
        open_everywhere(source, name, bytes(content), cut=harm != "flip")

    check()


@pytest.mark.slow
@pytest.mark.parametrize("examples", [10, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["run.json", "config.yaml", "metrics.jsonl"])
def test_a_missing_or_wrong_value_is_never_misread(whole, name, examples):
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(st.sampled_from(whole), st.data(), st.sampled_from(ODD))
    def check(source, data, value):
        text = (source / name).read_text()
        lines = name == "metrics.jsonl"
        tree = list(map(json.loads, text.splitlines())) if lines else yaml.safe_load(text)
        replace(tree, data.draw(st.sampled_from(places(tree))), value)
        write_out = yaml.safe_dump if name == "config.yaml" else json.dumps
        content = "".join(f"{write_out(row)}\n" for row in (tree if lines else [tree]))
        open_everywhere(source, name, content.encode())

    check()


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl"])
def test_a_file_that_is_gone_or_ends_early_is_not_taken_for_whole(whole, name):
    for source in whole:
        lines = (source / name).read_bytes().splitlines(keepends=True)
        for content in (None, b"", b"".join(lines[:2]), b"".join(lines[:-1])):
            open_everywhere(source, name, content, cut=True)


def test_a_report_says_that_rows_were_lost_before_a_resume(whole):
    lay_out(whole[0])
    lines = (RUN / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    # As after a kill, rows follow those of the checkpoint. They must not fill the place of the lost one.
    (RUN / "metrics.jsonl").write_bytes(b"".join([*lines[1:], b" " * 500 + lines[-1]]))
    resumed = outcome_of(("resume", str(RUN)))
    report = outcome_of(("report",))
    assert resumed.results["curve"] == undamaged(whole[0], ("resume", str(RUN))).results["curve"][1:]
    assert "metrics.jsonl has lost rows" in resumed.messages and "metrics.jsonl" in report.messages


def test_true_is_no_number(whole):
    record, rows = runner.RunFolder(whole[1]).record, (whole[1] / "metrics.jsonl").read_bytes()
    open_everywhere(whole[1], "run.json", json.dumps(record | {"eval": record["eval"] | {"mean": True}}).encode())
    open_everywhere(whole[1], "metrics.jsonl", re.sub(rb'(?<="episode/return": )[^,]+', b"true", rows, count=1))


def test_the_judge_notices_a_checksum_that_is_not_checked(whole, monkeypatch):
    tree = read_archive(whole[0] / CHECKPOINT, "checkpoint")
    content = bytearray((whole[0] / CHECKPOINT).read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    weights = next(it for it in tree["policy"]["behaviours"]["default"]["weights"].values() if it.size > 100).tobytes()
    content[start:] = content[start:].replace(weights, bytes(len(weights)))
    open_everywhere(whole[0], CHECKPOINT, content)
    stored = json.loads(content[8:start])["__metadata__"]["sha256"]
    monkeypatch.setattr("runner.storage.archive._checksum", lambda *_: stored)
    with pytest.raises(AssertionError, match=r"weights_sha256|returns"):
        open_everywhere(whole[0], CHECKPOINT, content)


@pytest.mark.slow
def test_no_fact_of_the_machine_trips_a_resume_when_it_is_wrong(whole):
    record = runner.RunFolder(whole[0]).record
    for key in record["hardware"]:
        damaged = record | {"hardware": record["hardware"] | {key: None}}
        open_everywhere(whole[0], "run.json", json.dumps(damaged).encode())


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
def test_a_score_that_is_no_number_breaks_no_table(whole, mean):
    record = runner.RunFolder(whole[1]).record
    record["eval"]["mean"] = mean
    open_everywhere(whole[1], "run.json", json.dumps(record).encode())


@given(st.data(), st.sampled_from(ODD))
def test_a_policy_with_a_right_checksum_and_wrong_contents_acts_or_is_refused(whole, data, value):
    tree = read_archive(whole[1] / "policy.safetensors", "policy")
    replace(tree, data.draw(st.sampled_from([it for it in places(tree) if it[0] != "config"])), value)
    write_archive(Path("policy.safetensors"), "policy", tree)
    with contextlib.suppress(runner.InputError):
        policy = runner.load_policy("policy.safetensors")
        assert policy.act([1, 0, 0]) in policy.action_space


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.slow
def test_opening_a_run_runs_no_code_that_its_files_hold_or_name(whole):
    for name in OPENERS:
        open_everywhere(whole[0], name, pickle.dumps(Trap()))
    open_everywhere(whole[0], "config.yaml", b"seed: !!python/object/apply:builtins.open [sprung, w]")
    write("trap.py", "open('sprung', 'w')")
    lay_out(whole[1])
    tree = read_archive(RUN / "policy.safetensors", "policy")
    for config in (tree["config"], tree["behaviours"]["default"]["config"]):
        config["plugins"], config["env"]["id"] = ["trap.py"], "trap.py:Env"
    write_archive(RUN / "policy.safetensors", "policy", tree)
    write(RUN / "config.yaml", yaml.safe_dump(tree["config"]))
    assert abs(runner.load_policy(RUN).act([1, 0, 0])) <= 2
    for words in (("status", "--json"), ("report",), (*WORDS, "run_dir=child", f"init_from={RUN}")):
        assert outcome_of(words).status == 0
    assert not Path("sprung").exists()
