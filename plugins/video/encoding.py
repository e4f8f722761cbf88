"""Writing frames as a video file, through FFmpeg."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import runner
from runner import provisional

CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9", ".gif": "gif"}
_SMALLEST_SIDE = 256


def write_video(frames: Iterator[Any], file: Path, comment: str, fps: float | None = None) -> None:
    """`frames` are those of `provisional.frames`. The file appears only once it is whole."""
    ffmpeg, first = runner.require("imageio_ffmpeg", "play"), next(frames)
    shape, codec = first.picture.shape, CODECS[file.suffix.lower()]
    zoom = max(_SMALLEST_SIDE // min(shape[:2]), 1)
    # Players want even sides. A GIF gets a palette of its own, or else it is speckled.
    finish = "split[a][b];[a]palettegen[p];[b][p]paletteuse" if codec == "gif" else "pad=ceil(iw/2)*2:ceil(ih/2)*2"
    container = "matroska" if file.suffix.lower() == ".mkv" else file.suffix.lower()[1:]
    tag = ["-metadata", f"comment={comment}"]
    file.parent.mkdir(parents=True, exist_ok=True)
    with provisional.replacing(file.absolute()) as partial:
        partial.touch()
        writer = ffmpeg.write_frames(
            str(partial),
            (shape[1], shape[0]),
            fps=fps or first.fps,
            codec=codec,
            pix_fmt_out="pal8" if codec == "gif" else "yuv420p",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=["-vf", f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor,{finish}", *tag, "-f", container],
        )
        with contextlib.closing(writer):
            writer.send(None)
            for frame in itertools.chain([first], frames):
                if frame.picture.shape != shape:
                    raise runner.RunError(f"The env's pictures went from {shape} to {frame.picture.shape}.")
                writer.send(np.ascontiguousarray(frame.picture))
        if not partial.stat().st_size:
            raise runner.RunError(f"FFmpeg could not write {file}.")
        if codec == "gif":
            # FFmpeg writes no metadata there. A comment block may stand before the last byte.
            blocks, block = partial.read_bytes(), b"\x21\xfe%c%s\0" % (len(comment), comment.encode())
            partial.write_bytes(blocks[:-1] + block + blocks[-1:])
