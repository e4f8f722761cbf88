env:
  name: gym
  id: MountainCar-v0
  wrappers:
    - TimeAwareObservation
    - {name: my_wrappers.py:Shaped, weight: 0.1}
