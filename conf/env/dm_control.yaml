name: dm_control
id: cartpole/swingup
