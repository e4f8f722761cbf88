"""Ways to run the product from a test."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import runner
from runner.cli.main import run_command

ENVS = Path(__file__).with_name("toy_envs.py")
COMMAND = (sys.executable, "-m", "runner")
#: A run of four updates, for tests of what surrounds the learning.
TINY = ("preset=none", "steps=128", "env.copies=2", "updater.horizon=16", "updater.epochs=1", "evaluator.episodes=2")


def toy(name):
    """The arguments that select an env of toy_envs.py."""
    return "env=gym", f"env.id={ENVS}:{name}"


def train(*arguments, callbacks=()):
    """Train in this process, with no MLflow and no progress unless the arguments select them."""
    return runner.train("callbacks=[]", *arguments, callbacks=callbacks)


def command(*arguments, **options):
    """Run the real command to its end."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def start(*arguments, **options):
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def kill_after_checkpoint(run_dir, *arguments, delay=0.0):
    """Start the command, and `kill -9` it `delay` seconds after it has written a new checkpoint."""
    checkpoints = Path(run_dir, "checkpoints")
    before = set(checkpoints.glob("state-*"))
    process = start(*arguments, f"run_dir={run_dir}")
    try:
        wait_until(lambda: set(checkpoints.glob("state-*")) - before or process.poll() is not None)
        time.sleep(delay)
        assert process.poll() is None, f"the run ended before it could be killed:\n{process.stderr.read()}"
    finally:
        process.kill()
        process.communicate()


def fingerprint(run):
    """What two runs must share to be the same: the weights and every episode."""
    run = run if isinstance(run, runner.RunFolder) else runner.RunFolder(run)
    episodes = [
        {key: value for key, value in row.items() if key == "step" or "episode/" in key}
        for row, _ in run.metrics()
        if any("episode/" in key for key in row)
    ]
    assert run.record["status"] == "finished"
    return run.record["weights_sha256"], episodes


def in_pieces(*arguments, stop_after):
    """Train one run through as many launches as `stop_after` makes it take."""
    while (run := train(*arguments, f"stop_after={stop_after}")).record["status"] != "finished":
        pass
    assert run.record["resumes"], "the run was never stopped"
    return run


def refusal(capsys, *arguments):
    """The message for bad input, having checked its exit status, and that it shows no traceback and makes nothing."""
    before = set(Path().rglob("*"))
    capsys.readouterr()
    status, message = run_command([str(argument) for argument in arguments]), capsys.readouterr().err
    assert (status, "Traceback" in message, message.count("error: ")) == (2, False, 1), message
    assert {path for path in Path().rglob("*") if "__pycache__" not in path.parts} <= before
    return message


def write(path, text):
    """Write a user's file, without the indentation that it has in the test."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return Path(path)


def awkward(name, **arguments):
    """The arguments that select an env of awkward_envs.py."""
    kwargs = (f"env.kwargs.{key}={value}" for key, value in arguments.items())
    return "env=gym", f"env.id={ENVS.with_name('awkward_envs.py')}:{name}", *kwargs


def write_record(folder, status, **facts):
    """The least that makes a folder a run's."""
    record = {"format": 1, "id": "0", "status": status, "created": "2026-01-01T00:00:00+00:00", "steps": 0}
    record |= {"identity": {"settings": {}, "code": {}, "values": {}}, "resumes": [], "weights_sha256": None}
    record |= {"eval": {"mean": None}, "seconds": {"total": 0, "train": 0}, "error": None}
    write(Path(folder, "run.json"), json.dumps(record | facts))
    return runner.RunFolder(folder)
