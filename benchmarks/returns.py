"""The shipped presets against their targets: a sweep for each, and one report of them all.

    python benchmarks/returns.py [TASK...] [--root DIR]

Run it again and it goes on where it stopped. It exits with 1 if a median is short of its target.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from measuring import RUNNER

import runner

DOCS = Path(__file__).parents[1] / "docs"


class Row(NamedTuple):
    """No preset may be tuned on its `seeds`. One that is changed after they have been seen gets new ones."""

    task: str
    #: With any words that go with it, such as its exploration.
    agent: str
    #: A control has none.
    target: float | None
    seeds: range = range(100, 105)
    #: What the target is for: the mean return, or the share of episodes that succeed.
    score: str = "mean"


ROWS = [
    Row("cartpole", "ppo", 495),
    Row("cartpole", "trpo", 495),
    Row("cartpole", "a2c", 495),
    Row("cartpole", "reinforce", 475),
    Row("cartpole", "dqn", 495, range(200, 205)),
    Row("cartpole", "sac", 475),
    Row("cartpole_no_velocity", "ppo", 475, range(200, 205)),
    Row("cartpole_no_velocity", "dqn", 400, range(200, 205)),
    Row("cartpole_no_velocity", "dqn encoder=auto", None, range(200, 203)),
    Row("acrobot", "ppo", -85),
    Row("acrobot", "dqn", -85),
    Row("acrobot", "qrdqn", -85),
    Row("mountaincar", "ppo", -115),
    Row("mountaincar", "dqn", -115),
    Row("mountaincar_continuous", "sac exploration=sde", 90),
    Row("mountaincar_continuous", "sac preset=sac_mountaincar_continuous_sde exploration=own", None, range(100, 103)),
    Row("pendulum", "ppo", -200),
    Row("pendulum", "sac", -170),
    Row("pendulum", "tqc", -170),
    Row("pendulum", "crossq", -170),
    Row("pendulum", "droq", -170),
    Row("pendulum", "td3", -170),
    Row("pendulum", "ddpg", -170),
    Row("pendulum_log", "iql", -250),
    Row("pendulum_log", "td3bc", -250),
    Row("pendulum_log", "bc", None),
    Row("lunarlander", "ppo", 240),
    Row("lunarlander", "dqn", 150),
    Row("minigrid_doorkey", "ppo", 0.95, range(200, 205)),
    Row("bit_flip", "dqn", 0.95, score="success"),
    Row("escape", "poca", 0.6),
    Row("vizdoom", "ppo", 70, range(200, 205)),
    Row("vizdoom", "ppo experiment=unreal_vizdoom", 70, range(200, 205)),
    Row("vizdoom", "random steps=1", None, range(200, 205)),
    Row("dm_control", "sac", 800),
    Row("hopper", "ppo", 2400, range(200, 203)),
    Row("halfcheetah", "crossq", 3000),
    Row("halfcheetah", "droq", 3000),
    Row("halfcheetah", "sac steps=17_000", None, range(100, 103)),
    Row("fetch_reach", "tqc replay=her", 0.95, score="success"),
    Row("fetch_reach", "tqc replay=uniform", None, range(100, 103), score="success"),
]
#: Its file names the older MuJoCo that it needs, so it is run only when asked for.
APART = {"fetch_reach": Path(__file__).with_name("fetch_reach.yaml")}
#: The manual's picture shows PPO and DQN on these.
PICTURED = ("cartpole", "acrobot", "mountaincar", "lunarlander", "minigrid_doorkey", "hopper")


def log_of_pendulum(root: Path) -> tuple[str, ...]:
    """Records 80 random games and 20 of a trained policy, once. Gives the words that learn from them."""
    if not (log := root / "pendulum-log").exists():
        teacher = runner.train("agent=ppo", "env=pendulum", "seed=100", f"root={root}", "study=teacher", "callbacks=[]")
        shutil.rmtree(partial := log.with_suffix(".partial"), ignore_errors=True)
        for by, games in (("random", 80), (teacher.dir, 20)):
            words = ("env=pendulum", f"demos={partial}", f"by={by}", f"episodes={games}", "seed=100")
            subprocess.run([*RUNNER, "record", *words], check=True, capture_output=True)
        partial.rename(log)
    return "env=pendulum", f"trainer.demos={log}"


def measured(row: Row, root: Path) -> tuple[bool, str]:
    """Trains what is missing. Gives whether the row meets its target, and its line of the table."""
    named = str(APART.get(row.task, f"env={row.task}"))
    task = log_of_pendulum(root) if row.task == "pendulum_log" else (named,)
    swept = (*task, *f"agent={row.agent}".split(), f"seed={','.join(map(str, row.seeds))}", f"root={root}")
    records = [run.record for run in runner.sweep(*swept, "study=returns", "evaluator.episodes=100", "callbacks=[]")]
    median = statistics.median(returns := [record["eval"][row.score] for record in records])
    cells = [f"`{row.task}`", f"`{row.agent}`", f"{records[0]['steps']:,}"]
    met = row.target is None or median >= row.target
    cells.append("control" if row.target is None else shown(row.target))
    cells.append(shown(median) if met else f"{median:.4g} (short)".replace("-", "−"))
    cells.append(", ".join(map(shown, returns)))
    return met, f"| {' | '.join(cells)} |"


def draw(root: Path) -> None:
    groups = [it for task in PICTURED for agent in ("ppo", "dqn") for it in root.glob(f"returns/{agent}-{task}-*")]
    subprocess.run([*RUNNER, "report", *groups, "--out", root / "pictured"], check=True, capture_output=True)
    shutil.copy(root / "pictured/curves-steps.png", DOCS / "images/returns.png")


def shown(value: float) -> str:
    return f"{value:.{3 if abs(value) <= 1 else 0}f}".replace("-", "−")


def main() -> None:
    tasks = dict.fromkeys(row.task for row in ROWS)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=[it for it in tasks if it not in APART], metavar="TASK")
    parser.add_argument("--root", type=Path, default=Path("runs"))
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(tasks):
        parser.error(f"{', '.join(unknown)} has no target. Choose from: {', '.join(tasks)}")
    met, lines = zip(*(measured(row, options.root) for row in ROWS if row.task in options.tasks), strict=True)
    subprocess.run([*RUNNER, "report", options.root / "returns"], check=True)
    if set(options.tasks) >= set(PICTURED):
        draw(options.root)
    print("\n| Task | Agent | Steps | Target | Median | By seed |\n|---|---|--:|--:|--:|---|", *lines, sep="\n")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
