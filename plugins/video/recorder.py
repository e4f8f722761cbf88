"""Recording a saved policy's episode without touching the run that it is from."""

import contextlib
from pathlib import Path

from runner import InputError, provisional

from .encoding import write_video


class Recorder:
    """Plays in a worker process, beside training. An env that only this process can make is played here."""

    def __init__(self, policy: Path, max_steps: int) -> None:
        """Raises if the policy's env cannot be pictured."""
        self.max_steps = max_steps
        self._worker: provisional.Worker | None = provisional.Worker(f"{__name__}:Player")
        self._busy = False
        try:
            self._worker.receive()
            self._worker.send("play", policy, None, 0)
            self._worker.receive()
        except InputError:
            # Such as a class from a notebook.
            self.close()
            Player().play(policy, None, 0)
        except BaseException:
            self.close()
            raise

    def start(self, policy: Path, video: Path) -> None:
        """The policy file must stay as it is until `wait` returns."""
        if self._worker is None:
            Player().play(policy, video, self.max_steps)
        else:
            self._worker.send("play", policy, video, self.max_steps)
            self._busy = True

    def wait(self) -> None:
        """Raises what went wrong with the last video."""
        if self._worker is not None and self._busy:
            self._busy = False
            # Rendering that hangs must not hold up training for good.
            self._worker.receive(timeout=120 + self.max_steps)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()


class Player:
    def play(self, policy: Path, video: Path | None, max_steps: int) -> None:
        """Without `video`, only the first picture is drawn."""
        # What rendering reads, such as a sprite, is no input of the run, and what it draws is not from its streams.
        with provisional.unwatched(), provisional.OwnGlobals(0, with_torch=True):
            saved = provisional.open_saved(str(policy), ["device=cpu"])
            with contextlib.closing(provisional.frames(saved, 0, max_steps)) as frames:  # type: ignore[type-var]
                if video is None:
                    next(frames)
                else:
                    write_video(frames, video, "Written by Runner's video callback")

    def close(self) -> None:
        pass
