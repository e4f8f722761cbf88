"""A live run: its stages, behaviours, evaluator and callbacks, and how they are saved and restored."""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from runner.core.errors import InputError, tell
from runner.core.game import DEFAULT
from runner.core.intervals import Counters
from runner.core.records import Evaluation
from runner.core.spaces import Spaces
from runner.envs.env import Env
from runner.parts.config import Config, Selection
from runner.parts.registry import CallArguments, NoSettings
from runner.parts.stages import TRAIN, StagePlan
from runner.storage.archive import write_archive
from runner.storage.checkpoints import write_checkpoint
from runner.storage.folder import RunFolder
from runner.storage.state import capture, restore
from runner.training.carrying import carry, try_carrying
from runner.training.evaluators import Evaluators, Watch
from runner.training.events import callback_manager, emitter
from runner.training.stage import Stage, metric_key
from runner.training.starting_weights import take_weights
from runner.training.state import RunState, policy_tree
from runner.training.view import RunView

_RECORD_SECONDS = 1.0


class Run(RunState):
    """Making one builds parts and touches no folder, so a part that refuses leaves nothing behind.

    Of the config's `stages`, only the present one has parts. It is `main`, after any that its parts have asked for.
    """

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
        #: Gives a block around each use of an evaluator's env. A launch records there what is read.
        self.watch: Watch = lambda _: contextlib.nullcontext()
        self.names = _stage_names(config)
        #: Of the stages that this launch has left behind.
        self._past: list[Counters] = []
        self.open(0)

    def open(self, index: int) -> None:
        """Build the parts of one of the config's stages, in place of those so far."""
        self.stage_exits.close()
        self.index, config = index, self.config.every_stage[index]
        self.context = self.context.child(config=config)
        self.training_context = self.context.child("stages", str(index)) if index else self.context
        self.behaviours, self.evaluation, self.reached_return = {}, None, False
        self.recent_returns.clear()
        self.evaluators = Evaluators(self.context, self.stage_exits, lambda it: self.watch(it))
        trainer, budget = config.part("trainer"), config.of(DEFAULT).budget
        self.main = self._stage(StagePlan(TRAIN, budget, lambda stage: stage.context.build(trainer, stage)))
        signals = [it for one in self.behaviours.values() if one.updater for it in one.updater.reward.parts.values()]
        self.stages = [*(self._stage(plan) for signal in signals for plan in signal.stages()), self.main]
        self.stage = self.stages[0]

    @property
    def finished(self) -> bool:
        return self.main.name == TRAIN and self._is_over()

    def enter_stage(self) -> Stage:
        """The first stage that has budget left."""
        if self.main.name != TRAIN and self._is_over():
            self.move_on()
        self._skip_spent()
        return self.stage

    def move_on(self, trial: bool = False) -> None:
        """Open the next of the config's stages, and carry over what this one has learned. A `trial` spoils both."""
        earlier, begun, self._begun = self.behaviours, self._begun, False
        self._past += [it.counters for it in self.stages]
        carried: list[str] = []
        try:
            self.open(self.index + 1)
            for name, old in earlier.items():
                new = self.behaviours.get(name) or self.main.add_behaviour(name, old.agent.spaces)
                carried += (try_carrying if trial else carry)(old, new)
        except InputError as error:
            raise InputError(f"stages.{self.index} cannot begin. {error}") from None
        self._begun = begun
        if not trial:
            take_weights([it for name, it in self.behaviours.items() if name not in earlier], must_match=False)
            kept = f". From {self.names[self.index - 1]} it keeps: {', '.join(dict.fromkeys(carried))}" * bool(carried)
            agent = self.context.config.part("agent").name
            tell(f"Stage {self.index + 1} of {len(self.names)}: {agent} begins{kept}.")

    def begin(self) -> None:
        """Start this launch's clocks, once any checkpoint is loaded."""
        self._launch_counters, self._begun = self._totals(), True
        self.evaluators.begin(self.main.counters)
        self.write_record(status="running", error=None, stopped_by=None)

    def evaluate_start(self) -> None:
        """The first point of the evaluation curves. It is only logged, so it ends no run and is no best policy."""
        # In a game of turns, some behaviours have no agent yet.
        known = {name for env in self.main.envs if isinstance(env, Env) for name in env.known_behaviours()}
        periodic = self.evaluators.periodic(self.main.budget)
        if periodic and self.behaviours and known <= self.behaviours.keys():
            with self.timers["evaluate"]:
                self._log_scores(self.evaluators.evaluate(self.behaviours, periodic), "eval")

    def evaluate_if_due(self) -> Evaluation | None:
        """Also at the end of each stage that another follows, whose score is then noted."""
        due = self.stage is self.main and self.evaluators.due(self.main.counters)
        evaluation = self.evaluate(only=due) if due else None
        if self.main.name == TRAIN or not self._is_over():
            return evaluation
        evaluation = evaluation if evaluation and evaluation.returns else self.evaluate()
        self.main.write_means()
        self.main.write_episodes()
        done = {unit: getattr(self.main.counters, unit) for unit in ("steps", "episodes", "updates")}
        done |= {"seconds": round(self.timers["train"].seconds, 3), "return": evaluation.mean}
        self.context.note("stages", name=self.main.name, **done)
        return evaluation

    def evaluate(self, final: bool = False, only: list[str] | None = None) -> Evaluation:
        with self.timers["evaluate"]:
            evaluation = self.evaluation = self.evaluation_in_hand or self.evaluators.evaluate(self.behaviours, only)
        self._log_scores(evaluation, "final" if final else "eval")
        target = self.context.config.stop_at_return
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
            policy = policy_tree(self.context.config, self.behaviours, self.main.counters.steps)
            launch = {"seconds": self.seconds, "timers": self.timers.totals(), "notes": self.writer.notes}
            launch["metrics_bytes"] = self.writer.metrics.flush(durable=True)
            write_checkpoint(self.folder.checkpoints, {"policy": policy, "state": self.capture(), **launch})
            write_archive(self.folder.policy_file, "policy", policy)
        self.write_record(weights_sha256=policy["weights_sha256"], checkpointed=True)

    def capture(self) -> Any:
        return capture(self._state(), "run")

    def open_as_in(self, checkpoint: Mapping[str, Any]) -> None:
        index = next(index for index, it in enumerate(self.names) if it in checkpoint["state"]["stages"])
        if index != self.index:
            self.open(index)

    def load(self, checkpoint: Mapping[str, Any], callbacks: bool = True) -> bool:
        """Go back to a checkpoint. Returns whether that was exact."""
        self.open_as_in(checkpoint)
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
        self._skip_spent()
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
        name = self.names[self.index]
        if plan.name != TRAIN:
            name = plan.name if name == TRAIN else f"{name}-{plan.name}"
        stage = Stage(self, self.view, plan, name)
        self.stage_exits.callback(stage.trainer.close)
        return stage

    def _is_over(self) -> bool:
        return self.reached_return or self.main.progress >= 1

    def _skip_spent(self) -> None:
        while self.stage.progress >= 1 and self.stage is not self.main:
            self.stage = self.stages[self.stages.index(self.stage) + 1]

    def _totals(self) -> Counters:
        every = [*self._past, *(it.counters for it in self.stages)]
        sums = {unit: sum(getattr(it, unit) for it in every) for unit in ("steps", "episodes", "updates")}
        return Counters(**sums, seconds=self.seconds)


def _stage_names(config: Config) -> list[str]:
    """The last is `train`. The others have their agent's name, with their index where that is not enough."""
    agents = [re.sub(r"[^\w-]", "_", it.part("agent").name) for it in config.every_stage[:-1]]
    taken = [*agents, TRAIN, *config.registry.keys]
    return [*(name if taken.count(name) == 1 else f"{name}-{index}" for index, name in enumerate(agents)), TRAIN]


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
