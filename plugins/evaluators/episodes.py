"""The return of whole episodes, played greedily."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import runner
from runner import setting


class Episodes(runner.Evaluator):
    """Plays the same seeded episodes each time. Each copy plays a fixed number, so short ones are not favoured."""

    @dataclass
    class Settings(runner.Evaluator.Settings):
        episodes: int = setting(10, "Episodes in each evaluation.", low=1)
        copies: int = setting(10, "Copies of the env that share them.", low=1)
        max_steps: int = setting(10_000, "An episode is cut here, and counted as capped.", low=1)
        explore: bool = setting(False, "Act as in training, and not greedily.")

    settings: Settings

    def evaluate(self, behaviours: Mapping[str, runner.Behaviour]) -> runner.Evaluation:
        settings, context = self.settings, self.context
        copies = min(settings.copies, settings.episodes)
        with contextlib.closing(context.build(context.config.part("env"), copies=copies, workers=0)) as env:

            def agent_for(name: str) -> runner.Agent:
                agent = behaviours[name].agent
                if env.spaces(name) != agent.spaces:
                    raise runner.InputError(f"The policy has {agent.spaces}, and this env has {env.spaces(name)}.")
                return agent

            rng = context.streams.generator("explore") if settings.explore else None
            collector = runner.Collector(env, agent_for, rng, record=False)
            played: list[tuple[float, int, bool]] = []
            for start in range(0, settings.episodes, copies):
                played += self._play_round(collector, min(copies, settings.episodes - start))
        returns, lengths, cut = zip(*played, strict=True)
        if any(cut):
            runner.tell(
                f"{sum(cut)} of {len(cut)} episodes were cut at evaluator.max_steps={settings.max_steps}.", "warning"
            )
        return runner.Evaluation(returns, lengths, sum(cut))

    def _play_round(self, collector: runner.Collector, count: int) -> list[tuple[float, int, bool]]:
        """One episode in each of `count` copies: its return, its length and whether it was cut."""
        numbers = list(collector.episodes)
        playing = set(range(count))
        for _ in range(self.settings.max_steps):
            collector.tick(playing)
            playing = {copy for copy in playing if collector.episodes[copy] == numbers[copy]}
            if not playing:
                break
        results = {it.copy: (it.total_reward, it.length, False) for it in collector.drain().episodes}
        for copy in playing:
            (seat,) = collector.seats[copy].values()
            results[copy] = (seat.total_reward, seat.length, True)
        if playing:
            collector.receive(collector.env.start(max(collector.episodes) + 1))
        return [results[copy] for copy in range(count)]
