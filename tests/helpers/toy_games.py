"""Tiny PettingZoo games whose right answers are known, and an env that shows the parameters that it was given."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

NUMBER = gym.spaces.Box(-100, 100, (1,))


def game(name, **arguments):
    """The arguments that select a game of this file."""
    kwargs = (f"env.kwargs.{key}={value}" for key, value in arguments.items())
    return "env=pettingzoo", f"env.id={__file__}:{name}", *kwargs


class Spaces:
    def observation_space(self, agent):
        return NUMBER

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def show(self):
        return np.array([self.time], np.float32)


class Comings(Spaces, ParallelEnv):
    """Shows the time, which is also the reward of everyone present. A time limit ends it at 6.

    `early` terminates at 2, `late` joins at 3, `slow` is asked only at even times, and `quiet` vanishes at 4.
    """

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early_0", "slow_0", "quiet_0", "steady_0"]
        self.asked = set(self.agents)
        return dict.fromkeys(self.agents, self.show()), {}

    def step(self, actions):
        assert actions.keys() == self.asked
        self.time += 1
        rewards = dict.fromkeys(self.agents, float(self.time))
        terminations = {agent: agent == "early_0" and self.time == 2 for agent in self.agents}
        truncations = dict.fromkeys(self.agents, self.time == 6)
        shown = [*self.agents, *(["late_0"] if self.time == 3 else [])]
        shown = [agent for agent in shown if (agent, self.time) != ("quiet_0", 4)]
        self.agents = [agent for agent in shown if not (terminations.get(agent) or truncations.get(agent))]
        shown = [agent for agent in shown if agent != "slow_0" or self.time % 2 == 0]
        self.asked = set(shown) & set(self.agents)
        return dict.fromkeys(shown, self.show()), rewards, terminations, truncations, {}


class Alternate(Spaces, AECEnv):
    """Four moves in turn. Move n pays its player n, and the other player 10 n."""

    possible_agents = ("first", "second")

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.show()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.time += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: self.time * (1 if agent == mover else 10) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.time == 4)
        self.agent_selection = self.possible_agents[self.time % 2]


class Masked(Alternate):
    """Both players are told, in `info`, to take only the first action."""

    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.infos = {agent: {"action_mask": np.array([1, 0], np.int8)} for agent in self.agents}


class Crowd(Spaces, ParallelEnv):
    """Each of `names` is paid its own action, for `length` steps. Its 100th step raises if the file `fault` exists."""

    def __init__(self, names=("red_0", "blue_0"), length=4, odd=None, fault=None):
        self.possible_agents, self.length, self.odd, self.fault, self.age = list(names), length, odd, fault, 0

    def action_space(self, agent):
        return gym.spaces.Discrete(3 if agent == self.odd else 2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, self.show()), {}

    def step(self, actions):
        self.time, self.age = self.time + 1, self.age + 1
        if self.fault and self.age == 100 and Path(self.fault).exists():
            raise OSError("the simulator is gone")
        agents, done = self.agents, self.time == self.length
        self.agents = [] if done else agents
        return dict.fromkeys(agents, self.show()), actions, dict.fromkeys(agents, done), {}, {}


class Visitor(Crowd):
    """`guest_0` plays only in a copy's first three episodes. That count is state which no replay would bring back."""

    episodes = 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        self.time, self.agents = 0, ["red_0", "guest_0"] if self.episodes <= 3 else ["red_0"]
        return dict.fromkeys(self.agents, self.show()), {}

    def state_dict(self):
        return {"episodes": self.episodes, "time": self.time, "agents": self.agents}

    def load_state_dict(self, state):
        vars(self).update(state)


class Secret(Spaces, ParallelEnv):
    """Never ends. Both players are paid `base` plus `stake` times a coin of ±1, which only the global state shows."""

    possible_agents = ("mate_0", "mate_1")

    def __init__(self, base=0.0, stake=1.0):
        self.base, self.stake, self.time = base, stake, 0

    def state(self):
        return np.array([self.coin], np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        return self.toss(), {}

    def toss(self):
        self.coin = self.rng.choice([-1.0, 1.0])
        return dict.fromkeys(self.agents, self.show())

    def step(self, actions):
        rewards = dict.fromkeys(self.agents, self.base + self.stake * self.coin)
        return self.toss(), rewards, {}, {}, {}


class Paid(gym.Env):
    """Each of its `length` steps pays `options["pay"]`."""

    observation_space = NUMBER
    action_space = gym.spaces.Discrete(2)
    length = 1

    def reset(self, *, seed=None, options=None):
        self.wage, self.time = (options or {}).get("pay", 0.0), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), self.wage, self.time == self.length, False, {}
