import sys
from unittest import mock

import gymnasium as gym
import minigrid.wrappers
import numpy as np
import pytest
from probing import SPYING, assert_resumes_after_kill_9, small, spy
from support import command, fingerprint, in_pieces, refusal, train

import runner
from runner.parts.shipped import built_in_folder
from runner_plugins.envs.gym_game import PLAYER

QUICK = (*small("ppo"), "evaluator.max_steps=5", "updater.epochs=1")
TASKS = built_in_folder().glob("env/*.yaml")
FAMILIES = ("minigrid", "box2d", "mujoco", "atari")


def game(*arguments):
    env = runner.compose(["callbacks=[]", *arguments]).part("env")
    return env.cls.make_game(env.settings)


def play(game, actions):
    return [game.step({PLAYER: action})[0] for action in actions]


@pytest.mark.slow
@pytest.mark.parametrize("task", sorted(it.stem for it in TASKS if any(name in it.read_text() for name in FAMILIES)))
def test_every_task_of_a_family_trains_and_resumes(task):
    settings = (*QUICK, f"env={task}", "env.max_episode_steps=20", "steps=128")
    pieces = in_pieces(*settings, "run_dir=a", stop_after=90)
    assert pieces.record["resumes"][0]["exact"]
    assert fingerprint(pieces) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["lunarlander", "bipedalwalker", "hopper", "minigrid_doorkey", "pong"])
def test_each_family_resumes_in_mid_episode(task):
    settings = (*QUICK, f"env={task}", "env.max_episode_steps=40", "env.copies=1", "steps=96", "encoder=identity")
    pieces = in_pieces(*settings, "run_dir=a", stop_after=60)
    assert pieces.record["resumes"][0]["exact"]
    assert fingerprint(pieces) == fingerprint(train(*settings, "run_dir=b"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "steps"), [("lunarlander", 1000), ("hopper", 1000), ("minigrid_doorkey", 1000), ("pong", 400)]
)
def test_each_family_resumes_bit_for_bit_after_kill_9(task, steps):
    assert_resumes_after_kill_9(*QUICK, f"env={task}", "env.copies=1", steps=steps)


@pytest.mark.parametrize(
    ("task", "module", "extra"),
    [
        ("pong", "ale_py", "atari"),
        ("hopper", "mujoco", "mujoco"),
        ("lunarlander", "Box2D", "box2d"),
        ("minigrid_empty", "minigrid", "minigrid"),
    ],
)
def test_a_missing_family_gives_its_install_command(task, module, extra, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in refusal(capsys, f"env={task}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("env=atari", "env.id=ALE/Pnog-v5"), "Did you mean env.id=ALE/Pong-v5?"),
        (("env=pong", "env.kwargs.frameskip=2"), "env.frame_skip"),
        (("env=minigrid", "env.id=CartPole-v1"), "not a MiniGrid env"),
    ],
)
def test_what_does_not_belong_to_a_family_is_refused(arguments, words, capsys):
    assert words in refusal(capsys, "callbacks=[]", *arguments)


@pytest.mark.parametrize(
    ("env_id", "family"),
    [("ALE/Seaquest-v5", "atari"), ("MiniGrid-Empty-8x8-v0", "minigrid"), ("Hopper-v5", "mujoco"), ("Taxi-v4", "gym")],
)
def test_a_bare_id_finds_its_family(env_id, family):
    env = runner.compose([f"env={env_id}"]).part("env")
    assert (env.part, env.settings.id) == (family, env_id)


def test_a_familys_preset_serves_its_tasks():
    config = runner.compose(["agent=ppo", "env=pong"])
    assert (config.preset, config.parts("reward")[0].settings.clip) == ("ppo_atari", 1)


def test_cartpole_without_velocities_shows_the_position_and_the_angle():
    whole, _ = gym.make("CartPole-v1").reset(seed=3)
    assert game("env=cartpole_no_velocity").reset(3)[0][1].tolist() == whole[[0, 2]].tolist()


def test_minigrids_symbols_equal_its_own_one_hot_view():
    theirs = minigrid.wrappers.OneHotPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))
    ours = game("env=minigrid_doorkey")
    theirs.reset(seed=1), ours.reset(1)
    for action in np.random.default_rng(0).integers(6, size=30):
        assert np.array_equal(play(ours, [action])[0][1][:20].transpose(1, 2, 0), theirs.step(action)[0]["image"])


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ((), (21, 7, 7)),
        (("env.view=full",), (21, 9, 9)),
        (("env.pixels=true",), (3, 56, 56)),
        (("env.view=full", "env.pixels=true", "env.tile_size=4"), (3, 28, 36)),
    ],
)
def test_minigrid_shows_its_view_or_the_full_grid_as_symbols_or_pixels(options, shape):
    world = game("env=minigrid", "env.id=MiniGrid-DistShift1-v0", *options)
    assert runner.Spaces(*world.spaces(PLAYER)).observation.encode(world.reset(0)[0][1]).shape == shape


def test_atari_frames_equal_those_of_gymnasiums_preprocessing():
    ours = game("env=breakout", "env.sticky=0", "env.noops=1")
    theirs = gym.wrappers.AtariPreprocessing(gym.make("BreakoutNoFrameskip-v4"), noop_max=1)
    theirs.reset(seed=0), ours.reset(0)
    for action in np.random.default_rng(0).integers(4, size=60):
        (_, frame, reward, *_), expected = play(ours, [action])[0], theirs.step(action)
        assert np.array_equal(frame, expected[0])
        assert reward == expected[1]


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "sticky"), [("ALE/Breakout-v5", 0.25), ("BreakoutNoFrameskip-v4", 0)])
def test_atari_begins_with_1_to_30_idle_frames_and_no_fire_and_sticks_as_its_id_says(name, sticky):
    screen, pressed, counts = game("env=atari", f"env.id={name}").env.unwrapped, [], set()
    screen.ale = mock.Mock(game_over=lambda: False, act=lambda action: pressed.append(action.name) or 0)
    screen._observe = lambda: None
    for seed in range(150):
        screen.reset(seed=seed)
        assert set(pressed) == {"NOOP"}
        counts.add(len(pressed))
        pressed.clear()
    assert (min(counts), max(counts), screen.sticky) == (1, 30, sticky)


def test_an_atari_episode_depends_on_its_seed_alone_and_loads_no_rom(monkeypatch):
    pong, actions = game("env=pong"), np.random.default_rng(0).integers(6, size=40)
    monkeypatch.setattr(type(pong.env.game), "load_game", None)

    def episode(seed):
        return np.array([it[1] for it in pong.reset(seed) + play(pong, actions)]).tobytes()

    first, other, again = episode(1), episode(2), episode(1)
    assert first == again != other


def test_a_lost_life_is_terminal_for_learning_only_and_returns_are_unclipped():
    settings = (*small("reinforce"), *SPYING, "encoder=identity", "env.screen_size=8", "env.copies=1", "updates=1")
    settings += ("env=atari", "env.id=ALE/SpaceInvaders-v5", "evaluator.max_steps=1")
    run = train(*settings)
    steps = spy().seen[0]
    # The game has three lives, and pays at least 5 for an invader.
    assert (steps.terminated.sum(), steps.first.sum(), run.record["episodes"]) == (3, 1, 1)
    assert run.record["recent_return"] == steps.reward.sum() >= 5 * np.count_nonzero(steps.reward) > 0
    train(*settings, "env.terminal_on_life_loss=false")
    assert spy().seen[0].terminated.sum() == 1


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("part", "task", "message"),
    [("gym", "ALE/Pong", "needs its version: env.id=ALE/Pong-v5"), ("vector", "MiniGrid-Empty-5x5-v0", "MissionSpace")],
)
def test_an_installed_familys_ids_are_found_by_a_process_that_has_not_imported_it(part, task, message):
    assert message in command(f"env={part}", f"env.id={task}", "callbacks=[]").stderr
