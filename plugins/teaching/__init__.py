"""Learning from people: recorded games, their ranking, and the commands `record` and `rank`.

`Demos`, `Recorder`, `replay` and `KeyMap` use no terminal and no window, so any front end can be built on them.
"""
