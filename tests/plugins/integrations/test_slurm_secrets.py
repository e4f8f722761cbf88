"""What a Slurm sweep leaves on the disk if it is killed."""

import hashlib
import os
import pickle
from pathlib import Path
from unittest import mock

import pytest
from support import TINY, wait_until, write

import runner
from runner import provisional
from runner.sweeps import hydra_launcher

LOCKED = """
import hashlib, os
from gymnasium.envs.classic_control import CartPoleEnv

class Locked(CartPoleEnv):
    def __init__(self, password, server):
        super().__init__()
        with open("given", "w") as file:
            file.write(hashlib.sha256(f"{password} {server} {os.environ['SEAT']}".encode()).hexdigest())
"""


def files_with(text):
    return [str(file) for file in Path().rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def test_a_job_gets_its_passwords_and_no_file_of_the_sweep_ever_holds_them(monkeypatch):
    write("locked.py", LOCKED)
    monkeypatch.setenv("SEAT_TOKEN", "hunter2-of-the-seat")
    env = ("env=gym", "env.id=locked.py:Locked", "env.kwargs.password=hunter2", "env.kwargs.server=db://me:hunter2@sim")
    slurm = ("launcher=slurm", "launcher.executor=local", "launcher.setup=['export SEAT=${oc.env:SEAT_TOKEN}']")
    space = provisional.Space([*TINY, "callbacks=[]", *env, *slurm])
    (job,) = [runner.Job.of(config, "job") for config in space.configs(space.grid())]
    with provisional.Sweep() as sweep:
        launcher = sweep.open(job)
        assert launcher.start([job]) == 1
        assert list(launcher.scratch.glob("*.pkl")) and not files_with("hunter2")
        assert wait_until(lambda: launcher.ended(0.1), 600) == [runner.Ending(job.dir, "finished")]
        assert not files_with("hunter2")
    wanted = b"hunter2 db://me:hunter2@sim hunter2-of-the-seat"
    assert Path("given").read_text() == hashlib.sha256(wanted).hexdigest()


@pytest.mark.slow
def test_the_script_for_sbatch_holds_no_secret(monkeypatch):
    for name in ("sbatch", "srun"):
        write(f"bin/{name}", '#!/bin/sh\ncp "$1" script\nexit 1\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.setenv("SEAT_TOKEN", "hunter2-of-the-seat")
    slurm = ("callbacks=[]", "launcher=slurm", "launcher.rehearse=false")
    with pytest.raises(runner.InputError, match="Slurm refused"):
        runner.sweep(*slurm, "launcher.setup=['export SEAT=${oc.env:SEAT_TOKEN}']")
    assert "#SBATCH" in Path("script").read_text() and not files_with("hunter2")
    with pytest.raises(runner.InputError, match=r"launcher\.sbatch\.comment holds a secret"):
        runner.sweep(*slurm, "launcher.sbatch.comment=${oc.env:SEAT_TOKEN}")


def test_hydras_submitit_launcher_is_handed_no_password(monkeypatch):
    sent = []
    worker = mock.Mock(**{"process.pid": 1, "send.side_effect": lambda *it: sent.append(pickle.dumps(it))})
    monkeypatch.setattr(hydra_launcher, "Worker", lambda *_: worker)
    write("locked.py", LOCKED)
    monkeypatch.setenv("SEAT", "1")
    env = ("env=gym", "env.id=locked.py:Locked", "env.kwargs.password=hunter2", "env.kwargs.server=sim")
    job = runner.Job.of(runner.compose([*TINY, *env]), "job")
    assert b"hunter2" in pickle.dumps(job)
    with provisional.Sweep({"_target_": "hydra_plugins.hydra_submitit_launcher.SlurmLauncher"}) as sweep:
        sweep.open(job).start([job])
    assert len(sent) == 1 and b"hunter2" not in sent[0]
