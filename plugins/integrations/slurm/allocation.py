"""What runs in a job's allocation."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from runner import Ending, Job, provisional

from . import queue

REQUEUES_USED_UP = "It reached the time limit with launcher.requeues used up. Run the command again to go on."
#: Seconds that a requeued job waits for the heartbeat that it left on a dead node to go stale.
_LONGEST_WAIT = 120


class SlurmJob:
    """Slurm warns of the time limit by submitit's signal, and of preemption by SIGTERM. The run saves on either.

    It leaves an ending in a file, unless it goes back into the queue or Slurm has ended it.
    """

    def __init__(self, stop_file: Path) -> None:
        self.stop_file = stop_file

    def __call__(self, sealed: provisional.Sealed[Job], ending_file: Path) -> None:
        import submitit

        here, job, heard = submitit.JobEnvironment(), sealed.open(), list[int]()
        numbers = (here._usr_sig(), signal.SIGTERM)
        requeue: Any = signal.getsignal(numbers[0])
        for number in numbers:
            signal.signal(number, lambda number, _: heard.append(number))
        # Slurm signals every process of the job, which would kill those that are starting. Children inherit the block.
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

        def should_stop() -> bool:
            return bool(heard or signal.sigpending().intersection(numbers)) or self.stop_file.exists()

        if here.num_tasks > 1:
            os.environ["RUNNER_JOB_TASKS"] = "1"
        if here.global_rank:
            # The first rank needs the others to save, and ends them.
            job.run(lambda: self.stop_file.exists() and not job.folder.alive)
            return
        deadline = time.monotonic() + _LONGEST_WAIT * ("SLURM_RESTART_COUNT" in os.environ)
        while time.monotonic() < deadline and job.folder.alive and not should_stop():
            time.sleep(1)
        ending = job.run(should_stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
        # A failure counts too: the signal may have killed a simulator.
        if heard and ending.status != "finished" and not self.stop_file.exists():
            if here.cluster == "slurm" and _is_being_ended(here.job_id):
                # Requeueing would bring back a job that its user has cancelled.
                sys.exit(128 + signal.SIGTERM)
            try:
                requeue(numbers[0], None)
            except submitit.core.utils.UncompletedJobError:
                ending = Ending(job.dir, "failed", REQUEUES_USED_UP)
            except subprocess.SubprocessError:
                ending = Ending(job.dir, "lost", "Slurm interrupted it, and did not requeue it.")
        ending.write(ending_file)

    def checkpoint(self, sealed: provisional.Sealed[Job], ending_file: Path) -> Any:
        """What submitit requeues. The run folder holds all the state."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, sealed, ending_file)


def _is_being_ended(job_id: str) -> bool:
    """SIGTERM also comes with `scancel`, at the time limit, and when Slurm itself requeues. A grace time is RUNNING."""
    with contextlib.suppress(queue.NoAnswerError, KeyError):
        return queue.entries(f"--jobs={job_id}")[job_id].state not in ("RUNNING", "SIGNALING")
    return False
