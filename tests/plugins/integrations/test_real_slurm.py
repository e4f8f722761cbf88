"""Sweeps on a real Slurm, which is slow to notice a time limit, a dead node or a requeued job."""

import contextlib
import re
import sys
import time
from pathlib import Path

import psutil
import pytest
from slurm_cluster import slurm  # noqa: F401
from support import train, wait_until
from sweeping import SMALL, faulty, hashes, hashes_alone, runs

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(slurm):  # noqa: F811
    return slurm


@pytest.fixture
def settings():
    """Each run crawls until the file `armed` is removed, and saves only when it is asked to."""
    words = faulty("slow")
    Path("faulty.py").write_text(Path("faulty.py").read_text().replace("0.02", "0.25"))
    return *SMALL, *words, "updater.horizon=8", "steps=4000", "callbacks.checkpoint.every=1h", "device=cpu"


def until(sweep, condition):
    def holds():
        assert sweep.poll() is None, sweep.stdout.read()
        return condition() or time.sleep(1)

    return wait_until(holds, 900)


def training():
    return [run for run in runs() if run.state == "running" and run.record["steps"] > 100]


def finish(sweep, settings, status=0):
    Path("armed").unlink()
    output = sweep.communicate(timeout=900)[0]
    print(output)
    assert sweep.returncode == status
    assert status or hashes() == hashes_alone(*settings)
    return output


def resumed_from(run):
    """Only a run that saved when it was signalled can resume from a step above 0."""
    return [resume["step"] > 100 for resume in run.record["resumes"]]


def test_a_sweep_with_a_preempted_job_a_timed_out_job_and_a_refused_submission_finishes(cluster, settings):
    settings = (*settings, "seed=0,1,2,3")
    # The cluster takes no array of four.
    sweep = cluster.sweep(*settings, SQUEUE_PARTITION="another")
    until(sweep, lambda: len(training()) == 4)
    cluster.run("sbatch", "--partition=urgent", "--wrap=true")
    (preempted,) = until(sweep, lambda: cluster.jobs("--partition=grace", "--states=PENDING"))
    warned, timed_out, _ = (it for it in cluster.jobs("--partition=grace") if it != preempted)
    cluster.run("scontrol", "update", "PartitionName=grace", "State=DRAIN")
    cluster.run("scontrol", "update", f"JobId={warned}", "EndTime=now+100")
    cluster.run("scontrol", "update", f"JobId={timed_out}", "EndTime=now+2")
    until(sweep, lambda: warned in cluster.jobs("--states=PENDING"))
    cluster.run("scontrol", "update", f"JobId={warned}", "TimeLimit=60")
    until(sweep, lambda: "partition not available" in (cluster.home / "slurmctld.log").read_text())
    cluster.run("scontrol", "update", "PartitionName=grace", "State=UP")
    output = finish(sweep, settings)
    assert "Slurm refused a submission, which will be tried again" in output
    assert output.count("Slurm ended it as") == output.count("Slurm ended it as TIMEOUT") == 1
    assert sorted(map(resumed_from, runs())) == [[], [True], [True], [True]]
    assert not list(Path("runs").glob(".sweep-*"))


@pytest.mark.parametrize("partition", ["cancel", "requeue"])
def test_a_job_that_is_preempted_without_grace_saves_and_goes_on(partition, cluster, settings):
    sweep = cluster.sweep(*settings, f"launcher.partition={partition}")
    until(sweep, training)
    cluster.run("sbatch", "--partition=urgent", "--ntasks=4", "--wrap=true")
    until(sweep, lambda: not training())
    output = finish(sweep, settings)
    assert resumed_from(runs()[0]) == [True] and ("as PREEMPTED" in output) == (partition == "cancel")


def test_a_job_whose_node_fails_goes_on_from_its_checkpoint_on_another(cluster, settings):
    sweep = cluster.sweep(*settings, "callbacks.checkpoint.every=104")
    (run,) = until(sweep, lambda: [it for it in training() if list(it.checkpoints.glob("state-*"))])
    processes = cluster.processes_on(node := run.record["host"])
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                action(process)
        if action is psutil.Process.suspend:
            cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    finish(sweep, settings)
    assert resumed_from(run) == [True] and run.record["host"] != node


def test_cancelled_jobs_stay_so_and_the_sweep_says_that_it_did_not_finish(cluster, settings):
    cluster.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    sweep = cluster.sweep(*settings, "seed=0,1", "launcher.cpus=2")
    (run,) = until(sweep, training)
    cluster.run("scancel", "--me")
    wait_until(lambda: run.state == "stopped")
    output = finish(sweep, settings, status=1)
    assert re.search(r"2 of 2 jobs did not finish.\s+seed=\d\s+It was cancelled in Slurm", output)
    assert list(run.checkpoints.glob("state-*")) and not cluster.jobs()


def test_a_distributed_run_on_two_nodes_outlasts_preemption(cluster, settings):
    settings = (*settings, "trainer=distributed", "trainer.ranks=2", "env.copies=2")
    sweep = cluster.sweep(*settings, "launcher.nodes=2")
    until(sweep, lambda: [it for it in training() if it.record["steps"] > 200])
    assert cluster.run("squeue", "--noheader", "--format=%N %C").split() == ["n[1-2]", "2"]
    cluster.run("sbatch", "--partition=urgent", "--ntasks=4", "--wrap=true")
    until(sweep, lambda: not training())
    finish(sweep, settings)
    assert resumed_from(runs()[0]) == [True]


def test_srun_starts_the_ranks_of_one_run(cluster):
    settings = (*SMALL, "trainer=distributed", "trainer.ranks=2", "env.copies=2", "steps=256", "device=cpu")
    cluster.run("srun", "--nodes=2", sys.executable, "-m", "runner", *settings, "run_dir=a")
    assert runs("a")[0].record["weights_sha256"] == train(*settings, "run_dir=b").record["weights_sha256"]
