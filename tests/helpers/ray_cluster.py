"""Scenarios on a Ray cluster of two nodes. Start them only through the fixture `offline_ray`."""

import contextlib
import os
import sys
import tempfile

import psutil
from ray.cluster_utils import Cluster
from support import command, start
from sweeping import POOL, SMALL, TWELVE, freeze_a_job


def two_nodes():
    """The nodes work in another folder than the sweep does."""
    here = os.getcwd()
    os.chdir(tempfile.gettempdir())
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    second = cluster.add_node(num_cpus=1)
    os.chdir(here)
    return cluster, second


def lose_a_node(cluster, second):
    sweep = ("-m", *TWELVE, "callbacks.checkpoint.every=500", "launcher=ray", f"launcher.address={cluster.address}")
    process = start(*sweep)
    job = freeze_a_job(process, 3, second.all_processes["raylet"][0].process.pid)
    # A node that is lost takes its workers with it, so none reports the job's death.
    worker = job.parent()
    worker.suspend()
    cluster.remove_node(second, allow_graceful=False)
    for it in (worker, job):
        with contextlib.suppress(psutil.NoSuchProcess):
            it.kill()
    print(process.communicate()[1], file=sys.stderr)
    assert process.returncode == 0


def pool_on_two_nodes(cluster, second):
    words = ("trainer.placement=ray", f"trainer.address={cluster.address}", "trainer.workers=2", "run_dir=on-ray")
    done = command(*POOL, *words)
    assert done.returncode == 0, done.stderr


def unshared_root(cluster, second):
    # This one path leads each process to its own working folder.
    words = ("launcher=ray", f"launcher.address={cluster.address}", "root=/proc/self/cwd/runs")
    done = command("-m", *SMALL, "seed=0,1", "steps=100", *words)
    print(done.stderr, file=sys.stderr)
    assert done.returncode == 2


if __name__ == "__main__":
    cluster, second = two_nodes()
    try:
        for name in sys.argv[1:]:
            globals()[name](cluster, second)
    finally:
        cluster.shutdown()
