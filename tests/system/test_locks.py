"""Locks on shared disks."""

import contextlib
import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import shared_disk
from support import TINY, fingerprint, train, wait_until, write_record

import runner
from runner.storage.archive import write_json
from runner.system import locks
from runner_plugins.apps.ui.deleting import delete_run
from runner_plugins.tracking.contents import sole_sender


@contextlib.contextmanager
def process(flock, host, *words):
    environment = os.environ | {"FLOCK": flock, "HOST": host}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, shared_disk.__file__, *words], env=environment, text=True, **pipes) as it:
        try:
            yield it
        finally:
            it.kill()


def age(run, seconds):
    os.utime(run.dir / ".heartbeat", (time.time() - seconds,) * 2)


@pytest.mark.matrix
@pytest.mark.parametrize("flock", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_without_flock_a_run_is_held_until_the_moment_its_process_is_killed(flock, monkeypatch):
    run = write_record("run", "running")
    shared_disk.mount(flock, patch=monkeypatch.setattr)
    with process(flock, "", "hold", "run") as holder:
        holder.stdout.readline()
        assert run.state == "running"
        with pytest.raises(runner.InputError, match="by another process"), run.locked():
            pass
        holder.kill()
        # Its parent has not collected it yet.
        wait_until(lambda: psutil.Process(holder.pid).status() == psutil.STATUS_ZOMBIE and run.state == "dead")
        with run.locked():
            assert run.state == "running"
    assert sorted(os.listdir("run")) == [".lock", "run.json"]


@pytest.mark.slow
@pytest.mark.parametrize("flock", ["local", "ENOSYS"])
def test_a_suspended_process_that_another_host_took_for_dead_writes_nothing_more(flock, monkeypatch):
    run = write_record("run", "running")
    if flock != "local":
        shared_disk.mount(flock, patch=monkeypatch.setattr)
    with process(flock, "node-7", "hold", "run") as holder:
        holder.stdout.readline()
        assert run.state == "running"
        with pytest.raises(runner.InputError, match="on node-7"), run.locked():
            pass
        holder.send_signal(signal.SIGSTOP)
        age(run, 100)
        assert run.state == "dead"
        with run.locked():
            holder.send_signal(signal.SIGCONT)
            assert holder.wait(120) == 1 and "taken over" in holder.stderr.read()
            assert run.state == "running"


@pytest.mark.parametrize("successor_has_ended", [False, True])
def test_a_write_after_a_long_suspension_does_not_wait_for_the_next_beat(successor_has_ended, monkeypatch):
    run = write_record("run", "running")
    monkeypatch.setattr(os, "_exit", sys.exit)
    with run.locked():
        (run.dir / ".heartbeat").unlink() if successor_has_ended else (run.dir / ".heartbeat").write_text("node-7")
        later = time.time() + 100
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(SystemExit):
            write_json(run.dir / "run.json", {})
    assert run.record["status"] == "running"


def test_hosts_that_all_find_a_dead_holder_take_the_lock_one_at_a_time():
    Path("count").write_text("0")
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(process("local", f"node-{it}", "contend", "40")) for it in range(4)]
        for host in hosts:
            host.stdout.readline()
        for host in hosts:
            print(file=host.stdin, flush=True)
        assert [(host.wait(300), host.stderr.read()) for host in hosts] == [(0, "")] * 4
    assert Path("count").read_text() == "160"


def test_a_host_whose_clock_is_ahead_does_not_take_over_a_live_run(monkeypatch):
    run = write_record("run", "running")
    (run.dir / ".heartbeat").write_text("node-7")
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(runner.InputError, match="on node-7"), run.locked():
        pass


def test_a_process_that_died_while_taking_over_or_whose_number_is_used_again_holds_nothing(monkeypatch):
    run = write_record("run", "running")
    shared_disk.mount("ENOSYS", patch=monkeypatch.setattr)
    with run.locked():
        *lines, own, token = (run.dir / ".heartbeat").read_text().split("\n")
    for name in (".heartbeat", ".heartbeat.next"):
        (run.dir / name).write_text("\n".join([*lines, f"{own.rpartition(' ')[0]} 1", token]))
    assert run.state == "dead"
    with run.locked():
        assert run.state == "running"


def test_neither_a_copy_of_a_live_run_nor_a_forked_child_holds_anything():
    run = write_record("run", "running")
    reading, writing = os.pipe()
    with run.locked():
        assert runner.RunFolder(shutil.copytree("run", "copy")).state == "dead"
        if not (child := os.fork()):
            os.read(reading, 1)
            os._exit(0)
    try:
        wait_until(lambda: not run.alive)
    finally:
        os.write(writing, b".")
        os.waitpid(child, 0)


def test_a_run_on_a_full_disk_can_be_held_so_as_to_delete_it(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(locks, "_create", full)
    with (run := write_record("run", "running")).locked():
        assert run.alive


@pytest.mark.slow
def test_without_flock_a_killed_run_resumes_to_the_same_weights(monkeypatch):
    words = (*TINY, "callbacks=[]", "callbacks.checkpoint.every=500", "steps=20000")
    shared_disk.mount("ENOSYS", patch=monkeypatch.setattr)
    with process("ENOSYS", "", "command", *words, "run_dir=a") as first:
        wait_until(lambda: list(Path("a/checkpoints").glob("state-*")) or first.poll() is not None)
        first.send_signal(signal.SIGSTOP)
        assert runner.RunFolder("a").state == "running"
    assert runner.RunFolder("a").state == "dead"
    run = train(*words, "run_dir=a")
    assert run.record["resumes"][0]["exact"] and fingerprint(run) == fingerprint(train(*words, "run_dir=b"))


def test_without_flock_one_process_at_a_time_feeds_a_tracker(monkeypatch):
    run = write_record("run", "running")
    shared_disk.mount("ENOLCK", patch=monkeypatch.setattr)
    with sole_sender(run, "wandb"), pytest.raises(locks.LockHeldError), sole_sender(run, "wandb", 0):
        pass
    with sole_sender(run, "wandb", 0):
        assert not run.alive


def test_without_flock_a_run_of_the_first_release_on_this_host_is_held_until_its_heartbeat_is_stale(monkeypatch):
    run = write_record("run", "running")
    (run.dir / ".lock").touch()
    (run.dir / ".heartbeat").write_text(socket.gethostname())
    assert run.state == "dead"
    shared_disk.mount("ENOSYS", patch=monkeypatch.setattr)
    assert run.state == "running"
    with pytest.raises(runner.InputError, match="by another process"), run.locked():
        pass
    age(run, 100)
    assert run.state == "dead"
    with run.locked():
        assert run.state == "running"


def test_a_lock_is_released_although_the_working_folder_has_changed(monkeypatch, tmp_path_factory):
    shared_disk.mount("ENOSYS", patch=monkeypatch.setattr)
    file = Path("own.lock").absolute()
    with locks.locked(Path("own.lock")):
        monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert not locks.is_locked(file)


def test_without_flock_a_run_stays_held_while_it_is_deleted(monkeypatch):
    run, held, unlink = write_record("run", "running"), [], Path.unlink
    shared_disk.mount("ENOSYS", patch=monkeypatch.setattr)
    monkeypatch.setattr(Path, "unlink", lambda it, **how: held.append((it.name, run.alive)) or unlink(it, **how))
    delete_run(run)
    assert ("run.json", True) in held and not run.dir.exists()
