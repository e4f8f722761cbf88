"""Runner beside Stable-Baselines3 (SB3) and SBX, in turn on one core, on the same settings.

    python benchmarks/speed.py [WORKLOAD...]

The peers are installed into benchmarks/.venv-peers unless --peers names their Python.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml
from measuring import RUNNER, WORKLOADS, cores, measure

import runner

HERE = Path(__file__).parent
NAMES = {"runner": "Runner", "sb3": "SB3", "sbx": "SBX"}
#: The workloads on which SBX runs too.
TUNED = ("ppo", "dqn", "sac")

Result = dict[str, Any]


def peers_python() -> Path:
    python, pinned = HERE / ".venv-peers/bin/python", HERE / "peers.txt"
    if not (done := python.with_name("installed")).exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        for wanted in ([pinned.read_text().split()[0]], ["-r", pinned]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        done.touch()
    return python


def run_once(workload: str, seed: int, peers: Path) -> list[Result]:
    """Runner with its default callbacks, and then each peer on the config that Runner resolved."""
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(
            [*RUNNER, WORKLOADS / f"{workload}.yaml", f"seed={seed}", "run_dir=run", "device=cpu"], cores(1), folder
        )
        record = json.loads(Path(folder, "run/run.json").read_text())
        config = json.dumps(yaml.safe_load(Path(folder, "run/config.yaml").read_text()))
        own = {key: record[key] for key in ("steps", "gradient_steps", "hardware")}
        own |= {"seconds": record["seconds"]["train"], "return": record["eval"]["mean"]}
        own["training_returns"] = [value for _, value in runner.RunFolder(Path(folder, "run")).curve()]
        own |= {"uploader_mb": measured.children_peak_mb, "uploader_cpu": measured.children_cpu_seconds}
        results = [own | {"library": "runner", "peak_mb": measured.peak_mb}]
        for library in ("sb3", "sbx") if workload in TUNED else ("sb3",):
            measured = measure([peers, HERE / "peer.py", library, config], cores(1), folder)
            results.append(
                json.loads(measured.output.splitlines()[-1]) | {"library": library, "peak_mb": measured.peak_mb}
            )
    work = {it["library"]: (it["steps"], it["gradient_steps"]) for it in results}
    assert len(set(work.values())) == 1, f"{workload}: the env steps and gradient steps differ: {work}"
    for result in results:
        result["in_training"] = statistics.fmean(result.pop("training_returns") or [math.nan])
    return [result | {"workload": workload, "seed": seed} for result in results]


def grouped(results: list[Result]) -> dict[str, dict[str, list[Result]]]:
    groups: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        groups.setdefault(result["workload"], {}).setdefault(result["library"], []).append(result)
    return groups


def median(runs: list[Result], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def table(results: list[Result]) -> str:
    headers = ("Workload", "Library", "Seconds (range)", "Runner is", "Peak MB", "In training", "Last policies")
    lines = [f"| {' | '.join(headers)} |", "|---" * len(headers) + "|"]
    for workload, libraries in grouped(results).items():
        for library, runs in libraries.items():
            seconds = sorted(run["seconds"] for run in runs)
            ratio = median(runs, "seconds") / median(libraries["runner"], "seconds")
            cells = [
                f"`{workload}`" if library == "runner" else "",
                NAMES[library],
                f"{median(runs, 'seconds'):.1f} ({seconds[0]:.1f}–{seconds[-1]:.1f})",
                "" if library == "runner" else f"{ratio:.2f}×",
                f"{max(run['peak_mb'] for run in runs):.0f}",
                f"{statistics.fmean(run['in_training'] for run in runs):.0f}".replace("nan", ""),
                ", ".join(f"{run['return']:.0f}" for run in runs),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    own = [result for result in results if result["library"] == "runner"]
    uploader = f"{median(own, 'uploader_cpu'):.1f} s of CPU and {median(own, 'uploader_mb'):.0f} MB"
    machine = "CPU: {cpu}. Kernels: {kernels}.".format(**own[0]["hardware"])
    return "\n".join([*lines, "", f"The MLflow uploader took {uploader} (medians). {machine}"])


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    groups = {name: libraries for name, libraries in grouped(results).items() if name in TUNED} or grouped(results)
    figure = Figure((3.2 * len(groups), 1.9), layout="constrained")
    for axes, (workload, libraries) in zip(
        figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True
    ):
        seconds = [median(runs, "seconds") for runs in libraries.values()]
        bars = axes.barh([NAMES[name] for name in libraries], seconds, color=["#0072b2", "#aaaaaa", "#aaaaaa"])
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=workload, xlabel="seconds of training on one core", xlim=(0, 1.2 * max(seconds)))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    every = sorted(file.stem for file in WORKLOADS.glob("*.yaml"))
    parser.add_argument("workloads", nargs="*", default=every, help=f"all by default: {', '.join(every)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one repeat for each; 0 1 2 by default")
    parser.add_argument("--peers", type=Path, help="a Python that has benchmarks/peers.txt installed")
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs/images/speed.png", help="where to draw it")
    options = parser.parse_args()
    peers, results = (options.peers or peers_python()).absolute(), []
    for seed in options.seeds:
        for workload in options.workloads:
            results += (found := run_once(workload, seed, peers))
            print(json.dumps(found), file=sys.stderr, flush=True)
    print(table(results))
    draw(results, options.chart)


if __name__ == "__main__":
    main()
