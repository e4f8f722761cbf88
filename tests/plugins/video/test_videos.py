"""`+callbacks=video`, and the way of its files to each tracker."""

import io
import sys
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from support import TINY, fingerprint, train, write
from tracker_files import offline_wandb, tensorboard_reader, wandb_run  # noqa: F401
from trackers import empty_store, runs_in, store  # noqa: F401

import runner
from runner.cli.main import run_command

# ruff: noqa: F811

#: Its pictures read a file, draw from the global generator, and change what every copy in their process pays.
LAMP = """
    import pathlib, gymnasium as gym, numpy as np
    class Lamp(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
        metadata, drawn = {"render_modes": ["rgb_array"], "render_fps": 5}, 0
        def __init__(self, render_mode=None): self.render_mode = render_mode
        def reset(self, *, seed=None, options=None):
            self.time = 0
            return np.zeros(1, "f4"), {}
        def step(self, action):
            self.time += 1
            return np.random.rand(1).astype("f4"), float(action + Lamp.drawn), self.time == 4, False, {}
        def render(self):
            Lamp.drawn += np.random.rand() + len(pathlib.Path("SPRITE.TXT".lower()).read_text())
            return np.full((8, 8, 3), 50 * self.time, np.uint8)
"""


def names(folder):
    return sorted(it.name for it in (folder.dir / "videos").iterdir())


@pytest.mark.usefixtures("offline_wandb")
def test_videos_change_nothing_of_the_run_and_reach_every_tracker(store):
    write("lamp.py", LAMP), write("sprite.txt", "*")
    words = (*TINY, "env=gym", "env.id=lamp.py:Lamp", "evaluator.every=64")
    plain, folder = train(*words, "root=plain"), train(*words, "callbacks=[video]")
    assert (fingerprint(folder), folder.record["eval"]) == (fingerprint(plain), plain.record["eval"])
    assert folder.dir.parent.name == plain.dir.parent.name
    assert "sprite" not in (folder.dir / "inputs.json").read_text()
    assert names(folder) == ["eval-0000000064.mp4", "eval-0000000128.mp4", "final-0000000128.mp4"]
    final = folder.dir / "videos/final-0000000128.mp4"
    assert imageio_ffmpeg.count_frames_and_secs(final)[0] == 1 + 4

    assert run_command(["sync", "--to", "mlflow", "--to", "tensorboard", "--to", "wandb"]) == 0
    (mirrored,) = runs_in(store)
    assert (
        Path(store.download_artifacts(mirrored.info.run_id, f"videos/{final.name}")).read_bytes() == final.read_bytes()
    )
    events = tensorboard_reader(folder)
    assert [[it.step for it in events.Images(tag)] for tag in ("eval/video", "final/video")] == [[64, 128], [128]]
    assert Image.open(io.BytesIO(events.Images("final/video")[0].encoded_image_string)).n_frames >= 5
    run = wandb_run(folder)
    assert [row["step"] for row in run.rows if "eval/video.path" in row] == [64, 128]
    (path,) = [row["final/video.path"] for row in run.rows if "final/video.path" in row]
    assert (run.dir / "files" / path).read_bytes() == final.read_bytes()


@pytest.mark.slow
def test_a_finished_run_gets_its_video_when_it_is_run_again():
    train(*TINY)
    folder = train(*TINY, "callbacks=[video]", "callbacks.video.max_steps=3")
    assert imageio_ffmpeg.count_frames_and_secs(folder.dir / "videos/final-0000000128.mp4")[0] == 1 + 3


@pytest.mark.slow
def test_a_resume_removes_the_videos_from_beyond_its_checkpoint():
    folder = train(*TINY, "stop_after=64")
    for step in (64, 96):
        write(folder.dir / f"videos/eval-{step:010d}.mp4", "")
    train(*TINY, "callbacks=[video]")
    assert names(folder) == ["eval-0000000064.mp4", "final-0000000128.mp4"]


@pytest.mark.slow
def test_a_class_from_a_notebook_is_recorded(monkeypatch):
    class Noisy(gym.Wrapper):
        def __init__(self, render_mode=None):
            super().__init__(gym.make("CartPole-v1", render_mode=render_mode))

        def render(self):
            return np.random.randint(256, size=(8, 8, 3))

    monkeypatch.setattr(sys.modules["__main__"], "Noisy", Noisy, raising=False)
    words = (*TINY, "env=gym", "env.id=__main__:Noisy", "evaluator.every=64")
    folder = train(*words, "callbacks=[video]")
    assert (len(names(folder)), fingerprint(folder)) == (3, fingerprint(train(*words, "root=plain")))


@pytest.mark.slow
def test_an_env_without_pictures_is_refused_before_the_first_step():
    write("lamp.py", LAMP.replace("def render", "def unused"))
    with pytest.raises(runner.InputError, match="draws no pictures"):
        train(*TINY, "env=gym", "env.id=lamp.py:Lamp", "callbacks=[video]", "run_dir=run")
    assert runner.RunFolder("run").record["steps"] == 0


@pytest.mark.slow
def test_a_picture_that_fails_later_stops_no_run(capsys):
    write("lamp.py", LAMP.replace("50 * self.time", "1 // (2 - self.time)")), write("sprite.txt", "*")
    assert train(*TINY, "env=gym", "env.id=lamp.py:Lamp", "callbacks=[video]").state == "finished"
    assert "A video was not recorded" in capsys.readouterr().err
