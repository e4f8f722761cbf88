"""A stored policy meets its env as in training: with the same kind of seeds, and raw observations if it normalises."""

import contextlib
from collections.abc import Mapping
from typing import Any

from runner.core.errors import InputError
from runner.parts.config import Config
from runner.storage.checkpoints import read_checkpoint
from runner.storage.folder import RunFolder
from runner.storage.migrations.commands import joins_search_of_format_1
from runner.storage.policies import read_policy


def normalises(policy: Mapping[str, Any]) -> bool:
    """Whether it took over the normalising of its env's wrappers."""
    return any(it["spaces"]["normalised"] for it in policy["behaviours"].values())


def agent_normalises(config: Config, folder: RunFolder) -> bool:
    """New agents do. What cannot be read is refused when it is loaded."""
    with contextlib.suppress(InputError, KeyError):
        if folder.exists and not config.fresh and folder.record.get("checkpointed"):
            return normalises(_policy_of(folder))
        if config.continue_from:
            return normalises(_policy_of(RunFolder.find(config.continue_from, config.root)))
        if config.frozen and config.init_from:
            return normalises(read_policy(config.init_from, config.root))
    return True


def early_seeds(config: Config, folder: RunFolder) -> bool:
    """Whether the run, the one that it continues, or its search began with them."""
    with contextlib.suppress(InputError, KeyError):
        if folder.exists and not config.fresh and folder.record.get("checkpointed"):
            return bool(_policy_of(folder)["early_seeds"])
        if config.continue_from:
            return bool(_policy_of(RunFolder.find(config.continue_from, config.root))["early_seeds"])
    # A search's trials are all scored on the same episodes, or one could win by its episodes alone.
    return joins_search_of_format_1(config)


def _policy_of(folder: RunFolder) -> Any:
    """The policy file is far smaller than a checkpoint, but a resume does not need it to be whole."""
    try:
        return read_policy(folder.policy_file)
    except InputError:
        if checkpoint := read_checkpoint(folder.checkpoints):
            return checkpoint["policy"]
        raise
