"""The callback `mlflow`."""

from dataclasses import dataclass

import runner
from runner import provisional, setting
from runner_plugins.tracking.callback import TrackerCallback

from .address import Address, check_model_name
from .destination import Store


class MLflow(TrackerCallback):
    """Mirrors the run in MLflow: params, metrics, tags, the config, the policy, figures and the final status."""

    @dataclass
    class Settings:
        uri: str | None = setting(None, "A server or a database. By default MLFLOW_TRACKING_URI, or ROOT/mlflow.db.")
        model: bool = setting(False, "Log a finished run's policy as an MLflow model. It needs +callbacks=export.")
        register: str | None = setting(None, "Log it, and add it to the model registry under this name.")

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        Address.choose(settings.uri, config.root)
        check_model_name(settings.register, "callbacks.mlflow.register")
        if (settings.model or settings.register) and all(it.part != "export" for it in config.parts("callbacks")):
            raise runner.InputError("The MLflow model is made from the run's ONNX export. Add +callbacks=export")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def destination(self, config: runner.Config) -> Store:
        return Store.choose(self.settings.uri, config.root)

    def may_lack(self, folder: runner.RunFolder, config: runner.Config) -> bool:
        """It is a default, and repeating a finished run's command should not take the seconds that MLflow needs."""
        stored, given = folder.config.get("callbacks", {}), provisional.conceal(config.plain()["callbacks"])
        added = set(given["name"]) - set(stored.get("name", ()))
        return bool(added & {"mlflow", "video"}) or stored.get("mlflow", {}).get("uri") != given["mlflow"]["uri"]
