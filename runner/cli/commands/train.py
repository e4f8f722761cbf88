"""`runner [FILE.yaml] KEY=VALUE...`: train, or show the config, with Hydra's flags."""

import contextlib
import gc
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from runner.cli.parsing import Parser
from runner.core.errors import InputError

_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def main(words: Sequence[str]) -> int | None:
    parser = Parser("", None, add_help=False)
    parser.add_argument("arguments", nargs="*", metavar="[FILE.yaml] KEY=VALUE")
    parser.add_argument("--help", "-h", "--hydra-help", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO)
    parser.add_config_flags()
    options = parser.read(words)
    arguments = [*options.config_flags, *options.arguments]
    if options.multirun and (options.cfg or options.info):
        raise InputError("--cfg and --info show one run. Leave out -m, and give one value for each key.")
    if (options.package or options.resolve) and not (options.cfg or options.info or options.help):
        raise InputError("--package and --resolve change what --cfg shows. Add --cfg job, or leave them out to train.")
    if options.resolve and options.cfg == "hydra":
        raise InputError("--resolve is not supported for Hydra's own config. Leave it out, or give --cfg job")
    if options.version:
        print(f"runner {version('rl-runner')}")
    elif options.help or not (words or _has_primary_config()):
        from runner.cli.commands.help import print_help

        print_help()
    elif options.cfg or options.info:
        from runner.config.showing import show

        show(arguments, options.cfg, options.package, options.info)
    else:
        _train(arguments, options.multirun)
    return None


def _has_primary_config() -> bool:
    """As with any Hydra app, the command alone then runs it."""
    if not any(Path("conf").glob("config.y*ml")):
        return False
    from runner.config.catalogue import PRIMARY
    from runner.config.compose import Composition

    return bool(Composition([]).catalogue.document(PRIMARY).values)


def _train(words: Sequence[str], multirun: bool) -> None:
    """In this process, unless it is a sweep, or has a launcher that runs it elsewhere."""
    from runner.config.compose import Composition

    if not multirun:
        composition = Composition(words)
        multirun = composition.hydra["mode"] == "MULTIRUN"
    if multirun or composition.choices["launcher"] != ["local"]:
        from runner.sweeps.grid import run_grid

        run_grid(words, multirun)
        return
    with _importing():
        config = composition.single_run()
        from runner.runs.launch import launch
    launch(config)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """torch's import makes objects that live for good. Searching them for cycles slows both start-up and exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
