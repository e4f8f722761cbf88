import pytest
from support import toy, train

import runner
from runner import provisional


def test_an_episode_has_a_frame_for_its_start_and_for_each_step():
    saved = provisional.open_saved(str(train("env=cartpole", "steps=256", "evaluator.episodes=1").dir))
    film = list(provisional.frames(saved))
    # CartPole pays 1 a step, and draws 600 × 400 pixels 50 times a second.
    assert [(frame.step, frame.total_reward) for frame in film] == [(step, step) for step in range(len(film))]
    assert (film[-1].picture.shape, film[-1].fps) == ((400, 600, 3), 50)
    assert (film[0].picture != film[-1].picture).any()
    assert len(list(provisional.frames(saved, most_steps=3))) == 4


def test_an_env_that_cannot_draw_says_so():
    run = train(*toy("Constant"), "env.kwargs.length=2", "updater.horizon=8", "steps=64")
    with pytest.raises(runner.InputError, match="draws no pictures"):
        next(provisional.frames(provisional.open_saved(str(run.dir))))


def test_a_description_shows_the_values_that_a_run_would_use():
    described = provisional.describe(["agent=ppo", "env=cartpole", "updater.epochs=3"])
    settings = {it["key"]: it for key in described["keys"].values() for part in key["parts"] for it in part["settings"]}
    assert (settings["updater.gamma"]["value"], settings["updater.epochs"]["value"]) == (0.98, 3)
    assert settings["agent.normalise"]["choices"] == [True, False]
    assert "pendulum" in described["keys"]["env"]["options"]
