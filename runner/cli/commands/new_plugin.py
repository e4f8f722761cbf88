"""Write the package ./NAME, whose agent=NAME already learns. Its one source file is there to be changed."""

import importlib.resources
import re
import string
from collections.abc import Sequence
from pathlib import Path

from runner.cli.parsing import Parser
from runner.config.catalogue import Catalogue
from runner.core.errors import InputError
from runner.parts.registry import load_registry

_NAME = re.compile(r"[a-z]([a-z0-9_-]{0,60}[a-z0-9])?")
# Runner has the modules runner_plugins and runner_conf, and a config reads the other words as values.
_RESERVED = ("plugins", "conf", "true", "false", "null", "inf", "nan")


def main(words: Sequence[str]) -> None:
    parser = Parser("new-plugin", __doc__)
    parser.add_argument("name", metavar="NAME", help="lower-case letters, digits, _ and -")
    name = parser.read(words).name
    _check(name)
    module = f"runner_{name.replace('-', '_')}"
    fields = {"name": name, "module": module, "cls": re.sub("[_-]", "", name.title()) + "Updater"}
    files = {"algorithm.py": f"{module}.py", "pyproject.toml": "pyproject.toml", "README.md": "README.md"}
    files["test_algorithm.py"] = f"test_{module.removeprefix('runner_')}.py"
    try:
        Path(name).mkdir()
    except FileExistsError:
        raise InputError(f"./{name} exists already. Choose another name, or move it away.") from None
    except OSError as error:
        raise InputError(f"./{name} cannot be made: {error.strerror}. Run this in a folder of your own.") from None
    for source, target in files.items():
        template = importlib.resources.files("runner.cli").joinpath("templates", f"{source}.template")
        Path(name, target).write_text(string.Template(template.read_text("utf-8")).substitute(fields), "utf-8")
    print(f"Wrote ./{name}. The algorithm is in {name}/{module}.py. Next:\n")
    print(f"  pip install -e ./{name}\n  runner agent={name} env=cartpole\n  runner check agent={name}")


def _check(name: str) -> None:
    if not _NAME.fullmatch(name) or name in _RESERVED:
        raise InputError(
            f"{name!r} cannot name a plugin. Use lower-case letters, digits, _ and -, as in my_algo, "
            f"and none of {', '.join(_RESERVED)}."
        )
    catalogue = Catalogue([], load_registry())
    for key in ("agent", "updater"):
        if name in catalogue.options(key):
            raise InputError(f"{key}={name} exists already. Choose another name, such as my_{name}.")
