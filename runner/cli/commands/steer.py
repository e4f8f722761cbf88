"""`runner pause`, `runner resume` and `runner stop`."""

import argparse
import os
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from runner.cli.parsing import Parser
from runner.core.errors import InputError, RunError, tell
from runner.runs.handle import RunHandle
from runner.storage.folder import no_runs_under
from runner.storage.requests import STOP_ALL, Action, mark_stop_all

#: Seconds to wait for the runs to obey. A request stands after that.
_PATIENCE = 60


def pause(words: Sequence[str]) -> None:
    parser = _parser("pause", "Have runs save at their next boundary, and wait there without using the CPU.")
    options = parser.read(words)
    _ask("pause", _chosen(parser, options, ("running",), already=("paused",)))


def stop(words: Sequence[str]) -> None:
    parser = _parser("stop", "Have runs save at their next boundary, and exit. `runner resume` starts them again.")
    options = parser.read(words)
    runs = _chosen(parser, options, ("running", "paused"), already=("stopped", "finished", "failed", "dead"))
    for folder in _folders(options) if options.all else ():
        mark_stop_all(Path(folder).expanduser())
    _ask("stop", runs, STOP_ALL if options.all else "")


def resume(words: Sequence[str]) -> int:
    parser = _parser("resume", "Let paused runs go on, and train stopped or dead ones again from their folders.")
    parser.add_argument("--accept-code", action="store_true", help="go on although your env or plugin has changed")
    parser.add_argument("--background", action="store_true", help="return once the restarted runs are training")
    options = parser.read(words)
    # A failed run would mostly fail again, so it has to be named.
    states = ("paused", "stopped", "dead") if options.all else ("paused", "stopped", "dead", "failed")
    runs = _chosen(parser, options, states, already=("running", "finished"))
    paused = [run for run in runs if run.state == "paused"]
    ended = [run for run in runs if run not in paused]
    if options.all:
        ended = _without_owned(ended)
    _ask("resume", paused)
    if len(ended) == 1 and not options.background:
        from runner.runs.restart import restart

        restart(ended[0], options.accept_code)
        return 0
    return _restart_several(ended, options.accept_code, options.background)


def _parser(command: str, description: str) -> Parser:
    parser = Parser(command, description)
    named = "a path, or a unique part of a run's name. root=DIR says where to look (default: runs)"
    parser.add_argument("runs", nargs="*", metavar="RUN", help=named)
    parser.add_argument("--all", action="store_true", help="every run under the root, or under the folders given")
    return parser


def _named(options: argparse.Namespace) -> tuple[str, list[str]]:
    """The root, and the other words."""
    root = next((it.removeprefix("root=") for it in options.runs if it.startswith("root=")), "runs")
    return root, [it for it in options.runs if not it.startswith("root=")]


def _folders(options: argparse.Namespace) -> list[str]:
    root, names = _named(options)
    return names or [root]


def _chosen(
    parser: Parser, options: argparse.Namespace, states: Sequence[str], already: Sequence[str]
) -> list[RunHandle]:
    """The runs that have something to do. A named run that cannot obey is refused before any is asked."""
    root, names = _named(options)
    if options.all:
        for folder in (folders := _folders(options)):
            if not os.path.isdir(os.path.expanduser(folder)):
                raise InputError(no_runs_under(folder, root))
        runs = [run for folder in folders for run in RunHandle.under(folder) if _state(run) in states]
        if not runs:
            tell(f"No run under {', '.join(folders)} is {' or '.join(states)}.")
    elif not names:
        parser.error("Name a run, or give --all.")
    else:
        runs = [RunHandle.find(name, root) for name in names]
        for run in runs:
            if run.state in already:
                tell(f"Already {run.state}: {os.path.relpath(run.dir)}")
            elif run.state not in states:
                raise InputError(f"{os.path.relpath(run.dir)} is {run.state}, not {' or '.join(states)}.")
        runs = [run for run in runs if run.state in states]
    return list({run.dir.resolve(): run for run in runs}.values())


def _without_owned(runs: Sequence[RunHandle]) -> list[RunHandle]:
    """A search stops its runs on purpose, and alone knows which of them are to go on."""
    owners = [run.record.get("owner") for run in runs]
    for owner, count in Counter(filter(None, owners)).items():
        tell(f"Skipping {count:,} of a search's runs. If it is unfinished, resume it where it was started:\n  {owner}")
    return [run for run, owner in zip(runs, owners, strict=True) if not owner]


def _state(run: RunHandle) -> str | None:
    try:
        return run.state
    except InputError as error:
        tell(str(error), "warning")
        return None


def _ask(action: Action, runs: Sequence[RunHandle], by: str = "") -> None:
    """Ask all first and wait afterwards, so that none waits for another."""
    asked = []
    for run in runs:
        run.by = by or f"runner {action}"
        asked.append(run.ask(action) if run.alive else None)
    deadline = time.monotonic() + _PATIENCE
    for run, request in zip(runs, asked, strict=True):
        while request and run.alive and (request.waiting or action == "stop") and time.monotonic() < deadline:
            time.sleep(0.05)
        if request and request.waiting and run.alive:
            tell(f"Will {action} at its next boundary: {os.path.relpath(run.dir)}")
        else:
            _show(run)


def _restart_several(runs: Sequence[RunHandle], accept_code: bool, background: bool) -> int:
    """One for each core at a time. With `background`, that only limits how many are starting up."""
    from runner.sweeps.processes import usable_cores

    queue, started, begun, status = list(runs), list[RunHandle](), list[RunHandle](), 0
    cores = usable_cores()
    try:
        while queue or started:
            while queue and len(started) < cores:
                started.append(queue.pop(0).restart(accept_code))
                tell(f"Starting {os.path.relpath(started[-1].dir)}")
            time.sleep(0.1)
            for run in [it for it in started if not it.starting and (background or not it.alive)]:
                started.remove(run)
                try:
                    _show(run.wait_for_start() if background else run.wait())
                    begun.append(run)
                except (InputError, RunError) as error:
                    tell(str(error), "error")
                    status = max(status, 2 if isinstance(error, InputError) else 1)
            if any(map(_stopped_with_all, begun)):
                # Runs that are queued or still starting hold no folder, so no request has reached them.
                if queue:
                    tell(f"All runs were asked to stop, so {len(queue):,} more are not started.")
                queue.clear()
                for run in (*started, *begun):
                    if run.alive and not run.starting:
                        run.by = STOP_ALL
                        run.stop()
            else:
                begun = [run for run in begun if run.alive or _stopped_with_all(run)]
    except KeyboardInterrupt:
        for run in started:
            run.by = "runner resume"
            run.stop()
        raise
    return status


def _stopped_with_all(run: RunHandle) -> bool:
    return run.record.get("stopped_by") == STOP_ALL


def _show(run: RunHandle) -> None:
    tell(f"{run.state.capitalize()} at step {run.record['steps']:,}: {os.path.relpath(run.dir)}")
