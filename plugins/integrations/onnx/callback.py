"""ONNX at the end of every launch."""

import importlib.util
import os

import runner
from runner import provisional


class Export:
    """Writes the last policy to policy.onnx in the run folder, whether the run finished, was stopped or failed."""

    @classmethod
    def check(cls, settings: object, config: runner.Config) -> None:
        # Found missing now, and not after hours of training. Importing them can wait.
        for module in ("onnx", "onnxscript", "onnxruntime"):
            if importlib.util.find_spec(module) is None:
                runner.require(module, "onnx")

    @runner.hookimpl
    def on_train_end(self, run: runner.RunView) -> None:
        from .writing import write_all

        if not run.folder.policy_file.exists():
            return
        try:
            saved = provisional.read_archive(run.folder.policy_file, "policy")
            agents = {
                it: runner.load_policy(run.folder.policy_file, it, run.config.plugins).agent
                for it in saved["behaviours"]
            }
            files = write_all(agents, run.dir / "policy.onnx", {key: saved[key] for key in ("steps", "weights_sha256")})
        except (runner.InputError, runner.RunError, OSError) as error:
            runner.tell(f"{error}\nThe run itself is saved.", "warning")
        else:
            runner.tell("\n".join(f"  onnx    {os.path.relpath(file)}" for file in files))
