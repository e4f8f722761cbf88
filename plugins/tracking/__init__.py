"""MLflow, fed from run folders. `address` and `feed` serve a training process, and never import it."""

import os

#: Set before MLflow is imported, unless the user has chosen otherwise.
_QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1", "MLFLOW_LOGGING_LEVEL": "ERROR"}
#: By itself MLflow spends minutes on each call to a dead server. Sending again is harmless, so we give up early.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}


def configure_mlflow() -> None:
    shown = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    for name, value in (_QUIET | _IMPATIENT | shown).items():
        os.environ.setdefault(name, value)
