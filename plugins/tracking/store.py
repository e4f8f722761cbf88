"""An MLflow store, and the experiments in it. Any number of processes may open a new one at once."""

import functools

import filelock
import sqlalchemy
from mlflow import MlflowClient, MlflowException

import runner
from runner import provisional

from .address import Address


@functools.cache
def connect(address: Address) -> MlflowClient:
    if (file := address.file) is not None and not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(file.with_name(f".{file.name}.lock")):
            if not file.exists():
                _create(address)
    elif file is None and address.artifacts:
        _reach_database(address)
    return MlflowClient(address.uri, address.uri)


def _reach_database(address: Address) -> None:
    """By itself MLflow would try for a minute and a half."""
    try:
        engine = sqlalchemy.create_engine(address.uri, poolclass=sqlalchemy.NullPool)
    except ModuleNotFoundError as error:
        raise runner.RunError(f"The database's driver is missing. Install the module {error.name}.") from None
    engine.connect().close()


def _create(address: Address) -> None:
    """Under another name, because a store that was killed halfway through its migrations never opens again."""
    assert address.file is not None
    draft = address.beside(f".{address.file.name}.partial")
    assert draft.file is not None
    for leftover in (draft.file, draft.file.with_name(f"{draft.file.name}-journal")):
        leftover.unlink(missing_ok=True)
    MlflowClient(draft.uri, draft.uri)
    draft.file.rename(address.file)


def experiment_id(address: Address, study: str) -> str:
    client = connect(address)
    found = client.get_experiment_by_name(study)
    if found is None:
        try:
            # Without the kind, MLflow's page opens on its view for language models.
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(study, address.artifacts, kind)
        except MlflowException:
            # Another uploader may have been first.
            if (found := client.get_experiment_by_name(study)) is None:
                raise
    if found.lifecycle_stage != "active":
        raise runner.RunError(
            f"Its experiment {study} is deleted. Choose another study=NAME, or bring it back with: "
            f"MLFLOW_TRACKING_URI={provisional.redact(address.uri)} mlflow experiments restore -x {found.experiment_id}"
        )
    return found.experiment_id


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
