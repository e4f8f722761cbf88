"""How long the web page takes to open with 1,000 runs, one of which has a million rows of metrics.

    python benchmarks/pages.py

Each time runs from the request until the content is on screen, in Chromium with an empty cache. The first visit
also finds the server cold: it has read no run before. The CPU time is that of the browser and the server
together, which tells more on a busy machine. Exits with 1 if any visit takes more than 2 s.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import runner
from runner import provisional

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from browsing import Server, chromium

RUNS, ROWS, VISITS, BAR = 1000, 1_000_000, 3, 2.0
_WEIGHTS = shutil.ignore_patterns("*.safetensors")
#: By page: its address, and what has to be on screen.
PAGES = {
    "all runs": ("/?", "a.run-name >> nth=24"),
    "filtered, ordered, all chosen": ("/?filter=short&order=-score&runs=study&", "text=Compare 1,000"),
    "ten runs compared": ("/compare?runs=study/short-1&runs=study/short-2&", ".bands canvas"),
    "the run with a million rows": ("/run?name=study/long/seed-0&", ".large canvas"),
    "a short run": ("/run?name=study/short-1/seed-0&", ".large canvas"),
    "start a run": ("/start?", "input[aria-label=steps]"),
    "teach": ("/teach?", "text=minigrid_empty"),
}
#: This reads every run's metrics the first time, so it is timed and has no bar.
WHOLE_STUDY = {"all of them compared": ("/compare?runs=study&", ".bands canvas")}


def fill(root: Path) -> None:
    """Copies of one real run."""
    long = runner.train("steps=2000", "callbacks=[]", f"run_dir={root}/study/long/seed-0")
    for number in range(1, RUNS):
        group, seed = divmod(number, 5)
        copy = shutil.copytree(
            long.dir, root / f"study/short-{group}/seed-{seed}", ignore=_WEIGHTS if group > 1 else None
        )
        config = long.config | {"seed": seed, "label": f"group {group}"}
        (copy / "config.yaml").write_text(provisional.as_yaml(config))
    losses = next(row for row, _ in long.metrics() if "train/value_loss" in row)
    returns = np.linspace(20, 480, ROWS) + np.random.default_rng(0).normal(0, 20, ROWS)
    with long.metrics_file.open("w") as file:
        for index, value in enumerate(returns.tolist()):
            metrics = {"episode/return": value, "episode/length": round(value)} if index % 10 else losses
            place = {"step": 100 * index, "stage": "train", "seconds": index / 100, "timestamp": 1_800_000_000 + index}
            file.write(json.dumps(metrics | place) + "\n")


def processor_seconds() -> dict[int, float]:
    """By process: the browser's, the server and its workers."""
    used = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            used[process.pid] = sum(process.cpu_times()[:2])
    return used


def settle(server: Server) -> None:
    """Wait until the server and its workers have nothing left to do."""
    process, before = psutil.Process(server.process.pid), -1.0
    while (used := sum(sum(it.cpu_times()[:2]) for it in (process, *process.children()))) - before > 0.03:
        before = used
        time.sleep(1)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        fill(Path(folder))
        server, slowest = Server(folder), 0.0
        try:
            for name, (path, content) in (PAGES | WHOLE_STUDY).items():
                seconds, work = [], []
                for _ in range(VISITS):
                    page = browser.new_page()
                    settle(server)
                    before, start = processor_seconds(), time.perf_counter()
                    page.goto(f"{server.origin}{path}token={server.token}", wait_until="commit", timeout=0)
                    page.locator(content).wait_for(timeout=0)
                    seconds.append(time.perf_counter() - start)
                    work.append(sum(used - before.get(pid, 0) for pid, used in processor_seconds().items()))
                    page.close()
                slowest = max(slowest, *seconds) if name in PAGES else slowest
                print(
                    f"{name:<30}", *(f"{it:5.2f} s" for it in seconds), f"  CPU at most {max(work):.2f} s", flush=True
                )
        finally:
            server.close()
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(slowest > BAR)


if __name__ == "__main__":
    sys.exit(main())
