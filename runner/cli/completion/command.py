"""Print the script that makes Tab complete commands, flags, parts and keys, for the shell to `eval`."""

import argparse
from collections.abc import Sequence
from importlib.resources import files

from runner.cli.parsing import Parser


def main(words: Sequence[str]) -> None:
    parser = Parser("completion", __doc__)
    parser.add_argument("shell", nargs="?", choices=("bash", "zsh"), metavar="SHELL", help="bash or zsh")
    parser.add_argument("--line", help=argparse.SUPPRESS)
    options = parser.read(words)
    if options.line is not None:
        from runner.cli.completion.words import complete

        print(*complete(options.line), sep="\n")
    elif options.shell:
        print(files("runner.cli").joinpath(f"templates/completion.{options.shell}.template").read_text(), end="")
    else:
        parser.error('Name the shell, bash or zsh, as in: eval "$(runner completion bash)"')
