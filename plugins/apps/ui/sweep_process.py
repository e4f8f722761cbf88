"""The process that holds a sweep's lock, runs its command, passes a pause on to it, and notes how it ended."""

import subprocess
import sys
from pathlib import Path

PAUSE, STATUS = "pause", "status"


def main(folder: Path, words: list[str]) -> None:
    command, told = subprocess.Popen([sys.executable, "-P", "-m", "runner", *words]), False
    while command.returncode is None:
        # Only once: a second signal would end its runs unsaved.
        if not told and (told := (folder / PAUSE).exists()):
            command.terminate()
        try:
            command.wait(0.2)
        except subprocess.TimeoutExpired:
            continue
    (folder / STATUS).write_text(str(command.returncode))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
