"""What the user gives, found before Hydra is asked: the primary config, the file, the plugins and the search path."""

import contextlib
import importlib.resources
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from runner.config.arguments import NO_PRIMARY, Arguments, parse_overrides
from runner.config.catalogue import FILE, PRIMARY, TYPED, Catalogue, as_mapping
from runner.config.given import is_complete
from runner.config.readers import translate_file
from runner.config.source import loading
from runner.core.documents import Document, read_document, read_experiment
from runner.core.errors import InputError, suggest
from runner.core.settings import defaults
from runner.parts.registry import Registry, load_registry
from runner.parts.run_settings import RunSettings

#: Plugins and folders decide what the other words mean.
_READ_FIRST = ("plugins", "experiment", "hydra.searchpath")


def gather(
    flags: Sequence[str],
    file: Path | None,
    overrides: Sequence[str],
    folders: Sequence[Path],
    base: Document | None,
    registry: Registry | None,
) -> tuple[Catalogue, Arguments]:
    """`base` stands in for the file's contents. With a `registry`, no plugin is loaded."""
    given = dict(it.split("=", 1) for it in flags)
    main = folder_of(given["--config-path"], "--config-path") if "--config-path" in given else Path("conf")
    more = [folder_of(it.partition("=")[2], "--config-dir") for it in flags if it.startswith("--config-dir=")]
    catalogue = Catalogue([*folders, *more, main, *([file.parent] if file else [])], registry or Registry())
    catalogue.given[FILE] = base or (read_experiment(file) if file else Document({}))
    if primary := _primary(catalogue, main, given.get("--config-name"), file):
        document = read_document(primary)
        # Runner's own config.yaml, in a checkout or a copy of its conf folder, is not the user's. It lists the layers.
        catalogue.given[PRIMARY] = Document({}) if TYPED in str(document.values.get("defaults")) else document
    first = [it for it in overrides if it.lstrip("+~").partition("=")[0] in _READ_FIRST]
    catalogue.given[TYPED] = parse_overrides(first, catalogue.registry).document
    paths = _strongest(catalogue, (TYPED, FILE, PRIMARY), "hydra.searchpath")
    own = [folder_of(str(it), "hydra.searchpath") for it in OmegaConf.create(paths)]
    catalogue.searched = dict.fromkeys(own, "")
    experiment = next(filter(None, map(catalogue.experiment_of, (TYPED, FILE, PRIMARY))), None)
    layers = (TYPED, FILE, f"experiment/{experiment}", PRIMARY)
    if registry is None:
        catalogue.registry = load_registry(list(map(str, _strongest(catalogue, layers, "plugins"))))
    with loading(catalogue) as loader:
        for it in loader.get_search_path().get_path():
            # Hydra reads the other schemes itself.
            with contextlib.suppress(InputError):
                catalogue.searched |= {} if it.provider == "hydra" else {folder_of(it.path, ""): it.provider}
    groups = catalogue.own_groups() | {it for it in ConfigStore.instance().list("") if not it.endswith(".yaml")}
    arguments = parse_overrides(
        overrides, catalogue.registry, groups - {"hydra", *catalogue.keys, *defaults(RunSettings)}
    )
    catalogue.given[TYPED] = arguments.document
    translate_file(catalogue, arguments)
    _detach_stored_options(catalogue, arguments)
    # Hydra reads the strongest layer first, which may list a part to which a weaker one gives its `_target_`.
    for values in (catalogue.document(it).values for it in layers if catalogue.has(it)):
        for key in values.keys() & catalogue.registry.several:
            catalogue.targets(key, values[key])
    return catalogue, arguments


def folder_of(path: str, what: str) -> Path:
    """The folder that an entry of Hydra's search path stands for."""
    folder = Path(path.removeprefix("file://"))
    if path.startswith("pkg://"):
        package, _, rest = path.removeprefix("pkg://").replace(".", "/").partition("/")
        with contextlib.suppress(ImportError, ValueError, TypeError):
            # A namespace package gives a real path only for something inside it.
            folder = Path(str(importlib.resources.files(package) / "_")).parent / rest
    if not folder.is_dir():
        raise InputError(f"{what} {path} is not a folder.")
    return folder


def app_flags(flags: Sequence[str]) -> list[str]:
    """If ./conf belongs to a Hydra app that is calling Runner, its config.yaml is that app's and not Runner's."""
    if not GlobalHydra.instance().is_initialized() or any(it.startswith(("--config-n", "--config-p")) for it in flags):
        return []
    for source in GlobalHydra.instance().config_loader().get_sources():
        with contextlib.suppress(InputError):
            if folder_of(source.full_path(), "").resolve() == Path("conf").resolve():
                return [NO_PRIMARY]
    return []


def _primary(catalogue: Catalogue, main: Path, name: str | None, file: Path | None) -> Path | None:
    if name:
        if (found := catalogue.file(name := name.removesuffix(".yaml").removesuffix(".yml"))) is None:
            near = suggest(name, {it.stem for folder in catalogue.own for it in folder.glob("*.y*ml")})
            raise InputError(f"--config-name {name} is no config in {', '.join(map(str, catalogue.own))}.{near}")
        return found
    # A run's stored config repeats that run, and a file that is or includes the primary config has it already.
    layer = catalogue.document(FILE)
    if name == "" or is_complete(layer) or "'config'" in str(layer.values.get("defaults")):
        return None
    found = Catalogue([main], catalogue.registry).file("config")
    return found if found and found.parent == main and not (file and file.samefile(found)) else None


def _detach_stored_options(catalogue: Catalogue, arguments: Arguments) -> None:
    """A stored config holds all that the user's option files said. Since then they may have been edited or removed."""
    if not is_complete(stored := catalogue.document(FILE)):
        return
    typed = {path for path, _ in _selections(catalogue.document(TYPED).values | arguments.added, catalogue)}
    for path, node in _selections(stored.values, catalogue):
        file, has_part = catalogue.file(path), "part" in node or path.startswith("preset/")
        if path not in typed and (not catalogue.shipped_by(file) if file else has_part and not catalogue.has(path)):
            catalogue.given[path] = Document({})


def _selections(values: Any, catalogue: Catalogue) -> Iterator[tuple[str, dict[str, Any]]]:
    """The path of each option that a layer or one of its behaviours names, and what is said of it."""
    for key in values.keys() & catalogue.keys:
        names = (node := as_mapping(values[key])).get("name")
        for name in filter(None, names if isinstance(names, list) else [names]):
            yield f"{key}/{name}", as_mapping(node.get(str(name))) if key in catalogue.registry.several else node
    for entry in (*as_mapping(values.get("behaviours", {})).values(), *(values.get("stages") or ())):
        yield from _selections(as_mapping(entry), catalogue)


def _strongest(catalogue: Catalogue, layers: Sequence[str], key: str) -> list[Any]:
    """The list at a dotted key, in the first of these configs that has one."""
    for layer in filter(catalogue.has, layers):
        node: Any = catalogue.document(layer).values
        for name in key.split("."):
            node = node.get(name, ...) if isinstance(node, dict) else ...
        if isinstance(node, list):
            return node
        if node is not ...:
            raise InputError(f"{key} must be a list: {key}=[{node}]")
    return []
