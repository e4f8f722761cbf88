"""Launching a run again from nothing but its folder."""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Sequence

from runner.core.errors import InputError
from runner.identity.hashing import identify
from runner.parts.checks import check_config
from runner.parts.config import Config
from runner.runs.finding import changed_settings, current_inputs, stored_identity
from runner.runs.launch import launch
from runner.storage.folder import RunFolder


def restart(folder: RunFolder, accept_code: bool = False, callbacks: Sequence[object] = ()) -> RunFolder:
    """In the folder that the run was first started from, if that is still there, since its paths lead from it."""
    shown = shlex.quote(os.path.relpath(folder.dir))
    if cut := folder.record.get("cut_credentials"):
        raise InputError(
            f"{', '.join(cut)} had credentials in an address, which are not stored. Repeat the run's own command.\n"
            "For later runs, give the secret as ${oc.env:NAME_TOKEN}, which can be stored."
        )
    first_started_in = folder.record.get("working_dir", "")
    with contextlib.chdir(first_started_in if os.path.isdir(first_started_in) else "."):
        config = Config.from_plain(folder.config | {"run_dir": str(folder.dir)})
        config = dataclasses.replace(config, arguments=(str(folder.dir / "config.yaml"), f"run_dir={folder.dir}"))
        for stage in config.every_stage:
            check_config(stage)
        now, earlier = identify(config), stored_identity(folder)
        if edited := [
            key for key in changed_settings(folder, config, now) if key in earlier.values and not key.endswith("_from")
        ]:
            lines = [f"  {key} was {earlier.values[key]}" for key in edited]
            fix = "Put that back. To train with other settings, start a new run, or use continue_from."
            raise InputError("\n".join([f"{shown}/config.yaml has changed since the run began.", *lines, fix]))
        changed = now.changed_code(earlier)
        if changed and not accept_code:
            raise InputError(
                f"The code of {', '.join(changed)} has changed since this run began. What it ran is in {shown}/code.\n"
                f"To go on with the code as it is now: runner resume {shown} --accept-code"
            )
        current = current_inputs(config)
        if not accept_code and (inputs := current.changed(folder)):
            raise InputError(
                f"Not known to be as when this run began: {', '.join(map(current.shown, inputs[:20]))}.\n"
                f"Its own command starts a new run. To go on all the same: runner resume {shown} --accept-code"
            )
        return launch(config, callbacks, accept_code, folder)
