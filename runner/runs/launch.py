"""One launch of a run: find its folder, build it, load what it starts from, drive it, and record how it ended."""

import contextlib
import errno
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from runner.config.chdir import working_in
from runner.config.compose import working_pairings
from runner.core.errors import InputError, RunError, redact, tell
from runner.core.records import Outcome
from runner.core.streams import OwnGlobals
from runner.identity.hashing import Identity, code_hashes, folder_for, identify, scoring_digest
from runner.identity.recording import Recorder, recording
from runner.parts.checks import action_kinds
from runner.parts.config import Config, Selection
from runner.parts.evaluation_env import evaluation_config, evaluation_envs
from runner.runs import origins
from runner.runs.finding import Found, current_inputs, find_run, relatives, stored_identity
from runner.runs.first_step import try_first_step
from runner.runs.labels import settle_label
from runner.runs.ranks import Ranks
from runner.storage.checkpoints import list_checkpoints, read_checkpoint
from runner.storage.folder import RunFolder
from runner.storage.metrics import MetricsWriter
from runner.storage.policies import stored_config
from runner.system.failures import cause_of
from runner.system.group import Group
from runner.system.process_settings import limited_threads, reuse_freed_memory
from runner.system.signals import Interrupted
from runner.toolkit import kernels
from runner.training.behaviour import ActionKindError
from runner.training.driver import drive
from runner.training.events import announce_end
from runner.training.ranks import Leader
from runner.training.run import Run, announce_finished
from runner.training.starting_weights import take_weights

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def _naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        raise RunError(f"The disk is full: {error}\nMake room and run the same command to resume.") from None


@_naming_a_full_disk()
def launch(
    config: Config,
    callbacks: Sequence[object] = (),
    accept_code: bool = False,
    folder: RunFolder | None = None,
    prepare: Callable[[Run], None] | None = None,
) -> RunFolder:
    """Train, resume, or report a run that has finished. `accept_code` resumes although code or inputs have changed.

    `prepare` changes a run that has no checkpoint yet, before anything is written.
    """
    ranks = Ranks(config)
    with ranks.met():
        if followed := ranks.follow():
            return followed
        found = find_run(config) if folder is None else Found(config, identify(config), folder)
        ranks.folder = found.folder
        _lead(found, ranks, callbacks, accept_code, prepare)
    return found.folder


def _lead(
    found: Found, ranks: Ranks, callbacks: Sequence[object], accept_code: bool, prepare: Callable[[Run], None] | None
) -> None:
    config, identity, folder = found.config, found.identity, found.folder
    if found.note:
        tell(found.note, "note")
    origins.refuse_other_folder(folder)
    if not config.fresh:
        origins.refuse_other_run(folder, config, identity, accept_code)
        config = settle_label(folder, config)
        if is_done(folder, config):
            _report(folder)
            if not config.in_sweep:
                announce_finished(config, folder, callbacks)
            return
    reuse_freed_memory()
    # The caller's own global generators come back as they were.
    with OwnGlobals(0, with_torch=True), limited_threads(config.threads), contextlib.ExitStack() as exits:
        inputs = exits.enter_context(recording(current_inputs(config), folder, relatives(folder, config)))
        if config.chdir:
            # Before the user's code can write into the earlier run.
            if config.fresh and folder.exists:
                move_aside(folder)
            exits.enter_context(working_in(folder.dir, config))
        device = exits.enter_context(ranks.started(folder, choose_device(config.device)))
        run = _build(config, folder, device, callbacks, exits, ranks.group)
        _start(run, identity, inputs, prepare)
        with run.control.hearing_signals():
            _train(run)
    if run.control.signal is not None:
        raise Interrupted(run.control.signal)


def rehearse(config: Config) -> None:
    """Raise what a launch would refuse once its env and parts are built. Nothing is trained or written."""
    identity = identify(config)
    with OwnGlobals(0, with_torch=True), limited_threads(1), contextlib.ExitStack() as exits:
        folder = RunFolder(folder_for(config, identity))
        if config.chdir:
            exits.enter_context(working_in(Path(exits.enter_context(tempfile.TemporaryDirectory())), config))
        _start_anew(_build(config, folder, "cpu", (), exits), identity)


def is_done(folder: RunFolder, config: Config) -> bool:
    """Whether the run has finished, and was scored as this config would score it."""
    record = folder.record if folder.exists else {}
    earlier = record.get("scored_with")
    if record.get("status") != "finished" or earlier != _scoring(config, earlier):
        return False
    if record.get("scored_from") == "":
        # The score is in doubt, and only a checkpoint can give a new one.
        return not list_checkpoints(folder.checkpoints)
    if any(evaluation_envs(config)) and current_inputs(config).score_is_stale(folder):
        return False
    return "scored_from" not in record or record["scored_from"] == scoring_digest(config)


def choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(f"device={device}, but torch sees {torch.cuda.device_count()} GPUs here. Use device=cpu.")
    return device


def _build(
    config: Config,
    folder: RunFolder,
    device: str,
    callbacks: Sequence[object],
    exits: contextlib.ExitStack,
    group: Group | None = None,
) -> Run:
    try:
        arguments = (config, folder, device, callbacks, exits)
        return Leader(group, *arguments) if group else Run(*arguments)
    except ActionKindError as error:
        names = [
            f"agent={name}"
            for name, it in working_pairings(config.registry).items()
            if error.kind in action_kinds(it.part("agent").cls, it.part("updater").cls)
        ]
        raise InputError(f"{error}" + (f"\nThese would work: {', '.join(names)}" if names else "")) from None


def _start(run: Run, identity: Identity, inputs: Recorder, prepare: Callable[[Run], None] | None) -> None:
    """Take the folder and bring the run to its starting point. All that can be refused comes before any writing."""
    config, folder = run.config, run.folder
    resuming = folder.exists and not config.fresh
    if resuming:
        run.exits.enter_context(folder.locked())
    checkpoint = read_checkpoint(folder.checkpoints, set_aside=True) if resuming else None
    if resuming and checkpoint is None and folder.record.get("checkpointed"):
        raise InputError(
            f"The checkpoints of {folder.dir} are gone, so it can be neither resumed nor scored again in place.\n"
            "To score its policy, use runner eval. To start again and keep this folder, add fresh=true"
        )
    run.watch = inputs.scoring
    if checkpoint is not None:
        run.open_as_in(checkpoint)
        run.evaluators.check_envs(run.behaviours)
    changed_inputs = inputs.go_on() if checkpoint else []
    if checkpoint is None:
        parent, checkpoint, exact = _start_anew(run, identity)
        if prepare is not None:
            prepare(run)
    else:
        parent, exact = None, run.load(checkpoint)
    # State that cannot be saved should fail now, not at the first checkpoint.
    run.capture()
    # A finished run whose last checkpoint is damaged trains again from the one before, as any resume does.
    had_finished = resuming and folder.record["status"] == "finished" and run.finished
    if had_finished:
        _score_again(run)
    if not resuming:
        origins.point_to_relative(folder, config, identity)
        if folder.exists and config.fresh:
            move_aside(folder)
        run.exits.enter_context(folder.locked())
        if folder.exists:
            raise InputError(f"{folder.dir} was just started by another process. Run the command again to resume it.")
    changed_code = identity.changed_code(stored_identity(folder)) if resuming else []
    if changed_code or any(key.startswith("code:") for key in changed_inputs):
        run.writer.set_code_aside()
    run.writer.open(config, identity, run.context.device, inputs)
    kept_bytes = checkpoint["metrics_bytes"] if checkpoint else 0
    if parent is not None:
        # A continued run's curves begin with its parent's.
        shutil.copyfile(parent.metrics_file, folder.metrics_file)
        run.writer.record["parent"] = {"dir": str(parent.dir), "step": run.main.counters.steps, "exact": exact}
    run.writer.metrics = run.exits.enter_context(contextlib.closing(MetricsWriter(folder.metrics_file, kept_bytes)))
    if not run.writer.metrics.whole:
        tell(f"{folder.metrics_file} has lost rows from before the checkpoint. Training is not affected.", "warning")
        run.writer.record["lost_metrics"] = True
    if resuming and not had_finished:
        run.writer.resumed(run.stage.counters.steps, exact, changed_code, changed_inputs)
    if kernels.BUILD == "numpy" and run.context.device == "cpu":
        tell(
            "Runner was installed without its compiled kernels, so training is slower.\n"
            "Install a C compiler and Python's headers, and install Runner again with --force-reinstall --no-deps.",
            "warning",
        )
    run.begin()


def _start_anew(run: Run, identity: Identity) -> tuple[RunFolder | None, dict[str, Any] | None, bool]:
    """For a run with no checkpoint of its own. Returns any parent, its checkpoint, and whether the load was exact."""
    for index in range(len(run.names)):
        if index:
            run.move_on(trial=True)
        try_first_step(run, identity)
        run.evaluators.check_envs(run.behaviours)
    if run.index:
        run.writer.notes.clear()
        run.open(0)
    if run.config.continue_from:
        return origins.take_state(run, identity, run.config.continue_from)
    take_weights(run.behaviours.values())
    return None, None, True


def _score_again(run: Run) -> None:
    """Before anything is written, so that a run stays finished whatever becomes of this."""
    try:
        run.evaluation_in_hand = run.evaluators.evaluate(run.behaviours)
    except BaseException:
        tell("The run was not scored again. It stays finished, with its earlier score.", "warning")
        raise


def _train(run: Run) -> None:
    outcome = Outcome("failed")
    try:
        with _naming_a_full_disk():
            scored_from = scoring_digest(run.config)
            run.bus.on_train_begin(run=run.view)
            if drive(run) and run.evaluation is not None:
                # What changed while the run went on may have been read before the change or after it.
                scored_from = scored_from if scored_from == scoring_digest(run.config) else ""
                scoring = {"scored_with": _scoring(run.config), "scored_from": scored_from}
                if (own := evaluation_config(run.config)) is not run.config:
                    scoring["scored_by_code"] = code_hashes(own.part("env"))
                run.write_record(status="finished", eval=run.evaluation.plain(), **scoring)
                outcome = Outcome("finished")
            else:
                run.write_record(status="stopped", stopped_by=run.control.stop_reason)
                outcome = Outcome("stopped")
    except BaseException as error:
        outcome = _record_break(run, error)
        raise
    finally:
        run.control.reached_boundary()
        announce_end(run.bus, run.view, outcome)


def _record_break(run: Run, error: BaseException) -> Outcome:
    """In mid-advance the state is not consistent, so only the policy is written, and the last checkpoint stands."""
    if isinstance(error, KeyboardInterrupt):
        outcome = Outcome("stopped")
    else:
        outcome = Outcome("failed", redact(f"{cause_of(error)}\nThe run was at {run.view.place}."))
    with contextlib.suppress(OSError, RunError):
        run.writer.record["weights_sha256"] = run.write_policy(run.folder.policy_file)["weights_sha256"]
    with contextlib.suppress(OSError):
        run.write_record(status=outcome.status, error=outcome.error)
    return outcome


def _scoring(config: Config, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """The settings that decide a score. One that `earlier` lacks was added since, and counts only off its default."""

    def deciding(selection: Selection, settings: dict[str, Any], known: Any) -> dict[str, Any]:
        added = settings.keys() - known.keys() - selection.changes().keys() if isinstance(known, dict) else ()
        return {key: value for key, value in settings.items() if key not in ("every", *added)}

    stored = stored_config(config)
    found = deciding(config.part("evaluator"), stored["evaluator"], earlier)
    for it in config.parts("evaluators"):
        found[it.where] = deciding(it, stored["evaluators"][it.name], (earlier or {}).get(it.where))
    return found | ({"env.log": log} if (log := stored["env"].get("log")) else {})


def _report(folder: RunFolder) -> None:
    record = folder.record
    mean = (record["eval"] or {}).get("mean")
    score = "" if mean is None else f", with a return of {mean:.4g}"
    score += f" ({capped} cut short)" if (capped := (record["eval"] or {}).get("capped")) else ""
    tell(f"Already finished after {record['steps']:,} steps{score}: {os.path.relpath(folder.dir)}")
    tell("To train it again, add fresh=true")


def move_aside(folder: RunFolder) -> None:
    target = folder.dir.parent / ".replaced" / f"{folder.dir.name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    with folder.locked():
        target.parent.mkdir(exist_ok=True)
        while target.exists():
            target = target.with_name(f"{target.name}+")
        folder.dir.rename(target)
    tell(f"Moved the earlier run to {os.path.relpath(target)}", "note")
