"""What Slurm says of the user's jobs. It asks `squeue`, as `sacct` knows nothing on a cluster without accounting."""

import os
import subprocess
from typing import NamedTuple

#: The ends for which a job is not at fault.
INTERRUPTED = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
#: The states in which a job has ended. In any other it waits, runs, or is about to.
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", "SPECIAL_EXIT", *INTERRUPTED)


class Entry(NamedTuple):
    state: str
    #: Why it waits.
    reason: str = ""


class NoAnswerError(Exception):
    """The controller is down or busy, which says nothing of the jobs."""


def entries(*options: str) -> dict[str, Entry]:
    """By the job's id, as `12` or `12_3`. Slurm forgets a job some minutes after its end."""
    command = ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i|%T|%r", *options]
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
    environment = {name: it for name, it in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswerError(str(error)) from None
    if done.returncode:
        raise NoAnswerError(done.stderr.strip())
    rows = (line.strip().split("|", 2) for line in done.stdout.splitlines())
    return {row[0]: Entry(*row[1:]) for row in rows if len(row) == 3}
