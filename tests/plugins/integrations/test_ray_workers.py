"""The actor behind a pool worker on Ray, called without Ray."""

import pickle
from pathlib import Path

import runner
from runner import provisional
from runner_plugins.integrations.ray.workers import WorkerActor


def test_a_sys_exit_in_a_worker_on_ray_is_an_error_that_names_its_place(monkeypatch):
    # The actor hides the GPUs from its process.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("quitter.py").write_text(
        "import sys\nclass Quitter:\n    def leave(self, status):\n        sys.exit(status)\n"
    )
    actor = WorkerActor(provisional.PackedCode(Path.cwd(), {}, ()), gpu=False)
    assert pickle.loads(actor.call(pickle.dumps(("quitter.py:Quitter", ())))) is None
    reply = pickle.loads(actor.call(pickle.dumps(("leave", (3,)))))
    assert isinstance(reply, runner.RunError)
    assert "sys.exit(3) was called in Quitter.leave" in str(reply)
