"""An MLflow store, and the experiments in it. Any number of processes may open a new one at once."""

import functools

import sqlalchemy
from mlflow import MlflowClient, MlflowException
from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.rest_utils import http_request, verify_rest_response

import runner
from runner import provisional

from .address import Address
from .embedded import open_store

_WHO_AM_I = "/api/2.0/preview/scim/v2/Me"


@functools.cache
def connect(address: Address) -> MlflowClient:
    if address.file is not None:
        return open_store(address)
    if address.artifacts:
        _reach_database(address)
    return MlflowClient(address.uri, address.uri)


def _reach_database(address: Address) -> None:
    """By itself MLflow would try for a minute and a half."""
    try:
        engine = sqlalchemy.create_engine(address.uri, poolclass=sqlalchemy.NullPool)
    except ModuleNotFoundError as error:
        raise runner.RunError(f"The database's driver is missing. Install the module {error.name}.") from None
    engine.connect().close()


def experiment_id(address: Address, study: str) -> str:
    client, name = connect(address), f"{_workspace_folder(address)}/{study}" if address.is_databricks else study
    found = client.get_experiment_by_name(name)
    if found is None:
        try:
            # Without the kind, MLflow's page opens on its view for language models.
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, address.artifacts, kind)
        except MlflowException:
            # Another uploader may have been first.
            if (found := client.get_experiment_by_name(name)) is None:
                raise
    if found.lifecycle_stage != "active":
        raise runner.RunError(
            f"Its experiment {study} is deleted. Choose another study=NAME, or bring it back with: "
            f"MLFLOW_TRACKING_URI={provisional.redact(address.uri)} mlflow experiments restore -x {found.experiment_id}"
        )
    return found.experiment_id


@functools.cache
def _workspace_folder(address: Address) -> str:
    """On Databricks an experiment's name is its absolute path, in a folder that exists. A user's own is private."""
    response = http_request(get_databricks_host_creds(address.uri), _WHO_AM_I, "GET", raise_on_status=False)
    # A token that is limited to MLflow may not ask whose it is. A passing fault must not choose another folder.
    refused = response.status_code in (400, 403, 404, 405, 501)
    user = None if refused else verify_rest_response(response, _WHO_AM_I).json().get("userName")
    return f"/Users/{user}" if user else "/Shared"


def is_unreachable(error: BaseException) -> bool:
    """Whether the fault is the connection's, and so would be the same for every run."""
    if isinstance(error, MlflowException):
        return isinstance(_origin(error), OSError)
    return isinstance(error, sqlalchemy.exc.OperationalError)


def describe(error: BaseException) -> str:
    """A fault in one line. MLflow wraps a refused connection in three layers of text."""
    if isinstance(error, runner.InputError | runner.RunError):
        return " ".join(str(error).split())
    text = " ".join(provisional.redact(str(_origin(error) if is_unreachable(error) else error)).split())
    return f"{'It cannot be reached' if is_unreachable(error) else 'It answered'}: {text[:300].rstrip('.')}."


def _origin(error: BaseException) -> BaseException:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return error
