"""The callback and its uploader, in real processes."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import command, start, train, wait_until
from trackers import broken_server, client, curve_in, free_port, real_server, runs_in

import runner
from runner.cli.main import run_command

QUICK = ("env=cartpole", "updater.horizon=16", "updater.epochs=1", "evaluator.episodes=1")


def arrived(count=1, status="FINISHED", uri="runs/mlflow.db"):
    """On a busy machine the uploader may finish after the command does."""
    wait_until(lambda: "://" in uri or Path(uri).exists(), 600)
    store = client(uri)
    wait_until(lambda: [run.info.status for run in runs_in(store)] == [status] * count, 600)
    return store, runs_in(store)


def uploaders():
    found = [it for it in psutil.process_iter(["cmdline", "cwd"]) if it.info["cwd"] == os.getcwd()]
    return [it for it in found if "runner_plugins.tracking.uploader" in (it.info["cmdline"] or [])]


def test_a_killed_run_shows_as_killed_and_resumes_into_the_same_mlflow_run():
    Path("hold.py").write_text(
        "import pathlib, sys, time, runner\n"
        "class Hold:\n"
        "    @runner.hookimpl\n"
        "    def on_boundary(self, run):\n"
        "        if run.step >= 2500 and pathlib.Path('hold').exists():\n"
        "            time.sleep(1)\n"
        "            time.sleep(1000 * (run.step >= 2700))\n"
        "    @runner.hookimpl\n"
        "    def on_train_end(self):\n"
        "        assert 'mlflow' not in sys.modules\n"
        "@runner.hookimpl\n"
        "def runner_register(registry):\n"
        "    registry.add('callback', 'hold', Hold)\n"
    )
    Path("hold").touch()
    settings = (*QUICK, "steps=4000", "plugins=[hold.py]", "+callbacks=hold", "callbacks.checkpoint.every=1500")
    process = start(*settings)
    try:
        store, (running,) = arrived(status="RUNNING")
        wait_until(lambda: any(step > 2000 for step, _ in curve_in(store, running)))
        assert [uploader.nice() > os.nice(0) or os.nice(0) == 19 for uploader in uploaders()] == [True]
    finally:
        process.kill()
        process.communicate()
    assert arrived(status="KILLED")[1][0].data.tags["runner.status"] == "dead"
    Path("hold").unlink()
    done = command(*settings)
    assert done.returncode == 0, done.stderr
    assert "  mlflow  mlflow ui --backend-store-uri sqlite:///runs/mlflow.db" in done.stderr
    _, (run,) = arrived()
    (folder,) = runner.RunFolder.under("runs")
    assert run.info.run_id == running.info.run_id
    assert curve_in(store, run) == sorted(folder.curve())
    wait_until(lambda: not uploaders())


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["silent", pytest.param("failing", marks=pytest.mark.slow)])
def test_a_broken_tracker_holds_nothing_up_and_its_password_is_never_stored(fault, capsys):
    with broken_server(fault) as host:
        folder = train(*QUICK, "steps=500", "callbacks=[mlflow]", f"callbacks.mlflow.uri=http://me:hunter2@{host}")
        wait_until(lambda: not uploaders())
    said = capsys.readouterr().err
    assert folder.record["status"] == "finished"
    assert "runner sync runs/default/" in said
    assert "hunter2" not in said
    assert not [file for file in Path().rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.slow
def test_sixteen_runs_on_a_new_store_make_one_experiment():
    """Sixteen uploaders race to create the store and the experiment."""
    from runner_plugins.integrations.mlflow.destination import Store
    from runner_plugins.tracking.uploader_process import UploaderProcess

    folders = [train(*QUICK, "steps=300", f"seed={seed}") for seed in range(16)]
    uploaders = [UploaderProcess(Store) for _ in folders]
    for uploader, folder in zip(uploaders, folders, strict=True):
        uploader.follow(folder, Store.choose(None, "runs"))
    store, runs = arrived(16)
    for uploader in uploaders:
        uploader.close()
    assert sorted(int(run.data.params["seed"]) for run in runs) == list(range(16))
    assert sorted(it.name for it in store.search_experiments()) == ["Default", "default"]


@pytest.mark.slow
def test_a_real_server_that_is_down_then_up_then_frozen_loses_nothing(monkeypatch, capsys):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    settings = (*QUICK, "steps=3000", "callbacks=[mlflow]")
    train(*settings, "stop_after=1000")
    assert "is not up to date" in capsys.readouterr().err
    with real_server(port, "server", "--backend-store-uri", "sqlite:///server.db") as server:

        class AwaitUploader:
            @runner.hookimpl
            def on_train_begin(self):
                arrived(status="RUNNING", uri=uri)

        train(*settings, "stop_after=1000", callbacks=[AwaitUploader()])
        assert f"  mlflow  {uri}" in capsys.readouterr().err
        os.killpg(server.pid, signal.SIGSTOP)
        folder = train(*settings)
        assert "It took more than" in capsys.readouterr().err
        wait_until(lambda: not uploaders())
        os.killpg(server.pid, signal.SIGCONT)
        assert run_command(["sync"]) == 0
        store, (run,) = arrived(uri=uri)
        assert curve_in(store, run) == sorted(folder.curve())
        policy = store.download_artifacts(run.info.run_id, "policy.safetensors")
        assert Path(policy).read_bytes() == folder.policy_file.read_bytes()
    assert not Path("runs/mlflow.db").exists()


@pytest.mark.slow
def test_the_closing_command_opens_a_page_with_the_curves():
    from playwright.sync_api import sync_playwright

    done = subprocess.run([sys.executable, "-m", "runner", *QUICK, "steps=20000"], capture_output=True, text=True)
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("  mlflow  ")]
    _, (run,) = arrived()
    port = free_port()
    with real_server(port, *shlex.split(line)[2:]), sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        here = f"http://127.0.0.1:{port}"
        page.route(lambda url: not url.startswith(here), lambda route: route.abort())
        page.set_default_timeout(180_000)
        page.goto(f"{here}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/model-metrics")
        page.get_by_text("episode/return").first.wait_for()
        page.wait_for_function("[...document.querySelectorAll('path.js-line')].some(it => it.getTotalLength() > 2000)")
        page.screenshot(path="curves.png")
