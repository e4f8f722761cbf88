steps: 17_000
updater: {name: droq}
