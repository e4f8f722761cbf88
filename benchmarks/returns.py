"""The shipped presets against their targets: a sweep for each task, and one report of them all.

    python benchmarks/returns.py [TASK...] [--root DIR]

Run it again and it goes on where it stopped. It exits with 1 if a median is short of its target.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from measuring import RUNNER

import runner

DOCS = Path(__file__).parents[1] / "docs"


@dataclass
class Task:
    """`targets` are by agent. No preset may be tuned on `seeds`: one that is changed for their sake gets new ones."""

    targets: Mapping[str, float]
    seeds: range = range(100, 105)


TASKS = {
    "cartpole": Task({"ppo": 495, "trpo": 495, "a2c": 495, "reinforce": 475, "dqn": 495}),
    "cartpole_no_velocity": Task({"ppo": 475}),
    "acrobot": Task({"ppo": -85, "dqn": -85}),
    "mountaincar": Task({"ppo": -115, "dqn": -115}),
    "pendulum": Task({"ppo": -200, "sac": -170, "td3": -170, "ddpg": -170}),
    "lunarlander": Task({"ppo": 240, "dqn": 150}),
    "minigrid_doorkey": Task({"ppo": 0.95}, range(200, 205)),
    "hopper": Task({"ppo": 2400}, range(200, 203)),
}


def rows(name: str, root: Path) -> Iterator[tuple[bool, str]]:
    """Trains what is missing. Gives each agent's line of the table, with whether it meets its target."""
    task = TASKS[name]
    swept = (f"env={name}", f"agent={','.join(task.targets)}", f"seed={','.join(map(str, task.seeds))}")
    runs = runner.sweep(*swept, "evaluator.episodes=100", "callbacks=[]", f"root={root}", "study=returns")
    for index, (agent, target) in enumerate(task.targets.items()):
        records = [run.record for run in runs[index * len(task.seeds) :][: len(task.seeds)]]
        returns = [record["eval"]["mean"] for record in records]
        median = statistics.median(returns)
        figures = (shown(target), shown(median) + " (short)" * (median < target), ", ".join(map(shown, returns)))
        yield median >= target, f"| `{name}` | `{agent}` | {records[0]['steps']:,} | {' | '.join(figures)} |"


def shown(value: float) -> str:
    return f"{value:.{3 if abs(value) < 1 else 0}f}".replace("-", "−")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--root", type=Path, default=Path("runs"))
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"{', '.join(unknown)} has no target. Choose from: {', '.join(TASKS)}")
    met, lines = zip(*(row for name in options.tasks for row in rows(name, options.root)), strict=True)
    subprocess.run([*RUNNER, "report", options.root / "returns"], check=True)
    if set(options.tasks) == set(TASKS):
        shutil.copy(options.root / "returns/report/curves-steps.png", DOCS / "images/returns.png")
    print("\n| Task | Agent | Steps | Target | Median | Seeds |\n|---|---|--:|--:|--:|---|", *lines, sep="\n")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
