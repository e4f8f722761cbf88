# MiniGrid's DoorKey-8x8, by way of smaller rooms. Add coach=[] to train on the full room from the start.
env: {name: minigrid_doorkey, id: MiniGrid-DoorKey-8x8-v0, copies: 16}
agent: ppo
encoder: identity
preset: none
# Most early rollouts have no reward. Standardised, their advantages would be the critic's noise at full strength.
updater: {horizon: 64, batch_size: 256, epochs: 4, lr: 1e-3, entropy: 0.01, standardise: false}
steps: 80_000
coach:
  name: [curriculum]
  curriculum:
    lessons:
      - {name: 5x4, parameters: {width: 5, height: 4}, until_return: 0.9}
      - {name: 5x5, parameters: {width: 5, height: 5}, until_return: 0.9}
      - {name: 6x6, parameters: {width: 6, height: 6}, until_return: 0.9}
      - {name: 8x8, parameters: {width: 8, height: 8}}
evaluator: {episodes: 50, explore: true}
