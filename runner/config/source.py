"""A Hydra config loader that reads a catalogue. It uses none of Hydra's global state, so a user's own app keeps it."""

import weakref
from typing import ClassVar

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from runner.config.catalogue import Catalogue


class CatalogueSource(ConfigSource):
    #: Hydra makes sources from a path alone, so the path holds the catalogue's key.
    catalogues: ClassVar["weakref.WeakValueDictionary[str, Catalogue]"] = weakref.WeakValueDictionary()

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self.catalogue = self.catalogues[self.path]

    def __deepcopy__(self, memo: object) -> "CatalogueSource":
        return self

    @staticmethod
    def scheme() -> str:
        return "runner"

    def load_config(self, config_path: str) -> ConfigResult:
        config = OmegaConf.create(self.catalogue.for_hydra(config_path.removesuffix(".yaml")))
        return ConfigResult(self.provider, self.full_path(), config, {"package": "_global_"})

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", *self.catalogue.groups())

    def is_config(self, config_path: str) -> bool:
        return self.catalogue.has(config_path.removesuffix(".yaml"))

    def available(self) -> bool:
        return True

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not config_path:
            return [] if results_filter == ObjectType.CONFIG else self.catalogue.groups()
        return [] if results_filter == ObjectType.GROUP else self.catalogue.options(config_path)


def config_loader(catalogue: Catalogue) -> ConfigLoaderImpl:
    Plugins.instance()
    setup_globals()
    SourcesRegistry.instance().register(CatalogueSource)
    CatalogueSource.catalogues[str(id(catalogue))] = catalogue
    search_path = ConfigSearchPathImpl()
    search_path.append("hydra", "pkg://hydra.conf")
    search_path.append("main", f"runner://{id(catalogue)}")
    search_path.append("schema", "structured://")
    return ConfigLoaderImpl(search_path)
