"""The process that holds a sweep's lock, runs its command, passes a pause on to it, and notes how it ended.

It reads the sweep's record from its input, and answers on its output whether it has begun.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from runner import provisional

LOCK, PAUSE, STATUS = "sweep.lock", "pause", "status"
BEGUN, BUSY = b"begun", b"busy"


def main(folder: Path, words: list[str]) -> None:
    record = json.load(sys.stdin)
    try:
        # Whoever looks whether it is held holds it for a moment.
        with provisional.locked(folder / LOCK, timeout=1):
            provisional.write_json(folder / "command.json", record)
            for name in (PAUSE, STATUS):
                (folder / name).unlink(missing_ok=True)
            os.write(1, BEGUN)
            os.dup2(2, 1)
            (folder / STATUS).write_text(str(_run(folder, words)))
    except provisional.LockHeldError:
        os.write(1, BUSY)


def _run(folder: Path, words: list[str]) -> int:
    command, told = subprocess.Popen([sys.executable, "-P", "-m", "runner", *words], stdin=subprocess.DEVNULL), False
    while True:
        # Only once: a second signal would end its runs unsaved.
        if not told and (told := (folder / PAUSE).exists()):
            command.terminate()
        try:
            return command.wait(0.2)
        except subprocess.TimeoutExpired:
            continue


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
