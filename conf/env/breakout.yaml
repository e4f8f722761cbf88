name: atari
id: ALE/Breakout-v5
