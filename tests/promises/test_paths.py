"""Stored files name some classes by module path. Those can never move."""

import importlib
import re

import pytest
from support import train
from surface import CHECKOUT
from teaching import corridor, ranked_games

import runner
from runner import toolkit
from runner.storage.state import _is_record

#: Named in the configs of runs, policies and recorded games.
IN_CONFIGS = {
    "runner_plugins.envs.hidden:Hide",
    "runner_plugins.envs.opposites:Opposites",
    "runner_plugins.envs.walk:Walk",
}
#: Named in the checkpoints of built-in parts.
IN_CHECKPOINTS = {
    "runner.envs.game:Turn",
    "runner.events:Episode",
    "runner.intervals:Counters",
    "runner.steps:Steps",
    "runner.toolkit.moments:Moments",
    "runner.training.collector:Seat",
    "runner.training.collector:Table",
    "runner.training.collector:Tally",
    "runner_plugins.coaches.self_play:Match",
    "runner_plugins.coaches.self_play:Snapshot",
}
#: The other public dataclasses, which anyone's part may hold as state.
PUBLIC = {
    "runner.events:Evaluation",
    "runner.events:Outcome",
    "runner.events:Update",
    "runner.intervals:Interval",
    "runner.schedules:Schedule",
    "runner.toolkit.replay:Sample",
}
HELD = IN_CONFIGS | IN_CHECKPOINTS | PUBLIC
ADD = "Stored files will name these classes by module path, for good. Settle where they live, and list them above."

SMALL = ("preset=none", "env.copies=2", "agent.hidden=[8]", "evaluator.episodes=2", "steps=9999", "stop_after=40")
PPO = ("updater.horizon=8", "updater.epochs=1")
GAMES = ("reward.gail.demos=games", "reward.trex.demos=games", "reward.trex.updates=2", "reward.trex.hidden=[4]")
#: Between them, every built-in part that keeps state.
RUNS = {
    "replay": ("agent=dqn", "updater.warmup=8", "updater.batch_size=4", "updater.prioritised=true"),
    "sac": ("agent=sac", "env=pendulum", "updater.warmup=36", "updater.batch_size=4"),
    "td3": ("agent=td3", "env=pendulum", "updater.warmup=36", "exploration=ornstein_uhlenbeck"),
    "threaded": ("agent=ppo", "trainer=threaded", *PPO, "reward=[env,rnd,curiosity]"),
    "episodes": ("agent=reinforce", "env=cartpole_no_velocity", "trainer.episodes=2"),
    "pool": ("agent=trpo", "trainer=pool", "trainer.workers=1", "trainer.episodes=2"),
    "batched": ("env=vector", "env.id=CartPole-v1", *PPO),
    "self-play": ("experiment=tictactoe_self_play", "coach.self_play.save_every=8", *PPO),
    "curriculum": ("experiment=two_behaviours", *PPO),
    "horde": ("experiment=horde_walk", "updater.horizon=8"),
    "unreal": ("experiment=unreal_pixels",),
    "rewards": (*corridor(), "reward=[gail,trex]", *GAMES, *PPO),
    "bc": (*corridor(), "agent=bc", "trainer.demos=games"),
}


def paths_in(contents):
    return {it.decode() for it in re.findall(rb"\brunner(?:_plugins)?\.[\w.]+:[\w.]+", contents)}


@pytest.mark.parametrize("path", sorted(HELD))
def test_a_class_that_stored_files_name_stays_where_it_is(path):
    module, _, name = path.partition(":")
    try:
        found = getattr(importlib.import_module(module), name).__module__
    except (ModuleNotFoundError, AttributeError):
        found = None
    assert found == module, f"Users' configs or checkpoints name {path}, and would no longer open. Move it back."


def test_every_class_that_a_shipped_config_names_is_held():
    assert paths_in(b"\n".join(it.read_bytes() for it in (CHECKOUT / "conf").rglob("*.yaml"))) <= HELD, ADD


def test_every_public_dataclass_that_can_be_state_is_held():
    public = [getattr(module, name) for module in (runner, toolkit) for name in module.__all__]
    # These describe a launch, and are made anew by each.
    of_a_launch = (runner.Config, runner.Context, runner.Selection, runner.Job, runner.Ending)
    assert {
        f"{it.__module__}:{it.__qualname__}" for it in public if _is_record(it) and it not in of_a_launch
    } <= HELD, ADD


@pytest.mark.parametrize("words", RUNS.values(), ids=RUNS)
def test_every_class_that_a_checkpoint_names_is_held(words):
    if corridor()[1] in words:
        ranked_games("games", corridor(), 4)
    checkpoint = max(train(*SMALL, *words).checkpoints.glob("state-*"))
    named = paths_in(checkpoint.read_bytes())
    assert named & IN_CHECKPOINTS and not named - HELD, ADD
