"""Jobs a minute of one sweep on one core and on two, from the command's start to its exit. Needs a quiet machine.

python benchmarks/sweep_scaling.py [--jobs 12] [--steps 40000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import runner


def time_sweep(cores: list[int], jobs: int, steps: int) -> tuple[float, list[str]]:
    """The seconds that a new sweep takes with the default callbacks, and the hashes that it ends with."""
    words = ["-m", "agent=ppo", "env=cartpole", f"seed=range({jobs})", f"steps={steps}", "device=cpu"]
    # The MLflow uploader may still be writing its last points.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "runner", *words],
            cwd=folder,
            capture_output=True,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        seconds = time.monotonic() - began
        if done.returncode:
            sys.exit(done.stderr)
        return seconds, [run.record["weights_sha256"] for run in runner.RunFolder.under(folder)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=12)
    parser.add_argument("--steps", type=int, default=40_000)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    results = []
    # Two cores go first, so that cold caches count against the ratio.
    for count in (2, 1):
        results.append(time_sweep(cores[:count], options.jobs, options.steps))
        seconds = results[-1][0]
        print(f"cores {count}  {seconds:6.1f} s  {60 * options.jobs / seconds:5.1f} jobs a minute")
    (two, hashes), (one, hashes_on_one) = results
    if hashes != hashes_on_one or len(hashes) != options.jobs:
        sys.exit("The two sweeps did not end with the same weights.")
    print(f"ratio    {one / two:6.2f}, with the same {len(hashes)} hashes")


if __name__ == "__main__":
    main()
