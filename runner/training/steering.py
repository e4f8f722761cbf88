"""Obeying the requests left in the run folder. None of them changes what the run learns, logs or scores."""

import contextlib
import time
from typing import Any

from runner.core.credentials import redact
from runner.core.streams import OwnGlobals
from runner.storage.requests import Request, waiting_requests
from runner.system.failures import cause_of
from runner.training.run import Run
from runner.training.shell import Shell

#: The least time between two looks at the folder.
LOOK_SECONDS = 0.1


class Steering:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.shell = Shell(run.folder)
        self.paused = False
        self._next_look = 0.0

    def obey(self) -> None:
        """At a boundary. While the run is paused, this sleeps between looks and does not return."""
        if time.monotonic() < self._next_look:
            return
        self._look()
        while self.paused and not self.run.control.stop_reason:
            with self.run.off_the_clock():
                time.sleep(LOOK_SECONDS)
                self.run.idle()
            self._look()
        self._next_look = time.monotonic() + LOOK_SECONDS

    def _look(self) -> None:
        self.shell.listen(self.paused)
        for request in waiting_requests(self.run.folder.dir):
            self._carry_out(request)
            request.remove()

    def _carry_out(self, request: Request) -> None:
        run = self.run
        match request.action:
            case "stop":
                self.shell.close()
                run.control.stop_reason = request.by
            case "save":
                run.save()
            case "eval":
                with run.off_the_clock():
                    result = self._evaluate()
                run.write_record(eval_on_request={"step": run.main.counters.steps, **result})
            case "pause" if not self.paused:
                self.paused = True
                run.save()
                run.write_record(status="paused")
                run.bus.on_pause(run=run.view)
            case "resume" if self.paused:
                self.paused = False
                self.shell.close()
                run.write_record(status="running")
                run.bus.on_resume(run=run.view)

    def _evaluate(self) -> dict[str, Any]:
        """With an evaluator of its own, as the run's may keep state. No callback, curve or `stop_at_return` sees it."""
        run = self.run
        try:
            with OwnGlobals(0, with_torch=True):
                evaluator = run.context.build(run.context.config.part("evaluator"))
                with contextlib.closing(evaluator):
                    return evaluator.evaluate(run.behaviours).plain()
        except Exception as error:
            return {"error": redact(cause_of(error))}
