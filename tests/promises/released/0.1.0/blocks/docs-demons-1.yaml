agent: ppo
env: cartpole
aux:
  name: [horde]
  horde:
    demons:
      time_left: {cumulant: 1, continuation: 0.98, scale: 0.02}
      drift_if_pushed_right:
        cumulant: {name: feature, index: 1}
        continuation: {name: until_feature, index: 2, above: 0.1, below: -0.1, gamma: 0.9}
        policy: {name: fixed, action: 1}
      nexting:                          # a family of 12: nexting_0 to nexting_11
        cumulant: feature
        each: {continuation: [0, 0.8, 0.95], cumulant.index: 0..3}
evaluators: [predictions]
