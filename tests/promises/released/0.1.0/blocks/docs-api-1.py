class Sixteen(runner.Trainer):
    def __init__(self, settings, stage, context):
        super().__init__(settings, stage, context)
        self.collector = stage.collector(stage.open_env())

    def advance(self):
        for _ in range(16):
            self.collector.tick()
        self.stage.count(tally := self.collector.drain())
        for name in tally.steps:
            self.stage.learn(name, self.collector.take(name))
