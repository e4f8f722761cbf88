# What is selected unless something later says otherwise. A group can select only those above it.
# The default of each setting lives in its dataclass.
defaults:
  - _self_
  - launcher: local
  - callbacks: [checkpoint, mlflow, progress]
  - reward: [env]
  - aux: []
  - coach: []
  - evaluators: []
  - evaluator: episodes
  - encoder: auto
  - exploration: own
  - replay: uniform
  - trainer: steps
  - updater: ppo
  - env: cartpole
  - agent: ppo
  - preset: auto
  - experiment: null
  - experiment_file
  - command_line
  - stage_entry
  - behaviour_entry
