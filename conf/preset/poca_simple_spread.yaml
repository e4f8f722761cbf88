# @package _global_
# Its players are one group. PettingZoo does not say so, and each would be a team of its own.
env: {teams: {agent_*: all}}
updater: poca
