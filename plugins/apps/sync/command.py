"""Send the trackers what they lack of every run under a folder. Sending twice changes nothing."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import runner
from runner import provisional
from runner_plugins.integrations.mlflow.destination import Store
from runner_plugins.integrations.tensorboard.destination import EventFiles
from runner_plugins.integrations.wandb.destination import Project
from runner_plugins.tracking.callback import require_installed
from runner_plugins.tracking.destination import Destination

_TRACKERS: dict[str, type[Destination]] = {it.callback: it for it in (Store, EventFiles, Project)}


def main(words: Sequence[str]) -> int:
    parser = runner.Parser("sync", __doc__)
    parser.add_argument("root", nargs="?", default="runs", metavar="ROOT", help="a root, a study or one run")
    parser.add_argument(
        "--to",
        action="append",
        choices=list(_TRACKERS),
        help="a tracker to fill; it may be repeated (default: MLflow, and any other that a run has used)",
    )
    parser.add_argument("--uri", help="the MLflow to fill, in place of each run's own")
    options = parser.read(words)
    root = Path(options.root.removeprefix("root=")).expanduser()
    if not (folders := runner.RunFolder.under(root)):
        raise runner.InputError(provisional.no_runs_under(root))
    Store.choose(options.uri, root, "--uri")
    named = [*(["mlflow"] if options.uri else []), *(options.to or [])]
    for tracker in named:
        require_installed(tracker)
    unsent: set[Path] = set()
    for tracker in dict.fromkeys(named or _TRACKERS):
        wanted = [it for it in folders if named or tracker == "mlflow" or _has_used(it, tracker)]
        unsent |= _send(wanted, tracker, options.uri, bool(named))
    if unsent:
        runner.tell(
            f"{len(unsent):,} of {len(folders):,} runs could not be sent. Nothing is lost: run this again later."
        )
    return 1 if unsent else 0


def _has_used(folder: runner.RunFolder, tracker: str) -> bool:
    with contextlib.suppress(runner.InputError):
        return (folder.dir / f".{tracker}.json").exists() or tracker in folder.config["callbacks"]["name"]
    return False


def _send(folders: Sequence[runner.RunFolder], tracker: str, uri: str | None, named: bool) -> set[Path]:
    """Returns the folders that could not be sent."""
    kind, unreachable, unsent = _TRACKERS[tracker], set(), {folder.dir for folder in folders}
    sent: defaultdict[Destination, list[Path]] = defaultdict(list)
    for folder in folders:
        destination: Destination | None = None
        try:
            require_installed(tracker)
            kind.load()
            if tracker == "mlflow":
                destination = Store.of_run(folder, uri)
            else:
                destination = Project.of_run(folder, may_go_online=named) if tracker == "wandb" else EventFiles()
            if destination not in unreachable:
                with contextlib.closing(destination.sync(folder)) as sync:
                    sync.update()
                sent[destination].append(folder.dir)
                unsent.remove(folder.dir)
        except Exception as error:
            title, cause = (destination.title, destination.describe(error)) if destination else (kind.tracker, error)
            runner.tell(f"{os.path.relpath(folder.dir)} was not sent to {title}. {cause}", "error")
            if destination is not None and destination.is_unreachable(error):
                unreachable.add(destination)
    for destination, paths in sent.items():
        if destination.note:
            runner.tell(destination.note, "note")
        count = f"{len(paths):,} {'run is' if len(paths) == 1 else 'runs are'}"
        runner.tell(f"{count} up to date in {kind.tracker}: {destination.how_to_open(paths) or destination.title}")
    return unsent
