"""Show a policy playing: in a window, or as a video."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional
from runner_plugins.video.encoding import CODECS, write_video

#: In each video, so that a later one replaces only these.
_MARK = "Written by runner play"

#: The number of an episode, from 1, and one of its frames.
Shot = tuple[int, Any]


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("play", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run, a checkpoint or a policy file, or a part of a run's name")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings of the env, or seed=7")
    parser.add_argument("--video", metavar="FILE", type=Path, help=f"write one of {', '.join(CODECS)}")
    parser.add_argument("--episodes", metavar="N", type=int, help="default: 1 in a video; in a window, until Escape")
    parser.add_argument("--fps", metavar="N", type=float, help="steps a second (default: the env's own)")
    parser.add_argument("--max-steps", metavar="N", type=int, default=10_000, help="cut an episode here")
    options = parser.read(words)
    for flag in ("episodes", "fps", "max_steps"):
        if (value := getattr(options, flag)) is not None and not 0 < value < 1e9:
            raise InputError(f"--{flag.replace('_', '-')} must be above 0, not {value}.")
    if options.video is None:
        _show(options)
    else:
        _film(options, options.video.expanduser())


def _shots(options: Any, episodes: int | None) -> Iterator[Shot]:
    saved = provisional.open_saved(options.run, options.overrides)
    for number in itertools.islice(itertools.count(1), episodes):
        for frame in provisional.frames(saved, number - 1, options.max_steps):
            yield number, frame
        cut = ", cut by --max-steps" if frame.step == options.max_steps else ""
        print(f"episode {number}: return {frame.total_reward:.4g} in {frame.step:,} steps{cut}", flush=True)


def _show(options: Any) -> None:
    from runner_plugins.teaching.window import Window, has_display

    if not has_display():
        raise InputError(f"There is no display for a window. Write a video: runner play {options.run} --video play.mp4")
    with contextlib.closing(Window("runner play", extra="play")) as window:
        for number, frame in _shots(options, options.episodes):
            facts = f"Episode {number}, step {frame.step:,}, return {frame.total_reward:.4g}"
            paused = None
            while paused is not False:
                keys = window.show([frame.picture], (facts, "Space pauses. Escape closes."), options.fps or frame.fps)
                if "escape" in keys:
                    return
                paused = bool(paused) != ("space" in keys)


def _film(options: Any, file: Path) -> None:
    if file.suffix.lower() not in CODECS or file.is_dir():
        raise InputError(f"--video {file} must be a file that ends in one of {', '.join(CODECS)}.")
    if file.is_file() and file.stat().st_size and _MARK.encode() not in file.read_bytes():
        raise InputError(f"{file} exists, and runner play did not write it. Move it, or name another: --video FILE")
    try:
        write_video((frame for _, frame in _shots(options, options.episodes or 1)), file, _MARK, options.fps)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}. Choose another --video FILE") from None
    print(os.path.relpath(file))
