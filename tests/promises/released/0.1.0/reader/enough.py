# enough.py
from dataclasses import dataclass

import runner


class Enough(runner.Stateful):
    """Stops the run after some good episodes."""

    @dataclass
    class Settings:
        good: float = runner.setting(200, "The return of a good episode.")

    transient = ("settings",)

    def __init__(self, settings):
        self.settings = settings
        self.count = 0

    @runner.hookimpl
    def on_episode_end(self, run, episode):
        self.count += episode.total_reward >= self.settings.good
        if self.count >= 10:
            run.stop("ten good episodes")


@runner.hookimpl
def runner_register(registry):
    registry.add("callback", "enough", Enough)
