"""A finished run for weights that another library has trained."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from runner.core.errors import InputError
from runner.core.game import DEFAULT
from runner.parts.config import Config
from runner.parts.hooks import hookimpl
from runner.runs.launch import launch
from runner.storage.folder import RunFolder
from runner.training.behaviour import Behaviour
from runner.training.run import Run
from runner.training.starting_weights import load_critics, write_critics
from runner.training.view import RunView, behaviours_of

Load = Callable[[Behaviour], Mapping[str, Tensor]]


def import_run(config: Config, load: Load, origin: Mapping[str, Any]) -> RunFolder:
    """Save and score a run that has spent `config.steps` elsewhere, in `config.run_dir`.

    `load` gives the agent its weights, and returns the updater's by their dotted names. `origin` is noted in
    `run.json`, and tells one import from another.
    """
    folder = RunFolder(str(config.run_dir))
    if folder.exists and not config.fresh and folder.record["notes"].get("imported") != [origin]:
        raise InputError(
            f"{folder.dir} holds another run.\nChoose another run_dir, or add fresh=true to move that run aside."
        )
    importing = _Importing(load, origin)
    return launch(config, [importing], prepare=importing.prepare)


class _Importing:
    def __init__(self, load: Load, origin: Mapping[str, Any]) -> None:
        self.load, self.origin = load, origin
        self.critics: Mapping[str, Tensor] = {}

    def prepare(self, run: Run) -> None:
        if run.behaviours.keys() != {DEFAULT}:
            raise InputError(
                f"A model can be imported for an env of one player, and not for {', '.join(run.behaviours)}."
            )
        behaviour = run.behaviours[DEFAULT]
        assert behaviour.updater is not None and run.config.steps is not None
        self.critics = self.load(behaviour)
        if self.critics and not load_critics(behaviour.updater, self.critics):
            raise InputError("The model's critics do not fit these settings of the updater. Leave them out.")
        behaviour.updater.weights_replaced()
        run.main.counters.steps = behaviour.counters.steps = run.config.steps
        run.main.share_progress()
        run.writer.note("imported", **self.origin)

    @hookimpl
    def on_train_begin(self, run: RunView) -> None:
        if self.critics:
            write_critics(run.folder.policy_file, behaviours_of(run)[DEFAULT], self.critics)
