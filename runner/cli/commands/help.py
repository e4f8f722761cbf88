"""`runner --help`."""

from pathlib import Path

from rich.console import Console

from runner.cli.commands.list_parts import settings_table
from runner.cli.entry_points import commands
from runner.config.catalogue import Catalogue
from runner.parts.registry import load_registry
from runner.parts.run_settings import RunSettings

_USAGE = """\
Runner trains reinforcement-learning agents.

  runner agent=ppo env=cartpole      train; run it again to resume
  runner FILE.yaml KEY=VALUE...      train from an experiment file
  runner -m agent=ppo,dqn seed=0,1   a sweep; run it again to do what is missing
  runner KEY=VALUE... --cfg job      show the config and train nothing
  runner list updater ppo            show a part's settings, such as updater.lr

Hydra's --package, --info, --config-path, --config-name and --config-dir work too.
./conf is searched for your own configs, and its config.yaml is your primary config.
"""


def print_help() -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    catalogue = Catalogue([Path("conf")], load_registry())
    console.print(_USAGE)
    console.print(f"Commands, each with its own --help:\n  {', '.join(sorted(commands()))}\n\nParts:")
    for key in catalogue.registry.keys:
        if options := ", ".join(catalogue.options(key)):
            console.print(f"  {key}: [{options}]" if key in catalogue.registry.several else f"  {key}: {options}")
    console.print()
    console.print(settings_table(RunSettings))
