import runner
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.recorder import Recorder, replay

demos = Demos("games")
recorder = Recorder(demos, runner.compose(["env=pendulum"]), by="a script")
while not recorder.over:
    recorder.press("left")  # or recorder.step(action); recorder.frame() is the picture
game = recorder.finish()
frames = list(replay(demos, game.number))
demos.rank([[game.number], *demos.ranking()])
