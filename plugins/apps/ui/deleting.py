"""Deleting a run: the files that Runner wrote, and none that someone else put in its folder."""

import contextlib
import os
import re
from pathlib import Path

import runner

_OWN = re.compile(
    r"config\.yaml|inputs\.json|metrics\.jsonl|timers\.json|predictions\.json|output\.log"
    r"|\.(mlflow|tensorboard|wandb)\.(lock|heartbeat|json)|tensorboard/events\.out\.tfevents\.[\d.]+\.runner"
    r"|videos/(eval|final)-\d+\.mp4"
    r"|policy\.(safetensors|onnx)|reward\.safetensors|figures/reward_(trex|gail)(-\w+)?\.png"
    r"|checkpoints/((state|policy)-\d+|best)\.(safetensors|damaged|onnx)"
    r"|requests/[^/]+|(checkpoints/|videos/)?\.[^/]+\.\d+\.partial"
)
#: Parts and behaviours choose these names. Such a file that is newer than the run's record was put there by hand.
_OF_PARTS = re.compile(r"figures/.+\.(png|jpe?g|gif|svg|webp)|policy-[\w-]+\.onnx|reward-\w+\.safetensors")
_FOLDERS = ("checkpoints", "figures", "requests", "code", "earlier-code", "videos", "tensorboard", "wandb")


def delete_run(run: runner.RunFolder) -> None:
    with run.locked():
        code, ended = _copied_code(run), (run.dir / "run.json").stat().st_mtime_ns
        fed_wandb = (run.dir / ".wandb.json").exists()
        for file in [Path(folder, name) for folder, _, names in os.walk(run.dir) for name in names]:
            name = file.relative_to(run.dir).as_posix()
            is_code = re.sub(r"^earlier-code/\d+/", "code/", name) in code
            is_wandbs = fed_wandb and name.startswith("wandb/")
            if (
                is_code
                or is_wandbs
                or _OWN.fullmatch(name)
                or (_OF_PARTS.fullmatch(name) and file.lstat().st_mtime_ns <= ended)
            ):
                file.unlink(missing_ok=True)
        # Last, so that a deletion that is cut short leaves a run that can be deleted again.
        (run.dir / "run.json").unlink()
        # Without `flock`, this is the lock. On a full disk it is a dead process's.
        (run.dir / ".heartbeat").unlink(missing_ok=True)
    (run.dir / ".lock").unlink(missing_ok=True)
    for folder in [*(it for top in _FOLDERS for it, _, _ in os.walk(run.dir / top, topdown=False)), str(run.dir)]:
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _copied_code(run: runner.RunFolder) -> set[str]:
    try:
        return {f"code/{name}" for name in run.record["identity"]["code"]}
    except runner.InputError:
        return set()
