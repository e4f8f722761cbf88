"""The results of speed.py, as a table and as a chart."""

import statistics
from pathlib import Path
from typing import Any

NAMES = {
    "runner": "Runner",
    "released": "Runner, released",
    "sb3": "SB3",
    "sbx": "SBX",
    "rejax": "Rejax",
    "compiled": "Rejax, once compiled",
}
CHARTED = ("ppo", "ppo_batched", "dqn", "sac")

Result = dict[str, Any]


def grouped(results: list[Result]) -> dict[str, dict[str, list[Result]]]:
    groups: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        groups.setdefault(result["workload"], {}).setdefault(result["library"], []).append(result)
    return groups


def median(runs: list[Result], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def ratios(results: list[Result]) -> str:
    """The table of docs/speed.md."""
    peers = {"released": "0.1.0", "sb3": "SB3", "sbx": "SBX", "rejax": "Rejax"}
    lines = [f"| Workload | Seconds | Peak MB | {' | '.join(peers.values())} |", "|---" + "|--:" * 6 + "|"]
    for workload, libraries in grouped(results).items():
        own = median(libraries["runner"], "seconds")
        cells = [f"`{workload}`", f"{own:.1f}", f"{max(run['peak_mb'] for run in libraries['runner']):.0f}"]
        cells += [f"{median(libraries[it], 'seconds') / own:.2f}×" if it in libraries else "" for it in peers]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def table(results: list[Result]) -> str:
    headers = ("Workload", "Library", "Seconds (range)", "Runner is", "Gradient steps", "Peak MB", "In training")
    headers += ("Last policies",)
    lines = [f"| {' | '.join(headers)} |", "|---" * len(headers) + "|"]
    for workload, libraries in grouped(results).items():
        for library, runs in libraries.items():
            seconds = sorted(run["seconds"] for run in runs)
            ratio = median(runs, "seconds") / median(libraries["runner"], "seconds")
            cells = [
                f"`{workload}`" if library == "runner" else "",
                NAMES[library],
                f"{median(runs, 'seconds'):.2f} ({seconds[0]:.1f}–{seconds[-1]:.1f})",
                "" if library == "runner" else f"{ratio:.2f}×",
                "–".join(dict.fromkeys(f"{pick(run['gradient_steps'] for run in runs):,}" for pick in (min, max))),
                f"{max(run['peak_mb'] for run in runs):.0f}",
                f"{statistics.fmean(run['in_training'] for run in runs):.0f}".replace("nan", ""),
                ", ".join(f"{run['return']:.0f}" for run in runs),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    own = [result for result in results if result["library"] == "runner"]
    uploader = f"{median(own, 'uploader_cpu'):.1f} s of CPU and {median(own, 'uploader_mb'):.0f} MB"
    machine = "CPU: {cpu}. Kernels: {kernels}.".format(**own[0]["hardware"])
    batched = grouped([result for result in own if "env_seconds" in result])
    alone = ", ".join(f"{median(it['runner'], 'env_seconds'):.2f} s in `{name}`" for name, it in batched.items())
    lines += ["", f"The simulator alone takes {alone}."] if alone else []
    return "\n".join([*lines, "", f"The MLflow uploader took {uploader} (medians). {machine}"])


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    groups = {name: libraries for name, libraries in grouped(results).items() if name in CHARTED} or grouped(results)
    figure = Figure((3.6 * len(groups), 2.2), layout="constrained")
    for axes, (workload, libraries) in zip(
        figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True
    ):
        seconds = [median(runs, "seconds") for runs in libraries.values()]
        colours = ["#0072b2" if name == "runner" else "#aaaaaa" for name in libraries]
        bars = axes.barh([NAMES[name] for name in libraries], seconds, color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=workload, xlabel="seconds of training on one core", xlim=(0, 1.2 * max(seconds)))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
