"""The only training loop."""

from runner.envs.env import Env
from runner.training.budgets import warn_of_absent
from runner.training.run import Run
from runner.training.steering import Steering


def drive(run: Run) -> bool:
    """Advance until every stage has spent its budget, or a stop is requested. Returns whether the run finished.

    `advance` returns with nothing in flight, and checkpoints are made only between advances, so each is consistent.
    """
    control, timers, steering = run.control, run.timers, Steering(run)
    while not (run.finished or control.stop_reason):
        stage = run.enter_stage()
        if stage is run.main and not stage.advances:
            run.evaluate_start()
        with timers["train"]:
            stage.advance()
        evaluation = run.evaluate_if_due()
        with timers["train"], timers["train/boundary"]:
            run.bus.on_boundary(run=run.view, evaluation=evaluation)
            run.after_advance()
            if control.save_wanted and not (run.finished or control.stop_reason):
                run.save("train/boundary/checkpoint")
        steering.obey()
    control.reached_boundary()
    if run.finished:
        run.main.write_episodes()
    run.save()
    warn_of_absent(run.context.config, run.behaviours, run.main.by_behaviour and run.main.progress >= 1)
    if run.finished and control.signal is None:
        # Of some simulators only one may be open.
        for env in (it for stage in run.stages for it in stage.envs if isinstance(it, Env) and not it.only_one):
            env.close()
        run.evaluate(final=True)
        return True
    return False
