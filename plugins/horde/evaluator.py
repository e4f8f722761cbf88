"""How well each demon predicts what happens when its policy is really followed."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import runner
from runner import InputError, provisional, setting
from runner.toolkit import Batch, Rollout, array, discounted_sums
from runner_plugins.evaluators.games import unmet_agent
from runner_plugins.heatmaps.grids import draw_heatmap, find_grid, save_figure

from .declarations import demons_of
from .heads import Heads
from .questions import Questions

FORMAT = 1
_STEPS_DRAWN = 200


class Predictions(runner.Evaluator):
    """Compares demons with Monte Carlo returns under their own policies, and draws their values on a grid world."""

    @dataclass
    class Settings(runner.Evaluator.Settings):
        episodes: int = setting(20, "Episodes under each demon's policy.", low=1, high=65_536)
        max_steps: int = setting(500, "An episode is cut here, and the demon's own prediction stands in.", low=1)
        demons: list[str] = setting([], "The demons to score and draw. If empty, `most` spread over the horde.")
        most: int = setting(8, "How many are scored and drawn if none are named.", low=1)
        figures: bool = setting(True, "Draw heatmaps and returns in the run's figures/.")

    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        hordes = [it for it in config.selections() if it.part == "horde" and it.key in ("agent", "aux")]
        names = [demon.name for horde in hordes for demon in demons_of(horde)]
        if not names:
            raise InputError("The evaluator predictions scores demons, and there are none. Add aux=[horde].")
        for name in settings.demons:
            if name not in names:
                raise InputError(f"The evaluator predictions has no demon {name}.{runner.suggest(name, names)}")

    def evaluate(self, behaviours: Mapping[str, runner.Behaviour]) -> runner.Evaluation:
        metrics: dict[str, float] = {}
        written: dict[str, Any] = {"format": FORMAT}
        for name, behaviour in behaviours.items():
            prefix = f"{name}/" if len(behaviours) > 1 else ""
            for heads in _hordes(behaviour):
                evaluation = HordeEvaluation(self, heads, name, behaviours)
                scores, values = evaluation.run(prefix.replace("/", "-"))
                metrics |= {prefix + key: value for key, value in scores.items()}
                written |= {prefix + key: value for key, value in values.items()}
        if len(written) == 1:
            runner.tell("There are no demons to score. A policy file holds only those of agent=horde.", "note")
        elif self.context.folder is not None:
            lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in written.items())
            with provisional.replacing(self.context.folder / "predictions.json") as partial:
                partial.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
        return runner.Evaluation(metrics=metrics)


def _hordes(behaviour: runner.Behaviour) -> list[Heads]:
    owners = [behaviour.agent, *(behaviour.updater.aux.parts.values() if behaviour.updater else ())]
    return [heads for owner in owners if isinstance(heads := getattr(owner, "heads", None), Heads)]


class HordeEvaluation:
    """One evaluation of one horde, with parts and streams of its own."""

    def __init__(
        self, evaluator: Predictions, heads: Heads, name: str, behaviours: Mapping[str, runner.Behaviour]
    ) -> None:
        self.settings, self.heads, self.name = evaluator.settings, heads, name
        self.agents: dict[str, Any] = {key: behaviour.agent for key, behaviour in behaviours.items()}
        self.agent = self.agents[name]
        self.context = evaluator.context.child(name, behaviour=name, spaces=self.agent.spaces)
        self.questions = Questions(heads, self.context)

    def run(self, file_prefix: str) -> tuple[dict[str, float], dict[str, Any]]:
        """The chosen demons' scores, and every demon's values: in each state of a grid, or else at the starts."""
        heads, chosen = self.heads, self.chosen()
        scores, curves, starts = dict[str, float](), {}, None
        for indices in self.by_policy(chosen):
            if (rollout := self.play(indices[0])) is None:
                runner.tell(f"The demons of {self.name} are not scored: it took no step in the evaluation.", "warning")
                break
            outputs, next_outputs = rollout.values(self.outputs)
            terms = self.questions.terms(rollout, outputs, next_outputs)
            starts = heads.values(outputs, rollout.mask)[rollout.first]
            for index in indices:
                goes_on, name = terms.continuation[:, index], heads.demons[index].name
                cut, decay = goes_on * rollout.last, goes_on * ~rollout.last
                actual = discounted_sums(terms.cumulant[:, index] + cut * terms.next_value[:, index], decay)
                miss = terms.prediction[:, index] - actual
                found = {"rmse": np.sqrt(np.mean(miss**2)), "bias": miss.mean(), "actual": actual.mean()}
                found["bootstrapped"] = discounted_sums(cut, decay).mean()
                scores |= {f"{name}/{key}": float(value) for key, value in found.items()}
                curves[name] = (terms.prediction[:, index], actual, rollout.last)

        grid = find_grid(self.context, self.agent.spaces)
        with torch.no_grad():
            values: Any = starts
            if grid is not None:
                values = heads.values(array(self.outputs(grid.batch(self.agent.memory_size), False)))
        if self.settings.figures and self.context.folder is not None and curves:
            folder = self.context.folder / "figures"
            _draw_returns(curves, folder / f"{file_prefix}returns.png")
            for index in chosen if grid is not None else ():
                name = heads.demons[index].name
                draw_heatmap(grid, values[:, index], folder / f"{file_prefix}value-{name}.png", name)
        if values is None:
            return scores, {}
        columns = values.astype(np.float64).round(6).T.tolist()
        states = "episode starts" if grid is None else grid.places.tolist()
        return scores, {"states": states, **dict(zip(heads.index, columns, strict=True))}

    def chosen(self) -> list[int]:
        index, settings = self.heads.index, self.settings
        if settings.demons:
            return [index[name] for name in dict.fromkeys(settings.demons) if name in index]
        return np.linspace(0, len(index) - 1, min(settings.most, len(index))).round().astype(int).tolist()

    def by_policy(self, indices: list[int]) -> list[list[int]]:
        """Demons that can be judged on the same episodes. A control demon's policy is its own."""
        groups: dict[int, list[int]] = {}
        for index in indices:
            policy = -1 - index if self.heads.is_control[index] else self.questions.policies.of_demon[index]
            groups.setdefault(policy, []).append(index)
        return list(groups.values())

    def outputs(self, batch: Batch, following: bool) -> torch.Tensor:
        return self.heads(self.agent.features(batch, following))

    def play(self, demon: int) -> Rollout | None:
        """One episode in each copy of the env, under a demon's policy, in the last lesson that has its behaviour."""
        lessons = range(len(self.context.config.lessons) or 1)
        return next(filter(None, (self.play_lesson(demon, lesson) for lesson in reversed(lessons))), None)

    def play_lesson(self, demon: int, lesson: int) -> Rollout | None:
        context, copies = self.context, self.settings.episodes
        agents: dict[str, Any] = self.agents | {self.name: PolicyFollower(self, demon)}
        with contextlib.closing(context.build(context.config.part("env"), copies=copies, workers=0)) as env:

            def agent_for(name: str) -> Any:
                if name in agents:
                    return agents[name]
                return unmet_agent(context.child(name, behaviour=name, spaces=env.spaces(name)), agents)

            if env.lessons:
                env.set_lesson(lesson)
            collector = runner.Collector(env, agent_for, context.streams.generator("play"))
            playing = set(range(copies))
            for _ in range(self.settings.max_steps):
                collector.tick(playing)
                playing &= {copy for copy, number in enumerate(collector.episodes) if not number}
                if not playing:
                    break
            rows, _ = collector.waiting().get(self.name, (0, 0))
            return Rollout(collector.take(self.name)) if rows else None


class PolicyFollower:
    """Stands in for an agent, and takes the actions of a demon's policy. The agent still keeps the memory."""

    def __init__(self, evaluation: HordeEvaluation, demon: int) -> None:
        self.evaluation, self.policy = evaluation, evaluation.questions.policies[demon]
        self.columns = evaluation.heads.outputs_of(evaluation.heads.demons[demon].name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.evaluation.agent, name)

    def act(self, observation: np.ndarray, memory: Any, mask: Any, rng: np.random.Generator) -> runner.Choice:
        action, extras = self.evaluation.agent.act(observation, memory, mask, rng)
        if self.policy.follows == "itself":
            action = self.policy.sample(observation, mask, rng)
        elif self.policy.follows == "greedy":
            with torch.no_grad():
                outputs = self.evaluation.outputs(Batch({"observation": observation, **extras}), False)
            values = array(outputs)[:, self.columns]
            action = (values if mask is None else np.where(mask, values, -np.inf)).argmax(1)
        return action, extras


def _draw_returns(curves: Mapping[str, tuple[np.ndarray, ...]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.8 + 1.5 * len(curves)), layout="constrained")
    for number, (name, columns) in enumerate(curves.items(), 1):
        prediction, actual, last = (column[:_STEPS_DRAWN] for column in columns)
        # A gap after each episode keeps its line from joining the next one's.
        gaps = np.flatnonzero(last) + 1
        axes = figure.add_subplot(len(curves), 1, number)
        for values, label, colour in ((actual, "Monte Carlo return", "0.6"), (prediction, "prediction", "C0")):
            axes.plot(np.insert(values, gaps, np.nan), ".-", markersize=2, linewidth=1, color=colour, label=label)
        axes.set_title(name, fontsize=10, loc="left")
    axes.set_xlabel("step, through episodes under the demon's policy")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    save_figure(figure, path)
