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
    parser.add_argument("--config-dir", "-cd", action="append", default=[], type=Path)
    options = parser.read(words)
    for folder in options.config_dir:
        if not folder.is_dir():
            raise InputError(f"--config-dir {folder} is not a folder.")
    if options.multirun and (options.cfg or options.info):
        raise InputError("--cfg and --info show one run. Leave out -m, and give one value for each key.")
    if options.version:
        print(f"runner {version('rl-runner')}")
    elif options.help or not words:
        from runner.cli.commands.help import print_help

        print_help()
    elif options.cfg or options.info:
        from runner.config.showing import show

        show(options.arguments, options.config_dir, options.cfg, options.package, options.info)
    elif options.multirun or not _train_alone(options.arguments, options.config_dir):
        from runner.sweeps.grid import run_grid

        run_grid(options.arguments, options.config_dir)
    return None


def _train_alone(words: Sequence[str], folders: Sequence[Path]) -> bool:
    """Train in this process, unless the config asks for a sweep, or for a launcher that would run it elsewhere."""
    from runner.config.compose import Composition

    composition = Composition(words, folders)
    hydra = composition.hydra_config()
    if hydra["mode"] == "MULTIRUN" or composition.choices["launcher"] != ["local"]:
        return False
    if hydra["sweeper"].get("params"):
        raise InputError("hydra.sweeper.params describes a sweep. To run it, add -m")
    with _importing():
        config = composition.config()
        from runner.runs.launch import launch
    launch(config)
    return True


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """torch's import makes objects that live for good. Searching them for cycles slows both start-up and exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
