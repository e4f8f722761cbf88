"""The writing side of a run folder: `run.json`, `timers.json`, `config.yaml`, the metrics and the user's code."""

import dataclasses
import datetime
import re
import shutil
import uuid
from collections.abc import Sequence
from typing import Any

from runner.core.credentials import is_cut, map_text, redact
from runner.core.documents import as_yaml
from runner.core.errors import tell
from runner.identity.hashing import Identity, code_files, evaluation_code_files
from runner.identity.recording import Recorder
from runner.parts.config import Config, flatten
from runner.storage.archive import replacing, write_json
from runner.storage.folder import FORMAT, RunFolder
from runner.storage.metrics import MetricsWriter
from runner.storage.policies import stored_config
from runner.storage.provenance import inexact_reasons, other_arithmetic, provenance

#: What `replacing` and safetensors leave behind when their process is killed.
_LEFTOVER = re.compile(r"\..+\.[0-9]+\.partial|\.tmp[A-Za-z0-9]{6}")


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class RunWriter:
    metrics: MetricsWriter
    inputs: Recorder

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.record: dict[str, Any] = {}
        #: By topic, what parts add to `run.json`. Like the metrics, a resume cuts them back to its checkpoint.
        self.notes: dict[str, list[dict[str, Any]]] = {}

    def note(self, topic: str, **facts: Any) -> None:
        self.notes.setdefault(topic, []).append(map_text(facts, redact))

    def open(self, config: Config, identity: Identity, device: str, inputs: Recorder) -> None:
        """Write what describes the run. `run.json` comes first: a folder that has it is a run's."""
        packages = sorted({it.entry.package for stage in config.every_stage for it in stage.selections()})
        launch = provenance(config.arguments, device, config.threads, packages)
        if self.folder.exists:
            self.record = self.folder.record
            for earlier in (self.record, *self.record["resumes"]):
                # Format 1 kept typed passwords.
                earlier.update({"command": redact(earlier["command"])} if "command" in earlier else {})
        else:
            self.record = {"format": FORMAT, "id": uuid.uuid4().hex, "status": "running", "created": now()}
            self.record |= {"steps": 0, "weights_sha256": None, "eval": None, "resumes": [], "error": None}
            self.record |= {"notes": {}, **launch}
        self.record |= {"identity": dataclasses.asdict(identity), "host": launch["hardware"]["host"]}
        self.record |= {"owner": redact(config.owner)} if config.owner else {}
        # Callbacks and launchers decide no weight, so a run can go on without their credentials.
        values = flatten({key: it for key, it in config.plain().items() if key not in ("callbacks", "launcher")})
        if cut := [key for key, value in values.items() if is_cut(str(value))]:
            self.record["cut_credentials"] = cut
        self.launch, self.inputs = launch, inputs
        write_json(self.folder.dir / "run.json", self.record)
        inputs.write()
        with replacing(self.folder.dir / "config.yaml") as partial:
            partial.write_text(as_yaml(stored_config(config)), encoding="utf-8")
        ran = {name: file for file, name in inputs.code().items()}
        for name, file in (evaluation_code_files(config) | ran | code_files(config)).items():
            target = self.folder.dir / "code" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as partial:
                shutil.copyfile(file, partial)
        for file in (*self.folder.dir.glob(".*"), *self.folder.checkpoints.glob(".*")):
            if _LEFTOVER.fullmatch(file.name) and file.is_file():
                file.unlink(missing_ok=True)

    def set_code_aside(self) -> None:
        """Keep the code that trained the run so far, before a launch with other code copies its own."""
        if (code := self.folder.dir / "code").is_dir():
            kept = self.folder.dir / "earlier-code"
            kept.mkdir(exist_ok=True)
            numbers = [int(it.name) for it in kept.iterdir() if it.name.isdecimal()]
            code.rename(kept / str(max(numbers, default=0) + 1))

    def resumed(self, step: int, exact: bool, changed_code: Sequence[str], changed_inputs: Sequence[str]) -> None:
        """It is exact only if the state came back whole, to the same code, inputs and arithmetic."""
        facts = {key: self.launch[key] for key in ("command", "versions", "hardware", "runner_sha256")}
        last = [self.record, *self.record["resumes"]][-1]
        changes = {
            "changed_code": list(changed_code),
            "changed_arithmetic": other_arithmetic(last, self.launch),
            "changed_inputs": list(changed_inputs),
            "inexact_reasons": inexact_reasons(last, self.launch),
        }
        if reasons := changes["inexact_reasons"]:
            tell(f"This resume is not known to be exact: {', and '.join(reasons)}.", "note")
        if differing := changes["changed_arithmetic"]:
            tell(
                f"This resume is inexact: it rounds differently, as these have changed: {', '.join(differing)}.",
                "warning",
            )
        facts |= {key: names for key, names in changes.items() if names}
        exact = exact and not any(changes.values())
        self.record["resumes"].append({"step": step, "exact": exact, "time": now(), **facts})

    def write(self, timers: dict[str, Any], **changes: Any) -> None:
        self.record |= changes | {"updated": now(), "metrics_bytes": self.metrics.flush()}
        self.inputs.write()
        write_json(self.folder.dir / "timers.json", timers, durable=False)
        write_json(self.folder.dir / "run.json", self.record | {"notes": self.notes})
