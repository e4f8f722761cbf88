"""What Runner costs around its training, each as a ratio within one run of this script.

python benchmarks/overheads.py [start_up|whole_command|callbacks|workers|replay_memory]...
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml
from measuring import HERE, RUNNER, Measured, cores, measure
from peers.installing import BASELINES, pinned

ENVS = HERE / "synthetic_envs.py"


def train(*arguments: str) -> tuple[Measured, dict[str, Any]]:
    """One run on two cores, with a new MLflow store. Its record also holds its config and timers."""
    with tempfile.TemporaryDirectory() as folder:
        measured = measure([*RUNNER, *arguments, "run_dir=run"], cores(2), folder)
        files = {name: yaml.safe_load(Path(folder, "run", name).read_text()) for name in ("config.yaml", "timers.json")}
        return measured, json.loads(Path(folder, "run/run.json").read_text()) | files


def start_up(options: argparse.Namespace) -> str:
    """The time to the first env step, and to a config error, beside a bare `import torch`."""

    def seconds(*command: object, status: int = 0) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return measure(command, cores(2), folder, status).seconds

    bare = (sys.executable, "-c", "import os, torch; os._exit(0)")
    first_step = (*RUNNER, "agent=ppo", "env=gym", f"env.id={ENVS}:ExitsAtOnce")
    mistake = (*RUNNER, "agent=ppo", "env=cartpole", "updater.lrr=1")
    times = [(seconds(*bare), seconds(*first_step), seconds(*mistake, status=2)) for _ in range(options.repeats)]
    torch, step, error = map(statistics.median, zip(*times, strict=True))
    return f"import torch {torch:.2f} s, first env step {step - torch:+.2f} s, config error {error - torch:+.2f} s"


def whole_command(options: argparse.Namespace) -> str:
    """From the shell to the shell, evaluation and MLflow included."""
    measured, record = train("agent=ppo", "env=cartpole")
    script = [(options.peers or pinned("baselines")).absolute(), BASELINES, "sb3", json.dumps(record["config.yaml"])]
    peer = measure(script, cores(2), HERE)
    return (
        f"Runner {measured.seconds:.1f} s, SB3 {peer.seconds:.1f} s: {measured.seconds / peer.seconds:.2f} of its time"
    )


def callbacks(options: argparse.Namespace) -> str:
    """The env's steps are the same work in both runs, so their time shows how much the machine's own speed differed."""
    settings = ("agent=ppo", "env=cartpole", f"steps={options.steps}")
    default, none = (train(*settings, *more)[1]["timers.json"]["children"]["train"] for more in ((), ("callbacks=[]",)))
    change = default["seconds"] / none["seconds"]
    env, env_without = (it["children"]["collect"]["children"]["env"]["seconds"] for it in (default, none))
    return (
        f"{default['seconds']:.1f} s with the default callbacks, {none['seconds']:.1f} s without: {change - 1:+.1%}, "
        f"or {change * env_without / env - 1:+.1%} against the env's own time. "
        f"Boundaries took {default['children']['boundary']['seconds'] / default['seconds']:.1%}"
    )


def workers(options: argparse.Namespace) -> str:
    settings = ("agent=ppo", "env=gym", f"env.id={ENVS}:Slow", "steps=8192", "callbacks=[]", "evaluator.episodes=1")
    pairs = [[train(*settings, f"env.workers={count}")[1]["seconds"]["train"] for count in (0, 2)] for _ in range(3)]
    none, two = map(statistics.median, zip(*pairs, strict=True))
    return f"an env that burns 1 ms a step: {none:.1f} s with no workers, {two:.1f} s with two: {none / two:.2f}×"


def replay_memory(options: argparse.Namespace) -> str:
    """100,000 rows of four stacked 84×84 frames, and the checkpoint that holds them."""
    settings = ("agent=dqn", "env=gym", f"env.id={ENVS}:Screens", "env.frame_stack=4", "env.copies=8", "callbacks=[]")
    replay = ("updater.buffer_size=100_000", "updater.warmup=1e6", "updater.update_every=256", "evaluator.episodes=1")
    empty, full = (train(*settings, *replay, f"steps={steps}")[0].peak_mb for steps in (256, 115_000))
    return f"peak {full:.0f} MB with replay full and saved, {empty:.0f} MB with it empty: {full - empty:.0f} MB more"


def main() -> None:
    figures = {function.__name__: function for function in (start_up, whole_command, callbacks, workers, replay_memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figures", nargs="*", default=list(figures))
    parser.add_argument("--repeats", type=int, default=5, help="for start_up")
    parser.add_argument("--steps", type=int, default=1_500_000, help="for callbacks; enough to take a minute")
    parser.add_argument("--peers", type=Path, help="a Python that has peers/baselines.txt installed")
    options = parser.parse_args()
    for name in options.figures:
        print(f"{name}: {figures[name](options)}", flush=True)


if __name__ == "__main__":
    main()
