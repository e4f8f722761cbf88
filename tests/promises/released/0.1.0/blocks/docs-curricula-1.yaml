env: cartpole
coach:
  name: [curriculum]
  curriculum:
    lessons:
      - name: light
        parameters: {gravity: 4.0, force_mag: {uniform: [8, 12]}}
        until_return: 200
        min_episodes: 20
      - name: heavy
        parameters: {gravity: {gaussian: [9.8, 1]}}
