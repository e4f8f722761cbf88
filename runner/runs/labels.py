"""A run's label. It is no part of the identity, so the last one given holds, also for a run that has finished."""

import dataclasses

from runner.core.documents import as_yaml
from runner.core.errors import InputError
from runner.parts.config import Config
from runner.storage.archive import replacing
from runner.storage.folder import RunFolder
from runner.storage.policies import stored_config


def settle_label(folder: RunFolder, config: Config) -> Config:
    """Store the config's label with the run in this folder. A config without one is given the run's."""
    try:
        stored = folder.config
    except InputError:
        # The launch writes the file.
        return config
    if config.label is None:
        return dataclasses.replace(config, label=stored["label"]) if stored.get("label") else config
    if (label := stored_config(config)["label"]) != stored.get("label"):
        try:
            with replacing(folder.dir / "config.yaml") as partial:
                partial.write_text(as_yaml(stored | {"label": label}), encoding="utf-8")
        except OSError as error:
            raise InputError(f"{folder.dir} cannot take a new label: {error.strerror}. Leave label out.") from None
    return config
