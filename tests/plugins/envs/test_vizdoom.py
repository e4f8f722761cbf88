import contextlib
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import vizdoom
from probing import small
from support import fingerprint, in_pieces, refusal, start, train, wait_until

import runner
from runner_plugins.envs.gym_game import PLAYER

QUICK = (*small("ppo"), "env=vizdoom", "env.screen_size=8", "env.copies=1", "evaluator.max_steps=5", "updater.epochs=1")
SCENARIOS = Path(vizdoom.scenarios_path)


def game(*arguments):
    env = runner.compose(["callbacks=[]", "preset=none", "env=vizdoom", *arguments]).part("env")
    return contextlib.closing(env.cls.make_game(env.settings))


def episode(doom, seed, actions):
    steps = doom.reset(seed)
    for action in actions:
        steps += [] if doom.over else doom.step({PLAYER: action})
    return steps


def test_an_episode_depends_on_its_seed_alone_and_a_timeout_is_no_terminal_state():
    with game("env.screen_size=120") as doom:

        def frames(seed):
            return np.array([it[1] for it in episode(doom, seed, np.random.default_rng(seed).integers(4, size=12))])

        first = [frames(seed) for seed in range(12)]
        assert all(np.array_equal(frames(seed), first[seed]) for seed in reversed(range(12)))
        assert not np.array_equal(first[0][0], first[1][0])
        idle = episode(doom, 0, [0] * 100)
    # The scenario's file: 300 tics, and -1 for each.
    assert (len(idle) - 1, sum(it[2] for it in idle), idle[-1][3:5]) == (75, -300, (False, True))
    assert np.array_equal(idle[-1][1], idle[-2][1]) and os.listdir() == []


@pytest.mark.slow
def test_an_action_holds_up_to_as_many_buttons_as_are_asked_for():
    # Of the scenario's three buttons: none, any one, or any two.
    with game("env.buttons=2") as doom:
        assert doom.spaces(PLAYER)[1].n == 1 + 3 + 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [(), ("env.id=deathmatch", "env.variables=true", "env.grey=true"), ("env.id=take_cover", "env.workers=1")],
    ids=["basic", "axes", "worker"],
)
def test_a_scenario_resumes_in_mid_episode(words):
    pieces = in_pieces(*QUICK, *words, "steps=128", "run_dir=a", stop_after=90)
    assert pieces.record["resumes"][0]["exact"]
    assert fingerprint(pieces) == fingerprint(train(*QUICK, *words, "steps=128", "run_dir=b"))


@pytest.mark.slow
def test_a_changed_map_of_ones_own_is_another_run():
    for suffix in ("cfg", "wad"):
        shutil.copy(SCENARIOS / f"basic.{suffix}", ".")
    settings = (*QUICK, "env.id=basic.cfg", "steps=32")
    first = train(*settings).dir
    assert train(*settings).dir == first
    shutil.copy(SCENARIOS / "simpler_basic.wad", "basic.wad")
    assert train(*settings).dir != first


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_engine_outlasts_a_signal_until_the_run_has_saved_and_never_outlives_it(number):
    process = start(*QUICK, "steps=10_000_000", "callbacks=[]", "run_dir=a")
    wait_until(lambda: Path("a/metrics.jsonl").exists() and runner.RunFolder("a").curve())
    engines = [it for it in psutil.Process(process.pid).children(recursive=True) if "+viz_instance_id" in it.cmdline()]
    words, folder = engines[0].cmdline(), Path(engines[0].cwd())
    for each in [process] if number == signal.SIGKILL else [*engines, process]:
        each.send_signal(number)
    process.wait()
    wait_until(lambda: not any(it.is_running() and it.status() != "zombie" for it in engines) and not folder.exists())
    assert not list(Path("/dev/shm").glob(f"*{words[words.index('+viz_instance_id') + 1]}"))
    assert runner.RunFolder("a").state == ("dead" if number == signal.SIGKILL else "stopped")


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("word", "message"),
    [("env.id=basik", "Did you mean env.id=basic?"), ("env.kwargs.doom_skil=1", "env.kwargs.doom_skil=1 is not a key")],
)
def test_what_vizdoom_does_not_have_is_refused(word, message, capsys):
    assert message in refusal(capsys, "callbacks=[]", "env=vizdoom", word)
