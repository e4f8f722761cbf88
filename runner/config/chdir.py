"""`hydra.job.chdir`: the user's code runs in the run's folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hydra.conf import HydraConf, RuntimeConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import OmegaConf

from runner.core.errors import InputError
from runner.parts.config import Config
from runner.system.user_code import START_DIR


@contextlib.contextmanager
def working_in(folder: Path, config: Config) -> Iterator[None]:
    """Code is still found from where the command was given, and `hydra.utils.get_original_cwd` gives that folder."""
    for part in (it for stage in config.every_stage for it in stage.selections()):
        for file in part.declared("input_files"):
            if not isinstance(file, bytes) and not os.path.isabs(file):
                raise InputError(
                    f"{part.where} reads {file}, which hydra.job.chdir would look for in the run's folder.\n"
                    "Begin that path with ${hydra:runtime.cwd}/"
                )
    made = [it for it in (folder, *folder.parents) if not it.exists()]
    start, app = os.getcwd(), HydraConfig.instance().cfg
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another root or run_dir.") from None
    if app is None:
        runtime = RuntimeConf(cwd=start, output_dir=str(folder))
        HydraConfig.instance().set_config(OmegaConf.create({"hydra": HydraConf(runtime=runtime)}))
    try:
        with env_override({START_DIR: start}), contextlib.chdir(folder):
            yield
    finally:
        HydraConfig.instance().cfg = app
        # A launch that was refused leaves no empty folders.
        with contextlib.suppress(OSError):
            for it in made:
                it.rmdir()
