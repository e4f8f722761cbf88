"""A reward learned from ranked games (T-REX, Brown et al. 2019)."""

import functools
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import runner
from runner import InputError, provisional, setting
from runner.toolkit import Activation, Batch, ReturnScale, array
from runner_plugins.teaching.demos import Demos

from .fitting import Fit, FitSettings
from .learned import Returns, draw_reward, own_name
from .network import Ensemble

#: Beyond the games a ReLU network keeps rising, and the agent goes there. With tanh it levels off.
_ACTIVATION: Activation = "tanh"


class TRex(runner.RewardSignal):
    """First fits a reward that explains why some games were ranked above others, then gives it to the agent."""

    @dataclass
    class Settings(FitSettings, runner.RewardSignal.Settings):
        demos: str = setting("", "A folder of ranked games, from `runner record` and `runner rank`.", identity=False)
        load: str = setting("", "A run, or its reward.safetensors, whose reward is used as it is.", identity=False)
        hidden: list[int] = setting([64, 64], "The reward network's hidden layers.", low=1, high=65_536)
        members: int = setting(3, "Networks in the ensemble. The reward is their mean.", low=1, high=100)
        actions: bool = setting(False, "Let the reward see the action, and not only the observation after it.")
        scale: bool = setting(True, "Give it to the agent over the running spread of its discounted return.")

    source = "learned"
    transient = ("written",)
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if bool(settings.demos) == bool(settings.load):
            raise InputError(
                "reward.trex needs either ranked games to fit, as reward.trex.demos=DIR, "
                "or a reward that is fitted, as reward.trex.load=RUN"
            )
        if settings.load:
            names = (*FitSettings.__dataclass_fields__, "hidden", "members", "actions")
            config.refuse_unused(*(f"reward.trex.{it}" for it in names), because="a loaded reward is not fitted again")

    @classmethod
    def input_files(cls, settings: Settings) -> Sequence[Path | bytes]:
        if settings.load:
            return ()
        demos = Demos(settings.demos)
        ranks = _ranks(demos)
        return [demos.digest([number for rank in ranks for number in rank]), repr(list(map(len, ranks))).encode()]

    @classmethod
    def files_of_runs(cls, settings: Settings, root: str) -> Sequence[bytes]:
        if not settings.load:
            return ()
        saved = _read(settings.load, root)[1]
        # Like a setting, it counts only off its default, so that the hashes of stored runs stay as they are.
        if not saved["spaces"]["normalised"]:
            del saved["spaces"]["normalised"]
        return [json.dumps(saved, sort_keys=True, default=np.ndarray.tolist).encode()]

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.returns, self.scale = Returns(), ReturnScale()
        #: The reward is the ensemble's mean, less `offset`, over `unit`. The unit is 0 until the fit has ended.
        self.offset, self.unit = 0.0, 0.0
        self.written = bool(settings.load)
        self.shape = {"hidden": settings.hidden, "members": settings.members, "actions": settings.actions}
        if settings.load:
            self._load(*_read(settings.load, context.config.root))
        else:
            self.ensemble = Ensemble(agent.spaces, settings.hidden, settings.members, settings.actions, _ACTIVATION)

    def stages(self) -> Sequence[provisional.StagePlan]:
        if self.settings.load:
            return ()
        demos = Demos(self.settings.demos)
        ranks = _ranks(demos)
        games = demos.rows([number for rank in ranks for number in rank], self.agent.spaces)
        rank = np.repeat(np.arange(len(ranks)), [len(it) for it in ranks])
        make = functools.partial(Fit, self.settings, self.ensemble, games, rank, self._adopt, self.context.child("fit"))
        budget = provisional.Budget(steps=self.settings.updates)
        return [provisional.StagePlan(own_name(self.context, "reward"), budget, make)]

    def __call__(self, batch: Batch) -> np.ndarray:
        reward = self.reward(batch.next_observation, batch.action)
        return self.scale(reward) if self.settings.scale else reward

    def reward(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The reward for arriving at each observation by each action."""
        if not self.unit:
            raise runner.RunError(
                f"The behaviour {self.context.behaviour} joined too late for its reward to be fitted."
            )
        return (self.ensemble.scores(observation, action).mean(0) - self.offset) / self.unit

    def observe(self, steps: runner.Steps) -> None:
        reward = np.zeros_like(steps.reward)
        reward[steps.valid] = self.reward(steps.next_observation[steps.valid], steps.action[steps.valid])
        if not self.written:
            # A continued run has the reward from its parent's checkpoint, and no fit that would write it.
            self._write()
        self.returns.observe(reward, steps)
        self.scale.observe(reward, steps, self.context.config.part("updater").settings.gamma)

    def update(self) -> Mapping[str, float]:
        return self.returns.report()

    def _adopt(self, offset: float, unit: float) -> None:
        self.offset, self.unit = offset, unit
        self._write()
        draw_reward(self.context, "trex", self.reward)

    def _write(self) -> None:
        weights = {name: array(value) for name, value in self.ensemble.state_dict().items()}
        saved = {"spaces": self.agent.spaces.plain(), "shape": self.shape, "offset": self.offset, "unit": self.unit}
        assert self.context.folder is not None
        file = self.context.folder / f"{own_name(self.context, 'reward')}.safetensors"
        provisional.write_archive(file, "reward", saved | {"weights": weights})
        self.written = True

    def _load(self, file: Path, saved: Mapping[str, Any]) -> None:
        spaces, own = runner.Spaces.from_plain(saved["spaces"]), self.agent.spaces
        if spaces != own:
            stacks = f"\nIt stacks {spaces.observation.frames} frames, and this env {own.observation.frames}."
            differ = spaces.observation.frames != own.observation.frames
            raise InputError(f"{file} is a reward for {spaces},\nand this env has {own}.{stacks * differ}")
        self.shape, self.offset, self.unit = saved["shape"], saved["offset"], saved["unit"]
        self.ensemble = Ensemble(own, **saved["shape"], activation=_ACTIVATION)
        self.ensemble.load_state_dict({name: torch.tensor(value) for name, value in saved["weights"].items()})


def _ranks(demos: Demos) -> list[list[int]]:
    """The order in which tied games are written does not count."""
    demos.required_games()
    ranks = demos.ranking()
    if len(ranks) < 2:
        found = ("ranks no games", "has only one rank")[len(ranks)] if demos.ranking_file.exists() else "does not exist"
        raise InputError(
            f"{demos.ranking_file} {found}. A reward is learned from games in at least two ranks.\n"
            f"Order them with: runner rank {shlex.quote(os.path.relpath(demos.dir))}"
        )
    return [sorted(rank) for rank in ranks]


def _read(source: str, root: str) -> tuple[Path, dict[str, Any]]:
    file = Path(source).expanduser()
    if not (file.is_file() or file.suffix == ".safetensors"):
        file = runner.RunFolder.find(source, root).dir / "reward.safetensors"
        if not file.exists():
            raise InputError(f"There is no {file}. A run has one once it has fitted a reward to reward.trex.demos.")
    return file, provisional.read_archive(file, "reward")
