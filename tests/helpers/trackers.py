"""MLflow as a test sees it: a client, a real server on loopback, and stand-ins for servers that are broken."""

import contextlib
import http.server
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from support import wait_until

from runner import provisional
from runner.cli.main import run_command
from runner_plugins.integrations.mlflow import configure_mlflow


def client(uri="runs/mlflow.db"):
    configure_mlflow()
    from mlflow import MlflowClient

    uri = uri if "://" in uri else f"sqlite:///{Path(uri).resolve()}"
    return MlflowClient(uri, uri)


def runs_in(store, study="default"):
    experiment = store.get_experiment_by_name(study)
    return store.search_runs([experiment.experiment_id]) if experiment else []


def curve_in(store, run, key="episode/return"):
    return sorted((point.step, point.value) for point in store.get_metric_history(run.info.run_id, key))


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    file = tmp_path_factory.getbasetemp() / "empty-mlflow.db"
    client(str(file))
    return file


@pytest.fixture
def store(empty_store):
    Path("runs").mkdir()
    shutil.copy(empty_store, "runs/mlflow.db")
    return client()


def synced(store, root="runs"):
    assert run_command(["sync", root]) == 0
    (run,) = runs_in(store)
    return run


def rewrite(folder, rows, **record):
    """Make the folder what a later launch would leave."""
    stamps = itertools.count(time.time_ns() // 1000)
    lines = (json.dumps({"stage": "train", "timestamp": next(stamps), **row}) + "\n" for row in rows)
    folder.metrics_file.write_text("".join(lines))
    resumes = [*folder.record["resumes"], {"exact": True}]
    provisional.write_json(folder.dir / "run.json", folder.record | {"resumes": resumes, **record})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def real_server(port, *options):
    configure_mlflow()
    address = ("--host", "127.0.0.1", "--port", str(port), "--workers", "1")
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *options, *address],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    try:
        wait_until(is_up, 400)
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def broken_server(fault, hear=lambda headers: None):
    """`silent` takes requests and never answers; `failing` answers each with status 500. Yields its host and port."""
    over = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            hear(self.headers)
            if fault == "silent":
                over.wait()
            else:
                self.send_error(500)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            over.set()
            server.shutdown()
