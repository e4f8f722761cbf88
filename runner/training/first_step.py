"""Some mistakes in an env show only when it is stepped. They are found before the run has a folder."""

import contextlib

from runner.config.identity import Identity
from runner.errors import InputError
from runner.training.collector import Collector
from runner.training.run import Run


def try_first_step(run: Run, identity: Identity) -> None:
    """Step a spare copy of the user's env once. Any fault but bad input is left for the run to meet and record."""
    if not identity.code:
        return
    selection, context = run.config.part("env"), run.context.child("first step", note=lambda *_, **__: None)
    with contextlib.ExitStack() as exits:
        try:
            env = context.build(selection, copies=1, workers=min(selection.settings.workers, 1))
            exits.callback(env.close)
            collector = Collector(env, lambda name: run.behaviours[name].agent, record=False)
        except Exception:
            # A simulator may have no room for a spare copy.
            return
        try:
            collector.tick()
        except InputError:
            raise
        except Exception:
            return
