"""Show a policy playing: in a window, or as a video."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import runner
from runner import InputError, provisional

_CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9", ".gif": "gif"}
#: In each video, so that a later one replaces only these.
_MARK = "Written by runner play"
_SMALLEST_SIDE = 256

#: The number of an episode, from 1, and one of its frames.
Shot = tuple[int, Any]


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("play", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run, a checkpoint or a policy file, or a part of a run's name")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings of the env, or seed=7")
    parser.add_argument("--video", metavar="FILE", type=Path, help=f"write one of {', '.join(_CODECS)}")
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
    if file.suffix.lower() not in _CODECS or file.is_dir():
        raise InputError(f"--video {file} must be a file that ends in one of {', '.join(_CODECS)}.")
    if file.is_file() and file.stat().st_size and _MARK.encode() not in file.read_bytes():
        raise InputError(f"{file} exists, and runner play did not write it. Move it, or name another: --video FILE")
    ffmpeg = runner.require("imageio_ffmpeg", "play")
    shots = _shots(options, options.episodes or 1)
    first = next(shots)
    shape, codec = first[1].picture.shape, _CODECS[file.suffix.lower()]
    zoom = max(_SMALLEST_SIDE // min(shape[:2]), 1)
    # Players want even sides. A GIF gets a palette of its own, or else it is speckled.
    finish = "split[a][b];[a]palettegen[p];[b][p]paletteuse" if codec == "gif" else "pad=ceil(iw/2)*2:ceil(ih/2)*2"
    container = "matroska" if file.suffix.lower() == ".mkv" else file.suffix.lower()[1:]
    tag = ["-metadata", f"comment={_MARK}"]
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with provisional.replacing(file.absolute()) as partial:
            partial.touch()
            writer = ffmpeg.write_frames(
                str(partial),
                (shape[1], shape[0]),
                fps=options.fps or first[1].fps,
                codec=codec,
                pix_fmt_out="pal8" if codec == "gif" else "yuv420p",
                quality=None,
                macro_block_size=1,
                ffmpeg_log_level="error",
                output_params=["-vf", f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor,{finish}", *tag, "-f", container],
            )
            with contextlib.closing(writer):
                writer.send(None)
                for _, frame in itertools.chain([first], shots):
                    if frame.picture.shape != shape:
                        raise runner.RunError(f"The env's pictures went from {shape} to {frame.picture.shape}.")
                    writer.send(np.ascontiguousarray(frame.picture))
            if not partial.stat().st_size:
                raise runner.RunError(f"FFmpeg could not write {file}.")
            if codec == "gif":
                # FFmpeg writes no metadata there. A comment block may stand before the last byte.
                frames, comment = partial.read_bytes(), b"\x21\xfe%c%s\0" % (len(_MARK), _MARK.encode())
                partial.write_bytes(frames[:-1] + comment + frames[-1:])
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}. Choose another --video FILE") from None
    print(os.path.relpath(file))
