"""Where a run's state comes from: its own checkpoint, another run's weights, or another run's whole state."""

import dataclasses
import os
import re
import shlex
from typing import Any

from runner.core.errors import InputError, RunError, tell
from runner.core.schedules import Schedule
from runner.core.settings import declaration
from runner.identity.hashing import Identity, describe_change
from runner.parts.config import BUDGET_KEYS, Config, deciding_parts
from runner.runs.finding import changed_settings, current_inputs, stored_identity
from runner.storage.checkpoints import read_checkpoint
from runner.storage.folder import RunFolder
from runner.training.run import Run

_WRITTEN = (
    *("config.yaml", "metrics.jsonl", "policy.safetensors", "checkpoints", "code"),
    *("timers.json", "inputs.json", "predictions.json", "reward.safetensors"),
)
_FREE_KEYS = (*BUDGET_KEYS, "seed", "stop_at_return", "init_from", "continue_from")


def refuse_other_folder(folder: RunFolder) -> None:
    """Files that are not a run's are never written over, not even by `fresh=true`."""
    try:
        taken = [name for name in _WRITTEN if not folder.exists and (folder.dir / name).exists()]
    except OSError as error:
        raise InputError(f"{folder.dir} cannot be used: {error.strerror}. Choose another root or run_dir.") from None
    if taken:
        raise InputError(
            f"{folder.dir} holds {taken[0]} but no run.json, so it is not a run's. Choose another run_dir."
        )


def refuse_other_run(folder: RunFolder, config: Config, identity: Identity, accept_code: bool = False) -> None:
    """A folder is only ever resumed by the run that it holds."""
    if not folder.exists:
        return
    try:
        earlier, current = stored_identity(folder), current_inputs(config)
        inputs = [] if accept_code else current.changed(folder)
    except InputError as error:
        raise InputError(f"{error}\nTo start again and keep this folder, add fresh=true") from None
    settings = changed_settings(folder, config, identity)
    lines = [describe_change(key, folder.config, config.plain()) for key in settings]
    lines += [f"  {name}: the code differs" for name in identity.changed_code(earlier) if not accept_code]
    lines = lines or [f"  {current.shown(key)}: not known to be the same" for key in inputs[:20]]
    if lines:
        shown = shlex.quote(os.path.relpath(folder.dir))
        fix = "Choose another run_dir, or add fresh=true to move that run aside."
        if settings and identity.settings == earlier.settings and identity.code == earlier.code:
            fix = (
                f"A default has changed since it began. To go on with it as it was: runner resume {shown}\n"
                "To train with the new default, choose another study, or add fresh=true to move that run aside."
            )
        elif set(settings) <= set(BUDGET_KEYS):
            fix += f" To go on from it in another run_dir, add continue_from={shown}"
        raise InputError("\n".join([f"{folder.dir} holds another run.", *lines, fix]))


def point_to_relative(folder: RunFolder, config: Config, identity: Identity) -> None:
    """If only the code or only the budget differs from an earlier run, say how that one could be continued."""
    if config.run_dir or config.continue_from:
        return
    name = folder.dir.parent.name.rpartition("-")[0]
    others = [RunFolder(path.parent) for path in folder.dir.parent.parent.glob(f"{name}-*/{folder.dir.name}/run.json")]
    for other in sorted(others, key=lambda it: -(it.dir / "run.json").stat().st_mtime):
        try:
            earlier, steps = stored_identity(other), other.record["steps"]
        except InputError:
            continue
        settings, code = identity.changed_settings(earlier), identity.changed_code(earlier)
        if bool(settings) != bool(code) and set(settings) <= set(BUDGET_KEYS):
            shown = os.path.relpath(other.dir)
            what = f"the code of {', '.join(code)}" if code else "the budget"
            message = f"This is a new run: only {what} differs from {shown}."
            if other.policy_file.exists() and (config.steps is None or steps < config.steps):
                command = shlex.join(["runner", *config.arguments, f"continue_from={shown}"])
                message += f"\nTo continue that one instead: {command}"
            tell(message, "note")
            return


def take_state(run: Run, identity: Identity, source: str) -> tuple[RunFolder, dict[str, Any], bool]:
    """Load another run's newest checkpoint. Returns that run, the checkpoint, and whether the load was exact."""
    parent = RunFolder.find(source, run.config.root)
    changed = changed_settings(parent, run.config, identity)
    if fixed := [key for key in changed if not _may_change(key, run.config)]:
        lines = [describe_change(key, parent.config, run.config.plain()) for key in fixed]
        fix = "Only the budget and rates may change. To take just its weights, use init_from."
        raise InputError("\n".join([f"continue_from={source} differs in more than its state can follow.", *lines, fix]))
    checkpoint = read_checkpoint(parent.checkpoints)
    if checkpoint is None:
        raise InputError(f"{parent.dir} has no checkpoint to continue from.")
    try:
        exact = run.load(checkpoint, callbacks=False)
    except (RunError, RuntimeError, KeyError) as error:
        raise InputError(f"The state of {source} does not fit the code as it is now. Try init_from.\n{error}") from None
    run.reached_return = False
    if run.finished:
        raise InputError(
            f"{source} is already at step {run.main.counters.steps:,}. Give a larger budget, which counts from 0."
        )
    run.main.share_progress()
    return parent, checkpoint, exact


def _may_change(key: str, config: Config) -> bool:
    if re.sub(r"^behaviours\.[^.]+\.", "", key) in _FREE_KEYS or key.startswith("evaluator."):
        return True
    for selection in deciding_parts(config):
        values = {
            f"{selection.where}.{it.name}": getattr(selection.settings, it.name)
            for it in dataclasses.fields(selection.settings)
            if not declaration(type(selection.settings), it.name)["initial"]
        }
        if isinstance(values.get(key), float | Schedule):
            return True
    return False
