"""An exported policy as an MLflow model. It has the ONNX flavour, so loading it needs no torch, Runner or pickle."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.onnx
from mlflow import MlflowClient, MlflowException
from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

import runner
from runner import provisional

from .address import Address
from .store import connect

_WEIGHTS = "runner.weights_sha256"


def facts_of(file: Path) -> dict[str, str]:
    """What the export wrote about the policy, such as `runner.steps`."""
    return {it.key: it.value for it in runner.require("onnx", "onnx").load(file).metadata_props}


def log_model(address: Address, experiment: str, run_id: str | None, file: Path, register: str | None = None) -> str:
    """Returns the model's URI. The same weights are logged once for a run, and registered once under a name."""
    client, facts = connect(address), facts_of(file)
    behaviour = facts["runner.behaviour"]
    tail = "" if behaviour == provisional.DEFAULT else "-" + re.sub(r"[^\w-]", "_", behaviour)
    found = client.search_logged_models([experiment], f"tags.`{_WEIGHTS}` = '{facts[_WEIGHTS]}'")
    wanted = (f"policy{tail}", run_id or "", LoggedModelStatus.READY)
    model_id = next((it.model_id for it in found if (it.name, it.source_run_id or "", it.status) == wanted), None)
    if model_id is None:
        model_id = client.create_logged_model(experiment, f"policy{tail}", run_id, tags=facts).model_id
        _upload(client, model_id, file)
        if run_id is not None:
            client.log_outputs(run_id, [LoggedModelOutput(model_id, int(facts["runner.steps"]))])
        client.finalize_logged_model(model_id, "READY")
    source = f"models:/{model_id}"
    # A registry in a database looks the model up in the process's own tracker, whichever client is asking.
    with _tracking_at(address):
        return _register(client, register + tail, source, run_id, model_id) if register else source


@contextlib.contextmanager
def _tracking_at(address: Address) -> Iterator[None]:
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(address.uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def _upload(client: MlflowClient, model_id: str, file: Path) -> None:
    model = runner.require("onnx", "onnx").load(file)
    with tempfile.TemporaryDirectory() as scratch:
        mlflow.onnx.save_model(
            model,
            folder := str(Path(scratch, "model")),
            signature=ModelSignature(_schema(model.graph.input), _schema(model.graph.output)),
            # Left to find these out, MLflow would load the model in another process.
            pip_requirements=[f"{name}=={metadata.version(name)}" for name in ("onnx", "onnxruntime")],
            onnx_execution_providers=["CPUExecutionProvider"],
            save_as_external_data=False,
        )
        client.log_model_artifacts(model_id, folder)


def _schema(ports: Any) -> Schema:
    to_numpy = runner.require("onnx", "onnx").helper.tensor_dtype_to_np_dtype
    types = {port.name: port.type.tensor_type for port in ports}
    shapes = {name: [size.dim_value or -1 for size in it.shape.dim] for name, it in types.items()}
    return Schema([TensorSpec(to_numpy(it.elem_type), shapes[name], name) for name, it in types.items()])


def _register(client: MlflowClient, name: str, source: str, run_id: str | None, model_id: str) -> str:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    earlier = client.search_model_versions(f"name = '{name}' and tags.`runner.model` = '{model_id}'")
    tags = {"runner.model": model_id}
    version = earlier[0] if earlier else client.create_model_version(name, source, run_id, tags, model_id=model_id)
    return f"models:/{name}/{version.version}"
