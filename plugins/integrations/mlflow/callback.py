"""MLflow, kept off the training path: another process reads the run folder and sends what it finds."""

from dataclasses import dataclass

import runner
from runner import setting

from .address import Address, check_model_name
from .uploader_process import UploaderProcess


class MLflow:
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
        self.uploader: UploaderProcess | None = None

    @runner.hookimpl
    def on_train_begin(self, run: runner.RunView) -> None:
        # A sweep has one uploader, on its launching side.
        if not run.config.in_sweep:
            self.on_sweep_job(run.folder, run.config)

    @runner.hookimpl
    def on_sweep_job(self, folder: runner.RunFolder, config: runner.Config) -> None:
        address = Address.choose(self.settings.uri, config.root)
        self.uploader = self.uploader or UploaderProcess()
        self.uploader.follow(folder, address)

    @runner.hookimpl
    def on_sweep_end(self) -> None:
        if self.uploader is not None:
            self.uploader.close()

    @runner.hookimpl(trylast=True)
    def on_train_end(self) -> None:
        # After every other callback, so that their files are sent and their summary is not kept waiting.
        self.on_sweep_end()
