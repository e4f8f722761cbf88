import json
import os
import subprocess
import sys
import time

import pytest
from support import refusal, wait_until, write_record

import runner
from runner.cli.main import run_command
from runner.system import locks

HOLD = "import runner, sys\nwith runner.RunFolder('runs/a').locked():\n    print(flush=True); sys.stdin.read()"


def make_run(path, status, **record):
    return write_record(path, status, steps=1234, **record)


def beat_from(host, run, seconds_ago):
    file = run.dir / ".heartbeat"
    file.write_text(host)
    os.utime(file, (time.time() - seconds_ago,) * 2)


@pytest.mark.parametrize("status", ["running", "paused"])
def test_a_run_is_dead_as_soon_as_its_process_is_killed(status):
    run = make_run("runs/a", status)
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert run.state == status
        holder.kill()
    assert run.state == "dead"


def test_another_hosts_run_lives_and_is_refused_until_its_heartbeat_is_stale():
    run = make_run("runs/a", "running")
    beat_from("node-7", run, seconds_ago=60)
    assert run.state == "running"
    with pytest.raises(runner.InputError, match="being trained on node-7"), run.locked():
        pass
    beat_from("node-7", run, seconds_ago=91)
    assert run.state == "dead"
    with run.locked():
        assert run.state == "running"


def test_a_held_folder_beats_without_any_boundary(monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.01)
    run = make_run("runs/a", "running")
    with run.locked():
        os.utime(run.dir / ".heartbeat", (0, 0))
        assert wait_until(lambda: (run.dir / ".heartbeat").stat().st_mtime)
    assert not run.alive


def test_status_lists_every_run_and_a_damaged_one_hides_nothing(capsys):
    make_run("runs/s/a", "finished", eval={"mean": 487.5}, seconds={"total": 3725.9, "train": 1}, progress=1.0)
    make_run("runs/s/b", "running")
    make_run("runs/s/c", "failed", error="ValueError: no\nThe run was at step 5.")
    make_run("runs/s/d", "stopped").dir.joinpath("run.json").write_text("{")
    assert run_command(["status", "--json"]) == 0
    assert [run["status"] for run in json.loads(capsys.readouterr().out)] == ["finished", "dead", "failed", "failed"]
    assert run_command(["status", "runs"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["finished", "1,234", "100%", "-", "487.5", "1:02:05", "runs/s/a"]
    assert lines[3].endswith("runs/s/c  ValueError: no") and "cannot be read" in lines[4]
    assert lines[-1] == "4 runs: 2 failed, 1 finished, 1 dead"


def test_the_json_has_the_keys_that_scripts_rely_on(capsys):
    facts = {"progress": 1.0, "recent_return": 3.5, "weights_sha256": "ab", "host": "node-7"}
    facts["updated"] = "2026-01-02T00:00:00+00:00"
    make_run("runs/a", "finished", eval={"mean": 4.5, "capped": 2}, seconds={"total": 6, "train": 5}, **facts)
    assert run_command(["status", "--json"]) == 0
    facts |= {"dir": "runs/a", "status": "finished", "steps": 1234, "eval_mean": 4.5, "eval_capped": 2, "seconds": 6}
    assert json.loads(capsys.readouterr().out) == [facts | {"error": None}]


def test_a_misspelt_root_is_refused(capsys):
    make_run("runs/a", "finished")
    assert run_command(["status", "rusn"]) == 2
    assert "Did you mean runs?" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["status", "report", "sync", "stop --all"])
@pytest.mark.parametrize("name", ["ferry", "fery"])
def test_a_study_that_is_named_without_its_root_is_suggested(capsys, command, name):
    make_run("runs/ferry/a", "finished")
    assert f"no runs under {name}. Did you mean runs/ferry?" in refusal(capsys, *command.split(), name)


def test_a_folder_without_runs_hides_no_run_of_its_name(capsys):
    run = make_run("runs/s/esarsa-cartpole/seed-10", "finished")
    os.mkdir("esarsa")
    assert runner.RunFolder.find("esarsa").dir == run.dir
    # A run that is just starting has a folder and no record, and must not be taken for its neighbour.
    os.mkdir("runs/s/esarsa-cartpole/seed-1")
    with pytest.raises(runner.InputError, match="There is no run at"):
        runner.RunFolder.find("runs/s/esarsa-cartpole/seed-1")
    assert make_run("esarsa/own", "finished").dir == runner.RunFolder.find("esarsa").dir


@pytest.mark.parametrize("command", ["pause", "resume", "stop"])
def test_steering_takes_its_root_as_a_setting(capsys, command):
    make_run("other/s/mine", "finished")
    assert "is written root=other" in refusal(capsys, command, "mine", "--root", "other")
    run_command([command, "mine", "root=other"])
    assert "other/s/mine" in capsys.readouterr().err


def test_status_loads_no_heavy_library():
    make_run("runs/a", "running")
    code = "import sys, runner.cli.main; runner.cli.main.run_command(['status']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "dead" in words and not {"torch", "mlflow", "hydra", "numpy"} & set(words)


def test_a_flag_is_suggested_only_if_its_letters_are_alike(capsys):
    assert "Did you mean --multirun?" in refusal(capsys, "--multi-run", "seed=1,2")
    assert "Did you mean" not in refusal(capsys, "--env=Builds/Game")
