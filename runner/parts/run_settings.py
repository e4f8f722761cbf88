"""The settings of a run that belong to no part."""

from dataclasses import dataclass
from typing import Any

from runner.core.intervals import Interval
from runner.core.settings import setting

DEFAULT_STEPS = 100_000


@dataclass
class RunSettings:
    seed: int = setting(0, "Every random stream is derived from it.", low=0)
    steps: int | None = setting(
        None, f"Budget in env steps, summed over copies. {DEFAULT_STEPS:,} if no budget is set.", low=1
    )
    episodes: int | None = setting(None, "Budget in episodes.", low=1)
    updates: int | None = setting(None, "Budget in updates.", low=1)
    stop_at_return: float | None = setting(None, "Finish when an evaluation's mean return reaches this.")
    stop_after: Interval | None = setting(None, "Save and stop this launch after so long.", identity=False)
    init_from: str | None = setting(None, "A run or policy file whose matching weights the agent starts from.")
    continue_from: str | None = setting(None, "A run whose whole state this one goes on from.")
    frozen: bool = setting(False, "Act and learn nothing. With init_from, play the saved policy as it is.")
    # The entries count towards the identity key by key, as the run's own parts do.
    behaviours: dict[str, Any] = setting({}, "By name: a behaviour's own parts, settings and budget.", identity=False)
    stages: list[Any] = setting([], "Stages that train in turn, each with the keys that differ.", identity=False)
    root: str = setting("runs", "Runs go to ROOT/STUDY/AGENT-ENV-HASH/seed-N.", identity=False)
    study: str = setting("default", "A folder under the root, and an experiment in MLflow.", identity=False)
    label: str | None = setting(None, "The name of the run's group in reports. The last given holds.", identity=False)
    run_dir: str | None = setting(None, "Names the run's folder outright.", identity=False)
    fresh: bool = setting(False, "Start again. The old run is moved aside, never deleted.", identity=False)
    chdir: bool = setting(False, "Run your code in the run's folder, as hydra.job.chdir does.", identity=False)
    preset: str = setting("auto", "The tuned settings to start from, or none.", identity=False)
    selection_seeds: list[int] = setting(
        [], "Seeds that these settings were chosen on. A report leaves them out.", identity=False
    )
    plugins: list[str] = setting([], "Plugin files to load, and classes that a _target_ names.", identity=False)
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", identity=False)
    threads: int = setting(1, "Threads for torch and BLAS.", low=1, high=1024, identity=False)
    log_every: Interval = setting(1000, "How often the mean of the updates' metrics is written.", identity=False)
