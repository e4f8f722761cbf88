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


def env_conventions(config: Config, folder: RunFolder) -> dict[str, bool]:
    """The context's `agent_normalises` and `early_seeds`. What cannot be read is refused when it is loaded."""
    # A search's trials are all scored on the same episodes, or one could win by its episodes alone.
    found = {"agent_normalises": True, "early_seeds": joins_search_of_format_1(config)}
    with contextlib.suppress(InputError, KeyError):
        resumes = folder.exists and not config.fresh and folder.record.get("checkpointed")
        if resumes or config.continue_from:
            policy = _policy_of(folder if resumes else RunFolder.find(str(config.continue_from), config.root))
            return {"agent_normalises": normalises(policy), "early_seeds": bool(policy["early_seeds"])}
        if config.frozen and config.init_from:
            found["agent_normalises"] = normalises(read_policy(config.init_from, config.root))
    return found


def _policy_of(folder: RunFolder) -> Any:
    """The policy file is far smaller than a checkpoint, but a resume does not need it to be whole."""
    try:
        return read_policy(folder.policy_file)
    except InputError:
        if checkpoint := read_checkpoint(folder.checkpoints):
            return checkpoint["policy"]
        raise
