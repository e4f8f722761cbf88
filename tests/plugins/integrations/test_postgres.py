"""MLflow on PostgreSQL, which holds to the lengths and characters that SQLite lets pass."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import TINY, train
from trackers import client, curve_in, free_port, real_server, runs_in

import runner
from runner import provisional
from runner.cli.main import run_command

pytestmark = pytest.mark.slow


class Postgres:
    """A database of the test's own, on loopback. It refuses to run as root."""

    def __init__(self, folder):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        assert found or shutil.which("pg_ctl"), "Install PostgreSQL: apt-get install postgresql"
        self.program, self.folder, self.port = found[-1] if found else "pg_ctl", folder, free_port()
        self.uri = f"postgresql+psycopg://runner@127.0.0.1:{self.port}/postgres"
        self.user = "nobody" if os.getuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self.do("initdb", "-o", "--username=runner --auth=trust --encoding=UTF8 --no-locale --no-sync")

    def do(self, *words):
        command = [self.program, "--pgdata", f"{self.folder}/data", "--silent", *words]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self.do("start", "--log", f"{self.folder}/log", "-o", options)

    def crash(self):
        self.do("stop", "--mode", "immediate")


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        database = Postgres(folder)
        database.start()
        yield database
        with contextlib.suppress(subprocess.CalledProcessError):
            database.crash()


class Crash:
    @runner.hookimpl
    def on_boundary(self, run):
        run.log({"tiny": 5e-324, "huge": 1.7e308, "é" * 300: 0.1})
        if run.step >= 900 and not run.folder.record["resumes"]:
            raise ValueError("a NUL \0, a byte that is no UTF-8 \udcff, and much more: " + "語" * 9000)


def assert_mirrored(uri, folder):
    store = client(uri)
    (run,) = runs_in(store)
    keys = {key for row, _ in folder.metrics() for key in row} - set(provisional.ROW_KEYS)
    assert {it: curve_in(store, run, it) for it in run.data.metrics} == {
        key[:249]: sorted(folder.curve(key)) for key in keys
    }
    return run


def test_a_server_on_postgresql_gets_each_point_once_through_a_crash_of_either_side(postgres, monkeypatch, capsys):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
    folder = runner.RunFolder(f"runs/{'r' * 255}")
    settings = (*TINY, "steps=1500", f"run_dir={folder.dir}", "callbacks=[mlflow]", "callbacks.checkpoint.every=500")
    with real_server(port, "server", "--backend-store-uri", postgres.uri):
        with pytest.raises(ValueError, match="a NUL"):
            train(*settings, callbacks=[Crash()])
        assert run_command(["sync"]) == 0
        failed = assert_mirrored(uri, folder)
        assert (failed.info.status, "a NUL ?" in failed.data.tags["runner.error"]) == ("FAILED", True)

        postgres.crash()
        capsys.readouterr()
        train(*settings, callbacks=[Crash()])
        assert (folder.state, "is not up to date" in capsys.readouterr().err) == ("finished", True)
        assert run_command(["sync", "--uri", postgres.uri]) == 1
        assert "cannot be reached" in capsys.readouterr().err

        postgres.start()
        assert run_command(["sync"]) == 0
        run = assert_mirrored(uri, folder)
        assert (run.info.run_id, run.info.status) == (failed.info.run_id, "FINISHED")
        policy = client(uri).download_artifacts(run.info.run_id, "policy.safetensors")
        assert Path(policy).read_bytes() == folder.policy_file.read_bytes()

    direct = train(*TINY, "study=direct", "root=other")
    assert run_command(["sync", "other", "--uri", postgres.uri]) == 0
    (run,) = runs_in(store := client(postgres.uri), "direct")
    assert curve_in(store, run) == sorted(direct.curve())
