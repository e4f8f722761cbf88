"""Frames as pictures that a browser shows by itself. This runs in a worker."""

import base64
import contextlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner import provisional
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.recorder import replay

_SIDE = 480
_MOST_FRAMES = 200
_MOST_STEPS = 1000
_LAST_FRAME_MS = 900


class Films:
    def __init__(self) -> None:
        draw_off_screen()

    def episode(self, policy: Path, working_dir: str, episode: int) -> dict[str, Any]:
        """A saved policy playing one episode, in the folder that its run's paths lead from."""
        with contextlib.chdir(working_dir if os.path.isdir(working_dir) else "."):
            saved = provisional.open_saved(str(policy), ["device=cpu"])
            film = Film()
            for frame in provisional.frames(saved, episode, _MOST_STEPS):
                film.add(frame.picture)
        length = f"the first {frame.step:,} steps" if frame.step == _MOST_STEPS else f"{frame.step:,} steps"
        caption = f"The policy at step {saved.steps:,}: return {frame.total_reward:.4g} in {length}"
        return {"film": film.address(frame.fps), "caption": caption}

    def game(self, folder: Path, number: int) -> str:
        film = Film(replay(Demos(folder), number))
        # About five seconds, but slow enough to follow each move of a short game.
        return film.address(min(max(film.count / 5, 4), 50))


class Film:
    """Keeps every frame, then every second one, and so on, so that a long episode makes no larger a film."""

    def __init__(self, pictures: Iterable[np.ndarray] = ()) -> None:
        self.kept: list[Image.Image] = []
        self.count, self.stride = 0, 1
        for picture in pictures:
            self.add(picture)

    def add(self, picture: np.ndarray) -> None:
        if self.count % self.stride == 0:
            self.kept.append(_fitted(picture))
        if len(self.kept) > _MOST_FRAMES:
            self.kept, self.stride = self.kept[::2], self.stride * 2
        self.count, self.last = self.count + 1, picture

    def address(self, fps: float) -> str:
        """An animated image that loops, and rests on its last frame."""
        # Browsers slow down frames that are shorter than 20 ms.
        durations = [max(20, round(1000 * self.stride / fps))] * len(self.kept) + [_LAST_FRAME_MS]
        rest = [*self.kept[1:], _fitted(self.last)]
        return _address(self.kept[0], save_all=True, append_images=rest, duration=durations, loop=0)


def draw_off_screen() -> None:
    """Many envs draw with pygame, which otherwise greets the terminal and looks for a screen and speakers."""
    quiet = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    os.environ.update(quiet | os.environ)


def still(picture: np.ndarray) -> str:
    return _address(_fitted(picture))


def _fitted(picture: np.ndarray) -> Image.Image:
    image = Image.fromarray(picture).convert("RGB")
    if (zoom := _SIDE // max(image.size)) > 1:
        return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    return image.reduce(max(image.size) // (2 * _SIDE) + 1)


def _address(image: Image.Image, **options: Any) -> str:
    data = io.BytesIO()
    image.save(data, "WEBP", quality=90, method=0, **options)
    return f"data:image/webp;base64,{base64.b64encode(data.getvalue()).decode()}"
