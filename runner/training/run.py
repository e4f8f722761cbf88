"""A live run: its stages, behaviours, evaluator and callbacks, and how they are saved and restored."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from runner.core.errors import tell
from runner.core.game import DEFAULT
from runner.core.intervals import Counters
from runner.core.records import Evaluation
from runner.core.spaces import Spaces
from runner.envs.env import Env
from runner.parts.config import Config, Selection
from runner.parts.registry import CallArguments, NoSettings
from runner.parts.stages import StagePlan
from runner.storage.archive import write_archive
from runner.storage.checkpoints import write_checkpoint
from runner.storage.folder import RunFolder
from runner.storage.state import capture, restore
from runner.training.evaluators import Evaluators
from runner.training.events import callback_manager, emitter
from runner.training.stage import TRAIN, Stage, metric_key
from runner.training.state import RunState, policy_tree
from runner.training.view import RunView

_RECORD_SECONDS = 1.0


class Run(RunState):
    """Making one builds every part and touches no folder, so a part that refuses leaves nothing behind."""

    main: Stage
    stage: Stage

    def __init__(
        self, config: Config, folder: RunFolder, device: str, callbacks: Sequence[object], exits: contextlib.ExitStack
    ) -> None:
        self.callbacks = {selection.name: make_callback(selection) for selection in config.parts("callbacks")}
        self.callbacks |= {f"{type(given).__name__}-{index}": given for index, given in enumerate(callbacks)}
        manager = callback_manager(self.callbacks, config.registry)
        super().__init__(config, folder, device, manager.hook, exits)
        self.view, self._recorded_at = RunView(self), time.monotonic()
        self.context = self.context.child(emit=emitter(manager, self.view))
        #: The final evaluation, if it was made before the launch began to write.
        self.evaluation_in_hand: Evaluation | None = None
        self.reached_return = False
        self.evaluators = Evaluators(self.context, exits)
        trainer, budget = config.part("trainer"), config.of(DEFAULT).budget
        self.main = self._stage(StagePlan(TRAIN, budget, lambda stage: stage.context.build(trainer, stage)))
        signals = [it for one in self.behaviours.values() if one.updater for it in one.updater.reward.parts.values()]
        self.stages = [*(self._stage(plan) for signal in signals for plan in signal.stages()), self.main]
        self.stage = self.stages[0]

    @property
    def finished(self) -> bool:
        return self.reached_return or self.main.progress >= 1

    def enter_stage(self) -> Stage:
        """The first stage that has budget left."""
        while self.stage.progress >= 1 and self.stage is not self.main:
            self.stage = self.stages[self.stages.index(self.stage) + 1]
        return self.stage

    def begin(self) -> None:
        """Start this launch's clocks, once any checkpoint is loaded."""
        self._launch_counters, self._begun = self._totals(), True
        self.evaluators.begin(self.main.counters)
        self.write_record(status="running", error=None, stopped_by=None)

    def evaluate_start(self) -> None:
        """The first point of the evaluation curves. It is only logged, so it ends no run and is no best policy."""
        # In a game of turns, some behaviours have no agent yet.
        known = {name for env in self.main.envs if isinstance(env, Env) for name in env.known_behaviours()}
        if self.evaluators.periodic and self.behaviours and known <= self.behaviours.keys():
            with self.timers["evaluate"]:
                self._log_scores(self.evaluators.evaluate(self.behaviours, self.evaluators.periodic), "eval")

    def evaluate_if_due(self) -> Evaluation | None:
        due = self.stage is self.main and self.evaluators.due(self.main.counters)
        return self.evaluate(only=due) if due else None

    def evaluate(self, final: bool = False, only: list[str] | None = None) -> Evaluation:
        with self.timers["evaluate"]:
            evaluation = self.evaluation = self.evaluation_in_hand or self.evaluators.evaluate(self.behaviours, only)
        self._log_scores(evaluation, "final" if final else "eval")
        target = self.config.stop_at_return
        if target is not None and evaluation.mean is not None and evaluation.mean >= target:
            self.reached_return = True
        return evaluation

    def after_advance(self) -> None:
        """At every boundary, so it must be cheap: check `stop_after`, and update `run.json` now and then."""
        limit = self.config.stop_after
        if limit and limit.read(self._totals()) - limit.read(self._launch_counters) >= limit.amount:
            self.control.stop_reason = f"stop_after={limit.plain()}"
        if time.monotonic() - self._recorded_at >= _RECORD_SECONDS:
            self._recorded_at = time.monotonic()
            self.write_record()

    def write_record(self, **changes: Any) -> None:
        counters = self.main.counters
        if self.main.by_behaviour:
            scores = (changes.get("eval") or self.writer.record.get("eval") or {}).get("behaviours", {})
            changes["behaviours"] = {
                name: it.record() | {"eval": scores.get(name)} for name, it in self.behaviours.items()
            }
        self.writer.write(
            self.timers.tree(self.seconds),
            stage=self.stage.name,
            progress=self.stage.progress,
            steps=counters.steps,
            episodes=counters.episodes,
            updates=counters.updates,
            gradient_steps=sum(behaviour.gradient_steps for behaviour in self.behaviours.values()),
            recent_return=self.view.recent_return,
            seconds={"total": round(self.seconds, 3), "train": round(self.timers["train"].seconds, 3)},
            **changes,
        )

    def save(self, timer: str = "save") -> None:
        """Write a checkpoint and the policy. Only at a boundary."""
        self.control.save_wanted = False
        with self.timers[timer]:
            policy = policy_tree(self.config, self.behaviours, self.main.counters.steps)
            launch = {"seconds": self.seconds, "timers": self.timers.totals(), "notes": self.writer.notes}
            launch["metrics_bytes"] = self.writer.metrics.flush(durable=True)
            write_checkpoint(self.folder.checkpoints, {"policy": policy, "state": self.capture(), **launch})
            write_archive(self.folder.policy_file, "policy", policy)
        self.write_record(weights_sha256=policy["weights_sha256"], checkpointed=True)

    def capture(self) -> Any:
        return capture(self._state(), "run")

    def load(self, checkpoint: Mapping[str, Any], callbacks: bool = True) -> bool:
        """Go back to a checkpoint. Returns whether that was exact."""
        for name in checkpoint["state"]["behaviours"]:
            if name not in self.behaviours:
                self.add_behaviour(name, Spaces.from_plain(checkpoint["policy"]["behaviours"][name]["spaces"]))
        self.writer.notes = dict(checkpoint["notes"])
        stored = checkpoint["state"]["callbacks"]
        kept = {name: state for name, state in stored.items() if callbacks and name in self._state()["callbacks"]}
        state = restore(self._state(), checkpoint["state"] | {"callbacks": kept}, "run")
        self.behaviours, self.recent_returns = state["behaviours"], state["recent_returns"]
        self.reached_return = state["reached_return"]
        for name, behaviour in self.behaviours.items():
            behaviour.agent.progress = state["progress"][name]
        self._clock_start -= checkpoint["seconds"]
        self.timers.add(checkpoint["timers"])
        self.enter_stage()
        inexact = self.writer.notes.pop("inexact_copies", None)
        if inexact and not self.finished:
            copies = sorted({copy for note in inexact for copy in note["copies"]})
            causes = dict.fromkeys(note["cause"] for note in inexact if "cause" in note)
            tell("\n".join([f"This resume is inexact, in the env's copies {copies}.", *causes]), "warning")
        return not inexact

    def _log_scores(self, evaluation: Evaluation, kind: str) -> None:
        self.log(
            {
                metric_key(name, f"{kind}/{key}"): value
                for name, verdict in (*evaluation.behaviours.items(), (DEFAULT, evaluation))
                for key, value in {"return": verdict.mean, "capped": verdict.capped or None, **verdict.metrics}.items()
                if value is not None
            }
        )

    def _state(self) -> dict[str, Any]:
        return {
            "behaviours": dict(self.behaviours),
            "progress": {name: behaviour.agent.progress for name, behaviour in self.behaviours.items()},
            "stages": {stage.name: stage for stage in self.stages},
            "callbacks": {name: it for name, it in self.callbacks.items() if hasattr(it, "state_dict")},
            "recent_returns": self.recent_returns,
            "reached_return": self.reached_return,
        }

    def _stage(self, plan: StagePlan) -> Stage:
        stage = Stage(self, self.view, plan)
        self.exits.callback(stage.trainer.close)
        return stage

    def _totals(self) -> Counters:
        sums = {
            unit: sum(getattr(it.counters, unit) for it in self.stages) for unit in ("steps", "episodes", "updates")
        }
        return Counters(**sums, seconds=self.seconds)


def make_callback(selection: Selection) -> object:
    if isinstance(selection.settings, CallArguments):
        return selection.cls(**vars(selection.settings))
    return selection.cls() if isinstance(selection.settings, NoSettings) else selection.cls(selection.settings)


def announce_finished(config: Config, folder: RunFolder, given: Sequence[object]) -> None:
    """Tell the callbacks that their run had finished already. Only those that listen for that are made."""
    hook = "on_already_finished"
    callbacks = {it.name: make_callback(it) for it in config.parts("callbacks") if hasattr(it.cls, hook)}
    callbacks |= {f"{type(it).__name__}-{index}": it for index, it in enumerate(given) if hasattr(it, hook)}
    callback_manager(callbacks, config.registry).hook.on_already_finished(folder=folder, config=config)
