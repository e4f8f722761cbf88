"""Scenarios on a Ray cluster of two nodes. Start them only through the fixture `offline_ray`."""

import os
import sys
import tempfile
import time

import psutil
from ray.cluster_utils import Cluster
from support import command, start, wait_until
from sweeping import POOL, SMALL, TWELVE, runs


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
    raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)

    def half_done_on_the_second_node():
        assert process.poll() is None, process.stderr.read()
        if sum(run.state == "finished" for run in runs()) < 3:
            return False
        locks = {str(run.dir / ".lock") for run in runs() if 0.2 < run.record.get("progress", 0) < 0.6}
        try:
            return any(file.path in locks for it in raylet.children(recursive=True) for file in it.open_files())
        except psutil.Error:
            return False

    wait_until(lambda: half_done_on_the_second_node() or time.sleep(0.2), 900)
    cluster.remove_node(second, allow_graceful=False)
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
