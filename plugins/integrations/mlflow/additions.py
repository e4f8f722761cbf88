"""What people add to an MLflow run: a note, tags, params, metrics, files and links. It outlives the run."""

import tempfile
from collections.abc import Container, Iterator
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Param, Run, RunTag

_PARENT = "mlflow.parentRunId"


@dataclass(frozen=True)
class SyncedNames:
    """The names that come from the run folder. They are sent from there, and never copied."""

    tags: Container[str]
    params: Container[str]
    metrics: Container[str]
    files: Container[str]


def retire(client: MlflowClient, old_id: str, successor_id: str, synced: SyncedNames) -> None:
    """Copy to the successor what people added to a run, and delete the run. It can be called again after a fault."""
    old, successor = client.get_run(old_id), client.get_run(successor_id)
    _copy_values(client, old, successor, synced)
    for key in old.data.metrics:
        if key not in synced.metrics:
            client.log_batch(successor_id, client.get_metric_history(old_id, key), synchronous=True)
    for name in sorted(set(_files(client, old_id)) - set(_files(client, successor_id))):
        if name not in synced.files:
            with tempfile.TemporaryDirectory() as scratch:
                file = client.download_artifacts(old_id, name, scratch)
                client.log_artifact(successor_id, file, name.rpartition("/")[0] or None)
    if old.inputs and (old.inputs.dataset_inputs or old.inputs.model_inputs):
        client.log_inputs(successor_id, old.inputs.dataset_inputs, old.inputs.model_inputs)
    if old.outputs:
        held = {it.model_id for it in successor.outputs.model_outputs} if successor.outputs else set()
        if models := [it for it in old.outputs.model_outputs if it.model_id not in held]:
            client.log_outputs(successor_id, models)
    while children := client.search_runs([old.info.experiment_id], f"tags.`{_PARENT}` = '{old_id}'"):
        for child in children:
            client.set_tag(child.info.run_id, _PARENT, successor_id, synchronous=True)
    client.delete_run(old_id)
    # A note may have been saved while the files were copied. A deleted run takes no more.
    _copy_values(client, client.get_run(old_id), successor, synced)


def _copy_values(client: MlflowClient, old: Run, successor: Run, synced: SyncedNames) -> None:
    def added(theirs: dict[str, str], *known: Container[str]) -> list[tuple[str, str]]:
        return [pair for pair in theirs.items() if not any(pair[0] in it for it in known)]

    params = [Param(*pair) for pair in added(old.data.params, successor.data.params, synced.params)]
    tags = [RunTag(*pair) for pair in added(old.data.tags, successor.data.tags, synced.tags)]
    if params or tags:
        client.log_batch(successor.info.run_id, params=params, tags=tags, synchronous=True)


def _files(client: MlflowClient, run_id: str, folder: str | None = None) -> Iterator[str]:
    for entry in client.list_artifacts(run_id, folder):
        yield from _files(client, run_id, entry.path) if entry.is_dir else [entry.path]
