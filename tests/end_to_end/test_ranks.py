"""The processes of a distributed run: signals, kills and cut links, on one machine, under torchrun and on Ray."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import ranked_cases
from steering import HELD, everything, hold, let_go
from support import COMMAND, command, start, train, wait_until

import runner
from runner.storage.requests import leave_request

pytestmark = pytest.mark.slow
RUN = (*HELD, "steps=800", "trainer=distributed", "device=cpu")
SAVING = (*RUN, "callbacks=[checkpoint]", "callbacks.checkpoint.every=32", "run_dir=run")


@functools.cache
def unbroken():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return everything(train(*RUN))


def checkpoints():
    return set(Path("run/checkpoints").glob("state-*"))


def wait_for_a_checkpoint(*processes):
    before = checkpoints()
    wait_until(lambda: checkpoints() - before or any(it.poll() is not None for it in processes), 600)
    assert all(it.poll() is None for it in processes), [it.stderr.read() for it in processes if it.poll() is not None]


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def ended():
    """Processes that are killed after the test."""
    processes = []
    yield lambda process: processes.append(process) or process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def namespace(ended):
    """Makes a network that has only loopback, and gives its id and the words that run a command in it."""
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("no network namespaces")

    def make():
        script = "ip link set lo up && echo && exec sleep 3600"
        holder = ended(subprocess.Popen(["unshare", "--net", "sh", "-c", script], stdout=subprocess.PIPE))
        holder.stdout.readline()
        return holder.pid, ["nsenter", "--target", str(holder.pid), "--net"]

    return make


def test_a_run_on_one_machine_is_steered_and_survives_the_kill_of_either_rank(ended):
    hold()
    folder = runner.RunFolder("run")
    first = ended(start(*SAVING))
    wait_for_a_checkpoint(first)
    (second,) = psutil.Process(first.pid).children()
    assert {it.laddr.ip for one in (second, second.parent()) for it in one.net_connections()} == {"127.0.0.1"}
    leave_request(folder.dir, "pause", "a test")
    wait_until(lambda: folder.record["status"] == "paused")
    second.kill()
    assert first.wait(60) == 1
    assert "Rank 1 was killed by SIGKILL" in first.stderr.read()

    first = ended(start(*SAVING))
    wait_for_a_checkpoint(first)
    (second,) = psutil.Process(first.pid).children()
    first.kill()
    wait_until(lambda: is_gone(second), 60)

    let_go()
    assert everything(train(*SAVING)) == unbroken()
    assert [it["exact"] for it in folder.record["resumes"]] == [True, True]


def test_two_machines_survive_the_kill_of_either_a_cut_link_and_a_signal(ended, namespace):
    (_, here), (other, there) = namespace(), namespace()
    subprocess.run([*here, *f"ip link add wire type veth peer name wire netns {other}".split()], check=True)
    for number, inside in enumerate((here, there), 1):
        script = f"ip address add 10.0.0.{number}/24 dev wire && ip link set wire up"
        subprocess.run([*inside, "sh", "-c", script], check=True)

    def launch():
        meeting = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500"}
        words, options = [*COMMAND, *SAVING, "trainer.timeout=15"], {"stderr": subprocess.PIPE, "text": True}
        return [
            ended(subprocess.Popen([*inside, *words], env=os.environ | meeting | {"RANK": str(rank)}, **options))
            for rank, inside in enumerate((here, there))
        ]

    hold()
    for victim in (0, 1):
        wait_for_a_checkpoint(*(ranks := launch()))
        ranks[victim].kill()
        assert ranks[1 - victim].wait(60) == 1
        assert "A rank has died" in ranks[1 - victim].stderr.read()

    wait_for_a_checkpoint(*(ranks := launch()))
    subprocess.run([*there, *["ip", "link", "set", "wire", "down"]], check=True)
    for rank in ranks:
        assert rank.wait(90) == 1
        assert "no sign of life for 15 s" in rank.stderr.read()
    subprocess.run([*there, *["ip", "link", "set", "wire", "up"]], check=True)

    wait_for_a_checkpoint(*(ranks := launch()))
    ranks[1].terminate()
    assert [it.wait(60) for it in ranks] == [128 + signal.SIGTERM, 0]
    assert runner.RunFolder("run").record["stopped_by"] == "SIGTERM"

    let_go()
    assert [it.wait(600) for it in launch()] == [0, 0]
    assert everything(runner.RunFolder("run")) == unbroken()


def torchrun(namespace, *words):
    meeting = ("--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500")
    words = [*namespace()[1], sys.executable, "-m", "torch.distributed.run", *meeting, *words]
    done = subprocess.run(words, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_torchrun_makes_the_same_run_as_one_command_does(namespace):
    torchrun(namespace, "-m", "runner", *SAVING)
    assert everything(runner.RunFolder("run")) == unbroken()
    assert torchrun(namespace, "-m", "runner", *SAVING).count("Already finished") == 1


def test_every_kind_of_part_trains_on_two_ranks_and_resumes_exactly(namespace):
    assert command("record", "env=cartpole", "demos=games", "episodes=3", "by=random").returncode == 0
    torchrun(namespace, ranked_cases.__file__)
    found = json.loads(Path("found.json").read_text())
    assert found.keys() == ranked_cases.CASES.keys()
    assert not {name: it for name, it in found.items() if not (it.get("equal") and it["resumes"] and it["updates"])}


def test_ranks_on_ray_make_the_same_run(offline_ray):
    offline_ray("-m", "runner", *SAVING, "trainer.placement=ray")
    assert everything(runner.RunFolder("run")) == unbroken()
