"""The process behind a sweep that the page has started, without a browser."""

import os
import time
from pathlib import Path

import pytest
import shared_disk
from support import write

from runner import InputError
from runner_plugins.apps.ui.root import Root
from runner_plugins.apps.ui.sweeps import Sweep

#: Every process is on a disk without `flock`, and the sweep's command only waits for a signal.
SITE = """
import errno, fcntl, signal, sys

def refuse(*_):
    raise OSError(errno.ENOSYS, "no flock here")

fcntl.flock = refuse
if sys.orig_argv[2:4] == ["-m", "runner"]:
    signal.pause()
"""


@pytest.mark.filterwarnings("ignore:subprocess .* is still running:ResourceWarning")
def test_without_flock_a_sweep_runs_once_and_is_paused_and_resumed(monkeypatch):
    write("site/sitecustomize.py", SITE)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    shared_disk.mount("ENOSYS", patch=monkeypatch.setattr)
    Path("runs").mkdir()
    sweep = Sweep(Root(Path("runs")), "study")
    for begin in (lambda: sweep.start(["-m", "seed=0,1"], []), sweep.resume):
        begin()
        try:
            assert sweep.summary([])["state"] == "running"
            with pytest.raises(InputError, match="has a sweep that is running"):
                sweep.start(["-m", "seed=2,3"], [])
        finally:
            sweep.pause()
        deadline = time.monotonic() + 120
        while sweep.alive and time.monotonic() < deadline:
            time.sleep(0.05)
        assert (sweep.summary([])["state"], sweep.record["words"]) == ("paused", ["-m", "seed=0,1"])
