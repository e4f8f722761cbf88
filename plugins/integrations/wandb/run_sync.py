"""One run folder's copy in W&B.

Online, each launch resumes the W&B run and adds what it lacks. Offline there is nothing to resume, so each launch
writes the whole run in place of the earlier files. W&B's own step only counts rows: the charts' axis is the key `step`.
"""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from typing import Any

import wandb

import runner
from runner import provisional
from runner_plugins.tracking.contents import (
    digest_before,
    group_name,
    has_begun,
    progress_of,
    run_name,
    sole_sender,
    values_of,
    videos_of,
)

from .sent import NOT_IN_NAMES, DivergedError, History, Sent

#: W&B shows these as finished, failed and killed.
_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255, "dead": 255}
_SETTINGS: dict[str, Any] = {
    # What W&B would gather describes the uploader and not the run, and may hold secrets.
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "symlink": False,
    # By itself W&B waits for ever for a dead server. Sending again is harmless, so give up.
    "init_timeout": 30,
    "finish_timeout": 90,
    "finish_timeout_raises": True,
    # The page's stop button would interrupt the uploader, and with it every other run of a sweep.
    "stop_fn": lambda: None,
}


class RunSync:
    """It keeps the W&B run open while ours is alive, and holds the folder's lock for that long."""

    def __init__(self, folder: runner.RunFolder, project: str | None, entity: str | None, stays_offline: bool) -> None:
        self.folder, self.project, self.entity, self.stays_offline = folder, project, entity, stays_offline
        self._run: Any = None
        self._lock = contextlib.ExitStack()
        self._seen: Any = None

    def update(self) -> None:
        if not has_begun(self.folder) or (progress := progress_of(self.folder)) == self._seen:
            return
        state, record = progress[0], self.folder.record
        if self._run and (record["id"], digest_before(self.folder, self._offset)) != (self._id, self._digest):
            self.close()
        try:
            if self._run is None:
                self._lock.enter_context(sole_sender(self.folder, "wandb", 150 if state in _EXIT_CODES else 0))
                self._choose(record)
            complete = hashlib.sha256(json.dumps([progress, self._target], sort_keys=True).encode()).hexdigest()
            if self._run or self._sent.complete != complete or not self._has_files():
                self._send(record, state)
                if state in _EXIT_CODES:
                    self._finish(_EXIT_CODES[state])
                    self._sent.complete = complete
                    self._sent.write(self.folder)
        except provisional.LockHeldError:
            # A run that is alive has an uploader of its own.
            if state in _EXIT_CODES:
                raise runner.RunError("Another process is still sending it.") from None
            return
        except Exception:
            with contextlib.suppress(Exception):
                self._finish(_EXIT_CODES["dead"])
            raise
        finally:
            if self._run is None:
                self._lock.close()
        self._seen = progress

    def close(self) -> None:
        with self._lock:
            self._finish(0)

    def _choose(self, record: Mapping[str, Any]) -> None:
        """Our settings come first, then W&B's own."""
        theirs, config = wandb.setup().settings, self.folder.config
        if theirs.mode == "disabled":
            raise runner.RunError("It is switched off. Unset WANDB_MODE, or run: wandb enabled")
        project = self.project or theirs.project or re.sub(NOT_IN_NAMES, "_", config["study"])[:128]
        entity, offline = self.entity or theirs.entity, self.stays_offline or theirs.mode in ("offline", "dryrun")
        self._id, self._target = record["id"], (theirs.base_url, entity, project, offline)
        self._group = theirs.run_group or group_name(self.folder, record, config)
        self._name = theirs.run_name or run_name(self.folder, config)
        self._sent = Sent.read(self.folder) or Sent()
        if (self._sent.project, self._sent.entity, self._sent.offline) != (project, entity, offline):
            self._sent = Sent(project, entity, offline, self._sent.replaced)
            self._sent.write(self.folder)

    def _has_files(self) -> bool:
        return not self._sent.offline or any(self.folder.dir.glob(f"wandb/offline-run-*-{self._id}*"))

    def _send(self, record: Mapping[str, Any], state: str) -> None:
        try:
            if self._run is None:
                self._open()
            # Of rows that the file has lost, W&B has the only copy.
            self._send_rows(state, strict=not record.get("lost_metrics"))
        except DivergedError:
            self._replace_run()
            self._send(record, state)
            return
        for video in videos_of(self.folder):
            if (position := self._history.add_once(f"video {video.version}")) is not None:
                self._log(position, video.step, {video.key: wandb.Video(str(video.file), format="mp4")})
        facts = {f"runner/{key}": record[key] for key in ("id", "steps", "weights_sha256")} | {"runner/status": state}
        score = (record["eval"] or {}).get("mean") if state == "finished" else None
        self._run.summary.update(facts if score is None else facts | {"final/return": score})

    def _open(self) -> None:
        files = self.folder.dir / "wandb"
        files.mkdir(exist_ok=True)
        self._sent.complete = None
        self._sent.write(self.folder)
        self._run = self._init(self._group)
        # `wandb sync` would send these too.
        for earlier in files.glob(f"offline-run-*-{self._id}*"):
            if not earlier.samefile(self._run.settings.sync_dir):
                shutil.rmtree(earlier)
        self._sent.url = None if self._sent.offline else self._run.url
        self._sent.write(self.folder)
        self._offset, self._digest, self._keys = 0, digest_before(self.folder, 0), {"step"}
        self._run.define_metric("step", hidden=True)
        name = hashlib.sha256(f"{self._sent.project}/{self._run.id}".encode()).hexdigest()[:16]
        self._history = History(files / f"history-{name}.txt", self._run.step)

    def _init(self, group: str) -> Any:
        return wandb.init(
            entity=self._sent.entity,
            project=self._sent.project,
            id=self._id + (f"-{self._sent.replaced}" if self._sent.replaced else ""),
            name=self._name,
            group=group,
            # The first release stored some passwords as they were typed.
            config=provisional.conceal(self.folder.config),
            allow_val_change=True,
            dir=self.folder.dir,
            mode="offline" if self._sent.offline else "online",
            resume=None if self._sent.offline else "allow",
            reinit="create_new",
            settings=wandb.Settings(**_SETTINGS),
        )

    def _send_rows(self, state: str, strict: bool) -> None:
        start = self._offset
        for row, end in self.folder.metrics(start):
            self._offset, values = end, values_of(row)
            if (position := self._history.add_row(row["step"], values, strict)) is not None:
                times = {"_timestamp": row.get("timestamp", 0) / 1000, "_runtime": row.get("seconds", 0)}
                self._log(position, row["step"], values, **times)
        if self._offset != start:
            self._digest = digest_before(self.folder, self._offset)
        if strict and state == "finished" and self._history.is_ahead:
            raise DivergedError

    def _log(self, position: int, step: int, values: Mapping[str, Any], **times: float) -> None:
        for key in values.keys() - self._keys:
            self._run.define_metric(key, step_metric="step")
            self._keys.add(key)
        self._run.log({**values, "step": step, **times}, step=position, commit=True)

    def _replace_run(self) -> None:
        """The old run keeps whatever people have added to it. It leaves the group, whose mean it would spoil."""
        self._finish(_EXIT_CODES["dead"])
        self._run = self._init("replaced")
        self._finish(_EXIT_CODES["dead"])
        self._sent.replaced += 1
        self._sent.write(self.folder)

    def _finish(self, exit_code: int) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.finish(exit_code)


def is_unreachable(error: Exception) -> bool:
    """A missing login is a UsageError."""
    return isinstance(error, wandb.errors.CommError | wandb.errors.UsageError | TimeoutError)
