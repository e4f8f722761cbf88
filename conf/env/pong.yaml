name: atari
id: ALE/Pong-v5
