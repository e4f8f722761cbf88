"""Write a policy as ONNX, with its preprocessing inside, or log it in MLflow as a model."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional
from runner_plugins.integrations.mlflow import configure_mlflow
from runner_plugins.integrations.mlflow.address import Address, check_model_name


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run, a checkpoint or a policy file, or a part of a run's name")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as root=DIR")
    parser.add_argument("--onnx", metavar="FILE", type=Path, help="where to write (default: beside the policy)")
    parser.add_argument("--behaviour", metavar="NAME", help="only this one (default: each, to a file of its own)")
    parser.add_argument("--unity", action="store_true", help="write it as Unity's ML-Agents package loads it")
    parser.add_argument("--mlflow", action="store_true", help="log it as an MLflow model")
    parser.add_argument("--register", metavar="NAME", help="log it, and add it to the model registry under this name")
    parser.add_argument("--uri", help="the MLflow to log it in, in place of the run's own")
    options = parser.read(words)
    for word in (options.run, *options.overrides):
        if word.endswith(".onnx") and "=" not in word:
            parser.error(f"The file to write is given with a flag: runner export RUN --onnx {word}")
    check_model_name(options.register, "--register")
    logged = options.mlflow or options.register or options.uri
    if logged and options.unity:
        parser.error("--unity writes a file for the engine, which MLflow cannot serve. Export them one at a time.")
    if options.onnx and (options.onnx.is_dir() or options.onnx.suffix in (".safetensors", ".yaml", ".json", ".jsonl")):
        raise InputError(f"--onnx {options.onnx} is a folder, or the name of a run's own file. Try --onnx policy.onnx")
    saved = provisional.open_saved(options.run, [*options.overrides, "device=cpu"], with_env=False)
    agents = {name: it.agent for name, it in saved.behaviours.items() if options.behaviour in (None, name)}
    if not agents:
        hint = runner.suggest(options.behaviour, saved.behaviours)
        raise InputError(f"{saved.file} holds the behaviours {', '.join(saved.behaviours)}.{hint}")
    folder = runner.RunFolder(saved.run_dir)
    address = None
    if logged and folder.exists:
        address = Address.of_run(folder, options.uri)
    elif logged:
        address = Address.choose(options.uri, saved.context.config.root, "--uri")
    with tempfile.TemporaryDirectory() as scratch:
        kept = options.onnx or (None if logged else saved.file.with_suffix(".unity" * options.unity + ".onnx"))
        files = _write(agents, (kept or Path(scratch, "policy.onnx")).expanduser(), saved, options.unity)
        for file in files if kept else ():
            print(os.path.relpath(file))
        if address is not None:
            _log(files, address, folder, saved.context.config.study, options.register)


def _write(agents: dict[str, runner.Agent], path: Path, saved: Any, unity: bool) -> list[Path]:
    from runner_plugins.integrations.onnx.writing import write_all
    from runner_plugins.unity.model import unity_model

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        facts = {"steps": saved.steps, "weights_sha256": saved.weights_sha256}
        return write_all(agents, path, facts, unity_model if unity else None)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another with --onnx FILE") from None


def _log(files: list[Path], address: Address, folder: runner.RunFolder, study: str, name: str | None) -> None:
    configure_mlflow()
    from runner_plugins.integrations.mlflow.models import log_model
    from runner_plugins.integrations.mlflow.run_sync import RunSync
    from runner_plugins.integrations.mlflow.store import describe, experiment_id

    try:
        sync = RunSync(folder, address)
        sync.update()
        for file in files:
            print(log_model(address, experiment_id(address, study), sync.run_id, file, name))
    except Exception as error:
        raise runner.RunError(f"The model was not logged in MLflow at {address}. {describe(error)}") from None
