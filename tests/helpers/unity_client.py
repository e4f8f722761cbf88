"""Plays the stand-in at its best with ML-Agents' own client, and prints what that saw. It needs a venv of its own."""

import json
import sys
from collections import defaultdict

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

#: From a behaviour's observations to its continuous and discrete actions.
BEST = {
    "Reach?team=0": lambda seen: (seen[0], None),
    "Pick?team=0": lambda seen: (None, np.stack([it.argmax(1) for it in seen], 1)),
    "Look?team=0": lambda seen: (seen[1], seen[0].sum((2, 3)).argmax(1)[:, None]),
    "Count?team=0": lambda seen: (None, np.zeros((len(seen[0]), 1))),
    "Duel?team=0": lambda seen: (None, np.full((len(seen[0]), 1), 2)),
    "Duel?team=1": lambda seen: (None, np.zeros((len(seen[0]), 1))),
    "Door?team=0": lambda seen: (None, seen[0][:, :1]),
}

engine, parameters, statistics = EngineConfigurationChannel(), EnvironmentParametersChannel(), StatsSideChannel()
engine.set_configuration_parameters(width=32, height=16, time_scale=5)
parameters.set_float_parameter("level", 7)
env = UnityEnvironment(sys.argv[1], seed=3, side_channels=[engine, parameters, statistics], num_areas=2)
env.reset()
seen = {"at_first": sorted(env.behavior_specs)}
running, endings = defaultdict(float), defaultdict(set)
for _ in range(40):
    for name in env.behavior_specs:
        deciding, ended = env.get_steps(name)
        for it in ended.values():
            total = running.pop(it.agent_id, 0) + it.reward + it.group_reward
            endings[name].add((round(float(total), 4), bool(it.interrupted), it.group_id > 0))
        for it in deciding.values():
            running[it.agent_id] += it.reward + it.group_reward
        if len(deciding):
            env.set_actions(name, ActionTuple(*BEST[name](deciding.obs)))
            seen[name] = [it[0].tolist() for it in deciding.obs]
            seen[f"{name} forbids"] = [int(it[0].sum()) for it in deciding.action_mask or ()]
    env.step()
env.close()
seen["endings"] = {name: sorted(it) for name, it in endings.items()}
seen["statistics"] = {key: it[0][1].name for key, it in statistics.get_and_reset_stats().items()}
print(json.dumps(seen))
