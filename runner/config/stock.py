"""Hydra's own launcher and sweeper plugins. Both deal in Runner's jobs, which only a `Sweep` starts."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

_QUIET = ("hydra/hydra_logging=disabled", "hydra/job_logging=disabled", "hydra.output_subdir=null")

#: Runs the jobs with these overrides, numbered from this number on, and gives the score or the error of each.
Scorer = Callable[[Sequence[Sequence[str]], int], Sequence[float | Exception]]


class HydraLauncher:
    """Hands numbered tasks to a stock launcher. Those set Hydra's global state, so this gets its own process."""

    def __init__(self, node: dict[str, Any], scratch: Path) -> None:
        """`node` is the composed `hydra.launcher`. Hydra's own output goes under `scratch`."""
        initialize(version_base="1.3", job_name="runner")
        self.config = compose(overrides=list(_QUIET), return_hydra_config=True)
        with open_dict(self.config):
            self.config.hydra.launcher, self.config.hydra.sweep.dir = node, str(scratch)
        self.config.hydra.overrides.hydra.append("hydra.sweep.dir='{}'".format(str(scratch).replace("'", r"\'")))

    def launch(self, task: Callable[[int], None], numbers: Sequence[int]) -> None:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(GlobalHydra.instance().config_loader(), cast(Any, Callback())),
            task_function=lambda config: task(config.number),
            config=self.config,
        )
        for result in launcher.launch([[f"+number={number}"] for number in numbers], numbers[0]):
            # Reading it raises what the task raised.
            _ = result.return_value

    def close(self) -> None:
        pass


class ScoringLauncher(Launcher):
    """The launcher that a stock sweeper is given. Its task function is a `Scorer`."""

    # Hydra makes only plugins that it can import from this package. A real module there would load in every Hydra app.
    __module__ = "hydra_plugins.runner"

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.score: Scorer = task_function

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        returns = [JobReturn(overrides=list(it)) for it in job_overrides]
        for job, result in zip(returns, self.score(job_overrides, initial_job_idx), strict=True):
            job.status = JobStatus.FAILED if isinstance(result, Exception) else JobStatus.COMPLETED
            job.return_value = result
        return returns


class _Unchecked:
    """As the loader with which a sweeper tries a batch. The `Scorer` does that itself."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        return master_config


def run_sweeper(tree: dict[str, Any], arguments: Sequence[str], score: Scorer) -> None:
    """Let the sweeper that the config `tree` selects search over `arguments`."""
    config = OmegaConf.create(tree)
    config.hydra.launcher = {"_target_": f"{ScoringLauncher.__module__}.{ScoringLauncher.__name__}"}
    sys.modules[ScoringLauncher.__module__] = sys.modules[__name__]
    Plugins.instance().register(ScoringLauncher)
    context = HydraContext(cast(Any, _Unchecked()), cast(Any, Callback()))
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=cast(Any, score), config=config
    )
    sweeper.sweep(list(arguments))
