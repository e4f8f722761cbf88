"""Flags, with mistakes reported like every other bad input."""

import argparse
from collections.abc import Callable, Sequence
from typing import NoReturn

from runner.core.errors import InputError, suggest
from runner.core.other_words import flag_translation


class _Question(list[str]):
    """Arguments that make a command give up its parser, and do nothing."""


class _Answer(BaseException):
    pass


class Parser(argparse.ArgumentParser):
    #: The command's own keys, if it has any: their dataclass and their prefix.
    settings: tuple[type, str] | None = None

    def __init__(self, command: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(f"runner {command}".strip(), description=description, allow_abbrev=False, add_help=add_help)

    @property
    def arguments(self) -> list[argparse.Action]:
        return [it for it in self._actions if it.help != argparse.SUPPRESS]

    def add_settings(self, cls: type, prefix: str = "") -> None:
        """Declare keys that the command reads itself, for its help and for completion."""
        from runner.core.settings import declaration, defaults, written

        self.settings, self.formatter_class, values = (cls, prefix), argparse.RawDescriptionHelpFormatter, defaults(cls)
        shown = {f"{prefix}{name}={written(it)}": declaration(cls, name)["meaning"] for name, it in values.items()}
        lines = [f"  {key:20} {meaning}" for key, meaning in shown.items()]
        self.epilog = "\n".join(["settings:", *lines, *(["", self.epilog] if self.epilog else [])])

    def add_config_flags(self) -> None:
        """Hydra's flags for where configs are. `config_flags` gives them as words that a composition takes."""
        for *names, metavar, meaning in (
            ("--config-path", "-cp", "DIR", "the folder of your configs, in place of ./conf"),
            ("--config-name", "-cn", "NAME", "your primary config, in place of config.yaml"),
            ("--config-dir", "-cd", "DIR", "one more folder of configs"),
            ("--now", "TIME", "the time that ${now:...} gives"),
        ):
            self.add_argument(
                *names,
                dest="config_flags",
                action="append",
                default=[],
                metavar=metavar,
                help=meaning,
                type=f"{names[0]}={{}}".format,
            )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee: {self.prog} --help")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse flags and other words, in any order."""
        if isinstance(words, _Question):
            raise _Answer(self)
        options, unknown = self.parse_known_intermixed_args(list(words))
        if unknown and unknown[0].startswith("-"):
            flag, _, value = unknown[0].partition("=")
            following = list(words)[list(words).index(unknown[0]) + 1 :][:1]
            # With their dashes, any two short flags would look alike.
            names = [it[2:] for it in self._option_string_actions if it.startswith("--")]
            value = value or next((it for it in following if not it.startswith("--")), "VALUE")
            # Only these commands do what another tool's training script does.
            hint = flag_translation(flag, value) if self.prog in ("runner", "runner tune", "runner check") else ""
            hint = hint or suggest(flag.lstrip("-"), names, "--") or f" A setting is written {flag.lstrip('-')}={value}"
            self.error(f"There is no flag {flag}.{hint}")
        if unknown:
            self.error(f"{unknown[0]} is one word too many.")
        return options


def parser_of(command: Callable[[Sequence[str]], object]) -> Parser:
    """The parser of one of Runner's commands, each of which reads its arguments before it does anything."""
    try:
        command(_Question(["--help"]))
    except _Answer as answer:
        parser: Parser = answer.args[0]
        return parser
    raise TypeError(f"{command.__module__} must give its arguments to Parser.read as they are.")
