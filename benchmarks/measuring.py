"""Running one command on chosen cores, and reading its time and peak memory."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

RUNNER = (sys.executable, "-m", "runner")
HERE = Path(__file__).absolute().parent
WORKLOADS = HERE / "workloads"
# Some machines pin OpenBLAS to an older CPU's kernels.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MLFLOW_TRACKING_URI")


@dataclass
class Measured:
    """`children` are the processes that the command started, such as the MLflow uploader."""

    output: str
    seconds: float
    peak_mb: float
    children_peak_mb: float
    children_cpu_seconds: float


def cores(count: int) -> list[int]:
    return sorted(os.sched_getaffinity(0))[-count:]


def measure(command: Sequence[object], on: Sequence[int], folder: str | Path, status: int = 0) -> Measured:
    environment = {key: value for key, value in os.environ.items() if key not in _UNSET}
    pinned = ["taskset", "-c", ",".join(map(str, on)), *map(str, command)]
    peaks: dict[int, float] = {}
    cpu: dict[int, float] = {}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = psutil.Popen(
            pinned, stdout=output, stderr=errors, stdin=subprocess.DEVNULL, env=environment, cwd=folder
        )
        while not _ends_within(process, 0.2):
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for member in (process, *process.children(recursive=True)):
                    peaks[member.pid] = (
                        int(Path(f"/proc/{member.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
                    )
                    cpu[member.pid] = sum(member.cpu_times()[:2])
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            sys.exit(f"{' '.join(pinned)} failed:\n{errors.read()}")
        cpu.pop(process.pid, None)
        return Measured(output.read(), seconds, peaks.pop(process.pid, 0), sum(peaks.values()), sum(cpu.values()))


def _ends_within(process: psutil.Popen, seconds: float) -> bool:
    with contextlib.suppress(psutil.TimeoutExpired):
        process.wait(seconds)
        return True
    return False
