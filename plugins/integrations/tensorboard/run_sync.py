"""One run folder's event file. It is appended to, and written anew when a resume has cut the metrics back."""

import contextlib
import io
import os
import subprocess
import textwrap
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

import runner
from runner import provisional
from runner_plugins.tracking.contents import (
    Video,
    digest_before,
    has_begun,
    progress_of,
    sole_sender,
    values_of,
    videos_of,
)

_NAME = "events.out.tfevents.{}.runner"
#: TensorBoard plays only GIFs, and holds them in memory, so they are made small.
_TO_GIF = "fps=15,scale='min(320,iw)':-1,split[a][b];[a]palettegen[p];[b][p]paletteuse"


class _Cursor(msgspec.Struct):
    """What the first `size` bytes of the event file hold. Any after them are from an update that was cut short."""

    file: str
    size: int = 0
    offset: int = 0
    digest: str = "none"
    videos: list[str] = []


class RunSync:
    def __init__(self, folder: runner.RunFolder) -> None:
        self.folder, self.dir, self.cursor_file = folder, folder.dir / "tensorboard", folder.dir / ".tensorboard.json"
        self._seen: Any = None

    def update(self) -> None:
        if not has_begun(self.folder) or (progress := progress_of(self.folder)) == self._seen:
            return
        with sole_sender(self.folder, "tensorboard"):
            self.dir.mkdir(exist_ok=True)
            videos = videos_of(self.folder)
            cursor = self._valid_cursor(videos) or self._start_anew()
            self._append(cursor, self._rows(cursor))
            for video in videos:
                if video.version not in cursor.videos:
                    cursor.videos.append(video.version)
                    self._append(cursor, iter([_video_event(video)]))
        self._seen = progress

    def close(self) -> None:
        pass

    def _valid_cursor(self, videos: list[Video]) -> _Cursor | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            cursor = msgspec.json.decode(self.cursor_file.read_bytes(), type=_Cursor)
            if (
                any(it.name == cursor.file and it.stat().st_size >= cursor.size for it in self.dir.iterdir())
                and cursor.digest == digest_before(self.folder, cursor.offset)
                and set(cursor.videos) <= {video.version for video in videos}
            ):
                return cursor
        return None

    def _start_anew(self) -> _Cursor:
        # An open TensorBoard moves on to a file whose name sorts later, and there START makes it drop its points.
        cursor, now = _Cursor(_NAME.format(f"{time.time():.6f}")), time.time()
        for earlier in self.dir.glob(_NAME.format("*")):
            # It would never move on from a file that was deleted.
            os.truncate(earlier, 0)
        config = provisional.as_yaml(provisional.conceal(self.folder.config))
        head = [
            Event(wall_time=now, file_version="brain.Event:2"),
            Event(wall_time=now, step=0, session_log=SessionLog(status=SessionLog.START)),
            Event(wall_time=now, step=0, summary=text_pb("config", textwrap.indent(config, "    "))),
        ]
        self._append(cursor, iter(head))
        return cursor

    def _rows(self, cursor: _Cursor) -> Iterator[Event]:
        start = cursor.offset
        for row, cursor.offset in self.folder.metrics(start):
            values = [Summary.Value(tag=key, simple_value=value) for key, value in values_of(row).items()]
            yield Event(wall_time=row.get("timestamp", 0) / 1000, step=row["step"], summary=Summary(value=values))
        if cursor.offset != start:
            cursor.digest = digest_before(self.folder, cursor.offset)

    def _append(self, cursor: _Cursor, events: Iterator[Event]) -> None:
        with (self.dir / cursor.file).open("ab") as file:
            if file.tell() > cursor.size:
                file.truncate(cursor.size)
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
            size = file.seek(0, os.SEEK_END)
        if size != cursor.size:
            cursor.size = size
            provisional.write_json(self.cursor_file, msgspec.to_builtins(cursor), durable=False)


def _video_event(video: Video) -> Event:
    ffmpeg = runner.require("imageio_ffmpeg", "play").get_ffmpeg_exe()
    command = [ffmpeg, "-nostdin", "-v", "error", "-i", str(video.file), "-vf", _TO_GIF, "-f", "gif", "-"]
    done = subprocess.run(command, capture_output=True)
    if done.returncode or not done.stdout:
        raise runner.RunError(f"FFmpeg cannot read {video.file}. Delete that file.")
    width, height = Image.open(io.BytesIO(done.stdout)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=done.stdout)
    summary = Summary(value=[Summary.Value(tag=video.key, image=image)])
    return Event(wall_time=video.file.stat().st_mtime, step=video.step, summary=summary)
