name: pettingzoo
id: runner_plugins.envs.opposites:Opposites
