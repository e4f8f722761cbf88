"""Agents and updaters are made from two spaces, and matched by a protocol."""

import subprocess
import sys
from pathlib import Path
from typing import Protocol

import gymnasium as gym
import numpy as np
import pytest
import torch
from probing import CONTINUOUS
from support import write

import runner
from runner.cli.main import run_command
from runner.parts.registry import load_registry
from runner_plugins.algorithms.agents.stochastic import Stochastic
from runner_plugins.algorithms.dqn import DQN
from runner_plugins.algorithms.ppo import PPO

CHECKOUT = Path(__file__).parents[2]
VECTORS, CHOICES, REALS = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2), gym.spaces.Box(-1, 1, (2,))
DEMONS = {"demons": {"paid": {"cumulant": "reward", "continuation": 0.9, "policy": "behaviour"}}}
#: Each agent's actions, exploration and settings, and the updaters that can train it.
AGENTS = {
    "stochastic": (CHOICES, "own", {}, {"ppo", "a2c", "trpo", "reinforce", "bc", "iql", "poca"}),
    "action_values": (CHOICES, "epsilon_greedy", {}, {"dqn"}),
    "quantiles": (CHOICES, "epsilon_greedy", {}, {"dqn", "qrdqn"}),
    "deterministic": (REALS, "gaussian", {}, {"ddpg", "td3", "td3bc"}),
    "squashed": (REALS, "own", {}, {"sac", "tqc", "crossq", "droq"}),
    "renormalised": (REALS, "own", {}, {"sac", "tqc", "crossq", "droq"}),
    "horde": (CHOICES, "epsilon_greedy", DEMONS, {"horde"}),
    "random": (CHOICES, "own", {}, set()),
}
UPDATERS = sorted({name for *_, names in AGENTS.values() for name in names})


def made(name, **parts):
    actions, exploration, settings, _ = AGENTS[name]
    context = runner.make_context(VECTORS, actions, exploration=exploration, **parts)
    return context, context.make("agent", name, **settings)


def weights(agent):
    return torch.cat([it.detach().flatten() for it in agent.parameters()])


def test_the_table_has_every_built_in_agent_and_updater():
    own = {key for key, entry in load_registry().entries.items() if entry.package == "rl-runner"}
    listed = {("agent", name) for name in AGENTS} | {("updater", name) for name in UPDATERS}
    assert {key for key in own if key[0] in ("agent", "updater")} == listed


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_is_trained_by_its_own_updaters_and_refused_by_the_others(name):
    for updater_name in UPDATERS:
        context, agent = made(name)
        if updater_name not in AGENTS[name][3]:
            with pytest.raises(runner.InputError, match=f"updater={updater_name} needs an agent that offers"):
                context.make("updater", updater_name, agent)
            continue
        settings = {"warmup": 0, "batch_size": 8} if updater_name in ("dqn", "qrdqn", *CONTINUOUS) else {}
        updater, before = context.make("updater", updater_name, agent, **settings), weights(agent)
        updater.observe(context.random_steps(agent, 16))
        # TD3 moves its policy in every second update, and CrossQ in every third.
        for _ in range(3):
            assert updater.update()
        assert not torch.equal(weights(agent), before), updater_name


def test_settings_that_are_written_by_hand_are_converted_and_checked():
    context = runner.make_context(VECTORS, CHOICES, encoder="lstm")
    agent = Stochastic(Stochastic.Settings(hidden=[8]), context)
    updater = PPO(PPO.Settings(lr="linear:0.5:0", epochs=1, gamma=0.5), agent, context)
    updater.observe(context.random_steps(agent))
    assert updater.update()["lr"] == 0.5 and context.config.part("updater").settings.gamma == 0.5
    with pytest.raises(runner.InputError, match=r"updater\.gamma"):
        PPO(PPO.Settings(gamma=2), agent, context)
    with pytest.raises(runner.InputError, match="is no QFunction: its class lacks values"):
        DQN(DQN.Settings(), agent, context)


def test_a_behaviour_runs_the_reward_signals_and_auxiliary_losses_too():
    parts = {"agent": "stochastic", "updater": "a2c", "reward": ["env", "rnd"], "aux": "value_replay"}
    context = runner.make_context(VECTORS, CHOICES, **parts)
    behaviour = runner.Behaviour(context)
    for seed in range(8):
        behaviour.observe(context.random_steps(behaviour.agent, seed=seed))
        metrics = behaviour.update()
    assert {key.partition("/")[0] for key in metrics} == {"train", "reward", "aux"}


@pytest.mark.parametrize(
    ("parts", "make", "fix"),
    [
        ({}, ("agent", "action_values"), "These would work: exploration=epsilon_greedy"),
        ({}, ("agent", "deterministic"), "takes continuous actions"),
        ({}, ("agnt", "random"), "Did you mean agent?"),
        ({"encodr": "mlp"}, (), "Did you mean encoder?"),
        ({"encoder": {"hidden": [4]}}, (), "needs a name"),
    ],
)
def test_a_mistake_is_refused_as_in_a_run(parts, make, fix):
    with pytest.raises(runner.InputError, match=fix):
        runner.make_context(VECTORS, CHOICES, **parts).make(*make)


def test_the_seed_decides_the_weights_and_the_steps():
    (one, first), (same, second), (_, other) = (made("stochastic", seed=seed) for seed in (1, 1, 2))
    assert torch.equal(weights(first), weights(second)) and not torch.equal(weights(first), weights(other))
    assert np.array_equal(one.random_steps(first).observation, same.random_steps(second).observation)


def test_a_users_own_protocol_is_read_by_the_check():
    class HasTemperature(runner.StochasticPolicy, Protocol):
        temperature: float

    class Annealing(runner.Updater[HasTemperature]):
        pass

    class Warm(Stochastic):
        temperature: float

    context, agent = made("stochastic")
    with pytest.raises(runner.InputError, match="is no HasTemperature: its class lacks temperature"):
        Annealing(Annealing.Settings(), agent, context)
    agent = Warm(Warm.Settings(), context)
    assert Annealing(Annealing.Settings(), agent, context).agent is agent


def test_needs_and_offers_in_words_match_the_protocols():
    class InWords(runner.Updater):
        needs = "distributions"

    class Promises(runner.Agent):
        offers = "action values"

    context, agent = made("stochastic", encoder="mlp")
    assert (agent.offers, PPO.needs) == ("distributions", "distributions")
    InWords(InWords.Settings(), agent, context)
    agent = Promises(Promises.Settings(), context)
    DQN(DQN.Settings(), agent, context)
    with pytest.raises(runner.InputError, match="needs an agent that offers distributions"):
        InWords(InWords.Settings(), agent, context)


def test_the_test_of_a_new_plugin_passes_without_hydra():
    assert run_command(["new-plugin", "demo"]) == 0
    code = (
        "import sys, test_demo; test_demo.test_it_learns_to_take_the_action_that_pays(); print('hydra' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd="demo", capture_output=True, text=True, check=False)
    assert done.stdout == "False\n", done.stderr


@pytest.mark.slow
def test_mypy_rejects_the_wrong_pairings_and_no_others():
    marked = Path(__file__).with_name("pairings.py").read_text()
    Path("bare.py").write_text(marked.replace("# type: ignore", "#"))
    words = [sys.executable, "-m", "mypy", "runner", "plugins", Path("bare.py").absolute()]
    report = subprocess.run(words, cwd=CHECKOUT, capture_output=True, text=True, check=False).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if "bare.py" in line and ": error:" in line}
    assert found == {number for number, line in enumerate(marked.splitlines(), 1) if "# type: ignore" in line}


def test_the_modules_of_a_part_that_another_has_built_are_in_eval_mode_outside_an_update():
    write(
        "nested.py",
        """
        import runner, torch

        class Inner(runner.Part):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                self.dropout = torch.nn.Dropout()

        class Outer(runner.RewardSignal):
            def __init__(self, settings, agent, context):
                super().__init__(settings, agent, context)
                self.inner = context.build(context.config.part("inner"))

        @runner.hookimpl
        def runner_register(registry):
            registry.add_kind("inner", Inner, key="inner")
            registry.add("inner", "plain", Inner)
            registry.add("reward", "outer", Outer)
        """,
    )
    parts = {"agent": "stochastic", "updater": "ppo", "reward": "outer", "inner": "plain"}
    behaviour = runner.Behaviour(runner.make_context(VECTORS, CHOICES, plugins=["nested.py"], **parts))
    assert not behaviour.updater.reward.parts["outer"].inner.dropout.training


@pytest.mark.parametrize("optimiser", [None, "torch.optim.AdamW"])
def test_an_updaters_parameters_are_those_of_its_modules_and_not_of_its_optimiser(optimiser):
    context, agent = made("stochastic")
    updater = context.make("updater", "ppo", agent, optimiser=optimiser)
    assert set(updater.parameters()) == set(updater.critic.parameters()) != set()
