"""Runner beside its released commit, Stable-Baselines3 (SB3), SBX and Rejax, in turn on one core, on the same settings.

    python benchmarks/speed.py [WORKLOAD...]

Each peer is installed into benchmarks/.venv-NAME, unless an option names its Python. With --device cuda, Runner and SB3
train on the GPU, with a second core for its threads, and the simulator of ppo_tensors is there too.
"""

import argparse
import functools
import json
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from measuring import HERE, WORKLOADS, cores, measure
from peers import installing
from speed_table import Result, draw, ratios, table

import runner
from runner import provisional

PEERS = ("released", "sb3", "sbx", "rejax")
EVERY = sorted(file.stem for file in WORKLOADS.glob("*.yaml"))
#: The workloads of the peers that do not run them all.
ONLY = {
    "released": [name for name in EVERY if name not in ("ppo_tensors", "tqc", "crossq")],
    "sbx": ("ppo", "dqn", "sac", "tqc", "crossq", "ppo_batched", "ppo_tensors", "sac_batched"),
    "rejax": ("ppo", "ppo_batched"),
}
#: Its simulator resets a copy in a step of its own, which the peers count as an env step and Runner does not.
NEXT_STEP_RESET = "ppo_batched"


def cores_for(device: str) -> list[int]:
    return cores(1 if device == "cpu" else 2)


def run_runner(python: Path, workload: str, seed: int, folder: Path, options: Any) -> tuple[Result, dict[str, Any]]:
    """With its default callbacks. Returns the resolved config too."""
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    settings = [f"seed={seed}", f"root={run_dir.parent}", f"run_dir={run_dir}", f"device={options.device}"]
    settings += [f"env.kwargs.device={options.device}"] * (workload == "ppo_tensors") + options.set
    command = [python, "-m", "runner", WORKLOADS / f"{workload}.yaml", *settings]
    measured = measure(command, cores_for(options.device), folder)
    record, key = json.loads((run_dir / "run.json").read_text()), "episode/return"
    rows = [(row[key], provisional.weight_of(row, key)) for row, _ in runner.RunFolder(run_dir).metrics() if key in row]
    result = {key: record[key] for key in ("steps", "gradient_steps", "hardware")}
    result |= {"seconds": record["seconds"]["train"], "return": record["eval"]["mean"], "peak_mb": measured.peak_mb}
    result["in_training"] = sum(mean * count for mean, count in rows) / sum(it[1] for it in rows) if rows else math.nan
    result |= {"uploader_mb": measured.children_peak_mb, "uploader_cpu": measured.children_cpu_seconds}
    return result, yaml.safe_load((run_dir / "config.yaml").read_text())


def run_script(command: list[Any], config: dict[str, Any], folder: Path) -> tuple[Any, float]:
    """What it prints last, and its peak memory."""
    measured = measure([*command, json.dumps(config)], cores_for(config["device"]), folder)
    return json.loads(measured.output.splitlines()[-1]), measured.peak_mb


def run_once(
    workload: str, seed: int, pythons: dict[str, Callable[[], Path]], folder: Path, options: Any
) -> list[Result]:
    """Runner, and then each peer on the config that Runner resolved."""
    own, config = run_runner(Path(sys.executable), workload, seed, folder, options)
    results = {"runner": own}
    if config["env"]["name"] == "vector":
        own["env_seconds"], _ = run_script([sys.executable, HERE / "simulator_time.py"], config, folder)
    for peer, python in pythons.items():
        if workload not in ONLY.get(peer, (workload,)):
            continue
        if peer == "released":
            results[peer], _ = run_runner(python(), workload, seed, folder, options)
        else:
            script = [installing.REJAX] if peer == "rejax" else [installing.BASELINES, peer]
            result, peak = run_script([python(), *script], config, folder)
            results[peer] = result | {"peak_mb": peak}
        check_work(workload, config, own, results[peer], peer)
    if rejax := results.get("rejax"):
        results["compiled"] = rejax | {"seconds": rejax["seconds"] - rejax["compiling"]}
    return [result | {"library": name, "workload": workload, "seed": seed} for name, result in results.items()]


def check_work(workload: str, config: dict[str, Any], own: Result, other: Result, peer: str) -> None:
    """Both took the same env steps and gradient steps.

    With a next-step reset, Runner's rollouts are short of the 2% or so of steps that only reset. It may then need one
    rollout more than a peer, and never has fewer. The released commit filled each rollout up instead, and gave the few
    rows that were over a gradient step of their own, so only its env steps are compared.
    """
    steps, updates = (own[key] - other[key] for key in ("steps", "gradient_steps"))
    if workload == NEXT_STEP_RESET:
        updater = config["updater"]
        rollout = updater["horizon"] * config["env"]["copies"]
        one_more = updater["epochs"] * rollout // updater["batch_size"]
        alike = abs(steps) < rollout and (peer == "released" or updates in (0, one_more))
    else:
        alike = steps == updates == 0
    if not alike:
        sys.exit(f"{workload}: Runner took {steps:+} env steps and {updates:+} gradient steps, beside {peer}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=EVERY, help=f"all by default: {', '.join(EVERY)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one repeat for each; 0 1 2 by default")
    parser.add_argument("--against", nargs="*", choices=PEERS, default=PEERS, help="the peers; all by default")
    parser.add_argument("--peers", type=Path, help="a Python that has peers/baselines.txt installed")
    parser.add_argument("--rejax", type=Path, help="a Python that has peers/rejax.txt installed")
    parser.add_argument("--released", type=Path, help=f"a Python that has commit {installing.RELEASED} installed")
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs/images/speed.png", help="where to draw it")
    parser.add_argument("--device", default="cpu", help="cpu by default; on a GPU, SB3 is the only peer")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings on top of each workload")
    options = parser.parse_args()
    if options.device != "cpu":
        options.against = [it for it in options.against if it == "sb3"]
    baselines = options.peers.absolute if options.peers else functools.partial(installing.pinned, "baselines")
    pythons = {"released": options.released.absolute if options.released else installing.released}
    pythons |= {"sb3": baselines, "sbx": baselines}
    pythons["rejax"] = options.rejax.absolute if options.rejax else functools.partial(installing.pinned, "rejax")
    pythons, results = {peer: pythons[peer] for peer in PEERS if peer in options.against}, []
    for seed in options.seeds:
        for workload in options.workloads:
            with tempfile.TemporaryDirectory() as folder:
                # Workloads name their simulators as from the repository's root.
                Path(folder, HERE.name).symlink_to(HERE)
                results += (found := run_once(workload, seed, pythons, Path(folder), options))
            print(json.dumps(found), file=sys.stderr, flush=True)
    print(table(results), ratios(results), sep="\n\n")
    if options.device == "cpu":
        draw(results, options.chart)


if __name__ == "__main__":
    main()
