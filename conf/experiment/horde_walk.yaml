# Four questions about a random walk, two of them about a policy that is never followed.
env: {name: walk, copies: 32}
steps: 200_000
agent:
  name: horde
  hidden: []
  demons:
    right_exit: {cumulant: reward, continuation: 1}
    steps: {cumulant: 1, continuation: 1}
    right_exit_biased:
      cumulant: reward
      continuation: 1
      policy: {name: fixed, probabilities: [0.25, 0.75]}
    steps_biased:
      cumulant: 1
      continuation: 1
      policy: {name: fixed, probabilities: [0.25, 0.75]}
updater: {lr: "linear:0.05:0", horizon: 32, batch_size: 256}
evaluator: {explore: true, episodes: 100}
evaluators: {predictions: {episodes: 200}}
