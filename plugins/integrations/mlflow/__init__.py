"""MLflow, fed from run folders. `address` and `callback` serve a training process, and never import it."""

import os

import runner

_DEFAULTS = {
    # Nothing is sent or fetched but what the user asked for.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # Runner does the talking.
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # By itself MLflow spends minutes on each call to a dead server. Sending again is harmless, so give up early.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def configure_mlflow() -> None:
    """Call this before importing MLflow. What the user has set stands."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("callback", "mlflow", f"{__name__}.callback:MLflow")
