"""Whether anything grows that should not: a run ten times as long, a root with ten times the runs, a million episodes.

    python benchmarks/scale.py              # ppo, dqn, runs and episodes
    python benchmarks/scale.py ppo runs

Exits with 1 if the long run takes over 10% more memory or is over 10% slower, or if `runner status` or `runner report`
takes over 12 times as long. With ten times the episodes, nothing may take over twice the room or the time, and their
count and mean must be exact.
"""

import argparse
import contextlib
import functools
import json
import random
import resource
import shutil
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml
from measuring import RUNNER, cores, measure

import runner
from runner import provisional
from runner_plugins.apps.ui.curves import Curves

#: No policy reaches the goal of MountainCar in 80 steps, so the last step of a run costs what the first does.
COMMON = (
    *("env=mountaincar", "env.max_episode_steps=80", "env.copies=64"),
    *("preset=none", "agent.hidden=[32]", "callbacks.checkpoint.every=100_000"),
)
WORKLOADS = {
    "ppo": ("agent=ppo", "updater.horizon=32", "updater.epochs=1", "updater.batch_size=512"),
    "dqn": ("agent=dqn", "updater.buffer_size=100_000", "updater.update_every=256", "updater.warmup=1000"),
}
CLOCK = (f"plugins=[{Path(__file__).with_name('cpu_clock.py').absolute()}]", "+callbacks=cpu_clock")
#: A random policy keeps CartPole up for about 22 steps.
BRIEF_EPISODES = ("agent=random", "env=vector", "env.id=CartPole-v1", "env.copies=1024", "callbacks=[]")
SHORT, GROUPS, SEEDS = 300_000, 10, 10


def long_run(name: str, folder: Path) -> bool:
    print(f"\n| `{name}`, steps | Training MB | Uploader MB | Both | Steps a second | A CPU second | Points |")
    print("|---|---|---|---|---|---|---|")
    figures = []
    for steps in (SHORT, 10 * SHORT):
        root = folder / f"{name}-{steps}"
        used = measure([*RUNNER, *COMMON, *WORKLOADS[name], *CLOCK, f"steps={steps}", f"root={root}"], cores(2), folder)
        used.children_peak_mb = max(used.children_peak_mb, lingering_peak_mb(folder))
        (run,) = runner.RunFolder.under(root)
        memory, rate = used.peak_mb + used.children_peak_mb, run.record["steps"] / run.record["seconds"]["train"]
        cells = (used.peak_mb, used.children_peak_mb, memory, rate, run.record["steps"] / float(used.output))
        print(f"| {steps:,} | {' | '.join(f'{it:,.0f}' for it in (*cells, points_sent(run, root)))} |", flush=True)
        figures.append((memory, rate))
    memory, rate = (long / short for short, long in zip(*figures, strict=True))
    print(f"\nThe long run took {memory:.3f} times the memory, at {rate:.2f} times the speed.")
    return memory <= 1.1 and rate >= 0.9


def lingering_peak_mb(folder: Path) -> float:
    """On a busy machine the uploader outlasts the command. This follows it to its end."""
    peak = 0.0
    for process in psutil.process_iter(["cwd"]):
        with contextlib.suppress(OSError, IndexError):
            while process.info["cwd"] == str(folder.resolve()):
                peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
                time.sleep(0.2)
    return peak


def points_sent(run: runner.RunFolder, root: Path) -> int:
    """An uploader that had left its work undone would flatter the figures."""
    with contextlib.closing(sqlite3.connect(root / "mlflow.db", timeout=60)) as store:
        ((sent,),) = store.execute("select count(*) from metrics")
    written = sum(len(row.keys() - set(provisional.ROW_KEYS)) for row, _ in run.metrics())
    if sent != written:
        sys.exit(f"MLflow has {sent:,} of {written:,} points.")
    return sent


def fill(root: Path, model: runner.RunFolder, groups: int, seeds: int) -> None:
    """Copies of one real run, each with its own learning rate, seed and score."""
    record, config, rng = model.record, model.config, random.Random(0)
    for group in range(groups):
        record["identity"]["settings"]["updater.lr"] = config["updater"]["lr"] = (group + 1) / 10_000
        text = yaml.safe_dump({key: value for key, value in config.items() if key != "seed"})
        for seed in range(seeds):
            (folder := root / "study" / f"group-{group}" / f"seed-{seed}").mkdir(parents=True)
            record["eval"]["mean"], record["weights_sha256"] = rng.gauss(group, 20), f"{rng.getrandbits(256):064x}"
            (folder / "run.json").write_text(json.dumps(record, indent=2))
            (folder / "config.yaml").write_text(f"seed: {seed}\n{text}")
            shutil.copyfile(model.metrics_file, folder / "metrics.jsonl")


def many_runs(folder: Path) -> bool:
    model = runner.train("preset=none", "steps=8000", "updater.epochs=1", "callbacks=[]", f"run_dir={folder}/model")
    print("\n| Groups × seeds | `status`, seconds (CPU) | `report`, seconds (CPU) |\n|---|---|---|")
    times = []
    for groups, seeds in ((GROUPS, SEEDS), (10 * GROUPS, SEEDS), (GROUPS, 10 * SEEDS)):
        fill(root := folder / f"{groups}-{seeds}", model, groups, seeds)
        times.append([timed(command, root) for command in ("status", "report")])
        print(
            f"| {groups} × {seeds} | {' | '.join(f'{wall:.2f} ({cpu:.2f})' for wall, cpu in times[-1])} |", flush=True
        )
    status, report = (max(it[command][0] for it in times[1:]) / times[0][command][0] for command in (0, 1))
    print(f"\nTen times the runs took status at most {status:.1f} times as long, and report {report:.1f} times.")
    return max(status, report) <= 12


def many_episodes(folder: Path) -> bool:
    print("\n| Episodes | Rows | Folder, MB | `report`, seconds | The page's curves | `sync` |")
    print("|---|---|---|---|---|---|")
    figures = []
    for episodes in (100_000, 1_000_000):
        root = folder / f"episodes-{episodes}"
        run = runner.train(*BRIEF_EPISODES, f"episodes={episodes}", f"root={root}")
        rows = [row for row, _ in run.metrics() if "episode/return" in row]
        counts = [provisional.weight_of(row, "episode/return") for row in rows]
        earned = sum(count * row["episode/return"] for count, row in zip(counts, rows, strict=True))
        # Each step earns 1, and only the running episodes' steps are in no row: a few dozen for each copy.
        if sum(counts) != run.record["episodes"] or not 0 <= run.record["steps"] - round(earned) <= 40 * 1024:
            sys.exit(f"The rows hold {sum(counts):,} episodes that earned {earned:,}, unlike run.json.")
        megabytes = sum(file.stat().st_size for file in run.dir.rglob("*")) / 1e6
        figures.append((megabytes, timed("report", root)[0], curves_seconds(run), timed("sync", root)[0]))
        points_sent(run, root)
        print(f"| {sum(counts):,.0f} | {len(rows):,} | {' | '.join(f'{it:.2f}' for it in figures[-1])} |", flush=True)
    growth = max(many / few for few, many in zip(*figures, strict=True))
    print(f"\nTen times the episodes took at most {growth:.2f} times the room or the time.")
    return growth <= 2


def curves_seconds(run: runner.RunFolder) -> float:
    """Until the web page has read all of the run's metrics."""
    start, curves = time.perf_counter(), Curves(run.metrics_file)
    while curves.read() and curves.sampled:
        pass
    return time.perf_counter() - start


def timed(command: str, root: Path) -> tuple[float, float]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = measure([*RUNNER, command, root], cores(2), root).seconds
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    cases = {name: functools.partial(long_run, name) for name in WORKLOADS}
    cases |= {"runs": many_runs, "episodes": many_episodes}
    names = list(cases)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(names))
    chosen = parser.parse_args().names or names
    if unknown := set(chosen) - set(names):
        parser.error(f"Choose from {', '.join(names)}, not {', '.join(unknown)}.")
    with tempfile.TemporaryDirectory() as folder:
        passed = [cases[name](Path(folder)) for name in chosen]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
