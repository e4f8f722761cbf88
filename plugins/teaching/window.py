"""A window that shows frames and reads keys: for playing a game, and for choosing the better of two."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import runner
from runner import InputError

from .demos import Demos
from .games import Summary
from .keys import key_name
from .ranking import Verdict
from .recorder import Recorder, replay

_LINE = 26
_SIDE = 512
#: Seconds before a held key repeats, in a game that waits for each key.
_REPEAT_AFTER = 0.3
VERDICTS: dict[str, Verdict] = {"left": "better", "right": "worse", "down": "tie", "space": "skip"}


class QuitError(Exception):
    """The person has asked to stop."""


def has_display() -> bool:
    named = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))
    return named or sys.platform != "linux"


class Window:
    def __init__(self, title: str, extra: str = "teach") -> None:
        """`extra` is the one to install if pygame is missing."""
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self.pygame: Any = runner.require("pygame", extra)
        self.title = title
        #: The keys that are down, the latest last.
        self.held: list[str] = []
        self._clock = self.pygame.time.Clock()
        try:
            if not has_display():
                raise self.pygame.error("there is no display")
            self.pygame.display.init()
        except self.pygame.error as error:
            raise InputError(f"A window cannot be opened: {error}. To play in a browser, use: runner ui") from None

    def show(self, frames: Sequence[np.ndarray], lines: Sequence[str], fps: float) -> list[str]:
        """Draw frames side by side over some text, and wait for the next tick. Returns the keys pressed meanwhile."""
        pygame = self.pygame
        # An env that is closed may shut pygame down.
        pygame.display.init()
        pygame.font.init()
        height, width = frames[0].shape[:2]
        zoom = _SIDE / max(height, width) if max(height, width) > _SIDE * 1.5 else max(1, _SIDE // max(height, width))
        height, width = int(height * zoom), int(width * zoom)
        size = (max(len(frames) * (width + 8) - 8, 600), height + _LINE * len(lines) + 10)
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != size:
            screen = pygame.display.set_mode(size)
            pygame.display.set_caption(self.title)
        screen.fill((30, 30, 30))
        left = (size[0] - len(frames) * (width + 8) + 8) // 2
        for index, frame in enumerate(frames):
            picture = pygame.transform.scale(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (width, height))
            screen.blit(picture, (left + index * (width + 8), 0))
        font = pygame.font.Font(None, 22)
        for index, line in enumerate(lines):
            screen.blit(font.render(line, True, (235, 235, 235)), (8, height + 10 + index * _LINE))
        pygame.display.flip()
        self._clock.tick(fps)
        return self._pressed()

    def close(self) -> None:
        self.pygame.display.quit()

    def _pressed(self) -> list[str]:
        pygame, pressed = self.pygame, []
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                pressed.append("escape")
            elif event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name = key_name(pygame.key.name(event.key))
                self.held = [key for key in self.held if key != name]
                if event.type == pygame.KEYDOWN:
                    self.held.append(name)
                    pressed.append(name)
        return pressed


def play_at_keyboard(recorder: Recorder, count: int, fps: float | None) -> Iterator[Summary]:
    """Yield each game as it is stored, until there are `count`, or Escape is pressed."""
    keys, fps, stored, waited = recorder.keys, fps or recorder.fps, 0, 0
    with contextlib.closing(Window("runner record")) as window:
        while stored < count:
            moves = len(recorder.play.actions)
            state = f"step {moves}" if moves else "it starts with your first key"
            lines = (f"Game {stored + 1} of {count}: {state}", str(keys), "Backspace starts it again. Escape stops.")
            pressed = window.show([recorder.frame()], lines, fps)
            waited = 0 if pressed else waited + 1
            if "backspace" in pressed:
                recorder.begin()
                moves, pressed = 0, pressed[len(pressed) - pressed[::-1].index("backspace") :]
            if keys.real_time:
                # A tap that is over before the next frame still counts.
                turns = [[*pressed, *window.held]] if moves or pressed else []
            else:
                repeats = [window.held] if moves and waited > _REPEAT_AFTER * fps else []
                turns = [[*window.held, key] for key in pressed if key in keys.keys] or repeats
            for held in turns:
                if stored < count and recorder.press(held) and recorder.over:
                    stored += 1
                    yield recorder.finish()
            if "escape" in pressed:
                return


def choose_in_window(window: Window, demos: Demos, new: int, other: int, note: str, fps: float) -> Verdict:
    """Play two games side by side, over and over, until a key says how the left one compares."""
    lines = (
        f"Game {new} on the left, game {other} on the right. {note}",
        "Which is better? Left or Right. Down for a tie, Space to skip the left one, Escape to stop.",
    )
    frames = side_by_side(demos, new, other)
    for pair in itertools.cycle([*frames, *[frames[-1]] * int(fps)]):
        for key in window.show(pair, lines, fps):
            if key == "escape":
                raise QuitError
            if key in VERDICTS:
                return VERDICTS[key]
    raise AssertionError


def side_by_side(demos: Demos, *numbers: int, most: int = 500) -> list[tuple[np.ndarray, ...]]:
    """The games' frames in step, at most about `most` of them. A game that has ended stays, dimmed, on its last."""
    lengths = {game.number: game.length for game in demos.games()}
    stride = -(-max(lengths[number] for number in numbers) // most)
    films = []
    for number in numbers:
        frames = (frame for time, frame in enumerate(replay(demos, number)) if not (lengths[number] - time) % stride)
        films.append([frame[::step, ::step].copy() for frame in frames if (step := -(-max(frame.shape) // 400))])
    ends = [film[-1] // 2 for film in films]
    return [
        tuple(film[time] if time < len(film) else end for film, end in zip(films, ends, strict=True))
        for time in range(max(map(len, films)))
    ]
