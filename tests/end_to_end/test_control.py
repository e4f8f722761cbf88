import contextlib
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from steering import HELD, everything, hold, let_go, unbroken
from support import COMMAND, ENVS, TINY, start, train, wait_until, write

import runner
from runner.cli.main import run_command

SHORT = (*HELD, "steps=640")
#: Makes standard input the controlling terminal of a new session, and then becomes the command.
LOG_IN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


@pytest.fixture(autouse=True)
def nothing_outlives_the_test():
    before = set(psutil.Process().children(recursive=True))
    yield
    for process in set(psutil.Process().children(recursive=True)) - before:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Terminal:
    def __init__(self, *command):
        self.master, slave = pty.openpty()
        self.process = subprocess.Popen([sys.executable, "-c", LOG_IN, *command], stdin=slave)
        os.close(slave)
        self.unread = ""

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        """The output up to the next match."""
        deadline = time.monotonic() + 180
        while not (match := re.search(pattern, self.unread)):
            assert time.monotonic() < deadline, self.unread
            if select.select([self.master], [], [], 1)[0]:
                self.unread += os.read(self.master, 65536).decode(errors="replace")
        seen, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return seen

    def command(self, line):
        self.type(f"{line}\n")
        return self.expect("runner> ")


class Ask:
    """Leaves requests at given steps, as another process would."""

    def __init__(self, requests):
        self.requests, self.heard = requests, []

    @runner.hookimpl
    def on_boundary(self, run):
        for action in self.requests.pop(run.step, ()):
            runner.RunHandle(run.dir).ask(action)
            time.sleep(0.11)

    @runner.hookimpl
    def on_pause(self, run):
        self.heard.append(("pause", run.step, run.folder.state))

    @runner.hookimpl
    def on_resume(self, run):
        self.heard.append(("resume", run.step, run.folder.state))


@pytest.mark.slow
def test_the_shell_inspects_a_run_without_changing_it():
    hold()
    terminal, run = Terminal(*COMMAND, *HELD, "callbacks=[progress]", "run_dir=run"), runner.RunFolder("run")
    terminal.expect("Press Enter")
    terminal.command("")
    assert run.state == "paused"
    assert f"{run.record['steps']:,} steps" in terminal.command("status")
    assert "over 2 episodes" in terminal.command("eval")
    newest = max(run.checkpoints.glob("state-*"))
    assert "Saved" in terminal.command("save")
    assert max(run.checkpoints.glob("state-*")) > newest
    assert "continue " in terminal.command("help")
    assert "Did you mean status?" in terminal.command("stats")
    terminal.type("continue\n")
    terminal.expect("Going on")
    terminal.command("")
    terminal.type("stop\n")
    terminal.expect("Stopped by the shell")
    assert terminal.process.wait() == 0
    let_go()
    assert run_command(["resume", "run"]) == 0
    assert everything(run) == unbroken()


@pytest.mark.slow
def test_a_background_job_leaves_the_terminal_alone_until_it_is_brought_forward():
    hold()
    job = shlex.join([*COMMAND, *HELD, "run_dir=run"])
    terminal, run = (
        Terminal("bash", "-mc", f"{job} & until [ -e go ]; do sleep 0.1; done; read line; echo got $line; fg"),
        runner.RunFolder("run"),
    )
    terminal.type("status\n")
    wait_until(lambda: run.exists and run.record["steps"] > 20)
    Path("go").touch()
    terminal.expect("got status")
    assert run.state == "running"
    terminal.command("")
    terminal.type("\x03")
    assert terminal.process.wait() == 130
    assert (run.state, run.record["stopped_by"]) == ("stopped", "SIGINT")


def test_input_that_is_no_terminal_is_never_read(monkeypatch):
    Path("typed").write_text("\nstop\n")
    with open("typed") as typed:
        monkeypatch.setattr(sys, "stdin", typed)
        assert train(*SHORT).state == "finished"
        assert os.lseek(typed.fileno(), 0, os.SEEK_CUR) == 0


@pytest.mark.slow
def test_a_second_ctrl_c_exits_at_once_and_the_last_checkpoint_stands():
    run = train(*HELD, "run_dir=run", "stop_after=100")
    hold()
    terminal = Terminal(*COMMAND, "resume", "run")
    wait_until(lambda: run.record["steps"] > 128)
    Path("hang").touch()
    wait_until(Path("hanging").exists)
    terminal.type("\x03")
    terminal.expect("again to exit at once")
    terminal.type("\x03")
    terminal.expect("Exiting at once")
    assert (terminal.process.wait(), run.state) == (130, "dead")
    Path("hang").unlink()
    let_go()
    assert run_command(["resume", "--all", "."]) == 0
    assert everything(run) == unbroken()


def test_the_commands_steer_a_run_without_changing_it(capsys):
    hold()
    run = runner.start(*HELD).wait_for_start()
    assert run_command(["pause", "Held"]) == 0
    assert run.state == "paused"
    assert run_command(["eval", "Held"]) == 0
    assert f"at step {run.record['steps']:,}" in capsys.readouterr().out
    assert run_command(["resume", "--all"]) == 0
    assert run.state == "running"
    assert run_command(["pause", "--all"]) == run_command(["stop", "--all"]) == 0
    assert (run.state, run.record["stopped_by"]) == ("stopped", "a request to stop all")
    assert run_command(["pause", "Held"]) == 2
    let_go()
    assert run_command(["resume", "Held"]) == 0
    assert everything(run) == unbroken()


@pytest.mark.slow
def test_stop_all_also_keeps_a_sweep_from_starting_its_other_jobs():
    hold()
    sweep = start("-m", *HELD, "seed=0,1,2", "launcher.jobs=1")
    wait_until(lambda: runner.RunFolder.under("runs"))
    assert run_command(["stop", "--all"]) == 0
    assert "3 stopped" in sweep.communicate()[1]
    assert (sweep.returncode, [run.state for run in runner.RunFolder.under("runs")]) == (0, ["stopped"])


@pytest.mark.slow
def test_stop_all_reaches_a_sweep_whose_jobs_are_all_in_a_clusters_queue():
    write(
        "busy.py",
        """
        import time, runner

        class Busy(runner.Launcher):
            def start(self, jobs):
                (self.scratch / "queued").touch()
                return len(jobs)

            def ended(self, seconds):
                time.sleep(seconds)
                return []

        @runner.hookimpl
        def runner_register(registry):
            registry.add("launcher", "busy", Busy)
        """,
    )
    Path("runs").mkdir()
    # One from before the sweep means nothing to it.
    assert run_command(["stop", "--all"]) == 0
    sweep = start("-m", *SHORT, "seed=0,1", "plugins=[busy.py]", "launcher=busy", "launcher.rehearse=false")
    wait_until(lambda: list(Path("runs").glob("*/queued")) or sweep.poll() is not None)
    assert (sweep.poll(), run_command(["stop", "--all"])) == (None, 0)
    assert "2 stopped" in sweep.communicate(timeout=120)[1]
    assert (sweep.returncode, runner.RunFolder.under("runs")) == (0, [])


@pytest.mark.slow
def test_python_steers_several_runs_without_changing_them():
    hold()
    run, other = runner.start(*HELD), runner.start(*HELD, "seed=1")
    assert run.training and other.training
    run.pause()
    other.wait_for_start()
    assert (run.training, other.training) == (False, True)
    with pytest.raises(runner.InputError, match="another process"):
        runner.start(*HELD)
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.5)
    record, used = run.record, psutil.Process(run._process.pid).cpu_times
    before = sum(used()[:2])
    time.sleep(1)
    assert sum(used()[:2]) - before < 0.05
    assert run.evaluate()["step"] == record["steps"]
    run.save()
    other._process.send_signal(signal.SIGKILL)
    with pytest.raises(runner.RunError, match="dead"):
        other.wait()
    run.resume()
    run.stop()
    let_go()
    run.resume()
    assert everything(run.wait()) == unbroken()


@pytest.mark.slow
def test_a_background_run_that_is_refused_says_why_and_leaves_nothing():
    with pytest.raises(runner.InputError, match=r"Did you mean updater\.lr"):
        runner.start("updater.lrr=1")
    run = runner.start("env=gym", "env.id=Nowhere-v0")
    with pytest.raises(runner.InputError, match="Nowhere"):
        run.wait()
    assert (run.state, os.listdir()) == ("failed", [])


def test_an_evaluation_on_request_cannot_finish_the_run_or_become_its_best():
    ask = Ask({64: ("pause", "eval", "resume")})
    run = train(*SHORT, "stop_at_return=1", "callbacks.checkpoint.keep=0", callbacks=[ask])
    assert run.record["eval_on_request"]["mean"] > 1
    assert (run.record["steps"], run.curve("eval/return")) == (640, [])
    assert not (run.checkpoints / "best.safetensors").exists()
    assert ask.heard == [("pause", 64, "paused"), ("resume", 64, "running")]


def test_an_evaluation_that_crashes_leaves_the_run_going(monkeypatch):
    monkeypatch.setattr("runner_plugins.evaluators.episodes.Episodes.evaluate", lambda *_: 1 / 0)
    run = train(*SHORT, callbacks=[Ask({64: ("eval",), 128: ("stop",)})])
    assert (run.record["steps"], run.state) == (128, "stopped")
    assert "ZeroDivisionError" in run.record["eval_on_request"]["error"]


def test_requests_left_for_an_earlier_launch_and_stray_files_are_not_obeyed():
    run = train(*SHORT, "stop_after=64")
    with run.locked():
        runner.RunHandle(run.dir).ask("stop")
    for name, text in {"a": "[", "b": "[]", "c": '{"format": 2, "action": "stop", "by": ""}'}.items():
        (run.dir / "requests" / f"{name}.json").write_text(text)
    assert train(*SHORT).state == "finished"


def test_changed_code_is_resumed_only_when_accepted_and_both_versions_are_kept(capsys):
    file, source = Path("my_env.py"), ENVS.read_text()
    file.write_text(source)
    run = train(*SHORT, "env.id=my_env.py:Held", "stop_after=64")
    file.write_text(source.replace("> 2", "> 3"))
    Path("elsewhere").mkdir()
    with contextlib.chdir("elsewhere"):
        assert run_command(["resume", str(run.dir)]) == 2
        assert "--accept-code" in capsys.readouterr().err
        assert run.record["steps"] == 64
        assert run_command(["resume", str(run.dir), "--accept-code"]) == 0
    (resume,) = run.record["resumes"]
    assert (run.state, resume["step"], resume["exact"], resume["changed_code"]) == ("finished", 64, False, [file.name])
    assert (run.dir / "earlier-code/1/my_env.py").read_text() == source
    assert (run.dir / "code/my_env.py").read_text() == file.read_text()


def test_a_run_that_begins_again_forgets_why_it_stopped():
    run = train(*SHORT, "stop_after=64")
    assert run.record["stopped_by"] == "stop_after=64"
    assert train(*SHORT).record["stopped_by"] is None


def test_a_failed_run_is_resumed_when_it_is_named_and_not_with_all():
    with pytest.raises(ZeroDivisionError):
        train(*TINY, callbacks=[type("Crash", (), {"after_update": runner.hookimpl(lambda self: 1 / 0)})()])
    (run,) = runner.RunFolder.under("runs")
    assert (run_command(["resume", "--all"]), run.state) == (0, "failed")
    assert (run_command(["resume", str(run.dir)]), run.state) == (0, "finished")


@pytest.mark.slow
def test_resume_all_starts_no_more_runs_after_stop_all(monkeypatch):
    monkeypatch.setattr("runner.sweeps.processes.usable_cores", lambda: 1)
    first, second = (train(*HELD, f"seed={seed}", "stop_after=16") for seed in range(2))
    hold()
    with ThreadPoolExecutor() as pool:
        resuming = pool.submit(run_command, ["resume", "--all"])
        try:
            wait_until(lambda: first.state == "running")
            runner.RunHandle.ask_all_to_stop("runs")
            wait_until(lambda: first.state == "stopped")
        finally:
            let_go()
        assert resuming.result() == 0
    assert (second.state, second.record["resumes"]) == ("stopped", [])


@pytest.mark.slow
def test_resume_all_finishes_more_runs_than_there_are_cores(monkeypatch):
    monkeypatch.setattr("runner.sweeps.processes.usable_cores", lambda: 2)
    runs = [train(*SHORT, f"seed={seed}", "stop_after=64") for seed in range(3)]
    assert run_command(["resume", "--all"]) == 0
    assert [run.state for run in runs] == ["finished"] * 3


@pytest.mark.parametrize("words", ["pause", "stop nothing", "resume --all root=nowhere", "pause --al"])
def test_naming_no_run_is_bad_input(words):
    assert run_command(words.split()) == 2
