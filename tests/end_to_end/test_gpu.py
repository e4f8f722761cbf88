"""The checks of `runner selftest`, on the CPU, on the second of two simulated GPUs, and on any real one."""

import sys

import pytest
import torch
from simulated_gpus import simulated_gpus
from support import TINY, train

import runner
from runner_plugins.apps.selftest import command
from runner_plugins.apps.selftest.checks import CHECKS, CannotCheckError

#: These work in other processes, or trace the policy.
BEYOND_SIMULATION = ("sweep", "export", "trainer distributed")
QUICK = ("reward gail", "trainer threaded")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", CHECKS)
def test_each_check_passes_on_the_last_gpu(name, tmp_path):
    try:
        CHECKS[name](f"cuda:{torch.cuda.device_count() - 1}", tmp_path)
    except CannotCheckError as error:
        pytest.skip(f"there is no GPU to spare, or no extra: {error}")


@pytest.mark.matrix(len(QUICK))
@pytest.mark.parametrize("name", [*QUICK, *(it for it in CHECKS if it not in QUICK + BEYOND_SIMULATION)])
def test_a_run_on_the_second_gpu_leaves_the_first_alone(name, tmp_path, monkeypatch):
    with simulated_gpus(monkeypatch) as gpus:
        CHECKS[name]("cuda:1", tmp_path)
    assert gpus.used == {"cuda:1"}


def test_a_bare_cuda_means_the_runs_gpu_in_restored_state_and_in_a_collecting_thread(monkeypatch):
    simulator = "runner_plugins.apps.selftest.envs:Simulator"
    words = (*TINY, "env=vector", f"env.id={simulator}", "env.kwargs={device:cuda,mode:same_step}", "trainer=threaded")
    with simulated_gpus(monkeypatch) as gpus:
        train(*words, "device=cuda:0", "stop_after=64")
        assert gpus.used == {"cuda:0"}
        gpus.used.clear()
        run = train(*words, "device=cuda:1")
        runner.evaluate(run, device="cuda:1")
        assert (gpus.used, len(run.record["resumes"]), torch.cuda.current_device()) == ({"cuda:1"}, 1, 0)


def test_the_selftest_shows_each_failure_and_goes_on(capsys, monkeypatch):
    monkeypatch.setitem(CHECKS, "agent a2c", lambda *_: 1 / 0)
    monkeypatch.setitem(sys.modules, "minari", None)
    assert command.main(["device=cpu", "a2c", "reinforce", "trex"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["On the CPU", "  FAILED   agent a2c: it raised ZeroDivisionError"]
    assert lines[-3].startswith("  ok       agent reinforce: ")
    assert lines[-2:] == ["  skipped  reward trex: it needs the extra 'teach'", "Passed 1, failed 1, skipped 1."]


def test_the_selftest_notices_state_that_a_resume_loses(tmp_path, monkeypatch):
    monkeypatch.setattr(runner.toolkit.Adam, "load_state_dict", lambda *_: None)
    with pytest.raises(runner.RunError, match="other weights after a resume"):
        CHECKS["agent a2c"]("cpu", tmp_path)


@pytest.mark.parametrize(
    ("word", "message"), [("device=cuda:99", "torch sees"), ("device=gpu", "auto, cpu"), ("sacc", "mean sac")]
)
def test_the_selftest_refuses_what_it_cannot_try(word, message):
    with pytest.raises(runner.InputError, match=message):
        command.main([word])


@pytest.mark.slow
def test_the_whole_selftest_passes_on_the_cpu(capsys):
    status, output = command.main(["device=cpu"]), capsys.readouterr().out
    assert (status, output.splitlines()[-1]) == (0, f"Passed {len(CHECKS)}, failed 0, skipped 0."), output
