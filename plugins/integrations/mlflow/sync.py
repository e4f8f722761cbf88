"""Send MLflow what it lacks of every run under a folder. Sending twice changes nothing."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import runner
from runner import provisional

from . import configure_mlflow
from .address import Address


def main(words: Sequence[str]) -> int:
    parser = runner.Parser("sync", __doc__)
    parser.add_argument("root", nargs="?", default="runs", metavar="ROOT", help="a root, a study or one run")
    parser.add_argument("--uri", help="the MLflow to fill, in place of each run's own")
    options = parser.read(words)
    root = Path(options.root.removeprefix("root=")).expanduser()
    if not (folders := runner.RunFolder.under(root)):
        raise runner.InputError(provisional.no_runs_under(root))
    Address.choose(options.uri, root, "--uri")
    configure_mlflow()
    from .run_sync import RunSync
    from .store import describe, is_unreachable

    sent: Counter[Address] = Counter()
    unreachable: set[Address] = set()
    for folder in folders:
        address = None
        try:
            if (address := Address.of_run(folder, options.uri)) not in unreachable:
                RunSync(folder, address).update()
                sent[address] += 1
        except Exception as error:
            target = "MLflow" if address is None else f"MLflow at {address}"
            runner.tell(f"{os.path.relpath(folder.dir)} was not sent to {target}. {describe(error)}", "error")
            if address is not None and is_unreachable(error):
                unreachable.add(address)
    for address, count in sent.items():
        if address.note:
            runner.tell(address.note, "note")
        runner.tell(f"{count:,} {'run is' if count == 1 else 'runs are'} up to date in MLflow: {address.opener}")
    if missing := len(folders) - sent.total():
        runner.tell(f"{missing:,} of {len(folders):,} runs could not be sent. Nothing is lost: run this again later.")
    return 1 if missing else 0
