"""Workers, disks and streams that fail."""

import contextlib
import os
import pty
import re
import resource
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import COMMAND, TINY, awkward, fingerprint, start, toy, train, wait_until, write

import runner
from runner.cli.main import run_command

QUIET = (*TINY, "callbacks=[]")


@pytest.mark.slow
def test_an_env_that_a_plugin_registers_is_found_in_workers_which_have_one_thread():
    write(
        "mine.py",
        """
        import os
        import gymnasium as gym

        def make():
            with open("threads", "a") as file:
                file.write(f"{os.getpid()}:{os.environ.get('OPENBLAS_NUM_THREADS')} ")
            return gym.make("CartPole-v1").unwrapped

        gym.register("Registered-v0", make)
        """,
    )
    settings = (*TINY, "plugins=[mine.py]", "env=Registered-v0")
    assert fingerprint(train(*settings, "env.workers=1", "run_dir=workers")) == fingerprint(train(*settings))
    pid, threads = Path("threads").read_text().split()[0].split(":")
    assert (threads, psutil.pid_exists(int(pid))) == ("1", False)


def test_a_worker_that_dies_is_replaced_and_recorded():
    run = train(*TINY, *awkward("Faulty", fault="segfault", once=True), "env.workers=1")
    (restart,) = run.record["notes"]["worker_restarts"]
    assert (run.record["status"], restart["copies"], "SIGSEGV" in restart["cause"]) == ("finished", [0, 1], True)
    assert {value for _, value in run.curve()} == {28}


class Assassin:
    """At the first boundary, it signals the workers and has the run save, and then does `after`."""

    def __init__(self, number, after):
        self.number, self.after, self.before = number, after, set(psutil.Process().children())

    @runner.hookimpl
    def on_boundary(self, run):
        if self.number:
            for worker in set(psutil.Process().children()) - self.before:
                worker.send_signal(self.number)
            self.number = None
            self.after(run)


@pytest.mark.slow
@pytest.mark.parametrize("after", ["checkpoint", "stop"])
def test_a_worker_that_dies_in_a_save_is_replaced_and_no_episode_is_spliced(after):
    settings = (*TINY, *toy("Clock"), "env.kwargs.length=7", "env.workers=1")
    run = train(*settings, callbacks=[Assassin(signal.SIGKILL, lambda run: getattr(run, after)())])
    assert run.record["status"] == {"checkpoint": "finished", "stop": "stopped"}[after]
    record = train(*settings, "env.workers=0").record
    assert (record["status"], len(record["notes"]["worker_restarts"])) == ("finished", 1)
    assert [resume["exact"] for resume in record["resumes"]] == [True] * (after == "stop")
    assert {value for _, value in run.curve()} == {28}


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced_even_with_more_to_read_than_its_pipe_holds():
    settings = (*TINY, "trainer=pool", "trainer.workers=1", "agent.hidden=[512,512]", "env.max_episode_steps=20")
    run = train(*settings, "env.timeout=2", "env.restarts=9", callbacks=[Assassin(signal.SIGSTOP, lambda run: None)])
    assert (run.record["status"], "no answer" in run.record["notes"]["worker_restarts"][0]["cause"]) == (
        "finished",
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "settings", "cause"),
    [
        ("segfault", ("env.restarts=1", "steps=999"), "SIGSEGV"),
        ("hang", ("env.restarts=0", "env.timeout=4"), "no answer for 4 s"),
        ("raise", (), "the simulator is upset"),
    ],
)
def test_a_worker_that_keeps_failing_fails_the_run_with_its_traceback(fault, settings, cause):
    with pytest.raises(runner.RunError, match=cause):
        train(*TINY, *awkward("Faulty", fault=fault), "env.workers=1", "run_dir=run", *settings)
    assert re.search(r'awkward_envs.py", line \d+,? in step', runner.RunFolder("run").record["error"])
    assert not psutil.pid_exists(int(Path("happened").read_text()))


def test_no_worker_outlives_a_killed_run_even_one_that_hangs():
    process = start(*QUIET, *awkward("Faulty", fault="hang"), "env.workers=1")
    try:
        worker = psutil.Process(int(wait_until(lambda: Path("happened").exists() and Path("happened").read_text())))
    finally:
        process.kill()
        process.communicate()
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE, 30)


@pytest.mark.slow
def test_a_signal_ends_a_run_that_never_reaches_a_boundary():
    process = start(*QUIET, *awkward("Faulty", fault="hang"), "run_dir=run")
    wait_until(Path("happened").exists)
    process.terminate()
    assert "The last checkpoint stands" in process.communicate(timeout=120)[1]
    assert (process.returncode, runner.RunFolder("run").record["status"]) == (128 + signal.SIGTERM, "stopped")


@pytest.mark.matrix
@pytest.mark.parametrize("room", [0, 3000, 30_000], ids=["nothing", "small files", "no checkpoint"])
def test_a_full_disk_fails_clearly_and_the_run_resumes_once_there_is_room(capsys, room):
    settings = (*QUIET, *toy("Clock"), "steps=512")
    run = train(*settings, "run_dir=run", "stop_after=32")
    before = {path: path.read_bytes() for path in run.checkpoints.glob("state-*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = run_command([*settings, "run_dir=run"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    message = capsys.readouterr().err
    assert (status, "The disk is full" in message, "Traceback" in message) == (1, True, False), message
    assert {path: path.read_bytes() for path in run.checkpoints.glob("*state-*")} == before
    assert fingerprint(train(*settings, "run_dir=run")) == fingerprint(train(*settings))


def test_a_disk_that_is_full_from_the_start_leaves_a_run_that_can_begin_again(capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        assert run_command(QUIET) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "The disk is full" in capsys.readouterr().err
    assert train(*QUIET).record["status"] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", "2>&1 | head -c 1"], ids=["closed", "head"])
def test_closed_streams_block_nothing_and_lose_nothing(streams):
    settings = (*TINY, *awkward("Talkative"), "callbacks=[progress]", "callbacks.progress.every=1")
    line = shlex.join([*COMMAND, *settings, "env.workers=1", "run_dir=run"])
    done = subprocess.run(["bash", "-o", "pipefail", "-c", f"{line} {streams}"], capture_output=True, timeout=600)
    assert done.returncode == 0
    assert fingerprint("run") == fingerprint(train(*settings))


@pytest.mark.slow
def test_a_terminal_shows_a_live_bar_and_gets_its_cursor_back_after_ctrl_c():
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *TINY, "steps=1e8", "callbacks=[progress]"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm-256color", "COLUMNS": "80"},
    )
    os.close(theirs)
    shown = b""
    try:
        while shown.count(b" left") < 3:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        assert process.wait(120) == 128 + signal.SIGINT
    finally:
        process.kill()
        os.close(ours)
    text = shown.decode()
    live = text[text.index("\x1b[?25l") : text.rindex(" left", 0, text.index("Saving at the next boundary"))]
    assert "\n" not in live and re.search(r"━.*return [\d.]+ +[\d,]+ steps/s", live)
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")
    assert "Stopped by SIGINT" in text and "run the same command" in text
