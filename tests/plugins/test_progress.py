"""The line that shows a run's progress."""

from types import SimpleNamespace

from runner_plugins.callbacks.progress import Progress


def test_no_time_left_is_given_while_a_late_behaviour_holds_the_run_at_its_start(capsys):
    shown = Progress(Progress.Settings())
    shown.stage, shown.evaluated, shown.cadence = "train", "", SimpleNamespace(due=lambda counters: True)
    for progress in (0.0, 0.5):
        run = SimpleNamespace(stage="train", step=150, progress=progress, recent_return=None, counters=None)
        shown.on_boundary(run, None)
    assert [it.endswith(" left") for it in capsys.readouterr().err.splitlines()] == [False, True]
