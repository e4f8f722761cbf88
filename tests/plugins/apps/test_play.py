from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from support import toy, train

from runner.cli.main import run_command

QUICK = ("steps=16", "updater.horizon=2", "evaluator.episodes=1")
LAMP = """
import gymnasium as gym, numpy as np

class Lamp(gym.Env):
    "Five steps, each brighter by 40, on a canvas with odd sides."
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, 2.0, self.time == 5, False, {}

    def render(self):
        return np.full((7, 9, 3), 40 * self.time, np.uint8)
"""


@pytest.fixture
def lamp():
    Path("lamp.py").write_text(LAMP)
    return str(train("env=gym", "env.id=lamp.py:Lamp", *QUICK).dir)


@pytest.mark.parametrize("name", ["my films/a=1.mp4", "a.gif", "a.webm"])
def test_a_video_holds_every_frame_of_each_episode_at_the_envs_pace(lamp, name, capsys):
    assert run_command(["play", lamp, "--video", name, "--episodes", "2"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["episode 2: return 10 in 5 steps", name]
    facts, *frames = imageio_ffmpeg.read_frames(name)
    assert facts["fps"] == pytest.approx(5, abs=0.1)
    assert [np.median(np.frombuffer(it, np.uint8)) for it in frames] == pytest.approx([*range(0, 240, 40)] * 2, abs=4)


def test_a_window_shows_the_episode_until_escape(lamp, monkeypatch):
    import pygame

    seen = []

    def look():
        screen = pygame.display.get_surface()
        seen.append(screen.get_at((screen.get_width() // 2, 100)).r)
        if key := {2: pygame.K_SPACE, 4: pygame.K_SPACE, 9: pygame.K_ESCAPE}.get(len(seen)):
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))

    monkeypatch.setattr(pygame.display, "flip", look)
    assert run_command(["play", lamp, "--fps", "1000"]) == 0
    assert seen == [0, 40, 40, 40, 80, 120, 160, 200, 0]


def test_bad_input_is_refused_and_leaves_no_file(lamp, capsys, monkeypatch):
    blind = str(train(*toy("Clock"), *QUICK).dir)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    for words, fix in [
        ([lamp], "--video"),
        ([lamp, "--video", "a.txt"], ".mp4"),
        ([lamp, "--video", "lamp.py/a.mp4"], "cannot be written"),
        ([lamp, "--video", "a.mp4", "--episodes", "0"], "above 0"),
        ([blind, "--video", "a.mp4"], "render"),
    ]:
        assert run_command(["play", *words]) == 2
        assert fix in capsys.readouterr().err
    assert not list(Path().glob("*a.mp4*"))
