"""A built game on disk, and its process."""

import contextlib
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from runner import InputError, provisional

#: In order of preference on this system. WSL runs Windows' programs.
_SUFFIXES = (".app", ".x86_64", ".x86", ".exe") if sys.platform == "darwin" else (".x86_64", ".x86", ".exe", ".app")
#: What a build writes into the data folder. A running game may write there too, as ML-Agents does its timers.
_BUILT = ("level*", "*.assets", "*.unity3d", "globalgamemanagers", "Managed/*.dll", "StreamingAssets/**/*")
#: Waits until Runner's end of its input closes, however Runner ends, and then kills its own process group.
_GUARD = 'read -r _; rm -f "$0"; kill -s KILL 0'
_LOG_LINES = 12


def executable(given: str) -> Path:
    """The program that a path means: with or without its suffix, a macOS bundle, or the folder of a build."""
    path = Path(os.environ.get(provisional.START_DIR, ""), os.path.expanduser(given)).absolute()
    stem = str(path).removesuffix(path.suffix if path.suffix in _SUFFIXES else "").removesuffix("_Data")
    for candidate in (path, *(Path(stem + suffix) for suffix in _SUFFIXES)):
        if candidate.is_file():
            return candidate
        if programs := sorted(candidate.glob("Contents/MacOS/*")):
            return next((it for it in programs if it.name == candidate.stem), programs[0])
    if not path.is_dir():
        raise InputError(f"env.path={given} does not exist. Give the built game, or leave it out to use the Editor.")
    for suffix in _SUFFIXES:
        games = sorted(it for it in path.glob(f"*{suffix}") if not it.name.startswith("UnityCrashHandler"))
        if len(games) > 1:
            raise InputError(f"env.path={given} holds several games. Name one: {', '.join(it.name for it in games)}")
        if games:
            return executable(str(games[0]))
    # A server build's program has no suffix.
    for data in sorted(path.glob("*_Data")):
        if (program := data.with_name(data.name.removesuffix("_Data"))).is_file():
            return program
    hint = "It is a project: build it, or leave env.path out and press Play." * (path / "Assets").is_dir()
    raise InputError(f"env.path={given} holds no built game ({', '.join(_SUFFIXES)}). {hint}".strip())


def digest(program: Path) -> bytes:
    """Of the game's code and scenes. The program itself is the same for every build by one version of Unity."""
    bundled = program.parent.name == "MacOS"
    data = program.parents[1] / "Resources/Data" if bundled else program.with_name(f"{program.stem}_Data")
    compiled = (program.parents[1] / "Frameworks" if bundled else program.parent).glob("GameAssembly.*")
    whole = hashlib.sha256()
    for file in (program, *sorted(compiled), *sorted(it for pattern in _BUILT for it in data.glob(pattern))):
        if file.is_file():
            with file.open("rb") as opened:
                whole.update(hashlib.file_digest(opened, "sha256").digest())
    return whole.digest()


def has_display(program: Path) -> bool:
    on_linux = sys.platform == "linux" and program.suffix != ".exe"
    return not on_linux or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Process:
    """A running game. It and all that it starts are in the process group of a guard, which outlives a killed Runner."""

    def __init__(self, program: Path, arguments: Sequence[str]) -> None:
        handle, name = tempfile.mkstemp(".log", "runner-unity-")
        os.close(handle)
        self._log = Path(name)
        self._guard = subprocess.Popen(["/bin/sh", "-c", _GUARD, name], stdin=subprocess.PIPE, process_group=0)
        if "-logfile" not in map(str.lower, arguments):
            # A Windows program cannot open a path of WSL's, and writes to its output instead.
            arguments = ["-logFile", "-" if program.suffix == ".exe" else name, *arguments]
        try:
            with self._log.open("ab") as log:
                self._game = subprocess.Popen(
                    [program, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # The game's gRPC would send even a call to localhost through a proxy.
                    env=os.environ | {"no_grpc_proxy": "localhost,127.0.0.1"},
                    process_group=self._guard.pid,
                )
        except OSError as error:
            self._guard.communicate()
            shown = provisional.shown_path(program)
            fix = f"Run: chmod +x '{shown}'" if isinstance(error, PermissionError) else "Build it for this system."
            raise InputError(f"{shown} cannot be started: {error.strerror}. {fix}") from None

    def ending(self) -> str | None:
        """How it has ended, if it has."""
        if (status := self._game.poll()) is None:
            return None
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    def log_tail(self) -> str:
        with provisional.unwatched(), contextlib.suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 4096))
            lines = log.read().decode(errors="replace").strip().splitlines()[-_LOG_LINES:]
            return "".join(f"\n  {line}" for line in lines)
        return ""

    def stop(self, grace: float, keep_log: Path | None) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._game.wait(grace)
        # The guard is not yet reaped, so its number is still this group's.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._game.kill()
        self._game.wait()
        self._guard.communicate()
        with provisional.unwatched(), contextlib.suppress(OSError):
            if keep_log and self._log.stat().st_size:
                with self._log.open("rb") as log, keep_log.open("ab") as kept:
                    kept.writelines(log)
        self._log.unlink(missing_ok=True)
