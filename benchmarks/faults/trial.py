"""One run's way through its faults. Each fault checks the mark that it must leave."""

import contextlib
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
from disk import Disk
from launches import Launch
from server import Server
from verdict import Result, called_exact, differences

import runner
from runner import provisional

KINDS = (
    "kill -9",
    "SIGTERM",
    "dead worker",
    "hung worker",
    "full disk",
    "torn metrics line",
    "damaged checkpoint",
    "server outage",
)
#: The env whose state can be neither carried nor checked.
HIDDEN = "Counting"
_REPLACED = "Starting it again"
_PATIENCE = 300


class WrongError(Exception):
    """The run did not take a fault as it should."""


def expect(condition: object, what: str) -> None:
    if not condition:
        raise WrongError(what)


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        expect(time.monotonic() < deadline, f"Gave up waiting for {what}.")
        time.sleep(0.2)


class Trial:
    launch: Launch

    def __init__(
        self, name: str, words: Sequence[str], seed: float, wanted: Counter[str], home: Path, disk: Disk, server: Server
    ) -> None:
        self.name, self.words, self.rng, self.wanted = name, words, random.Random(seed), wanted.copy()
        self.home, self.disk, self.server = home, disk, server
        self.folder, self.log = runner.RunFolder(disk.path / name), home / f"{name}.log"
        chosen = dict(word.split("=", 1) for word in words)
        self.task = chosen.get("env.id", chosen["env"]).rpartition(":")[2]
        more = [chosen[key] for key in ("env.wrappers", "encoder") if key in chosen]
        more += ["a worker"] * ("env.workers" in chosen)
        self.title = ", ".join([chosen["agent"], chosen["trainer"], self.task, *more])
        #: The kind and the moment of each fault that has left its mark.
        self.struck: list[tuple[str, str]] = []
        #: Faults whose mark is yet to show, each with the way to see it.
        self._awaited: list[tuple[str, str, Callable[[], object]]] = []
        self._uploaders: set[psutil.Process] = set()
        self._outage_left = 0

    def run(self) -> tuple[str, list[str]]:
        """Returns a verdict, and all that is wrong."""
        try:
            whole = self._unbroken()
            while not (self.folder.exists and self.folder.state == "finished"):
                saved, resumes = self._saved_step(), len(self._resumes())
                self._launch_once()
                steps = [resume["step"] for resume in self._resumes()[resumes:]]
                expect(
                    steps in ([], [saved]), f"It resumed at {steps}, and its newest whole checkpoint was at {saved}."
                )
            tracked, run = self._tracked(), Result.of(self.folder)
            excused = self.task == HIDDEN and not called_exact(run)
            problems = differences(run, whole, tracked, same_rows=0 if excused else None)
        except WrongError as error:
            problems = [str(error)]
        finally:
            self._clear_up()
        return "DIFFERENT" if problems else "inexact, and said so" if excused else "identical", problems

    def _unbroken(self) -> Result:
        folder = runner.RunFolder(self.home / f"{self.name}-unbroken")
        self.launch = Launch([*self.words, "callbacks=[]", "env.timeout=300", f"run_dir={folder.dir}"], self.log)
        expect(self.launch.end() == 0, f"The unbroken run failed: {self.launch.said}")
        return Result.of(folder)

    def _launch_once(self) -> None:
        self._say(f"runner {' '.join(self.words)}")
        words = [*self.words, f"study={self.name}", f"run_dir={self.folder.dir}"]
        self.launch = launch = Launch(words, self.log, self.rng.random())
        while launch.status is None and (moment := launch.next_moment()):
            expect(self.folder.alive, "The frozen run does not hold its folder.")
            self._uploaders.update(launch.children("tracking.uploader"))
            self._see_marks()
            self._outage_left -= 1
            if self._outage_left == 0:
                self.server.start()
            if kinds := [kind for kind in KINDS if self.wanted[kind] > 0 and self._can_strike(kind, moment)]:
                (kind,) = self.rng.choices(kinds, [self.wanted[it] * (5 if "worker" in it else 1) for it in kinds])
                self._say(f"{kind}, while {moment}")
                self.wanted[kind] -= 1
                self._moment = moment
                self._awaited.append((kind, moment, self._strike(kind)))
                if launch.status is not None:
                    return
        expect(launch.status == 0, f"A launch ended by itself, with status {launch.status}: {launch.said[-600:]}")
        self._see_marks()

    def _can_strike(self, kind: str, moment: str) -> bool:
        if "worker" in kind:
            return bool(self.launch.children("runner.system.workers"))
        if kind == "server outage":
            return self._outage_left < 0 and moment != "starting"
        needed = {"damaged checkpoint": 2, "torn metrics line": 1}.get(kind, 0)
        return len(self._checkpoints()) >= needed

    def _strike(self, kind: str) -> Callable[[], object]:
        """Returns the way to see its mark."""
        return {
            "kill -9": self._kill,
            "SIGTERM": self._terminate,
            "dead worker": lambda: self._lose_worker(signal.SIGKILL),
            "hung worker": lambda: self._lose_worker(signal.SIGSTOP),
            "full disk": self._fill_disk,
            "torn metrics line": self._tear_line,
            "damaged checkpoint": self._damage_checkpoint,
            "server outage": self._stop_server,
        }[kind]()

    def _see_marks(self) -> None:
        """A fault that came too late to be noticed, such as one after the last save, is not counted."""
        for kind, moment, has_marked in self._awaited:
            if has_marked():
                self.struck.append((kind, moment))
            else:
                self._say(f"{kind} left no mark")
                self.wanted[kind] += 1
        self._awaited = []

    def _kill(self) -> Callable[[], object]:
        """The uploader dies too, or sends all that the launch wrote, or is still at work when the next begins."""
        workers, fate = (
            self.launch.children("runner.system.workers"),
            self.rng.choice(["dies", "ends", "ends", "lingers"]),
        )
        for process in (*(self.launch.children("tracking.uploader") if fate == "dies" else ()), self.launch.process):
            process.kill()
        expect(self.launch.end() == -signal.SIGKILL, "The launch had ended before it was killed.")
        wait_for(lambda: not any(map(_lives, workers)), "the workers of a killed run to end")
        expect(not self.folder.alive, "A killed run still holds its folder.")
        if fate == "ends":
            self._await_uploaders()
        return lambda: True

    def _terminate(self) -> Callable[[], object]:
        """As a scheduler does it, to every process of the job, or as a user does, to the first."""
        for process in (self.launch.process, *(self.launch.process.children() if self.rng.random() < 0.5 else ())):
            process.terminate()
        self._expect_end(128 + signal.SIGTERM)
        # In the last update there is nothing left to stop. Such a run is compared with the unbroken one at once.
        if self._moment != "starting" and self.folder.state != "finished":
            record = self.folder.record
            expect((record["status"], record["steps"]) == ("stopped", self._saved_step()), "It did not save and stop.")
        return lambda: True

    def _lose_worker(self, number: signal.Signals) -> Callable[[], object]:
        launch, before = self.launch, self.launch.said.count(_REPLACED)
        self.rng.choice(launch.children("runner.system.workers")).send_signal(number)
        return lambda: launch.said.count(_REPLACED) > before

    def _fill_disk(self) -> Callable[[], object]:
        """It counts once the launch has failed and named the cause."""
        launch, room = self.launch, self.rng.choice([0, 4096, 16_384])
        try:
            self.disk.fill(launch.process.pid, room)
            launch.end(meanwhile=lambda: self.disk.fill(launch.process.pid, room))
        finally:
            self.disk.make_room()
        if launch.status == 0:
            return lambda: False
        self._expect_end(1)
        expect("The disk is full" in launch.said, f"A full disk is not named: {launch.said[-600:]}")
        return lambda: True

    def _tear_line(self) -> Callable[[], object]:
        """As after a power cut: what no checkpoint has made durable ends in mid-line, or in zeros."""
        self._kill()
        text = self.folder.metrics_file.read_bytes()
        durable = 0
        with contextlib.suppress(runner.InputError):
            durable = provisional.read_archive(self._checkpoints()[-1], "checkpoint")["metrics_bytes"]
        text += b'{"step": 1999, "episode/return": 1.0, "stage": "train"}'
        torn = text[: self.rng.randrange(durable + 1, len(text))].removesuffix(b"\n")
        self.folder.metrics_file.write_bytes(torn + bytes(self.rng.choice([0, 100])))
        return lambda: True

    def _damage_checkpoint(self) -> Callable[[], object]:
        """After a kill, the newest of two is spoilt. It counts once the next launch has warned of that file."""
        self._kill()
        newest = self._checkpoints()[-1]
        data = bytearray(newest.read_bytes())
        at, how = self.rng.randrange(len(data)), self.rng.choice(["flip", "cut", "empty"])
        data[at] ^= 1 << self.rng.randrange(8)
        newest.write_bytes({"flip": data, "cut": data[:at], "empty": b""}[how])
        return lambda: f"{newest} is damaged" in self.launch.said

    def _stop_server(self) -> Callable[[], object]:
        """Once this launch's uploader has reached it. It comes back at the next moment, or at the one after."""
        resumes = str(len(self.folder.record["resumes"]))

        def is_fed() -> bool:
            runs = self.server.runs(self.name)
            return any((it["status"], it["tags"].get("runner.resumes")) == ("RUNNING", resumes) for it in runs)

        wait_for(is_fed, "the uploader to reach the server")
        self.server.stop()
        self._outage_left, size = self.rng.randint(1, 2), self.folder.metrics_file.stat().st_size
        return lambda: self.folder.metrics_file.stat().st_size > size

    def _expect_end(self, status: int) -> None:
        launch = self.launch
        if launch.status is None:
            launch.end()
        expect(launch.status == status, f"It exited with {launch.status}, not {status}: {launch.said[-600:]}")
        expect("Traceback" not in launch.said, f"It showed a traceback: {launch.said[-600:]}")

    def _tracked(self) -> list[Result]:
        """What MLflow holds. `runner sync` is run only if the last launch did not say that all had arrived."""
        self._see_marks()
        self._await_uploaders()
        self.server.start()
        if f"  mlflow  {self.server.uri}" not in self.launch.said:
            self._say("runner sync")
            self.launch = Launch(["sync", str(self.folder.dir)], self.log)
            self._expect_end(0)
        return [
            Result(run["status"].lower(), run["tags"].get("runner.weights_sha256"), self.server.points(run))
            for run in self.server.runs(self.name)
        ]

    def _await_uploaders(self) -> None:
        wait_for(lambda: not any(map(_lives, self._uploaders)), "the uploaders to end")

    def _checkpoints(self) -> list[Path]:
        return sorted(self.folder.checkpoints.glob("state-*.safetensors"))

    def _saved_step(self) -> int:
        """That of the newest whole checkpoint."""
        for file in reversed(self._checkpoints()):
            with contextlib.suppress(runner.InputError):
                return provisional.read_archive(file, "checkpoint")["policy"]["steps"]
        return 0

    def _resumes(self) -> list[dict[str, Any]]:
        return self.folder.record["resumes"] if self.folder.exists else []

    def _say(self, text: str) -> None:
        with self.log.open("a") as file:
            file.write(f">>> {text}\n")

    def _clear_up(self) -> None:
        if self.launch.status is None:
            self.launch.process.kill()
            self.launch.end()
        for uploader in filter(_lives, self._uploaders):
            uploader.kill()
        self.server.start()


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
