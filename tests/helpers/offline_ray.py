"""Ray for tests. Left alone, it asks which cloud it is on, looks up its public address and may send a report."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

_LOOPBACK_ONLY = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


@pytest.fixture
def offline_ray(tmp_path_factory):
    """Runs `python ARGUMENTS...` with each of those switched off, and with no network but loopback where allowed."""
    home = tmp_path_factory.mktemp("home")
    # With this file present, Ray does not ask which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "PYTHONPATH": str(Path(__file__).parent),
    }
    try:
        prefix = () if subprocess.run([*_LOOPBACK_ONLY, "true"], capture_output=True).returncode else _LOOPBACK_ONLY
    except OSError:
        prefix = ()

    def run(*arguments, status=0):
        command = [*prefix, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800)
        assert done.returncode == status, done.stdout + done.stderr
        print(done.stderr)
        return done.stderr

    return run
