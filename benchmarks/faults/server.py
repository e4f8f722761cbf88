"""A real `mlflow server` on loopback. It is read over plain HTTP, so that no code is shared with what is tested."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any, Self

from trackers import free_port

from runner_plugins.integrations.mlflow import configure_mlflow

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once it answers."""
        if self.process is not None:
            return
        configure_mlflow()
        options = f"--host 127.0.0.1 --port {self.port} --workers 1 --backend-store-uri sqlite:///server.db"
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mlflow", "server", *options.split()],
                env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                cwd=self.folder,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        while self.process.poll() is None:
            with contextlib.suppress(OSError):
                self._ask("experiments/get", experiment_id=0)
                return
            time.sleep(0.2)
        sys.exit(f"The server did not start. See {self.folder / 'server.log'}")

    def stop(self) -> None:
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.process = None

    def runs(self, study: str) -> list[dict[str, Any]]:
        """Each has `id`, `status`, `tags` and the `keys` of its metrics."""
        experiments = self._ask("experiments/search", filter=f"name = '{study}'", max_results=1).get("experiments", [])
        query = {"experiment_ids": [it["experiment_id"] for it in experiments]}
        return [
            {
                "id": run["info"]["run_id"],
                "status": run["info"]["status"],
                "tags": {it["key"]: it["value"] for it in run["data"].get("tags", [])},
                "keys": [it["key"] for it in run["data"].get("metrics", [])],
            }
            for run in (self._ask("runs/search", query).get("runs", []) if experiments else [])
        ]

    def points(self, run: dict[str, Any]) -> list[tuple[str, int, float]]:
        histories = (self._ask("metrics/get-history", run_id=run["id"], metric_key=key) for key in run["keys"])
        return [(it["key"], int(it["step"]), it["value"]) for history in histories for it in history["metrics"]]

    def _ask(self, path: str, body: Any = None, **query: Any) -> Any:
        address = f"{self.uri}/api/2.0/mlflow/{path}?{urllib.parse.urlencode(query)}"
        data = None if body is None else json.dumps(body).encode()
        with _DIRECT.open(
            urllib.request.Request(address, data, {"Content-Type": "application/json"}), timeout=120
        ) as it:
            return json.load(it)
