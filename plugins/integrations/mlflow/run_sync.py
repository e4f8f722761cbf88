"""One run folder's copy in MLflow."""

import datetime
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Param, Run, RunTag

import runner
from runner import provisional
from runner_plugins.tracking.contents import Stamps, group_name, has_begun, run_name, sole_sender, stamps_of, videos_of

from .additions import SyncedNames, retire
from .address import Address
from .points import CURSOR, DivergedError, Points, points_of, valid_key
from .store import connect, experiment_id

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "dead": "KILLED"}
#: In bytes, which is how some servers count.
_LONGEST_VALUE = 5000
_LONGEST_NAME = 250
_ID, _FILES = "runner.id", "runner.files"
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")


class RunSync:
    """`update` may be called at any time, from any process, and sends only what MLflow lacks."""

    def __init__(self, folder: runner.RunFolder, address: Address) -> None:
        self.folder, self.address = folder, address
        self._points: Points | None = None
        self._uploaded: Stamps = {}
        self._seen: Any = None

    @property
    def run_id(self) -> str | None:
        """The MLflow run's id, once it has been updated."""
        return None if self._points is None else self._points.run_id

    def update(self) -> None:
        # Opening a new store takes a second, which is best spent while the run is still starting.
        client = connect(self.address)
        if not has_begun(self.folder) or self._look() == self._seen:
            return
        with sole_sender(self.folder, "mlflow"):
            seen = state, _ = self._look()
            record, config = self.folder.record, self.folder.config
            try:
                run = self._send_run(record, config, state)
            except DivergedError:
                self._replace_run(config)
                run = self._send_run(record, config, state)
            status = _STATUS.get(state, "RUNNING")
            try:
                self._send_files(run, at_rest=status != "RUNNING")
                if state == "finished":
                    self._send_models(run, record, config.get("callbacks", {}).get("mlflow", {}))
            finally:
                # An artifact store that refuses must not leave a finished run looking alive.
                ended = _milliseconds(record.get("updated", record["created"]))
                if status != "RUNNING" and (status, ended) != (run.info.status, run.info.end_time):
                    client.set_terminated(run.info.run_id, status, ended)
        self._seen = seen

    def close(self) -> None:
        pass

    def _send_run(self, record: Mapping[str, Any], config: Mapping[str, Any], state: str) -> Run:
        client, run = connect(self.address), self._find_or_create(record, config)
        if self._points is None or self._points.run_id != run.info.run_id:
            self._points, self._uploaded = Points(client, run, self.folder), {}
        if state not in _STATUS and run.info.status != "RUNNING":
            client.update_run(run.info.run_id, "RUNNING")
        self._send_facts(run, record, config, state)
        # Of rows that the file has lost, MLflow has the only copy.
        self._points.send(len(record["resumes"]), state, strict=not record.get("lost_metrics"))
        return run

    def _look(self) -> tuple[str, Stamps]:
        return self.folder.state, stamps_of(
            self.folder, [self.folder.dir / "run.json", self.folder.metrics_file, *self._files()]
        )

    def _files(self) -> list[Path]:
        folder = self.folder.dir
        figures = [file for file in (folder / "figures").rglob("[!.]*") if file.suffix.lower() in _IMAGES]
        videos = [video.file for video in videos_of(self.folder)]
        return [folder / "config.yaml", self.folder.policy_file, *folder.glob("policy*.onnx"), *figures, *videos]

    def _find_or_create(self, record: Mapping[str, Any], config: Mapping[str, Any]) -> Run:
        client, experiment = connect(self.address), experiment_id(self.address, config["study"])
        if found := client.search_runs([experiment], f"tags.`{_ID}` = '{record['id']}'"):
            # MLflow's client repeats a request whose answer is lost, and so may have made the run twice.
            run, *duplicates = sorted(found, key=lambda it: (CURSOR not in it.data.tags, it.info.run_id))
            for duplicate in duplicates:
                retire(client, duplicate.info.run_id, run.info.run_id, self._synced(config))
            return client.get_run(run.info.run_id) if duplicates else run
        name = run_name(self.folder, config)
        tags, created = {_ID: record["id"]}, _milliseconds(record["created"])
        return client.create_run(experiment, created, tags, _text(name)[-_LONGEST_NAME:])

    def _replace_run(self, config: Mapping[str, Any]) -> None:
        """MLflow cannot forget a point. If this is cut short, the next update finds duplicates, and begins again."""
        client = connect(self.address)
        old = client.get_run(str(self.run_id))
        successor = client.create_run(
            old.info.experiment_id, old.info.start_time, {_ID: old.data.tags[_ID]}, old.info.run_name
        )
        retire(client, old.info.run_id, successor.info.run_id, self._synced(config))

    def _synced(self, config: Mapping[str, Any]) -> SyncedNames:
        """A metric that the file has yet to reach is copied too. The successor is then compared with the file."""
        keys = {point.key for row, _ in self.folder.metrics() for point in points_of(row)}
        return SyncedNames(
            {CURSOR, _FILES, "runner.command"}, _params(config), keys, stamps_of(self.folder, self._files())
        )

    def _send_facts(self, run: Run, record: Mapping[str, Any], config: Mapping[str, Any], state: str) -> None:
        settings, logged = _params(config), run.data.params
        facts = {
            "runner.status": state,
            "runner.dir": self.folder.dir,
            "runner.group": group_name(self.folder, record, config),
            "runner.command": record.get("command"),
            "runner.resumes": len(record["resumes"]),
            "runner.parent": record.get("parent", {}).get("dir"),
            "runner.weights_sha256": record["weights_sha256"],
            "runner.error": record["error"],
            **{f"hardware.{key}": value for key, value in record.get("hardware", {}).items()},
            "mlflow.source.name": "runner",
            "mlflow.source.type": "LOCAL",
            "mlflow.source.git.commit": (record.get("git") or {}).get("commit"),
            **{f"version.{package}": version for package, version in record.get("versions", {}).items()},
            # A param can never change, and a setting such as env.workers may, from launch to launch.
            **{f"changed.{key}": value for key, value in settings.items() if logged.get(key, value) != value},
        }
        tags = {valid_key(key): _text(value) for key, value in facts.items() if value is not None}
        params = [Param(key, value) for key, value in settings.items() if key not in logged]
        changed = [RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value]
        client = connect(self.address)
        if params or changed:
            client.log_batch(run.info.run_id, params=params, tags=changed, synchronous=True)
        for key in run.data.tags.keys() - tags.keys():
            if key == "runner.error" or (key.startswith("changed.") and key.removeprefix("changed.") in settings):
                client.delete_tag(run.info.run_id, key)

    def _send_files(self, run: Run, at_rest: bool) -> None:
        folder, client = self.folder.dir, connect(self.address)
        # It changes every second while the run is alive. A copy of `run.json` would pass for a run under the root.
        stamps = stamps_of(self.folder, [*self._files(), *([folder / "timers.json"] if at_rest else [])])
        digest = hashlib.sha256(json.dumps(stamps, sort_keys=True).encode()).hexdigest()[:16]
        if run.data.tags.get(_FILES) == digest:
            self._uploaded = stamps
            return
        for name, stamp in stamps.items():
            if self._uploaded.get(name) != stamp:
                client.log_artifact(run.info.run_id, str(folder / name), name.rpartition("/")[0] or None)
                self._uploaded[name] = stamp
        client.set_tag(run.info.run_id, _FILES, digest, synchronous=True)

    def _send_models(self, run: Run, record: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        if settings.get("model") or settings.get("register"):
            from .models import facts_of, log_model

            for file in sorted(self.folder.dir.glob("policy*.onnx")):
                # The file may still be that of an earlier launch.
                if facts_of(file).get("runner.weights_sha256") == record["weights_sha256"]:
                    log_model(self.address, run.info.experiment_id, run.info.run_id, file, settings.get("register"))


def _params(config: Mapping[str, Any]) -> dict[str, str]:
    return {valid_key(key): _text(value) for key, value in provisional.flatten(config).items()}


def _text(value: Any) -> str:
    text = str(value) if isinstance(value, str | Path) else json.dumps(value, ensure_ascii=False)
    # PostgreSQL refuses NUL, and no store takes the lone surrogates of a path that is not UTF-8.
    return provisional.redact(text).replace("\0", "?").encode(errors="replace")[:_LONGEST_VALUE].decode(errors="ignore")


def _milliseconds(moment: str) -> int:
    return round(1000 * datetime.datetime.fromisoformat(moment).timestamp())
