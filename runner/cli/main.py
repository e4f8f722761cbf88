"""The `runner` command: finds the subcommand, and turns how it ended into an exit status."""

import signal
import sys
from collections.abc import Sequence

from runner.cli.entry_points import commands
from runner.core.errors import InputError, suggest
from runner.system.failures import exit_status
from runner.system.signals import interrupt
from runner.system.standard_streams import forgive_closed_streams


def run_command(words: Sequence[str]) -> int:
    return exit_status(lambda: _dispatch(list(words)))


def main() -> None:
    signal.signal(signal.SIGTERM, interrupt)
    forgive_closed_streams()
    sys.exit(run_command(sys.argv[1:]))


def _dispatch(words: list[str]) -> int | None:
    if words and words[0].replace("-", "").isalpha() and not words[0].startswith("-"):
        known = commands()
        if words[0] == "train" and "train" not in known:
            raise InputError("Training needs no command. Give only its settings: runner agent=ppo env=cartpole")
        if words[0] not in known:
            hint = suggest(words[0], known, "runner ") or f" The commands are {', '.join(sorted(known))}."
            setting = f"\nA setting is written {words[0]}={words[1]}" if words[1:] and "=" not in words[1] else ""
            raise InputError(f"There is no command {words[0]}.{hint}{'' if 'Did you' in hint else setting}")
        return known[words[0]].load()(words[1:])
    from runner.cli.commands.train import main as train

    return train(words)
