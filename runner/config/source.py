"""A catalogue as a config source on Hydra's search path."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from contextvars import ContextVar

from hydra import initialize, version
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from runner.config.catalogue import Catalogue

#: Hydra makes and copies its sources itself, so they find their catalogue here. Each thread has its own.
_CATALOGUE: ContextVar[Catalogue] = ContextVar("catalogue")
_LOCK = threading.Lock()


class CatalogueSource(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "runner"

    def load_config(self, config_path: str) -> ConfigResult:
        values, package = _CATALOGUE.get().for_hydra(config_path.removesuffix(".yaml"))
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), {"package": package})

    def is_group(self, config_path: str) -> bool:
        return not config_path or bool(_CATALOGUE.get().options(config_path)) or config_path in _CATALOGUE.get().keys

    def is_config(self, config_path: str) -> bool:
        return _CATALOGUE.get().has(config_path.removesuffix(".yaml"))

    def available(self) -> bool:
        return True

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return [] if results_filter == ObjectType.GROUP else _CATALOGUE.get().options(config_path)


class CataloguePath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        # Every Hydra app in this process calls this.
        if _CATALOGUE.get(None) is not None:
            search_path.prepend("runner", "runner://catalogue")


@contextlib.contextmanager
def loading(catalogue: Catalogue) -> Iterator[ConfigLoader]:
    """Hydra's loader, which reads `catalogue` inside the block."""
    token = _CATALOGUE.set(catalogue)
    try:
        with _LOCK:
            for plugin in (CatalogueSource, CataloguePath):
                Plugins.instance().register(plugin)
            loader = _loader(*Plugins.instance().discover(SearchPathPlugin))
        yield loader
    finally:
        _CATALOGUE.reset(token)


@functools.cache
def _loader(*search_path_plugins: type) -> ConfigLoader:
    """`initialize` sets global state, which may be that of the user's own app. So it is called once, and undone."""
    app, base, name = GlobalHydra.instance(), version.getbase(), JobRuntime().get("name")
    GlobalHydra.set_instance(ours := GlobalHydra.__new__(GlobalHydra))
    ours.clear()
    try:
        initialize(version_base="1.3", job_name="runner")
        return ours.config_loader()
    finally:
        GlobalHydra.set_instance(app)
        version.VersionBase.instance().version_base = base
        JobRuntime().set("name", name)
