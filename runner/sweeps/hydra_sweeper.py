"""A `hydra/sweeper` plugin, such as Optuna's, as what chooses the jobs of a sweep."""

import copy
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.config.arguments import set_dotted
from runner.config.space import Space
from runner.parts.config import flatten

#: Runs the jobs with these overrides, numbered from this number on, and gives the score or the error of each.
Scorer = Callable[[Sequence[Sequence[str]], int], Sequence[float | Exception]]

#: A job's score is a return, and Hydra's sweepers minimise unless they are told otherwise.
_MAXIMISE = {"direction": "maximize", "optim.maximize": True, "ax_config.experiment.minimize": False}


def search(space: Space, score: Scorer) -> None:
    """Let the sweeper that `space` selects choose points in it."""
    tree, given = copy.deepcopy(space.unswept.tree), space.unswept.chosen.hydra_given
    hydra, sweeper = tree["hydra"], tree["hydra"]["sweeper"]
    for key in _MAXIMISE.keys() & flatten(sweeper):
        set_dotted(sweeper, key, given.get(f"hydra.sweeper.{key}", _MAXIMISE[key]))
    # They are among the arguments, unless the command line has replaced them.
    sweeper |= {"params": None} if "params" in sweeper else {}
    hydra["sweep"]["dir"] = os.path.expanduser(space.unswept.value("hydra.sweep.dir"))
    hydra["launcher"] = {"_target_": f"{ScoringLauncher.__module__}.{ScoringLauncher.__name__}"}
    sys.modules[ScoringLauncher.__module__] = sys.modules[__name__]
    Plugins.instance().register(ScoringLauncher)
    Plugins.instance().instantiate_sweeper(
        hydra_context=HydraContext(cast(Any, _Unchecked()), cast(Any, Callback())),
        task_function=cast(Any, score),
        config=OmegaConf.create(tree),
    ).sweep([f"{key}={it.get_value_string()}" for key, it in space.sweeps.items()])


class ScoringLauncher(Launcher):
    """The launcher that the sweeper is given. Its task function is a `Scorer`."""

    # Hydra makes only plugins that it can import from this package. A real module there would load in every Hydra app.
    __module__ = "hydra_plugins.runner"

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.score: Scorer = task_function
        self.folder = config.hydra.sweep.dir

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        returns = [JobReturn(overrides=list(it)) for it in job_overrides]
        for job, result in zip(returns, self.score(job_overrides, initial_job_idx), strict=True):
            job.status = JobStatus.FAILED if isinstance(result, Exception) else JobStatus.COMPLETED
            job.return_value = result
        # The sweeper leaves its results there. It is made only now, so that jobs which are refused leave no folder.
        os.makedirs(self.folder, exist_ok=True)
        return returns


class _Unchecked:
    """Stands in for the loader with which a sweeper validates a batch. The `Scorer` does that itself."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        return master_config
