"""Which MLflow a run belongs in."""

import os
import re
import shlex
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote, urlsplit

import runner
from runner import InputError, provisional

_SQLITE = "sqlite:///"
_VARIABLE = "MLFLOW_TRACKING_URI"
#: Its column holds 200, and MLflow adds the run's id and a folder.
_LONGEST_ARTIFACTS = 200 - len(f"/{'0' * 32}/artifacts")


@dataclass(frozen=True)
class Address:
    """`uri` may hold credentials, so it is kept in memory only. `artifacts` is unset where a server keeps them."""

    uri: str
    artifacts: str | None = None
    #: Why the environment's address was passed over for this one, if it was.
    note: str = field(default="", compare=False)

    @classmethod
    def choose(cls, uri: str | None, root: str | Path, key: str = "callbacks.mlflow.uri", base: str = ".") -> Self:
        """The given address, or else the environment's, or else the root's own store. Paths start from `base`."""
        root, inherited = Path(base, Path(root).expanduser()), os.environ.get(_VARIABLE)
        # A stored address has lost its credentials, and the environment may still have them.
        if inherited and uri in (None, "", provisional.redact(inherited)):
            try:
                return cls._of_uri(inherited, root, _VARIABLE, ".")
            except InputError as error:
                # It was set for other programs, and nobody asked this command to use it.
                if not uri:
                    own, cause = cls._of_file(root / "mlflow.db"), str(error).partition("\n")[0]
                    return replace(own, note=f"{cause} Runner uses {own} instead.")
        return cls._of_uri(uri, root, key, base) if uri else cls._of_file(root / "mlflow.db")

    @classmethod
    def _of_uri(cls, uri: str, root: Path, key: str, base: str) -> Self:
        if found := re.fullmatch(r"sqlite(?:\+pysqlite)?:///(?!:memory:)([^?]+)(\?.*)?", uri):
            store = cls._of_file(Path(base, os.path.expanduser(unquote(found[1]))))
            return replace(store, uri=store.uri + (found[2] or ""))
        if "://" not in uri and not uri.startswith("file:") and uri.endswith((".db", ".sqlite")):
            return cls._of_file(Path(base, os.path.expanduser(unquote(uri))))
        if re.match(r"(postgresql|mysql|mssql)\b", uri):
            if len(artifacts := (root / "mlflow-artifacts").absolute().as_uri()) > _LONGEST_ARTIFACTS:
                raise InputError(
                    f"MLflow's database takes {_LONGEST_ARTIFACTS} characters for where its artifacts are, and "
                    f"{artifacts} has {len(artifacts)}.\nChoose a shorter root, or use an MLflow server."
                )
            return cls(uri, artifacts)
        if not _names_a_service(uri):
            shown = provisional.redact(uri if "://" in uri else f"://{uri}").removeprefix("://").rpartition("@")[2]
            raise InputError(
                f"{key} is {shown}, which is neither a server nor a database.\n"
                "Write it as http://HOST:PORT or sqlite:///PATH.db, or leave it out to use ROOT/mlflow.db."
            )
        return cls(uri)

    @classmethod
    def of_run(cls, folder: runner.RunFolder, uri: str | None = None) -> Self:
        """Where a stored run belongs. A root or a project that was moved or copied takes its store with it."""
        config, base = folder.config, folder.record.get("working_dir", ".")
        named = Path(config.get("run_dir") or "/")
        if not named.is_absolute() and folder.dir.parts[-len(named.parts) :] == named.parts:
            project = folder.dir.parents[len(named.parts) - 1]
            base = str(project) if (project / config.get("root", "runs")).is_dir() else base
        base = base if Path(base).is_dir() else "."
        in_place = not config.get("run_dir") and folder.dir.parent.parent.name == config.get("study")
        root = folder.dir.parents[2] if in_place else Path(base, Path(config.get("root", "runs")).expanduser())
        if uri:
            return cls.choose(uri, root, "--uri")
        return cls.choose(provisional.reveal(config.get("callbacks", {}).get("mlflow", {}).get("uri")), root, base=base)

    @classmethod
    def _of_file(cls, file: Path) -> Self:
        file = file.resolve()
        return cls(_sqlite_uri(str(file)), file.with_name(f"{file.stem}-artifacts").as_uri())

    @property
    def file(self) -> Path | None:
        """The store's file, if it is an embedded one."""
        return Path(unquote(self.uri.removeprefix(_SQLITE).split("?")[0])) if self.uri.startswith(_SQLITE) else None

    @property
    def is_databricks(self) -> bool:
        return self.uri.partition("://")[0] == "databricks"

    @property
    def opener(self) -> str:
        """The command that opens it, or the server's own page."""
        if self.file is not None:
            return shlex.join(["mlflow", "ui", "--backend-store-uri", _sqlite_uri(provisional.shown_path(self.file))])
        return shlex.join(["mlflow", "ui", "--backend-store-uri", str(self)]) if self.artifacts else str(self)

    def beside(self, name: str) -> "Address":
        """Another embedded store in the same folder."""
        assert self.file is not None
        return self._of_file(self.file.with_name(name))

    def __str__(self) -> str:
        return provisional.redact(self.uri) if self.file is None else provisional.shown_path(self.file)

    __repr__ = __str__


def check_model_name(name: str | None, key: str) -> None:
    if name is not None and not re.fullmatch(r"\w[\w .-]{0,199}", name):
        raise InputError(f"{key} must be a name of letters, digits, spaces, dots, _ and -, not {name!r}.")


def _sqlite_uri(path: str) -> str:
    return _SQLITE + re.sub(r"\?|%(?=[0-9a-fA-F]{2})", lambda found: quote(found[0]), path)


def _names_a_service(uri: str) -> bool:
    if uri == "databricks" or uri.startswith("arn:"):
        return True
    try:
        parts = urlsplit(uri)
        if parts.scheme == "databricks":
            return bool(parts.netloc)
        return _has_a_store(parts.scheme) and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _has_a_store(scheme: str) -> bool:
    """Other schemes, such as `azureml`, come with MLflow's plugins."""
    if scheme in ("http", "https"):
        return True
    return scheme != "file" and scheme in metadata.entry_points(group="mlflow.tracking_store").names
