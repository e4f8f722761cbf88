import numpy as np
import runner


class Leftward(runner.Cumulant):  # runner.Continuation is the same, with values from 0 to 1
    def __call__(self, batch):  # observation, action, reward, next_observation, terminated...
        return batch.action == 0


class Centring(runner.TargetPolicy):
    def probabilities(self, observation):  # [row, action]
        return np.where(observation[:, :1] > 0, [0.9, 0.1], [0.1, 0.9])


@runner.hookimpl
def runner_register(registry):
    registry.add("cumulant", "leftward", Leftward)
    registry.add("policy", "centring", Centring)
