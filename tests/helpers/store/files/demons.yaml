# Between them, the demons use every kind of cumulant, continuation and policy for discrete actions.
agent:
  name: horde
  hidden: [4]
  demons:
    value: {}
    time: {cumulant: 1, continuation: {name: until_feature, key: numbers, above: 0.5}}
    place: {cumulant: {name: feature, key: numbers}, policy: {name: fixed, probabilities: [0.25, 0.75]}}
    told: {cumulant: {name: info, key: place}, continuation: {name: until_info, key: place, above: 0.5}}
    flicker: {cumulant: pixel_change, policy: greedy}
    surprise: {cumulant: {name: prediction_error, of: value}}
