"""What a sweep makes of answers that a small real Slurm cannot be brought to give. No job runs."""

import dataclasses
import os
from pathlib import Path

import pytest
from support import write

import runner
from runner import Ending, provisional
from runner.storage.checkpoints import write_checkpoint
from runner_plugins.integrations.slurm import launcher as slurm

#: It refuses a script that matches the file `refuse`, with the words in `why`.
SBATCH = """
    #!/bin/sh
    grep -qf refuse "$1" && { echo "sbatch: error: $(cat why)" >&2; exit 1; }
    cp "$1" script; echo >> count; echo "Submitted batch job $(wc -l < count)"
"""


@pytest.fixture
def jobs(monkeypatch):
    scripts = {"sbatch": SBATCH, "squeue": "#!/bin/sh\ncat queue", "srun": "", "scancel": "#!/bin/sh\necho $@ >> gone"}
    for name, text in scripts.items():
        write(f"bin/{name}", text).chmod(0o755)
    write("refuse", "")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_ASK_EVERY", 0)
    first = runner.Job.of(runner.compose(["callbacks=[]", "launcher=slurm", "device=cuda"]), "job")
    return [dataclasses.replace(first, dir=first.dir.with_name(str(it))) for it in range(4)]


def launcher_with(**settings):
    given = provisional.build_settings(slurm.SlurmLauncher.Settings, settings, "launcher")
    return slurm.SlurmLauncher(given, Path("runs").absolute(), provisional.JobProcesses())


def refuse(pattern, why):
    write("refuse", pattern)
    write("why", why)


def test_a_job_that_slurm_never_takes_fails_alone(jobs):
    refuse("cpus-per-task=64", "Requested node configuration is not available")
    launcher, wanted = launcher_with(), [dataclasses.replace(jobs[0], cpus=64), jobs[1]]
    assert [launcher.start(wanted), launcher.start(wanted), launcher.start(wanted[1:])] == [0, 1, 1]
    write("queue", "1|RUNNING|None")
    (ending,) = launcher.ended(0)
    assert (ending.dir, ending.status, "node configuration" in ending.error) == (jobs[0].dir, "failed", True)
    assert list(launcher.submitted) == [jobs[1].dir] and not Path("gone").exists()


def test_at_its_users_limit_a_sweep_submits_fewer_and_waits(jobs, capsys):
    refuse("SBATCH", "QOSMaxSubmitJobPerUserLimit")
    launcher = launcher_with()
    assert [launcher.start(jobs) for _ in range(4)] == [0] * 4 and not launcher.ended(0)
    assert capsys.readouterr().err.count("will be tried again") == 1
    refuse("", "")
    assert launcher.start(jobs) == 1


def test_each_of_slurms_answers_ends_a_job_or_not(jobs, capsys):
    launcher = launcher_with(requeues=0)
    assert launcher.start(jobs) == 4
    assert not launcher.ended(0) and "Slurm does not answer" in capsys.readouterr().err
    write("queue", "1_0|SUSPENDED|None\n1_1|PENDING|PartitionTimeLimit\n1_2|COMPLETING|None\n1_3|COMPLETED|None")
    assert not launcher.ended(0) and "never start some jobs, for the reason PartitionTime" in capsys.readouterr().err
    # A shared disk may show a file later than Slurm shows the job's end.
    Ending(jobs[3].dir, "finished").write(launcher.submitted[jobs[3].dir].ending_file)
    write("queue", "1_0|OUT_OF_MEMORY|None\n1_1|PENDING|launch failed requeued held\n1_2|TIMEOUT|TimeLimit")
    endings = launcher.ended(0)
    assert [it.status for it in endings] == ["failed", "lost", "failed", "finished"]
    assert "launcher.memory_gb" in endings[0].error and "launcher.requeues" in endings[2].error


def test_a_distributed_run_gets_a_task_and_a_gpu_for_each_rank(jobs):
    job, launcher = dataclasses.replace(jobs[0], ranks=8, cpus=24), launcher_with(nodes=2)
    launcher.start([job])
    wanted = {"--nodes=2", "--ntasks-per-node=4", "--cpus-per-task=3", "--gpus-per-node=4"}
    assert wanted <= set(Path("script").read_text().split())
    with pytest.raises(runner.InputError, match=r"trainer\.ranks=2, or a multiple"):
        launcher.admit(jobs)


@pytest.mark.parametrize(("saves", "status", "starts"), [(True, "finished", 8), (False, "failed", 4)])
def test_a_job_may_lose_its_host_any_number_of_times_if_it_gets_further(saves, status, starts, jobs, monkeypatch):
    started = []

    def ended(*_):
        if saves:
            jobs[0].dir.mkdir(parents=True, exist_ok=True)
            write_checkpoint(jobs[0].folder.checkpoints, {})
        return [Ending(jobs[0].dir, "lost" if len(started) < 8 else "finished")]

    monkeypatch.setattr(slurm.SlurmLauncher, "start", lambda *_: started.append(1) or 1)
    monkeypatch.setattr(slurm.SlurmLauncher, "ended", ended)
    monkeypatch.setattr(provisional.JobProcesses, "warm_up", lambda _: None)
    with provisional.Sweep() as sweep:
        sweep.add(jobs[:1])
        assert ([it.status for it in sweep.wait()], len(started)) == ([status], starts)
