"""Hands numbered tasks to one of Hydra's own launchers. It sets Hydra's global state, so it gets its own process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.types import HydraContext, RunMode
from omegaconf import open_dict

_QUIET = ("hydra/hydra_logging=disabled", "hydra/job_logging=disabled", "hydra.output_subdir=null")


class HydraLauncher:
    def __init__(self, node: dict[str, Any], scratch: Path) -> None:
        """`node` is the composed `hydra.launcher`. Hydra's own output goes under `scratch`."""
        setup_globals()
        self.loader = ConfigLoaderImpl(create_config_search_path(None))
        folder = QuotedString(str(scratch), Quote.single).with_quotes()
        overrides = [*_QUIET, "hydra.job.name=runner", "hydra.job.chdir=false", f"hydra.sweep.dir={folder}"]
        self.config = self.loader.load_configuration(None, overrides, RunMode.MULTIRUN)
        with open_dict(self.config):
            self.config.hydra.launcher = node

    def launch(self, task: Callable[[int], None], numbers: Sequence[int]) -> None:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.loader, Callbacks(self.config)),
            task_function=lambda config: task(config.number),
            config=self.config,
        )
        for result in launcher.launch([[f"+number={number}"] for number in numbers], numbers[0]):
            # Reading it raises what the task raised.
            _ = result.return_value

    def close(self) -> None:
        pass
