steps: 20_000
updater: {name: crossq, critic_hidden: [256, 256], warmup: 1000}
