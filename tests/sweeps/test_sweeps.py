import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import command, start, train, wait_until, write
from sweeping import SMALL, TWELVE, faulty, freeze_a_job, hashes, hashes_alone, mlflow_statuses, runs, wait_for_running
from trackers import client, runs_in

import runner
from runner import provisional


def test_running_a_sweep_again_does_only_what_is_missing():
    settings = (*SMALL, "steps=300")
    finished, stopped = train(*settings, "seed=0"), train(*settings, "seed=1", "stop_after=100")
    before = (finished.dir / "run.json").read_bytes()
    folders = runner.sweep(*settings, "seed=0,1,2")
    assert [folder.dir.name for folder in folders] == ["seed-0", "seed-1", "seed-2"]
    assert (finished.dir / "run.json").read_bytes() == before
    assert [resume["step"] for resume in stopped.record["resumes"]] == [128]
    assert hashes() == hashes_alone(*settings, "seed=0,1,2")
    assert sorted(os.listdir()) == ["alone", "runs"]
    runner.sweep(*settings, "seed=2", "fresh=true")
    assert len(list(Path("runs").glob("*/*/.replaced/seed-2-*"))) == 1 and hashes() == hashes("alone")


@pytest.mark.slow
def test_a_callback_hears_of_each_job_and_of_the_end_in_the_launching_process():
    write(
        "ear.py",
        """
        import os, runner

        def note(event):
            with open("heard", "a") as file:
                print(os.getpid(), event, file=file)

        class Ear:
            @runner.hookimpl
            def on_sweep_job(self, config): note(config.seed)

            @runner.hookimpl
            def on_sweep_end(self): note("end")

            @runner.hookimpl
            def on_already_finished(self): note("finished")
        """,
    )
    train(*SMALL, "steps=32")
    runner.sweep(*SMALL, "steps=32", "seed=0,1", "callbacks=[{_target_:ear.py:Ear}]")
    *jobs, last = Path("heard").read_text().splitlines()
    assert (set(jobs), last) == ({f"{os.getpid()} {seed}" for seed in (0, 1)}, f"{os.getpid()} end")


@pytest.mark.slow
def test_jobs_that_crash_harm_no_other_and_are_tried_again():
    sweep = (*SMALL, *faulty("raise", "segfault", "none", "kill", "exit"), "steps=300", "callbacks=[mlflow]")
    with pytest.raises(runner.RunError) as raised:
        runner.sweep(*sweep)
    for cause in ("4 of 5 jobs failed", "ValueError: the pole broke", "by SIGSEGV", "by SIGKILL", "with status 0"):
        assert cause in str(raised.value)
    by_fault = {run.config["env"]["kwargs"]["fault"]: run for run in runs()}
    assert [fault for fault, run in by_fault.items() if run.state != "failed"] == ["none"]
    assert 'faulty.py", line' in (by_fault["segfault"].dir / "output.log").read_text()
    wait_until(lambda: mlflow_statuses() == ["FAILED"] * 4 + ["FINISHED"])
    Path("armed").unlink()
    runner.sweep(*sweep, "callbacks=[]")
    assert len(hashes()) == 5


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once():
    write("script.py", f"import runner\nopen('ran', 'a').write('once')\nrunner.sweep(*{SMALL}, 'steps=32', 'seed=0,1')")
    subprocess.run([sys.executable, "script.py"], check=True, timeout=120)
    assert Path("ran").read_text() == "once" and len(hashes()) == 2


@pytest.mark.slow
def test_each_job_keeps_to_its_threads_whatever_the_environment_asks_for(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    write(
        "threads.py",
        """
        import runner, threadpoolctl, torch

        class Threads:
            @runner.hookimpl
            def on_boundary(self, run):
                blas = [it["num_threads"] for it in threadpoolctl.threadpool_info() if it["user_api"] == "blas"]
                run.log({"torch": torch.get_num_threads(), "blas": max(blas)})

        @runner.hookimpl
        def runner_register(registry):
            registry.add("callback", "threads", Threads)
        """,
    )
    words = ("steps=32", "seed=0,1,2", "plugins=[threads.py]", "callbacks=[threads]", "launcher.jobs=3")
    assert [run.curve("torch") + run.curve("blas") for run in runner.sweep(*SMALL, *words)] == [[(32, 1)] * 2] * 3


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["updater.gamma=0.9,1.5"], r"(?s)from 0 to 1.*In the job: updater.gamma=1.5"),
        (["agent=ppo,dqn", "env=cartpole,pendulum"], r"(?s)discrete actions.*In the job: agent=dqn env=pendulum"),
        (["updater.lr=1e-3,1e-4", "threads=1,2"], "share the folder"),
        (["seed=0,1", "run_dir=out"], "Leave out run_dir"),
    ],
)
def test_one_bad_job_keeps_every_job_from_starting(words, message):
    with pytest.raises(runner.InputError, match=message):
        runner.sweep("steps=100", *words)
    assert not os.listdir()


@pytest.mark.slow
def test_ctrl_c_saves_every_running_job_and_a_kill_leaves_no_process():
    sweep = (*SMALL, *faulty("slow"), "seed=0,1,2", "steps=20000", "callbacks.checkpoint.every=100")
    process = start("-m", *sweep, "launcher.jobs=2", start_new_session=True)
    wait_for_running(2, process)
    os.killpg(process.pid, signal.SIGINT)
    assert "2 stopped" in process.communicate()[1] and process.returncode == 130
    assert [(run.state, run.record["stopped_by"]) for run in runs()] == [("stopped", "SIGINT")] * 2
    saved = [run.record["steps"] for run in runs()]

    process = start("-m", *sweep, "launcher.jobs=2")
    wait_for_running(2, process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    wait_until(lambda: not any(is_alive(member) for member in family))
    # A process shows as gone a moment before its last thread lets go of its lock.
    wait_until(lambda: [run.state for run in runs()] == ["dead", "dead"])
    assert [run.record["resumes"][0]["step"] for run in runs()] == saved


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_job_that_another_process_holds_is_waited_for_and_then_taken_over():
    settings = (*SMALL, "steps=300")
    held = train(*settings, "seed=0", "stop_after=100")
    space = provisional.Space([*settings, "seed=0,1"])
    with provisional.Sweep() as sweep:
        with held.locked():
            sweep.add([runner.Job.of(config, "job") for config in space.configs(space.grid())])
            assert [ending.dir.name for ending in sweep.wait()] == ["seed-1"]
        assert [(ending.dir, ending.status) for ending in sweep.wait()] == [(held.dir, "finished")]


def finish_in_a_process(job):
    processes = provisional.JobProcesses()
    try:
        processes.start(job)
        assert wait_until(lambda: processes.ended(1)) == [runner.Ending(job.dir, "finished")]
    finally:
        processes.close()


@pytest.mark.slow
def test_a_job_carries_the_users_code_to_a_host_that_lacks_it(tmp_path, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    faulty()
    Path("mine.py").write_text("from faulty import Faulty as Base\nclass Mine(Base): pass\n")
    Path("plugin.py").write_text(
        "import runner\nclass Say:\n    @runner.hookimpl\n    def on_train_end(self): print('heard')\n"
        "@runner.hookimpl\ndef runner_register(registry): registry.add('callback', 'say', Say)\n"
    )
    words = [*SMALL, "env=gym", "env.id=mine.py:Mine", "env.workers=1", "steps=200", "plugins=[plugin.py]"]
    words.append(f"evaluator.env.id={write('held_out.py', 'from mine import Mine as HeldOut')}:HeldOut")
    job = runner.Job.of(provisional.Space([*words, "+callbacks=say", f"root={tmp_path}/runs"]).config(), "job")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    finish_in_a_process(job)
    assert "heard" in job.log.read_text()
    assert sorted(os.listdir(job.dir / "code")) == ["faulty.py", "held_out.py", "mine.py"]


@pytest.mark.slow
def test_a_job_runs_the_code_that_was_checked_though_its_file_has_been_edited():
    source = "import gymnasium as gym\ndef make(): return gym.make('CartPole-v1', max_episode_steps={})"
    write("mine.py", source.format(3))
    job = runner.Job.of(provisional.Space([*SMALL, "env=mine.py:make", "steps=32"]).config(), "job")
    write("mine.py", source.format(5))
    finish_in_a_process(job)
    assert job.folder.record["eval"]["mean"] == 3


@pytest.mark.slow
def test_sixteen_jobs_on_a_new_store_are_sixteen_runs_of_one_experiment():
    runner.sweep(*SMALL, "steps=32", "seed=range(16)", "launcher.jobs=16", "callbacks=[mlflow]")
    wait_until(lambda: mlflow_statuses() == ["FINISHED"] * 16, 600)
    assert len(runs_in(client())) == 16


@pytest.mark.slow
def test_twelve_jobs_killed_twice_equal_the_jobs_run_alone_and_are_twelve_mlflow_runs():
    sweep = ("-m", *TWELVE, "callbacks.checkpoint.every=500")
    for finished in (2, 7):
        process = start(*sweep)
        freeze_a_job(process, finished, process.pid)
        process.kill()
        process.communicate()
        wait_until(lambda: not any(run.alive for run in runs()))
    assert command(*sweep).returncode == 0
    assert sum(len(run.record["resumes"]) for run in runs()) >= 2
    assert len(hashes()) == 12 and hashes() == hashes_alone(*TWELVE)
    wait_until(lambda: mlflow_statuses() == ["FINISHED"] * 12, 600)
