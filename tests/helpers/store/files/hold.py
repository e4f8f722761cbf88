"""Holds a run still while the file `hold` says so, so that a signal finds it at a known step."""

import time
from pathlib import Path

import runner


def is_due(run):
    try:
        runs, progress = Path("hold").read_text().split()
    except FileNotFoundError:
        return False
    return len(list(run.dir.parents[1].glob("*/seed-*"))) >= int(runs) and run.progress >= float(progress)


class Hold:
    flushed = False

    @runner.hookimpl
    def on_boundary(self, run):
        if is_due(run) and not self.flushed:
            # A run shows its rows to readers once a second, after this event. So it is held at the next boundary.
            time.sleep(1.1)
            self.flushed = True
        elif is_due(run):
            Path("held").touch()
            while is_due(run):
                time.sleep(0.01)
            self.flushed = False


@runner.hookimpl
def runner_register(registry):
    registry.add("callback", "hold", Hold)
