"""All that a command shows of a stored run or makes of it, so that a damaged run can be compared with the whole one."""

import contextlib
import functools
import io
import json
import shutil
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import yaml
from support import TINY

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.storage import metrics

RUN = Path("runs/default/run")
#: The returns of this task differ with every weight.
WORDS = (*TINY, "env=pendulum", "steps=64", "env.max_episode_steps=6", "callbacks=[]", f"run_dir={RUN}")
CHECKPOINT = "checkpoints/state-000001.safetensors"
_STATUS, _REPORT, _RESUME = ("status", "--json"), ("report",), ("resume", str(RUN))
#: The commands that open each file.
OPENERS = {
    "run.json": [_STATUS, ("stop", str(RUN)), _REPORT, _RESUME, WORDS],
    "config.yaml": [_REPORT, _RESUME],
    "metrics.jsonl": [_REPORT, _RESUME],
    "policy.safetensors": [("eval", str(RUN), "--json"), (*WORDS, "run_dir=child", f"init_from={RUN}")],
    CHECKPOINT: [
        ("eval", str(RUN / CHECKPOINT), "--json"),
        _RESUME,
        (*WORDS, "steps=96", "run_dir=child", f"continue_from={RUN}"),
    ],
}


class Outcome(NamedTuple):
    status: int
    messages: str
    #: By name. None of them depends on the clock.
    results: dict


def lay_out(source):
    for folder in ("runs", "child"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, RUN)


@functools.cache
def undamaged(source, words):
    lay_out(source)
    return outcome_of(words)


def is_edit(name, whole, content):
    """Whether a text file still parses, and differs only in values that a person could have meant."""

    def parsed(text):
        if name == "metrics.jsonl":
            return [json.loads(line) for line in text.splitlines()]
        return yaml.safe_load(text) if name == "config.yaml" else json.loads(text)

    def alike(old, new):
        if isinstance(old, dict) and name == "config.yaml":
            # To leave a setting out asks for its default.
            return isinstance(new, dict) and all(key in old and alike(old[key], it) for key, it in new.items())
        if isinstance(old, dict) and name == "metrics.jsonl":
            # A metric may have any name.
            places = [[key if key in metrics.ROW_KEYS else "" for key in it] for it in (old, new) if type(it) is dict]
            return places[1:] == places[:1] and all(map(alike, old.values(), new.values()))
        if isinstance(old, dict):
            return isinstance(new, dict) and old.keys() == new.keys() and all(alike(old[it], new[it]) for it in old)
        if isinstance(old, list):
            return isinstance(new, list) and len(old) == len(new) and all(map(alike, old, new))
        if type(old) is float:
            return type(new) is float or (type(new) is int and abs(new) < 2**63)
        if type(old) is int:
            return type(new) is int and (old == new or 0 <= new < 2**63)
        return old is None or type(new) is type(old)

    try:
        return parsed(whole) != parsed(content) and alike(parsed(whole), parsed(content))
    except (ValueError, yaml.YAMLError):
        return False


def misread(found, right, name):
    """The results that differ from the whole run's. Less may be shown, if it is blank or the damaged file is named."""
    if name in str(found.results.get("error")):
        return {}
    wrong = {key: it for key, it in found.results.items() if it is not None and it != right.results.get(key)}
    if name in found.messages and all(point in right.results["curve"] for point in wrong.get("curve", ())):
        wrong.pop("curve", None)
    # A resume that cannot tell where the run began does not claim to be exact.
    return {key: it for key, it in wrong.items() if (key, it) != ("exact", [False])}


def outcome_of(words):
    drawn = []
    metrics.warn_of_gaps.cache_clear()
    with (
        provisional.OwnGlobals(0, with_torch=True),
        mock.patch("runner_plugins.apps.report.command.save_figures", lambda it, *_: drawn.append(it) or []),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        status = run_command(words)
        after = _trained("child" if Path("child").exists() else RUN)
    messages = said.getvalue()
    if status:
        results = {}
    elif "--json" in words:
        shown = json.loads(printed.getvalue())
        results = shown[0] if words == _STATUS else shown
    elif words == _REPORT:
        tables = (it for it in Path("runs/report").glob("*.csv") if not it.stem.startswith("curves"))
        results = {f"table {it.stem}": it.read_text() for it in tables}
        results["curve"] = [it for run in drawn[0].series.values() for it in zip(run.steps, run.values, strict=True)]
    else:
        results = after | {"reported": next((it for it in messages.splitlines() if "Already finished" in it), None)}
    return Outcome(status, messages, results)


def _trained(folder):
    run = runner.RunFolder(folder)
    try:
        record = run.record
    except runner.InputError:
        return {"weights_sha256": "cannot be read"}
    return {
        **{key: record[key] for key in ("status", "steps", "weights_sha256")},
        "returns": (record["eval"] or {}).get("returns") or None,
        "exact": [it["exact"] for it in record["resumes"]],
        "curve": run.curve(),
    }
