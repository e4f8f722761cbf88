"""The instances of a game that one env steps together. One that is lost is started again."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import runner
from runner import InputError, RunError, provisional

from .connection import LostError
from .instance import EDITOR_PORT, Instance
from .specs import Spec, split_name


class Games:
    uses_globals = False

    def __init__(self, settings: Any, context: runner.Context, copies: int) -> None:
        self.settings, self.context, self.lessons = settings, context, context.config.lessons
        self.lesson = max(0, len(self.lessons) - 1)
        #: Whether the running episodes must be given up: the lesson has changed, or an evaluation has borrowed them.
        self.stale = False
        #: How often the run has been resumed, and games restarted since. Each start has a seed of its own.
        self.resumes = self._restarts = 0
        self._rng = context.streams.generator("lesson", 0)
        self.specs: dict[str, Spec] = {}
        self._spaces: dict[str, runner.Spaces] = {}
        self._has_played = False
        # A port that was given is training's, so an evaluation's games take any.
        port = (settings.port if context.resumable else 0) if settings.path else settings.port or EDITOR_PORT
        logs = context.folder if context.resumable else None
        self.instances = [
            Instance(settings, port + copy if port else 0, logs and logs / f"player-{copy}.log")
            for copy in range(copies)
        ]
        try:
            for instance in self.instances:
                instance.launch()
        except BaseException:
            self.close()
            raise

    def spaces(self) -> dict[str, runner.Spaces]:
        return dict(self._spaces)

    def time_limit(self) -> int:
        return 0

    def possible_behaviours(self) -> set[str]:
        """A game tells of a behaviour only with its first agent."""
        return set()

    def keeps_to_itself(self) -> bool:
        return True

    def set_lesson(self, lesson: int) -> None:
        self.stale |= lesson != self.lesson
        self.lesson = lesson

    def resume(self, earlier: int) -> None:
        """Start built games again, as a game is seeded only then, and must not repeat the run's first episodes."""
        self.resumes = earlier + 1
        self._rng = self.context.streams.generator("lesson", self.resumes)
        for instance in self.instances if self.settings.path else ():
            instance.launch()

    def reset(self, copies: Iterable[int]) -> dict[int, Any]:
        """By copy, the first `Output` of new episodes."""
        self.stale = False
        return self._exchange(dict.fromkeys(copies), ())[0]

    def step(self, messages: Mapping[int, Any], drawing: Collection[int]) -> tuple[dict[int, Any], list[int]]:
        """By copy, the next `Output`; and the copies that were restarted. Those `drawing` get new parameters."""
        return self._exchange(messages, drawing)

    def close(self) -> None:
        for instance in self.instances:
            instance.close()

    def _exchange(self, messages: Mapping[int, Any], drawing: Collection[int]) -> tuple[dict[int, Any], list[int]]:
        """None asks for a reset. All are sent before any is waited for, so that the games work at the same time."""
        outputs, lost = dict[int, Any](), dict[int, LostError]()
        for copy, message in messages.items():
            try:
                if message is None:
                    self._reset(copy)
                else:
                    self.instances[copy].send(message, self._draw() if copy in drawing and self.lessons else None)
            except LostError as error:
                lost[copy] = error
        for copy in messages:
            try:
                outputs[copy] = None if copy in lost else self.instances[copy].receive()
            except LostError as error:
                lost[copy] = error
            if copy in lost:
                outputs[copy] = self._restart(copy, lost[copy])
            if outputs[copy].HasField("initialization"):
                self._learn_specs(outputs[copy], self.instances[copy])
        self._has_played = True
        return outputs, list(lost)

    def _reset(self, copy: int) -> None:
        seed = self.context.streams.seed(copy, self.resumes, self._restarts) & provisional.LARGEST_SEED
        self.instances[copy].reset(seed, self.settings.parameters | self._draw())

    def _draw(self) -> dict[str, float]:
        return self.lessons[self.lesson].draw(self._rng) if self.lessons else {}

    def _restart(self, copy: int, error: LostError) -> Any:
        instance = self.instances[copy]
        name = f"The game {provisional.shown_path(instance.program)}" if instance.program else "The Editor"
        while True:
            cause, tail = f"{name} {error}.", instance.log_tail()
            if not (self._has_played or instance.connected):
                raise InputError(f"{cause}{tail}\n{_advice(instance)}")
            # Without a game to start, only its user can help.
            if self._restarts >= self.settings.restarts or not (instance.program or instance.connected):
                limit = f"\nenv.restarts={self.settings.restarts} is used up." if instance.connected else ""
                raise RunError(f"{cause}{tail}{limit}")
            self._restarts += 1
            runner.tell(f"{cause}{tail}\nCopy {copy} starts again, with new episodes.", "warning")
            self.context.note("worker_restarts", copies=[copy], cause=cause, exact=False)
            try:
                instance.launch()
                self._reset(copy)
                return instance.receive()
            except LostError as again:
                error = again

    def _learn_specs(self, output: Any, instance: Instance) -> None:
        agents = {it.name: it.infos.agents for it in output.step.brains}
        for brain in output.initialization.brain_parameters:
            if not agents.get(brain.brain_name):
                continue
            name, first = split_name(brain.brain_name)[0], agents[brain.brain_name][0]
            spec = Spec.of(brain, first)
            if not (spec.sensors and (spec.continuous or spec.branches)):
                raise InputError(f"The behaviour {name} has no sensors or no actions. Set its Behavior Parameters.")
            spaces = runner.Spaces(spec.observation_space, spec.action_space, self.settings.frame_stack)
            if name not in self.specs and instance.headless:
                _warn_of_blank_images(name, spec, first)
            self.specs.setdefault(name, spec)
            if self._spaces.setdefault(name, spaces) != spaces:
                raise InputError(
                    f"{brain.brain_name} has {spaces}, but other agents named {name} have {self._spaces[name]}.\n"
                    "Agents that share a policy need the same sensors and actions. Give these another Behavior Name."
                )


def _advice(instance: Instance) -> str:
    if instance.program is None:
        return "Start Runner, then press Play. The agents' Behavior Type must be Default."
    display = "" if instance.headless else " If it cannot open a window, add env.graphics=false."
    return f"Its first scene must have an agent whose Behavior Type is Default.{display}"


def _warn_of_blank_images(name: str, spec: Spec, agent: Any) -> None:
    if any(it.ndim == 4 and it.min() == it.max() for it in spec.observations([agent])):
        runner.tell(
            f"{name} sees a blank image, and its game runs without graphics, so no camera draws.\n"
            "For a camera, give the game a display, as with xvfb-run, and leave env.graphics on.",
            "warning",
        )
