import os
import signal
from pathlib import Path

import psutil
import pytest
from support import fingerprint, train, wait_until
from sweeping import POOL, SMALL, TWELVE, faulty, hashes, hashes_alone, mlflow_statuses, runs

import runner
from runner import provisional
from runner_plugins.launchers import local


def jobs_of(*words):
    space = provisional.Space(words)
    return [runner.Job.of(config, "job") for config in space.configs(space.grid())]


class Processes:
    """Four cores, on which nothing is really started."""

    cores = 4

    def __init__(self):
        self.running, self.gpus = {}, []

    def start(self, job, gpus):
        self.running[len(self.gpus)] = job
        self.gpus.append(gpus)

    def ended(self, seconds):
        return [runner.Ending(self.running.pop(1).dir, "finished")]


@pytest.mark.slow
def test_local_jobs_fill_the_cores_counting_their_threads_and_workers():
    def started(*words, jobs=None):
        launcher = local.LocalLauncher(local.LocalLauncher.Settings(jobs=jobs), Path("runs"), Processes())
        return launcher.start(jobs_of("seed=range(6)", *words))

    assert [started(), started("env.workers=1"), started("threads=2"), started("env.workers=8")] == [4, 2, 2, 1]
    assert started("env.workers=8", jobs=5) == 5


def test_each_local_job_gets_the_gpu_with_the_fewest(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 7")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    launcher = local.LocalLauncher(local.LocalLauncher.Settings(), Path("runs"), processes := Processes())
    jobs = jobs_of("seed=range(5)")
    launcher.start(jobs)
    launcher.ended(0)
    launcher.start(jobs[4:])
    assert processes.gpus == ["5", "7", "5", "7", "7"]


def test_a_local_job_gets_a_gpu_for_each_rank_and_avoids_one_that_another_has_named(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b,GPU-c")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    launcher = local.LocalLauncher(local.LocalLauncher.Settings(jobs=3), Path("runs"), processes := Processes())
    launcher.start([*jobs_of("device=cuda:0"), *jobs_of("trainer=distributed", "trainer.ranks=2"), *jobs_of("seed=1")])
    assert processes.gpus == [None, "GPU-b,GPU-c", "GPU-a"]


@pytest.mark.slow
def test_hydras_joblib_launcher_runs_a_sweep_and_survives_a_segfault():
    sweep = (*SMALL, *faulty("segfault", "none"), "steps=200", "launcher.rehearse=false")
    with pytest.raises(runner.RunError, match=r"(?s)1 of 2 jobs failed.*SIGSEGV"):
        runner.sweep(*sweep, "hydra/launcher=joblib", "hydra.launcher.n_jobs=1")
    assert sorted(run.state for run in runs()) == ["failed", "finished"]
    assert sorted(set(os.listdir()) - {"__pycache__"}) == ["armed", "faulty.py", "runs"]
    assert os.listdir("runs") == ["default"]


def test_a_slurm_job_that_is_warned_saves_and_is_requeued():
    settings = (*SMALL, *faulty("slow"), "steps=3000")
    (job,) = jobs_of(*settings, "launcher=slurm", "launcher.executor=local")
    with provisional.Sweep() as sweep:
        sweep.add([job])
        launcher = sweep.launcher
        assert launcher.start([job]) == 1
        wait_until(lambda: job.folder.exists and job.folder.record["steps"] > 100)
        # Slurm warns every process of the job, not only the first.
        for process in psutil.Process(int(launcher.submitted[job.dir].handle.job_id)).children(recursive=True):
            process.send_signal(signal.SIGUSR2)
        wait_until(lambda: job.folder.record["resumes"])
        Path("armed").unlink()
        assert wait_until(lambda: launcher.ended(0.1)) == [runner.Ending(job.dir, "finished")]
    assert job.folder.record["resumes"][0]["step"] > 100 and os.listdir("runs") == ["default"]
    assert hashes() == hashes_alone(*settings)


def test_slurm_is_asked_for_the_jobs_resources_and_its_refusal_is_shown(monkeypatch):
    Path("bin").mkdir()
    for name in ("sbatch", "srun"):
        Path("bin", name).write_text('#!/bin/sh\ncp "$1" script\necho "sbatch: error: invalid partition" >&2\nexit 1\n')
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    settings = "{name:slurm,time:90min,memory_gb:1.5,partition:gpu,sbatch:{qos:long},rehearse:false}"
    with pytest.raises(runner.InputError, match="invalid partition"):
        runner.sweep("callbacks=[]", "seed=0,1,2", "env.workers=2", "device=cuda", f"launcher={settings}")
    options = {line.split()[1] for line in Path("script").read_text().splitlines() if line.startswith("#SBATCH")}
    wanted = "array=0-2%3 cpus-per-task=3 gpus-per-node=1 mem=1536M partition=gpu qos=long time=90 signal=USR2@120"
    assert {f"--{option}" for option in wanted.split()} <= options


@pytest.mark.slow
def test_slurm_jobs_outlast_their_time_limit():
    settings = (*SMALL, *faulty("slow"), "seed=0,1", "steps=3000")
    runner.sweep(*settings, "launcher={name:slurm,executor:local,time:60s,warning:20s}")
    assert all(run.record["resumes"] for run in runs())
    Path("armed").unlink()
    assert hashes() == hashes_alone(*settings)


def test_a_sweep_on_a_ray_of_its_own_runs_the_users_env_and_survives_a_segfault(offline_ray):
    sweep = ("-m", "runner", "-m", *SMALL, *faulty("segfault", "none"), "steps=200", "launcher=ray")
    assert "killed by SIGSEGV" in offline_ray(*sweep, "launcher.jobs=1", "launcher.rehearse=false", status=1)
    assert sorted(run.state for run in runs()) == ["failed", "finished"]


@pytest.mark.slow
def test_a_ray_that_cannot_run_the_jobs_is_refused(offline_ray):
    sweep = ("-m", "runner", "-m", *SMALL, "launcher=ray")
    assert "No node has 1 CPUs, 3 GPUs" in offline_ray(*sweep, "launcher.gpus=3", "launcher.rehearse=false", status=2)
    assert "cannot be joined" in offline_ray(*sweep, "launcher.address=127.0.0.1:", "launcher.rehearse=false", status=2)


@pytest.mark.slow
def test_twelve_jobs_on_two_ray_nodes_of_which_one_is_removed_equal_the_jobs_run_alone(offline_ray):
    output = offline_ray("-m", "ray_cluster", "unshared_root", "lose_a_node")
    assert "does not share the root" in output and "will resume from its last checkpoint" in output
    assert any(resume["step"] > 0 for run in runs() for resume in run.record["resumes"])
    assert len(hashes()) == 12 and hashes() == hashes_alone(*TWELVE)
    wait_until(lambda: mlflow_statuses() == ["FINISHED"] * 12, 600)


@pytest.mark.slow
def test_the_pools_workers_play_the_same_episodes_on_ray(offline_ray):
    faulty()
    offline_ray("-m", "ray_cluster", "pool_on_two_nodes")
    assert fingerprint("on-ray") == fingerprint(train(*POOL, "trainer.workers=1"))
