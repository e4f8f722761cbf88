import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pygame
import pytest
import yaml
from support import start, toy, train, wait_until

import runner
from runner.cli.main import run_command
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.keys import KeyMap
from runner_plugins.teaching.recorder import Recorder, replay

SHORT = ("env=pendulum", "env.max_episode_steps=6")


def record(*words, demos="games"):
    assert run_command(["record", f"demos={demos}", *words]) == 0
    return Demos(demos)


def actions(demos, number=0):
    return np.ravel(demos.plays([number])[0].actions).tolist()


@pytest.fixture
def typist(monkeypatch):
    """Puts key events on pygame's own queue, one string of them after each frame: `+left` down, `-left` up."""

    def type_keys(*frames):
        script, flip = iter(frames), pygame.display.flip

        def flip_and_type():
            flip()
            for word in next(script, "+escape").split():
                kind = pygame.KEYDOWN if word[0] == "+" else pygame.KEYUP
                pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(word[1:])))

        monkeypatch.setattr(pygame.display, "flip", flip_and_type)

    return type_keys


def test_minari_itself_loads_the_games_and_their_seeds_reproduce_them():
    record("env=cartpole", "by=random", "episodes=3", demos="é, a=b")
    dataset = minari.MinariDataset("é, a=b/data")
    env = dataset.recover_environment()
    assert (dataset.total_episodes, dataset.storage.metadata["author"]) == (3, {"random"})
    assert dataset.total_steps == sum(len(episode) for episode in dataset)
    for episode, facts in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        seen = [env.reset(seed=facts["seed"])[0], *(env.step(action)[0] for action in episode.actions)]
        assert np.array_equal(seen, episode.observations)
        assert episode.terminations.tolist() == [False] * (len(episode) - 1) + [True]


def test_recorded_games_and_their_ranking_are_of_format_1():
    record(*SHORT, "by=random", "episodes=2").rank([[0], [1]])
    assert minari.MinariDataset("games/data").storage.metadata["runner"]["format"] == 1
    assert yaml.safe_load(Path("games/ranking.yaml").read_text())["format"] == 1


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
@pytest.mark.filterwarnings("ignore")
def test_a_dataset_that_minari_made_loads_by_its_id_and_is_never_changed(form, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    env = gym.make("CartPole-v1")
    seen = np.array([env.reset(seed=5)[0], env.step(1)[0], env.step(0)[0]])
    ends = {"terminations": [False, False], "truncations": [False, True]}
    game = minari.data_collector.EpisodeBuffer(seed=5, observations=seen, actions=[1, 0], rewards=[1.0, 1.0], **ends)
    minari.create_dataset_from_buffers("lab/pole-v0", [game], env=env, author="a script", data_format=form)
    demos = Demos("lab/pole-v0")
    assert [str(game) for game in demos.games()] == ["2 steps, return 2, by a script"]
    (rows,) = demos.rows([0], runner.Spaces(env.observation_space, env.action_space))
    assert np.array_equal(rows["next_observation"], seen[1:]) and rows["action"].tolist() == [1, 0]
    assert len(list(replay(demos, 0))) == 3
    with pytest.raises(runner.InputError, match="not recorded by Runner"):
        demos.delete(0)


def test_a_function_plays_and_later_games_are_new_ones():
    Path("me.py").write_text("def push(observation):\n    return [9.0]\n")
    record(*SHORT, "by=me.py:push", "episodes=1")
    demos = record("by=random", "episodes=1", "player=a coin")
    assert actions(demos) == [2.0] * 6
    assert [(game.number, game.by, game.length) for game in demos.games()] == [(0, "me.py:push", 6), (1, "a coin", 6)]
    assert len({game.seed for game in demos.games()}) == 2


def test_a_saved_policy_plays_as_it_acts_unless_there_is_noise():
    run = train("env=cartpole", "steps=1", "evaluator.episodes=1", "run_dir=run")
    record("env=cartpole", "by=run", "episodes=1")
    clean, noisy = record("by=run", "episodes=1", "noise=1").plays([0, 1])
    policy = runner.load_policy(run.dir)
    assert clean.actions == [policy.act(observation) for observation in clean.observations[:-1]]
    assert noisy.actions != [policy.act(observation) for observation in noisy.observations[:-1]]


def test_random_play_obeys_masks_and_they_are_stored():
    demos = record("env=gym", "env.id=Taxi-v4", "env.max_episode_steps=40", "by=random", "episodes=1")
    env = gym.make("Taxi-v4")
    (rows,) = demos.rows([0], runner.Spaces(env.observation_space, env.action_space), masked=True)
    assert rows["mask"][np.arange(40), rows["action"]].all() and not rows["mask"].all()


def test_an_env_that_draws_from_the_global_generators_repeats_for_a_seed():
    words = (*toy("Untidy"), "by=random", "episodes=1", "max_steps=20")
    one, same, other = (record(*words, f"seed={seed}", demos=name) for name, seed in zip("abc", (1, 1, 2), strict=True))
    assert one.digest([0]) == same.digest([0]) != other.digest([0])


def test_a_held_key_acts_on_every_frame_and_no_key_is_idle(typist):
    typist("", "", "+left", "", "-left", "+right -right", "+left +right", "-right")
    assert actions(record(*SHORT, "episodes=1", "fps=1000")) == [2, 2, 0, -2, -2, 2]


def test_a_game_without_an_idle_action_waits_for_each_key_and_escape_keeps_finished_games(typist):
    typist("+left -left", "+backspace", "+right -right +x", "", "", "+left -left +right -right", "+left -left")
    demos = record("env=cartpole", "env.max_episode_steps=3", "episodes=5", "fps=1000")
    assert [(game.by, actions(demos, game.number)) for game in demos.games()] == [("keyboard", [1, 0, 1])]


def test_keys_come_from_the_command_line_or_a_file_and_chords_win(typist):
    Path("keys.yaml").write_text("a: [0.5]\nidle: [0]\n")
    typist("+a", "+b", "-a", "-b", "", "")
    assert actions(record(*SHORT, "episodes=1", "fps=1000", "keys=keys.yaml", "keys.a+b=1")) == [0.5, 1, 0, 0, 0, 0]


def test_the_built_in_keys_walk_to_a_minigrid_goal():
    import minigrid  # noqa: F401

    env = gym.make("MiniGrid-Empty-5x5-v0")
    env.reset(seed=0)
    keys = KeyMap.for_env(env.unwrapped, env.action_space)
    ends = [env.step(keys.action([key]))[2] for key in ["ArrowUp", "ArrowUp", "ArrowRight", "up", "up"]]
    assert ends == [False] * 4 + [True] and keys.action(["x"]) is None


def test_minigrids_other_keys_do_what_the_manual_says():
    from minigrid.envs import EmptyEnv

    keys = KeyMap.for_env(env := EmptyEnv(), env.action_space)
    done = [env.actions(keys.action([key])).name for key in ("P", "D", " ", "Enter")]
    assert done == ["pickup", "drop", "toggle", "done"]


def test_an_unknown_env_with_up_to_ten_actions_is_played_with_the_digits():
    keys = KeyMap.for_env(object(), gym.spaces.Discrete(10, start=-1))
    assert [keys.action([digit]) for digit in "09"] == [-1, 8]
    with pytest.raises(runner.InputError, match="no built-in keys"):
        KeyMap.for_env(object(), gym.spaces.Discrete(11))


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_keys_pressed_on_an_x_server_are_recorded():
    server = subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"], stdout=subprocess.PIPE, text=True
    )
    with contextlib.ExitStack() as exits:
        exits.callback(server.terminate)
        env = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        process = start("record", "env=cartpole", "env.max_episode_steps=4", "demos=games", "episodes=1", env=env)
        exits.callback(process.kill)

        def type_a_game():
            """Keys are lost until the window is open, so each attempt begins by starting the game again."""
            subprocess.run(["xdotool", "key", "BackSpace", *keys, "sleep", "1"], env=env)
            return process.poll() is not None

        keys = ("Left", "Right", "Right", "Left")
        wait_until(type_a_game)
        assert process.returncode == 0
    assert actions(Demos("games")) == [0, 1, 1, 0]


def test_a_replay_shows_the_frames_that_the_player_saw():
    with contextlib.closing(Recorder(Demos("games"), runner.compose(SHORT))) as recorder:
        seen = [recorder.frame()]
        while not recorder.over:
            assert recorder.press("ArrowLeft")
            seen.append(recorder.frame())
        game = recorder.finish()
    assert np.array_equal(list(replay(Demos("games"), game.number)), seen) and (seen[0] != seen[-1]).any()


def test_a_replay_that_diverges_is_refused():
    demos, file = record(*SHORT, "by=random", "episodes=1"), Path("games/data/0/metadata.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"seed": 1}))
    with pytest.raises(runner.InputError, match="goes another way"):
        list(replay(demos, 0))


def test_games_are_added_whatever_the_way_in_which_a_batch_is_stepped():
    task = ("env=vector", "env.id=CartPole-v1", "by=random", "episodes=1")
    record(*task)
    assert len(record(*task, "env.copies=2", "env.replay_limit=10").games()) == 2


def test_deleting_a_game_keeps_the_numbers_of_the_others_and_a_dataset_without_gaps():
    demos = record(*SHORT, "by=random", "episodes=3")
    demos.rank([[2], [0, 1]])
    last = actions(demos, 2)
    demos.delete(1)
    assert (demos.ranking(), actions(demos, 2)) == ([[2], [0]], last)
    assert minari.MinariDataset("games/data")[1].actions.ravel().tolist() == last
    demos.delete(2)
    assert [game.number for game in record("by=random", "episodes=1").games()] == [0, 3]


@pytest.mark.matrix
@pytest.mark.parametrize("change", ["add", "delete"])
def test_a_crash_at_any_rename_leaves_whole_games(change, monkeypatch):
    record(*SHORT, "by=random", "episodes=2", demos="original")
    for fatal in range(1, 99):
        demos, count = Demos(shutil.copytree("original", f"games{fatal}")), iter(range(1, 99))

        def dying(move, fatal=fatal, count=count):
            return lambda *paths: move(*paths) if next(count) != fatal else signal.default_int_handler(2, None)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            for name in ("rename", "replace"):
                patch.setattr(os, name, dying(getattr(os, name)))
            demos.delete(0) if change == "delete" else run_command(
                ["record", f"demos={demos.dir}", "by=random", "episodes=1"]
            )
        numbers = [game.number for game in demos.games()]
        assert [len(play.actions) for play in demos.plays(numbers)] == [6] * len(numbers)
        if numbers != [0, 1]:
            break
        assert len(record("by=random", "episodes=1", demos=demos.dir).plays([0, 1, 2])) == 3
    assert fatal > 2 and numbers == ([1] if change == "delete" else [0, 1, 2])


@pytest.mark.slow
def test_a_killed_recording_keeps_its_finished_games():
    process = start("record", *SHORT, "demos=games", "by=random", "episodes=100000")
    wait_until(lambda: Path("games/data/3").exists() or process.poll() is not None)
    process.kill()
    announced = process.communicate()[1].count("Game ")
    kept = len(Demos("games").games())
    assert kept >= announced >= 2
    assert len(record("by=random", "episodes=1").plays(range(kept + 1))) == kept + 1


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env=cartpole by=random", "demos=DIR"),
        ("demos=new by=random", "which env"),
        ("demos=new env=cartpole episode=3", "Did you mean episodes?"),
        ("demos=new env=cartpole episodes=0", "at least 1"),
        ("demos=new env=cartpole by=randon", "Did you mean by=random?"),
        ("demos=new env=cartpole by=me.py", "me.py:FUNCTION"),
        ("demos=new env=cartpole by=me.py:wild", "7 is not one of the env's actions"),
        ("demos=new env=cartpole keys.left=2", "keys.left=2 is not one of the env's actions"),
        ("demos=me.py env=cartpole by=random", "me.py cannot be written"),
        ("demos=games env=cartpole by=random", "games/data/metadata.json describes games with"),
        ("demos=games env=pendulum by=random", "env.max_episode_steps=6, and here it is None"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(words, message, capsys):
    Path("me.py").write_text("def wild(observation):\n    return 7\n")
    demos = record(*SHORT, "by=random", "episodes=1")
    assert run_command(["record", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert len(demos.games()) == 1 and not Path("new").exists()


def test_a_dataset_without_its_spaces_is_refused_and_the_code_that_it_names_is_not_run(monkeypatch):
    demos = record(*SHORT, "by=random", "episodes=1")
    Path("trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    metadata = json.loads((file := demos.dir / "data/metadata.json").read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata | {"env_spec": gym.envs.registration.EnvSpec("Trap-v0", "trap:Env").to_json()}))
    with pytest.raises(runner.InputError, match="does not give the spaces"):
        Demos(demos.dir).games()
    assert not Path("sprung").exists()
