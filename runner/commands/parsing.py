"""Flags, with mistakes reported like every other bad input."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from runner.errors import InputError, suggest


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(f"runner {command}".strip(), description=description, allow_abbrev=False, add_help=add_help)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee: {self.prog} --help")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse flags and other words, in any order."""
        options, unknown = self.parse_known_intermixed_args(list(words))
        if unknown and unknown[0].startswith("-"):
            flag, _, value = unknown[0].partition("=")
            following = list(words)[list(words).index(unknown[0]) + 1 :][:1]
            hint = suggest(flag, self._option_string_actions) or (
                f" A setting is written {flag.lstrip('-')}={value or ''.join(following) or 'VALUE'}"
            )
            self.error(f"There is no flag {flag}.{hint}")
        if unknown:
            self.error(f"{unknown[0]} is one word too many.")
        return options
