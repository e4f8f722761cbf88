"""What the self-test checks. Each check works in an empty folder, and returns what it saw or raises."""

import contextlib
import functools
import importlib.util
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import runner
from runner import RunError
from runner_plugins.teaching import rank, record

from .cases import CASES, NETWORK, Case

_STEPS = 96
_COMMON = (f"steps={_STEPS}", "preset=none", "callbacks=[]", "evaluator.episodes=1", "evaluator.max_steps=10")


class CannotCheckError(Exception):
    """The check needs a package, or more GPUs, than this machine has."""


def train_and_resume(case: Case, device: str, folder: Path) -> str:
    words = _words(case, device, folder)
    with _devices_of_parameters() as devices, contextlib.redirect_stderr(io.StringIO()) as said:
        whole = runner.train(*words, run_dir=folder / "whole")
    if devices != {wanted := torch.empty(0, device=device).device}:
        raise RunError(f"Its networks were made on {', '.join(sorted(map(str, devices)))}, and not only on {wanted}.")
    if "Each step is copied" in said.getvalue():
        raise RunError(f"The simulator's tensors left the device:\n{said.getvalue()}")
    if not (steps := whole.record["gradient_steps"]):
        raise RunError("It took no gradient step.")
    runner.train(*words, run_dir=folder / "halves", stop_after=whole.record["steps"] // 2)
    resumed = runner.train(*words, run_dir=folder / "halves")
    if not resumed.record["resumes"]:
        raise RunError("It was not stopped half way.")
    if _weights(resumed) != _weights(whole):
        repeats = _weights(runner.train(*words, run_dir=folder / "again")) == _weights(whole)
        raise RunError(f"It ends with other weights {'after a resume' if repeats else 'each time, from one seed'}.")
    policy = runner.load_policy(whole, plugins=[NETWORK] if NETWORK in case.words else [])
    if not policy.action_space.contains(action := policy.act(_observation(policy))):
        raise RunError(f"On the CPU, its saved policy takes the action {action}, outside {policy.action_space}.")
    return f"{steps} gradient steps, and the same weights after a resume"


def move(device: str, folder: Path) -> str:
    words = _words(CASES["agent sac"], device, folder)
    for place in (device, "cpu"):
        runner.train(*words, run_dir=folder, device=place, stop_after=_STEPS // 3)
    run = runner.train(*words, run_dir=folder)
    here, on_cpu = (runner.evaluate(run, device=it).plain()["mean"] for it in (device, "cpu"))
    if abs(here - on_cpu) > 1e-2 * abs(on_cpu):
        raise RunError(f"Its policy scores {here:g} on {device} and {on_cpu:g} on the CPU.")
    return f"a run went on across {len(run.record['resumes'])} moves, and scores the same on the CPU"


def export(device: str, folder: Path) -> str:
    _require("onnx", "onnxscript")
    run = runner.train(*_words(CASES["encoder combined"], device, folder), run_dir=folder)
    # It writes nothing unless ONNX Runtime agrees with the policy.
    runner.export(run, folder / "policy.onnx")
    return "ONNX Runtime gives the policy's actions"


def sweep(device: str, folder: Path) -> str:
    words = _words(CASES["agent ppo"], device, folder)
    first, second = map(_weights, runner.sweep(*words, "seed=0,1", "launcher.rehearse=false", root=folder))
    if first == second:
        raise RunError("Two seeds gave the same weights.")
    if _weights(runner.train(*words, "seed=0", run_dir=folder / "alone")) != first:
        raise RunError("A job ends with other weights than the same run alone.")
    return "a job has the weights of the same run alone"


CHECKS: dict[str, Callable[[str, Path], str]] = {
    **{name: functools.partial(train_and_resume, case) for name, case in CASES.items()},
    "moving to the CPU and back": move,
    "export": export,
    "sweep": sweep,
}


def _words(case: Case, device: str, folder: Path) -> list[str]:
    if case.needs:
        _require(*case.needs)
    if device != "cpu" and torch.cuda.device_count() < case.gpus:
        raise CannotCheckError(f"it needs {case.gpus} GPUs")
    words, demos = case.words.split(), str(folder / "demos")
    if "DEMOS" in case.words:
        env = [it for it in words if it.startswith(("env=", "env.id=", "env.max_episode_steps="))] or ["env=cartpole"]
        record.main([*env, f"demos={demos}", "by=random", "episodes=6"])
        rank.main([demos, "--by", "return"])
    given = [it.replace("DEVICE", device).replace("DEMOS", demos) for it in words]
    return [*_COMMON, *given, f"device={device}", f"root={folder}"]


def _require(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise CannotCheckError(f"it needs the extra '{extra}'")


def _weights(run: runner.RunFolder) -> str:
    return run.record["weights_sha256"]


def _observation(policy: runner.Policy) -> object:
    policy.observation_space.seed(0)
    seen = policy.observation_space.sample()
    return seen | {"action_mask": seen["action_mask"] | 1} if isinstance(seen, dict) and "action_mask" in seen else seen


@contextlib.contextmanager
def _devices_of_parameters() -> Iterator[set[torch.device]]:
    found: set[torch.device] = set()
    with torch.nn.modules.module.register_module_parameter_registration_hook(lambda *it: found.add(it[2].device)):
        yield found
